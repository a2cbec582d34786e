"""A quick proof that Python values are the same as some earlier ones, without encoding them.

Equal imprints mean equal values, of the same classes. Unequal ones mean nothing: a set, or another
version of a library, may give the same value another. A value is pickled only to be hashed, and
nothing is ever unpickled.
"""

from __future__ import annotations

import hashlib
import pickle
from dataclasses import is_dataclass
from types import FunctionType
from typing import Any

from pydantic import BaseModel

from perdure.values.shapes import MAX_VALUE_BYTES, check_size

_PROTOCOL = 5


def imprint_of(value: object) -> str:
    """Empty for a value that has none."""
    hashing = _Hashing()
    pickler = _Pickler(hashing, _PROTOCOL)
    pickler.fast = True  # or it would record which parts are one object, which differs in a replay
    try:
        pickler.dump(value)
    except Exception:  # it is cyclic or endless, or a class's own pickling has raised
        return ""
    return hashing.hash.hexdigest()[:24]


class _Hashing:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self._size = 0

    def write(self, data: Any) -> None:
        self.hash.update(data)
        self._size += memoryview(data).nbytes
        check_size(self._size, 2 * MAX_VALUE_BYTES, "the value")


class _Pickler(pickle.Pickler):
    """Takes an instance by all that it holds, whatever its class would pickle."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is type or kind is FunctionType:
            return NotImplemented
        if isinstance(value, BaseModel):
            others = value.__pydantic_extra__, value.__pydantic_private__
            held: object = vars(value), sorted(value.__pydantic_fields_set__), others
        elif is_dataclass(kind):
            held = object.__getstate__(value)
        else:
            return NotImplemented
        return tuple, (kind.__module__, kind.__qualname__, held)
