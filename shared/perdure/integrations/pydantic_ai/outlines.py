"""A record of all that a value holds, to tell later what was changed in it, even in place."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from perdure.values.imprints import imprint_of
from perdure.values.shapes import fields_of
from perdure.values.tagged import Json

_SCALARS = (str, int, float, bool, type(None))


@dataclass(frozen=True)
class Part:
    """Two parts are equal if their types and marks are. `shown` is for a step's identity."""

    kind: type
    mark: object
    shown: object = field(compare=False)


# Each part of a value, by the keys that lead to it.
Outline: TypeAlias = dict[tuple[object, ...], Part]


def outline_of(value: object) -> Outline:
    outline: Outline = {}

    def add(value: object, path: tuple[object, ...], around: frozenset[int]) -> None:
        kind, inner = type(value), _parts_of(value)
        if id(value) in around:
            outline[path] = Part(kind, "itself", None)
        elif inner is None:
            outline[path] = Part(kind, _mark_of(value), value)
        else:
            given = sorted(value.model_fields_set) if isinstance(value, BaseModel) else []
            outline[path] = Part(kind, (list(inner), given), [kind.__name__, *given])
            for key, part in inner.items():
                add(part, (*path, key), around | {id(value)})

    add(value, (), frozenset())
    return outline


def changes(before: Outline, after: Outline) -> Json:
    """The parts that are new or different, and a list of the paths that are gone."""
    now = {_text(path): part.shown for path, part in after.items() if before.get(path) != part}
    gone = sorted(_text(path) for path in before if path not in after)
    shown = to_jsonable_python(
        now, bytes_mode="base64", inf_nan_mode="strings", fallback=lambda each: type(each).__name__
    )
    return {"now": shown, "gone": gone}


def are_alike(given: object, validated: object) -> bool:
    """Whether they are equal, with parts of the same types. An int may have become a float."""
    before, after = outline_of(given), outline_of(validated)
    kinds = ((part.kind, after[path].kind) for path, part in before.items() if path in after)
    same_kinds = all(old is new or (old, new) == (int, float) for old, new in kinds)
    return before == after or (same_kinds and given == validated)


def _text(path: tuple[object, ...]) -> str:
    return "".join(f"[{key!r}]" for key in path)


def _parts_of(value: object) -> Mapping[Any, object] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, set | frozenset):
        return dict(enumerate(sorted(value, key=repr)))
    fields = fields_of(value)
    if fields is not None and isinstance(value, BaseModel):
        return fields | (value.__pydantic_private__ or {})
    return fields


def _mark_of(value: object) -> object:
    if type(value) in _SCALARS:
        return repr(value)
    if imprint := imprint_of(value):
        return imprint
    # Such as a client. It is known by which one it is, and by those attributes that have imprints.
    attributes = getattr(value, "__dict__", {})
    return id(value), {name: imprint_of(each) for name, each in attributes.items()}
