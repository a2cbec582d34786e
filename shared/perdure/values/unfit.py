"""A step's result that does not fit its annotation. It was paid for, so its error carries it."""

from __future__ import annotations

import contextlib
import reprlib
from typing import Any

from pydantic_core import SchemaSerializer, core_schema

from perdure.errors import PerdureError
from perdure.values.codec import Codec, codec_for
from perdure.values.instances import OWN_TYPES
from perdure.values.packing import compress, expand
from perdure.values.shapes import Misfit, check_shape, shorten
from perdure.values.tagged import dumps, loads, tag, untag

# An exception's attributes are stored with it.
_ATTRIBUTE = "kept_result"
_SHOWN_CHARS = 500
_ANY = SchemaSerializer(core_schema.any_schema())


def encode_result(codec: Codec, value: Any, what: str) -> bytes:
    """Encode what a step returned. The error for a value that does not fit shows and keeps it."""
    try:
        return codec.encode(value, what)
    except PerdureError as error:
        if (data := _by_own_types(value, what)) is None:
            shown = f"It cannot be kept either. It is {shorten(reprlib.repr(value), _SHOWN_CHARS)}"
        else:
            setattr(error, _ATTRIBUTE, compress(data))
            shown = (
                "It is kept: correct the annotation and resume, and the step will not run again. "
                f"It is {shorten(dumps(loads(data)).decode(), _SHOWN_CHARS)}"
            )
        error.args = (f"{error} {shown}",)
        raise


def _by_own_types(value: Any, what: str) -> bytes | None:
    with contextlib.suppress(PerdureError):
        return codec_for(OWN_TYPES).encode(value, what)
    # Short of that, as plain data: an enum's value, a path's text, an array's numbers.
    with contextlib.suppress(ValueError, TypeError, Misfit):
        check_shape(value, what)
        plain = _ANY.to_python(value, fallback=_as_data, warnings=False)
        return dumps(tag(plain, what))
    return None


def _as_data(value: Any) -> Any:
    if hasattr(value, "tolist"):  # an array, or one of its numbers
        return value.tolist()
    if hasattr(value, "columns") and hasattr(value, "to_dict"):  # a table
        return value.to_dict()
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


def kept_result(error: bytes) -> bytes | None:
    """The result that a step's stored error keeps, as tagged JSON."""
    packed = untag(loads(error).get("attributes", {}).get(_ATTRIBUTE))
    return expand(packed) if isinstance(packed, bytes) else None


def without_result(error: Exception) -> Exception:
    """For raising in a workflow, whose own failure must not pass a step's result off as its own."""
    if isinstance(error, PerdureError):
        vars(error).pop(_ATTRIBUTE, None)
    return error
