"""A step's result that does not fit its annotation. It was paid for, so its error carries it."""

from __future__ import annotations

from typing import Any

from perdure.errors import PerdureError
from perdure.values.codec import Codec
from perdure.values.packing import compress, expand
from perdure.values.shapes import shorten
from perdure.values.tagged import dumps, loads, tag, untag

# An exception's attributes are stored with it.
_ATTRIBUTE = "kept_result"
_SHOWN_CHARS = 500


def encode_result(codec: Codec, value: Any, what: str) -> bytes:
    """Encode what a step returned. The error for a value that does not fit shows and keeps it."""
    try:
        return codec.encode(value, what)
    except PerdureError as error:
        try:
            data = dumps(tag(value, what))
        except PerdureError:
            raise error from None
        shown = shorten(data.decode(), _SHOWN_CHARS)
        error.args = (
            f"{error} The result is kept: correct the annotation and resume, and the step will "
            f"not run again. It returned {shown}",
        )
        setattr(error, _ATTRIBUTE, compress(data))
        raise


def kept_result(error: bytes) -> bytes | None:
    """The result that a step's stored error keeps, as tagged JSON."""
    packed = untag(loads(error).get("attributes", {}).get(_ATTRIBUTE))
    return expand(packed) if isinstance(packed, bytes) else None


def without_result(error: Exception) -> Exception:
    """For raising in a workflow, whose own failure must not pass a step's result off as its own."""
    if isinstance(error, PerdureError):
        vars(error).pop(_ATTRIBUTE, None)
    return error
