"""Fields that a class gained after a value was stored, and whose default comes from a factory.

`uuid4` or `datetime.now` would give each replay another value, and the step that ran never saw one.
"""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import BaseModel

from perdure.values.classes import set_field
from perdure.values.notes import parts_of
from perdure.values.scalars import WRITERS

_UUID4 = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}")
_A_MOMENT = timedelta(minutes=1)


class Origin(NamedTuple):
    """Where a stored value is from: a name that no other value has, and when it was stored."""

    name: str
    at: datetime


class Default(NamedTuple):
    """A field that a factory has filled. `stored` is its instance's plain form, if it has one."""

    instance: Any
    name: str
    factory: Callable[..., Any]
    stored: Any
    path: tuple[Any, ...]


def may_vary(factory: object) -> bool:
    return factory not in (None, list, dict, set, frozenset, tuple)


def defaults_in(value: Any, plain: Any, path: tuple[Any, ...] = ()) -> Iterator[Default]:
    """Each field with a factory that was not given a value. A dataclass cannot tell, so any."""
    if type(value) in WRITERS:
        return
    parts, stored = parts_of(value), parts_of(plain)
    for name, factory in _factories_of(value).items():
        if may_vary(factory) and name in parts:
            yield Default(value, name, factory, plain, path)
    if getattr(value, "__pydantic_root_model__", False):
        stored = {"root": plain}
    elif 0 in parts:
        stored = dict(enumerate(stored.values()))
    for key, part in parts.items():
        yield from defaults_in(part, stored.get(key), (*path, key))


def settle(value: Any, plain: Any, data: bytes, origin: Origin) -> None:
    """Make the random ids and current times that factories put in `value` the same on each read.

    `value` was built from `plain`, which was read from `data`.
    """
    for default in defaults_in(value, plain):
        if isinstance(default.stored, dict) and default.name in default.stored:
            continue
        drawn = getattr(default.instance, default.name)
        steady: object
        if isinstance(drawn, datetime):
            steady = _steady_time(drawn, data, origin)
        elif isinstance(drawn, (str, UUID)):
            steady = _steady_id(drawn, data, f"{origin.name} {(*default.path, default.name)}")
        else:
            continue
        if steady != drawn and not _is_constant(default, drawn):
            set_field(default.instance, default.name, steady)


def _steady_time(drawn: datetime, data: bytes, origin: Origin) -> datetime:
    # Text that is in the data came from there, under a name of a serializer's choosing.
    if drawn.isoformat()[:26].encode() in data:
        return drawn
    for now, then in [
        (datetime.now(drawn.tzinfo), origin.at.astimezone(drawn.tzinfo)),
        (datetime.now(origin.at.tzinfo).replace(tzinfo=drawn.tzinfo), origin.at),  # as utcnow()
    ]:
        if abs(now - drawn) < _A_MOMENT:
            return then.replace(tzinfo=drawn.tzinfo)
    return drawn


def _steady_id(drawn: str | UUID, data: bytes, seed: str) -> str | UUID:
    found = _UUID4.search(str(drawn))
    if found is None or found[0].encode() in data or UUID(found[0]).hex.encode() in data:
        return drawn
    digest = hashlib.sha256(seed.encode(errors="surrogatepass")).digest()
    steady = UUID(bytes=digest[:16], version=4)
    if isinstance(drawn, UUID):
        return steady
    return drawn.replace(found[0], str(steady) if "-" in found[0] else steady.hex)


def _is_constant(default: Default, drawn: object) -> bool:
    """Whether the factory gives the same id again, as one that reads a setting does."""
    if isinstance(drawn, datetime):
        return False
    if isinstance(model := default.instance, BaseModel):
        field = type(model).model_fields[default.name]
        again = field.get_default(call_default_factory=True, validated_data=vars(model))
    else:
        again = default.factory()
    return bool(again == drawn)


def _factories_of(value: object) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields.items()
        return {n: f.default_factory for n, f in fields if n not in value.model_fields_set}
    if dataclasses.is_dataclass(value):
        made = (
            f for f in dataclasses.fields(value) if f.default_factory is not dataclasses.MISSING
        )
        return {field.name: field.default_factory for field in made}
    return {}
