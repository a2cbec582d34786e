"""What a value's JSON does not say about it. Notes have the shape of the value, and are sparse.

Their spelling is a storage format. A value without notes is read as its annotation says.

| Key | Says |
|---|---|
| `unset` | Which of a model's fields were not set |
| `ids` | What an SDK attached to its reply, such as `_request_id` |
| `in` | The notes of a model's fields or a dict's values, by name |
| `each` | The notes of other parts, in order, as `[how many in a row, notes]` |
| `class`, `whole`, `fields` | An instance is stored by its own class; see `instances` |
| `as_given` | The whole value is read with the `trusting` schema; see `schemas` |
| `bare` | The whole value is read without validators, while its type has this checksum |
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby, repeat
from typing import Any, TypeAlias

from pydantic import BaseModel

from perdure.errors import PerdureError
from perdure.values.comparison import in_order
from perdure.values.scalars import TAG, WRITERS, are_plain_numbers, is_unicode
from perdure.values.shapes import Misfit, fields_of, is_instance, path_part

Notes: TypeAlias = dict[str, Any]


def collect(given: Any, fitted: Any) -> Notes:
    """The notes for `fitted`, which validation made from a dump of `given`."""
    if type(fitted) in WRITERS:
        return {}
    parts = parts_of(fitted)
    if isinstance(given, (set, frozenset)):
        members = {member: member for member in given}
        sources = {key: members.get(part, part) for key, part in parts.items()}
    else:
        sources = parts_of(given)
    notes = {}
    if isinstance(fitted, BaseModel):
        notes = of_model(given if isinstance(given, BaseModel) else fitted)
        for name, field in type(fitted).model_fields.items():
            if field.alias in sources:
                sources.setdefault(name, sources[field.alias])
    return notes | joined({k: collect(sources.get(k, part), part) for k, part in parts.items()})


def apply(notes: Notes, value: Any) -> None:
    """Put back what `collect` noted."""
    if isinstance(value, BaseModel):
        apply_to_model(notes, value)
    if "in" in notes or "each" in notes:
        parts = parts_of(value)
        for key, inner in separated(notes, parts):
            apply(inner, parts[key])


def require_attributes(given: Any, back: Any) -> None:
    """Refuse `back` if it lacks something that a validator or `__init__` put beside the fields."""
    if type(given) in WRITERS:
        return
    for name in getattr(given, "__dict__", ()) if is_instance(given) else ():
        is_cached = isinstance(getattr(type(given), name, None), cached_property)
        if name not in vars(back) and not is_cached:
            raise Misfit("it is no field, so it would not come back", [path_part(name)])
    parts = parts_of(back)
    for key, part in parts_of(given).items():
        try:
            require_attributes(part, parts.get(key, part))
        except Misfit as misfit:
            raise misfit.under(path_part(key)) from None


def of_model(model: BaseModel) -> Notes:
    unset = [name for name in fields_of(model) or () if name not in model.model_fields_set]
    ids = {name: part for name, part in vars(model).items() if _is_id(name, part)}
    return {key: found for key, found in {"unset": unset, "ids": ids}.items() if found}


def apply_to_model(notes: Notes, model: BaseModel) -> None:
    model.model_fields_set.difference_update(notes.get("unset", ()))
    vars(model).update(item for item in notes.get("ids", {}).items() if _is_id(*item))


def parts_of(value: Any) -> dict[Any, Any]:
    """What a value holds: by name if its parts have names, and otherwise by position."""
    if isinstance(value, Mapping):
        return dict(value) if all(map(_is_name, value)) else dict(enumerate(value.values()))
    if isinstance(value, (list, tuple, deque)):
        return {} if are_plain_numbers(value) else dict(enumerate(value))
    if isinstance(value, (set, frozenset)):
        holds_more = any(type(member) not in WRITERS for member in value)
        return dict(enumerate(in_order(value))) if holds_more else {}
    return fields_of(value) or {}


def joined(parts: dict[Any, Notes]) -> Notes:
    """A value's notes, from those of each of its parts."""
    if not any(parts.values()):
        return {}
    if 0 not in parts:
        return {"in": {name: notes for name, notes in parts.items() if notes}}
    return {"each": [[len(list(run)), notes] for notes, run in groupby(parts.values())]}


def separated(notes: Notes, keys: Iterable[Any]) -> Iterator[tuple[Any, Notes]]:
    """The reverse of `joined`, for the parts that have notes."""
    if "each" in notes:
        each = (inner for count, run in notes["each"] for inner in repeat(run, count))
        return ((key, inner) for key, inner in zip(keys, each, strict=False) if inner)
    named = notes.get("in", {})
    return ((key, named[key]) for key in keys if key in named)


@contextmanager
def well_formed() -> Iterator[None]:
    """Around the use of notes, which may have come from outside in any shape."""
    try:
        yield
    except PerdureError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
        raise Misfit("its notes are malformed") from error


def essence(notes: Notes) -> Notes:
    """What tells two values with the same JSON apart: their classes, and which fields are set."""
    found: Notes = {"unset": sorted(notes["unset"])} if "unset" in notes else {}
    if "class" in notes:
        found["class"] = notes["class"][1]
    if "whole" in notes:
        return found | essence(notes["whole"])
    if "each" in notes:
        runs = [(count, essence(inner)) for count, inner in notes["each"]]
        return joined(dict(enumerate(inner for count, inner in runs for _ in range(count))))
    named = notes.get("in") or notes.get("fields", {})
    return found | joined({name: essence(inner) for name, inner in named.items()})


def _is_name(key: object) -> bool:
    return type(key) is str and key != TAG and is_unicode(key)


def _is_id(name: str, value: object) -> bool:
    return name.startswith("_") and name.endswith("_id") and isinstance(value, str | None)
