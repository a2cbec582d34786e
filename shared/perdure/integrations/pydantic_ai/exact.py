"""Stores a value that no annotation describes, so that it comes back as it was or is refused."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from perdure.values.codec import codec_for
from perdure.values.comparison import require_plain
from perdure.values.instances import OWN_TYPES
from perdure.values.shapes import Misfit
from perdure.values.tagged import Json

_KEY = "perdure_value"


def dump(value: object, what: str) -> Json:
    """Plain JSON stays as it is. Raises `InvalidValue` for what would come back different."""
    if is_plain(value) and not _is_wrapped(value):
        return value
    return {_KEY: codec_for(OWN_TYPES).encode(value, what).decode()}


def load(stored: Json) -> Any:
    if _is_wrapped(stored):
        return codec_for(OWN_TYPES).decode(stored[_KEY].encode())
    return deepcopy(stored)


def is_plain(value: object) -> bool:
    try:
        require_plain(value)
    except (Misfit, RecursionError):
        return False
    return True


def _is_wrapped(value: object) -> bool:
    return isinstance(value, dict) and _KEY in value
