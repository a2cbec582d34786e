"""Tagged JSON: the form of every stored or transmitted value. It is always strict JSON.

What JSON lacks is written `{"$perdure": kind, "value": ...}`. `scalars` lists the kinds of single
values. A `tuple`, `set` or `frozenset` holds a list, a set's being sorted by its members' JSON. A
`map` holds `[key, value]` pairs, for a dict with a key that is not text or is `$perdure` itself.

A whole value, or a call's arguments, may be wrapped as `noted`, with `notes` beside the `value`.
They hold what only Python needs, such as which fields were unset, and people are never shown them.
"""

from __future__ import annotations

import ipaddress
import json as stdlib_json
import re
from collections import deque
from collections.abc import Iterable, Mapping
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from typing import Any, NoReturn, TypeAlias

from pydantic import AnyUrl, RootModel
from pydantic_core import from_json, to_json

from perdure.errors import InvalidValue, ValueTooLarge
from perdure.values.scalars import TAG, WRITERS, are_plain_numbers, is_unicode, read_scalar, tagged
from perdure.values.shapes import (
    MAX_DEPTH,
    MAX_INBOUND_BYTES,
    MAX_VALUE_BYTES,
    Misfit,
    check_shape,
    check_size,
    fields_of,
    path_part,
    shorten,
    too_deep,
)

__all__ = [
    "MAX_DEPTH",
    "MAX_INBOUND_BYTES",
    "MAX_VALUE_BYTES",
    "Json",
    "check_size",
    "dumps",
    "loads",
    "tag",
    "untag",
]

Json: TypeAlias = Any

# A value at the limit is read back inside arguments, a status or a page.
_MAX_READ_DEPTH = MAX_DEPTH + 16
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# pydantic rebuilds these from their text.
_TEXTUAL = (
    AnyUrl,
    PurePath,
    Fraction,
    complex,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")

# The standard library writes, because its spelling of floats and escapes does not move.
_write = stdlib_json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")
).encode


def dumps(json: Json) -> bytes:
    """Compact UTF-8. A stray NaN or lone surrogate is given its tag."""
    try:
        try:
            return _write(json).encode()
        except ValueError:
            return _write(_mend(json, 0)).encode()
    except RecursionError:
        raise too_deep("the value") from None
    except TypeError as error:
        raise InvalidValue(f"The value is not JSON: {error}.") from None


def loads(data: bytes | str, *, notes: bool = False) -> Json:
    """Parse JSON, leaving its tags in place. Ask for its `notes` if a codec will read it."""
    json = _parse(data.encode(errors="surrogatepass") if isinstance(data, str) else data)
    return json if notes else split_notes(json)[0]


def with_notes(text: str, notes: Json) -> str:
    """The JSON text of a whole value, with its notes if it has any."""
    if not notes:
        return text
    return f'{{"{TAG}":"noted","value":{text},"notes":{dumps(notes).decode()}}}'


def split_notes(json: Json) -> tuple[Json, dict[str, Json]]:
    """A whole value, and its notes."""
    is_noted = isinstance(json, dict) and json.get(TAG) == "noted" and "value" in json
    if is_noted and isinstance(json.get("notes"), dict):
        return json["value"], json["notes"]
    return json, {}


def _parse(raw: bytes) -> Json:
    try:
        json = from_json(raw, allow_inf_nan=False)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise too_deep("the JSON") from None
        if _SURROGATE_ESCAPE.search(raw):
            return _loads_with_surrogates(raw)
        raise _not_json(error) from None
    # A literal such as 1e999 overflows. Writing it out natively finds that faster than a walk.
    return _mend(json, 0) if b"Infinity" in to_json(json) else json


def tag(value: object, what: str) -> Json:
    """`value` as tagged JSON, by its own types. Models become objects, and enums their values."""
    try:
        check_shape(value, what)
        return tag_measured(value, what)
    except Misfit as misfit:
        raise InvalidValue(misfit.explain(what)) from None


def untag(json: Json) -> Any:
    """The Python values that `json` stands for, with models left as dicts."""
    try:
        return untag_part(split_notes(json)[0])
    except Misfit as misfit:
        raise InvalidValue(misfit.explain("the value")) from None


def tag_measured(value: Any, what: str, depth: int = 0) -> Json:
    """As `tag`, for a value that has passed `check_shape`. Raises `Misfit`."""
    if writer := WRITERS.get(type(value)):
        return writer(value)
    if isinstance(value, (list, tuple, set, frozenset, deque, Mapping)):
        if depth >= MAX_DEPTH:
            raise too_deep(what)
        return _tag_container(value, what, depth)
    if isinstance(value, Enum):
        return tag_measured(value.value, what, depth)
    if isinstance(value, RootModel):
        return tag_measured(value.root, what, depth)
    if (fields := fields_of(value)) is not None:
        return tag_measured(fields, what, depth)
    for base, writer in WRITERS.items():
        if isinstance(value, base):
            return writer(value)
    if isinstance(value, _TEXTUAL):
        return WRITERS[str](str(value))
    raise Misfit(f"a value of type {type(value).__name__} cannot be stored as JSON")


def untag_part(json: Json, depth: int = 0) -> Any:
    """As `untag`, but raises `Misfit`."""
    if not isinstance(json, (dict, list)):
        return json
    if depth >= _MAX_READ_DEPTH:
        raise too_deep("the value")
    if isinstance(json, list):
        return _untag_each(enumerate(json), depth)
    if TAG not in json:
        return dict(zip(json, _untag_each(json.items(), depth), strict=True))
    kind = json[TAG]
    try:
        if kind == "map" or kind in _COLLECTIONS:
            return _read_container(json, depth)
        return read_scalar(json)
    except ValueTooLarge:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, OSError):
        name = repr(shorten(kind, 40)) if isinstance(kind, str) else type(kind).__name__
        raise Misfit(f"the {TAG} tag {name} is unknown or malformed") from None


def _tag_container(value: Any, what: str, depth: int) -> Json:
    if isinstance(value, (list, deque)):
        if are_plain_numbers(value):
            return list(value)
        return _tag_each(enumerate(value), what, depth + 1)
    if isinstance(value, tuple):
        return tagged("tuple", _tag_each(enumerate(value), what, depth + 2))
    if isinstance(value, (set, frozenset)):
        members = sorted(_tag_each(enumerate(value), what, depth + 2), key=dumps)
        return tagged("set" if isinstance(value, set) else "frozenset", members)
    if all(map(_is_plain_key, value)):
        return dict(zip(value, _tag_each(value.items(), what, depth + 1), strict=True))
    keys = _tag_each(((key, key) for key in value), what, depth + 3)
    return _pairs(keys, _tag_each(value.items(), what, depth + 3))


def _is_plain_key(key: object) -> bool:
    return isinstance(key, str) and key != TAG and is_unicode(key)


def _pairs(keys: list[Json], values: list[Json]) -> Json:
    return tagged("map", [list(pair) for pair in zip(keys, values, strict=True)])


def _tag_each(parts: Iterable[tuple[object, object]], what: str, depth: int) -> list[Json]:
    written = []
    for key, part in parts:
        try:
            written.append(tag_measured(part, what, depth))
        except Misfit as misfit:
            raise misfit.under(path_part(key)) from None
    return written


def _untag_each(parts: Iterable[tuple[object, Json]], depth: int) -> list[Any]:
    read = []
    for key, part in parts:
        try:
            read.append(untag_part(part, depth + 1))
        except Misfit as misfit:
            raise misfit.under(path_part(key)) from None
    return read


def _read_container(json: dict[str, Json], depth: int) -> Any:
    kind, parts = json[TAG], json["value"]
    if len(json) != 2 or not isinstance(parts, list):
        raise ValueError("not a list")
    members = untag_part(parts, depth + 1)
    if kind == "map":
        if not all(isinstance(pair, list) for pair in members):
            raise ValueError("not pairs")
        try:
            return dict(members)
        except TypeError:
            raise Misfit("a dict's key cannot be a model or a list; use a tuple or text") from None
    try:
        return _COLLECTIONS[kind](members)
    except TypeError:
        # Frozen models are dicts here, which no set can hold. Their annotation rebuilds the set.
        return members


def _mend(json: Json, depth: int) -> Json:
    """`json` with tags for the scalars that strict JSON cannot hold."""
    if isinstance(json, (str, float)) or type(json) is int:
        return tag_measured(json, "the value")
    if not isinstance(json, (dict, list, tuple)):
        return json
    if depth >= _MAX_READ_DEPTH:
        raise too_deep("the JSON")
    if not isinstance(json, dict):
        return [_mend(part, depth + 1) for part in json]
    keys = [_mend(key, depth + 1) for key in json]
    values = [_mend(part, depth + 1) for part in json.values()]
    if all(isinstance(key, str) for key in keys):
        return dict(zip(keys, values, strict=True))
    return _pairs(keys, values)


def _loads_with_surrogates(raw: bytes) -> Json:
    """JavaScript writes half an emoji as an escape, which the fast parser refuses."""

    def refuse(literal: str) -> NoReturn:
        raise ValueError(f"{literal} is not a JSON value")

    try:
        json = stdlib_json.loads(raw.decode(), parse_constant=refuse)
    except RecursionError:
        raise too_deep("the JSON") from None
    except ValueError as error:
        raise _not_json(error) from None
    return _mend(json, 0)


def _not_json(error: ValueError) -> InvalidValue:
    return InvalidValue(f"The text is not valid JSON: {shorten(str(error), 200)}.")
