"""What a Python value is made of, and how large it may be.

`check_shape` remembers the containers it has measured, so a cycle or a list that repeats
itself a billion times is refused before anything tries to copy it.
"""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from perdure.errors import ValueTooLarge
from perdure.values.scalars import WRITERS, are_plain_numbers

# The slack lets a payload of exactly the stated size through with the JSON around it.
_SLACK_BYTES = 64 * 2**10
MAX_VALUE_BYTES = 32 * 2**20 + _SLACK_BYTES
MAX_INBOUND_BYTES = 5 * 2**20 + _SLACK_BYTES
MAX_DEPTH = 100

_PATH_PARTS_SHOWN = 12


class Misfit(Exception):
    """A part of a value that cannot be stored. The path to it is added as the walk unwinds."""

    def __init__(self, reason: str, path: Iterable[str] = ()) -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = list(path)

    def under(self, part: str) -> Misfit:
        self.path.insert(0, part)
        return self

    def explain(self, what: str) -> str:
        path = "".join(self.path[:_PATH_PARTS_SHOWN])
        if len(self.path) > _PATH_PARTS_SHOWN:
            path += "..."
        return f"{sentence(what)}{' at ' if path else ''}{path}: {self.reason}."


def sentence(text: str) -> str:
    """`text` as the start of a sentence. A leading identifier keeps its spelling."""
    starts_with_word = text.startswith(("the ", "a ", "an ", "argument "))
    return text[0].upper() + text[1:] if starts_with_word else text


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "..."


def path_part(key: object) -> str:
    """How a field, key or index reads in a path such as `.items[2].lock`."""
    if isinstance(key, str):
        short = shorten(key, 40)
        return f".{short}" if key.isidentifier() else f"[{short!r}]"
    if isinstance(key, int) and key.bit_length() <= 64:
        return f"[{key}]"
    return f"[<{type(key).__name__}>]"


def is_instance(value: object) -> bool:
    return isinstance(value, BaseModel) or (
        dataclasses.is_dataclass(value) and not isinstance(value, type)
    )


def fields_of(value: object) -> dict[str, Any] | None:
    """The fields of a model or dataclass instance, and None for anything else."""
    if isinstance(value, BaseModel):
        held = vars(value)
        declared = {name: held[name] for name in type(value).model_fields if name in held}
        return declared | (value.model_extra or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise _too_large(f"{size:,} bytes", limit, what)


def too_deep(what: str) -> ValueTooLarge:
    return ValueTooLarge(
        f"{sentence(what)} is nested more than {MAX_DEPTH} levels deep, or contains itself. "
        "Flatten it, or keep it in S3 and pass the key."
    )


def check_shape(value: object, what: str) -> None:
    """Refuse what is surely past a limit, and iterators, which reading would use up."""
    least = _least_size(value, 0, {}, what)
    if least > MAX_VALUE_BYTES:
        raise _too_large(f"at least {least:,} bytes", MAX_VALUE_BYTES, what)


def _too_large(size: str, limit: int, what: str) -> ValueTooLarge:
    stated = f"{limit // 2**20} MB" if limit >= 2**20 else f"{limit:,} bytes"
    return ValueTooLarge(
        f"{sentence(what)} is {size}, over the limit of {stated}. Keep it in S3 and pass the key."
    )


def _least_size(value: Any, depth: int, seen: dict[int, tuple[int, int, object]], what: str) -> int:
    kind = type(value)
    if kind is str or kind is bytes:
        return len(value) + 2
    if kind in WRITERS:
        return 1 + int(value.bit_length() // 4) if kind is int else 1
    known = seen.get(id(value))
    if known and depth <= known[1]:
        return known[0]
    parts: Iterable[tuple[object, object]]
    size = 1
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        if are_plain_numbers(value):
            parts, size = (), 2 * len(value) + 1
        else:
            parts = enumerate(value)
    elif isinstance(value, Mapping):
        parts = value.items()
    elif (fields := fields_of(value)) is not None:
        parts = fields.items()
    elif isinstance(value, Iterator):
        raise Misfit(f"{type(value).__name__} is an iterator, which cannot be stored; use a list")
    else:
        return 1
    if depth >= MAX_DEPTH:
        raise too_deep(what)
    for key, part in parts:
        if type(key) is str:
            size += len(key)
        try:
            size += 1 + _least_size(part, depth + 1, seen, what)
        except Misfit as misfit:
            raise misfit.under(path_part(key)) from None
        if size > MAX_VALUE_BYTES:
            break
    # Holding the value keeps its id from being given to another.
    seen[id(value)] = (size, depth, value)
    return size
