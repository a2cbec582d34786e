"""A step's result that does not fit its annotation. It was paid for, so its error carries it."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from perdure.errors import InvalidValue, PerdureError, ValueTooLarge
from perdure.values.classes import set_field
from perdure.values.codec import Codec, codec_for
from perdure.values.instances import OWN_TYPES
from perdure.values.packing import compress, expand
from perdure.values.shapes import fields_of, shorten
from perdure.values.tagged import dumps, loads, tag, untag

# An exception's attributes are stored with it.
_ATTRIBUTE = "kept_result"
_SHOWN_CHARS = 500
_WHAT = "The value"


def encode_result(codec: Codec, value: Any, what: str) -> bytes:
    """Encode what a step returned. The error for a value that does not fit shows and keeps it."""
    try:
        return codec.encode(value, what)
    except ValueTooLarge:
        raise
    except PerdureError as error:
        try:
            data, how = _by_own_types(value)
        except PerdureError as reason:
            error.args = (f"{error} It cannot be kept either. {reason}",)
        else:
            setattr(error, _ATTRIBUTE, compress(data))
            error.args = (
                f"{error} It is kept{how}: correct the annotation and resume, and the step will "
                f"not run again. It is {shorten(dumps(loads(data)).decode(), _SHOWN_CHARS)}",
            )
        raise


def _by_own_types(value: Any) -> tuple[bytes, str]:
    own = codec_for(OWN_TYPES)
    try:
        return own.encode(value, _WHAT), ""
    except InvalidValue:
        pass
    try:
        plain = _as_data(value)
    except (RecursionError, TypeError, ValueError) as error:
        raise InvalidValue(str(error)) from None
    return own.encode(plain, _WHAT), " as plain data, without its types"


def _as_data(value: Any) -> Any:
    """With an array's numbers, an enum's value or a path's text in its place. Models stay."""
    if isinstance(value, BaseModel):
        model = copy.copy(value)
        for name in type(value).model_fields.keys() & vars(value).keys():
            set_field(model, name, _as_data(vars(value)[name]))
        return model
    if (fields := value if isinstance(value, Mapping) else fields_of(value)) is not None:
        return {_as_data(key): _as_data(part) for key, part in fields.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(_as_data, value))
    if hasattr(value, "tolist"):  # an array, or one of its numbers
        return _as_data(value.tolist())
    if hasattr(value, "columns") and hasattr(value, "to_dict"):  # a table
        return _as_data(value.to_dict())
    return untag(tag(value, "A part of it"))


def kept_result(error: bytes) -> bytes | None:
    """The result that a step's stored error keeps, as tagged JSON."""
    packed = untag(loads(error).get("attributes", {}).get(_ATTRIBUTE))
    return expand(packed) if isinstance(packed, bytes) else None


def without_result(error: Exception) -> Exception:
    """For raising in a workflow, whose own failure must not pass a step's result off as its own."""
    if isinstance(error, PerdureError):
        vars(error).pop(_ATTRIBUTE, None)
    return error
