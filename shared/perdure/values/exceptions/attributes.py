"""An exception's attributes as JSON, with their types and without their credentials.

The form is tagged JSON, plus objects marked `$object`: `enum`, `model`, `dataclass`, `namedtuple`,
`text` (such as a path), `class`, `error`, `missing`, and the kinds of `http`. No constructor or
validator of a model or dataclass runs when it is read: what was stored is put back.
"""

from __future__ import annotations

import contextlib
import dataclasses
import ipaddress
from collections import deque
from collections.abc import Callable, Mapping
from enum import Enum
from fractions import Fraction
from numbers import Integral
from pathlib import PurePath
from typing import Any

from pydantic import AnyUrl, BaseModel

from perdure.errors import InvalidValue
from perdure.values.exceptions import classes, http
from perdure.values.exceptions.credentials import (
    REDACTED,
    Redactor,
    is_secret_after,
    is_secret_field,
    is_secret_parameter,
)
from perdure.values.exceptions.stand_ins import OBJECT, NotStored, StandIn, Unloaded, left_out
from perdure.values.scalars import TAG, are_plain_numbers, is_unicode, tagged
from perdure.values.shapes import MAX_DEPTH, fields_of, path_part, too_deep
from perdure.values.tagged import Json, dumps, tag, untag

_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# Each is made again from its text.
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


def missing(value: object, path: str, why: str) -> Json:
    return left_out(path, why) | {"class": classes.name_of(type(value))}


class Writer:
    """`write_error` makes the record of an exception that is inside another."""

    def __init__(self, redactor: Redactor, write_error: Callable[[Exception], Json]) -> None:
        self._redactor = redactor
        self._write_error = write_error

    def field(self, name: object, value: Any, path: str, depth: int = 0) -> Json:
        """An attribute, or a dict's value: its name may say that it is a credential."""
        if isinstance(name, str) and type(value) in (str, bytes):
            is_parameter = (
                path.removesuffix(path_part(name)).lower().endswith(("headers", "params"))
            )
            if value and (
                is_secret_field(name, value) or (is_parameter and is_secret_parameter(name))
            ):
                value = REDACTED if type(value) is str else REDACTED.encode()
        elif name in ("auth", "cookies") and type(value) in (tuple, dict) and value:
            return missing(value, path, "it may hold credentials")
        return self.write(value, path, depth)

    def write(self, value: Any, path: str, depth: int = 0) -> Json:
        """`depth` counts the levels of JSON around the value."""
        if depth >= MAX_DEPTH:
            raise too_deep(path)
        if issubclass(type(value), StandIn):
            return value._stored
        if isinstance(value, Enum):
            stored = self.write(value.value, path, depth + 1)
            return _object("enum", value, name=value.name, value=stored)
        if isinstance(value, str):
            return tag(self._redactor.text(str.__str__(value)), path)
        if isinstance(value, bytes | bytearray):
            return tag(self._redactor.data(bytes(value)), path)
        if isinstance(value, Exception):
            return {OBJECT: "error", "record": self._write_error(value)}
        if isinstance(value, type):
            return {OBJECT: "class", "class": classes.name_of(value), "value": value.__qualname__}
        if found := http.classify(value):
            return http.write(value, *found, self._redactor)
        if isinstance(value, _TEXTUAL):
            return _object("text", value, value=self.write(str(value), path))
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return _object("namedtuple", value, fields=self._dict(value._asdict(), path, depth + 1))
        if (fields := fields_of(value)) is not None:
            return self._instance(value, fields, path, depth + 1)
        if isinstance(value, Mapping):
            return self._dict(value, path, depth)
        if isinstance(value, list | deque | tuple | set | frozenset):
            return self._collection(value, path, depth)
        try:
            return tag(value, path)
        except InvalidValue:
            if isinstance(value, Integral):  # such as numpy's
                return tag(int(value), path)
            return missing(value, path, f"a value of type {type(value).__name__} cannot be stored")

    def _instance(self, value: Any, fields: dict[str, Any], path: str, depth: int) -> Json:
        stored = self._dict(fields, path, depth)
        if not isinstance(value, BaseModel):
            return _object("dataclass", value, fields=stored)
        private = self._dict(value.__pydantic_private__ or {}, path, depth)
        return _object(
            "model", value, fields=stored, private=private, set=sorted(value.model_fields_set)
        )

    def _dict(self, value: Mapping[Any, Any], path: str, depth: int) -> Json:
        plain = all(
            type(key) is str and key not in (TAG, OBJECT) and is_unicode(key) for key in value
        )
        depth += 1 if plain else 3
        pairs = [
            [self.write(key, path, depth), self.field(key, part, path + path_part(key), depth)]
            for key, part in value.items()
        ]
        return dict(pairs) if plain else tagged("map", pairs)

    def _collection(self, value: Any, path: str, depth: int) -> Json:
        if isinstance(value, list) and are_plain_numbers(value):
            return list(value)
        items, name = [], None
        for index, item in enumerate(value):
            if name and type(item) is str and is_secret_after(name, item):
                item = REDACTED
            items.append(self.write(item, f"{path}[{index}]", depth + 2))
            name = item if type(item) is str else None
        if isinstance(value, list | deque):
            return items
        if isinstance(value, tuple):
            return tagged("tuple", items)
        return tagged("set" if isinstance(value, set) else "frozenset", sorted(items, key=dumps))


def _object(kind: str, instance: object, /, **parts: Json) -> Json:
    return {OBJECT: kind, "class": classes.name_of(type(instance)), **parts}


def read(json: Json, read_error: Callable[[Json], Exception]) -> Any:
    """The value with its objects, for a rebuilt exception."""

    def convert(stored: Json) -> Any:
        kind = stored[OBJECT]
        if kind == "error":
            return read_error(stored["record"])
        if kind == "missing":
            named = stored.get("class")
            return NotStored(stored, lambda: named and classes.find(object, *named))
        try:
            return http.read(stored) if kind in http.KINDS else _instance(stored, convert)
        except Exception as error:
            why = f"it could not be rebuilt ({type(error).__name__})"
            return NotStored(left_out(stored.get("class", [kind])[-1], why))

    return _walk(json, convert)


def _instance(stored: Json, convert: Callable[[Json], Any]) -> Any:
    kind, (module, name) = stored[OBJECT], stored["class"]
    if kind == "enum":
        value = _walk(stored["value"], convert)
        if enum := classes.find_anywhere(Enum, module, name):
            with contextlib.suppress(ValueError):  # the member is gone
                members = enum.__members__
                return members[stored["name"]] if stored["name"] in members else enum(value)
        return value
    if kind == "class":
        return classes.find_anywhere(object, module, name) or Unloaded(stored, module, name, {})
    if kind == "text":
        found, text = classes.bound(module, name), untag(stored["value"])
        return found(text) if found and issubclass(found, _TEXTUAL) else text
    fields = _walk(stored["fields"], convert)
    root = {"model": BaseModel, "namedtuple": tuple}.get(kind, object)
    found = classes.find_anywhere(root, module, name)
    if found is None or (kind == "dataclass" and not dataclasses.is_dataclass(found)):
        return Unloaded(stored, module, name, fields)
    if kind == "namedtuple":
        return found(**fields)
    instance = object.__new__(found)
    if kind == "model":
        declared = {name: fields.pop(name) for name in found.model_fields if name in fields}
        private = _walk(stored["private"], convert)
        fields = {
            "__dict__": declared,
            "__pydantic_extra__": fields if found.model_config.get("extra") == "allow" else None,
            "__pydantic_fields_set__": set(stored["set"]),
            "__pydantic_private__": private if private or found.__private_attributes__ else None,
        }
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def view(json: Json, view_error: Callable[[Json], Any]) -> Any:
    """The value as plain data, which needs none of its classes."""

    def convert(stored: Json) -> Any:
        kind = stored[OBJECT]
        if kind == "error":
            return view_error(stored["record"])
        if kind == "missing":
            return repr(NotStored(stored))
        if kind in http.KINDS:
            return http.view(stored)
        return _walk(stored["fields"] if "fields" in stored else stored["value"], convert)

    return _walk(json, convert)


def is_missing(json: Json) -> bool:
    return isinstance(json, dict) and json.get(OBJECT) == "missing"


def _walk(json: Json, convert: Callable[[Json], Any]) -> Any:
    if isinstance(json, list):
        return [_walk(part, convert) for part in json]
    if not isinstance(json, dict):
        return json
    if OBJECT in json:
        return convert(json)
    if TAG not in json:
        return {key: _walk(part, convert) for key, part in json.items()}
    if json[TAG] != "map" and json[TAG] not in _COLLECTIONS:
        return read_plain(json)
    parts = _walk(json["value"], convert)
    try:
        return _COLLECTIONS.get(json[TAG], dict)(parts)
    except Exception:  # a member or a key that cannot be hashed in the form that it has here
        return parts


def read_plain(json: Json) -> Any:
    """Tagged JSON's value, or its raw form if it names, say, a time zone that is not here."""
    try:
        return untag(json)
    except InvalidValue:
        return json
