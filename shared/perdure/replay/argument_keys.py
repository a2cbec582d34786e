"""Keys for encoded arguments. A call is a stored step's if the two have a key in common.

A step that has notes is matched with them, since `Patch(email=None)` and `Patch(phone=None)` have
the same JSON. One without may be from a release that wrote none, so it is matched by JSON alone.
"""

from __future__ import annotations

from collections.abc import Collection
from itertools import combinations
from typing import Any

from perdure.errors import InvalidArguments
from perdure.sdk.app import Definition
from perdure.values.factories import defaults_in
from perdure.values.notes import essence, parts_of
from perdure.values.signature import fingerprint_json
from perdure.values.tagged import Json, loads, split_notes, tag, untag

# A call has a key for each choice of the fields that a stored step may lack, up to this many.
_MAX_GAINED = 3


def exact(args: bytes) -> bytes:
    return _key(*_parsed(args))


def with_and_without_notes(args: bytes, unstable: Collection[str] = ()) -> list[bytes]:
    given, notes = _parsed(args, unstable)
    return [_key(given, notes), _key(given, {})] if notes else [_key(given, {})]


def of_call(args: bytes, definition: Definition) -> list[bytes]:
    found = with_and_without_notes(args, definition.unstable_args)
    names = sorted({name for _, name in _defaulted(args, definition)})
    choices = [each for n in range(1, _MAX_GAINED + 1) for each in combinations(names, n)]
    if len(names) > _MAX_GAINED:
        choices.append(tuple(names))
    if choices:
        places = _defaulted(args, definition)
        for chosen in choices:
            found.append(_key_without(args, definition, [p for p in places if p[1] in chosen]))
    return found


def of_stored(args: bytes, definition: Definition) -> set[bytes]:
    given, notes = _parsed(args, definition.unstable_args)
    found = {_key(given, notes)}
    if (now := today(args, definition)) is not None:
        given_now, notes_now = _parsed(now, definition.unstable_args)
        found.add(_key(given_now, notes_now if notes else {}))
        stored = untag(loads(args))
        gained = [
            (path, name)
            for path, name in _defaulted(now, definition)
            if name not in parts_of(_at(stored, path))
        ]
        if gained:
            found.add(_key_without(now, definition, gained))
    return found


def today(args: bytes, definition: Definition) -> bytes | None:
    """What the deployed code makes of stored arguments, if they still fit."""
    signature = definition.signature
    try:
        return signature.encode_unchecked(*signature.decode(args))
    except InvalidArguments:
        return None


def _defaulted(args: bytes, definition: Definition) -> list[tuple[tuple[Any, ...], str]]:
    """The path and name of each field that holds what a factory, such as `uuid4`, made."""
    if not definition.signature.has_factories:
        return []
    try:
        values = definition.signature.values(args)
    except InvalidArguments:
        return []
    return [(each.path, each.name) for each in defaults_in(values, None)]


def _key_without(
    args: bytes, definition: Definition, fields: list[tuple[tuple[Any, ...], str]]
) -> bytes:
    plain = untag(_parsed(args, definition.unstable_args)[0])
    for path, name in fields:
        if isinstance(holder := _at(plain, path), dict):
            holder.pop(name, None)
    return _key(tag(plain, "the arguments"), {})


def _at(plain: Any, path: tuple[Any, ...]) -> Any:
    """The part of plain data that stands for the part of a value at `path`, or None."""
    for key in path:
        parts = parts_of(plain)
        if isinstance(key, int):
            parts = dict(enumerate(parts.values()))
        # A RootModel is stored as its root.
        plain = parts.get(key, plain if key == "root" else None)
    return plain


def _parsed(args: bytes, unstable: Collection[str] = ()) -> tuple[Json, dict[str, Json]]:
    given, notes = split_notes(loads(args, notes=True))
    if unstable:
        given = {name: given[name] for name in given if name not in unstable}
    telling = {name: essence(notes[name]) for name in notes if name not in unstable}
    return given, {name: found for name, found in telling.items() if found}


def _key(given: Json, notes: dict[str, Json]) -> bytes:
    return fingerprint_json([given, notes] if notes else given)
