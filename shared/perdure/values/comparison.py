"""Whether a value came back from storage as it went in. A difference is raised with its path.

Stricter than `==`, which takes `Decimal("1.10")` for `1.1` and trusts a class's own `__eq__`, and
kinder to NaN.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import datetime, time, timedelta
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel

from perdure.values import zones
from perdure.values.classes import origin_of
from perdure.values.scalars import WRITERS, are_plain_numbers
from perdure.values.shapes import Misfit, fields_of, path_part
from perdure.values.tagged import dumps, tag_measured

_PRIMITIVES = (str, int, float, bytes)
_SETS = (set, frozenset)


def require_same(given: Any, back: Any, *, lenient: bool) -> None:
    """`lenient` lets an annotation make the conversions that lose nothing, as int to float."""
    if given is back:
        return
    kind = type(given)
    if kind is not type(back) and not (lenient and origin_of(kind) is origin_of(type(back))):
        if not lenient:
            raise _changed_type(given, back)
        _require_equivalent(given, back)
    elif writer := WRITERS.get(kind):
        # The written forms tell -0.0 from 0.0 and one time zone from another, and match NaNs.
        if repr(given) != repr(back) if kind is float else writer(given) != writer(back):
            raise _changed_value(given)
        if not lenient and kind in (datetime, time):
            _require_zone_kept(given, back)
    elif not _compare_parts(given, back, lenient) and not _are_equal(given, back):
        raise _changed_value(given)


def require_plain(value: Any) -> None:
    """Refuse all but what JSON itself has."""
    kind = type(value)
    parts: Iterable[tuple[object, object]]
    if kind is list:
        parts = () if are_plain_numbers(value) else enumerate(value)
    elif kind is dict:
        for key in value:
            if type(key) is not str:
                raise _not_plain(f"a key of type {type(key).__name__}")
        parts = value.items()
    elif kind is float and not math.isfinite(value):
        raise _not_plain(repr(value))
    elif value is None or kind in (str, int, float, bool):
        return
    else:
        raise _not_plain(f"a value of type {kind.__name__}")
    for key, part in parts:
        try:
            require_plain(part)
        except Misfit as misfit:
            raise misfit.under(path_part(key)) from None


def _compare_parts(given: Any, back: Any, lenient: bool) -> bool:
    """Compare two containers part by part. False if they are not containers."""
    if isinstance(given, (list, tuple, deque)):
        if not _is_same_vector(given, back):
            _require_each(range(len(given)), given, back, lenient)
    elif isinstance(given, Mapping):
        _require_each(given, given.keys(), back.keys(), lenient)
        _require_each(given, given.values(), back.values(), lenient)
    elif isinstance(given, _SETS):
        # Equal members of other types, as 1 and 1.0, may sort differently.
        if not (lenient and given == back):
            _require_each(range(len(given)), in_order(given), in_order(back), lenient)
    elif (state := _state_of(given)) is not None:
        restored = _state_of(back) or {}
        for name in [*state, *restored]:
            if name not in state or name not in restored:
                raise Misfit("the field would not come back as it is", [path_part(name)])
        _require_each(state, state.values(), [restored[name] for name in state], lenient)
    else:
        return False
    return True


def _are_equal(given: Any, back: Any) -> bool:
    """For a class that only its annotation's serializer can store. `==` may not be a yes or no."""
    if callable(getattr(given, "equals", None)):  # a table
        return bool(given.equals(back))
    if hasattr(given, "dtype") and hasattr(given, "tolist"):  # an array
        require_same(given.tolist(), back.tolist(), lenient=False)
        return bool(given.dtype == back.dtype and given.shape == back.shape)
    if _is_equal_only_to_itself(type(given)) and (state := getattr(given, "__dict__", None)):
        require_same(state, vars(back), lenient=False)
        return True
    return (given == back) is True


def _is_equal_only_to_itself(kind: Any) -> bool:
    return kind.__eq__ is object.__eq__


def _require_zone_kept(given: datetime | time, back: datetime | time) -> None:
    if isinstance(given, datetime):
        is_kept = zones.is_kept(given)
    else:
        is_kept = (given.tzinfo is None) == (back.tzinfo is None)
    if not is_kept:
        raise Misfit(
            f"the rules of its time zone, a {type(given.tzinfo).__name__}, cannot be stored; "
            "convert it to a zoneinfo.ZoneInfo or to UTC"
        )


def _is_same_vector(given: Any, back: Any) -> bool:
    vectors = are_plain_numbers(given) and are_plain_numbers(back)
    return vectors and type(given[0]) is type(back[0]) and bool(given == back)


def _require_each(keys: Iterable[object], given: Any, back: Any, lenient: bool) -> None:
    if len(given) != len(back):
        raise Misfit(f"its {len(given)} items would come back as {len(back)}")
    for key, part, restored in zip(keys, given, back, strict=True):
        try:
            require_same(part, restored, lenient=lenient)
        except Misfit as misfit:
            raise misfit.under(path_part(key)) from None


def _require_equivalent(given: Any, back: Any) -> None:
    if isinstance(back, RootModel) and fields_of(given) is None:
        require_same(given, back.root, lenient=True)
    elif isinstance(given, Mapping) and fields_of(back) is not None:
        _require_models_kept(given, back)
    elif any(isinstance(given, kin) and isinstance(back, kin) for kin in (Mapping, _SETS)):
        _compare_parts(given, back, lenient=True)
    elif getattr(given, "shape", None) == () and hasattr(given, "item"):  # as numpy.int64
        require_same(given.item(), back, lenient=True)
    elif not (_widens(given, back) and given == back):
        raise _changed_type(given, back)
    elif isinstance(given, datetime):
        _require_zone_kept(given, back)


def _widens(given: object, back: object) -> bool:
    if type(given) is int and not isinstance(back, bool):
        return True  # to a float, a Decimal or an IntEnum
    if isinstance(back, Enum):
        return type(given) in _PRIMITIVES
    return type(back) in (*_PRIMITIVES, datetime, timedelta) and isinstance(given, type(back))


def _require_models_kept(given: Any, back: Any) -> None:
    """A dict given for a model is input for it to convert, but instances inside must survive."""
    if fields_of(given) is not None:
        require_same(given, back, lenient=True)
        return
    parts: Iterable[tuple[object, tuple[object, object]]] = ()
    if isinstance(given, Mapping):
        held = back if isinstance(back, Mapping) else fields_of(back) or {}
        parts = ((key, (part, held[key])) for key, part in given.items() if key in held)
    elif isinstance(given, (list, tuple)) and isinstance(back, (list, tuple)):
        parts = enumerate(zip(given, back, strict=False))
    for key, pair in parts:
        try:
            _require_models_kept(*pair)
        except Misfit as misfit:
            raise misfit.under(path_part(key)) from None


def _state_of(value: object) -> dict[str, Any] | None:
    fields = fields_of(value)
    if fields is not None and isinstance(value, BaseModel):
        return fields | (value.__pydantic_private__ or {})
    return fields


def in_order(members: Iterable[object]) -> list[object]:
    return sorted(members, key=lambda member: dumps(tag_measured(member, "the value")))


def _changed_type(given: object, back: object) -> Misfit:
    return Misfit(
        f"a value of type {type(given).__name__} would come back as {type(back).__name__}; "
        "make the annotation and the value agree"
    )


def _changed_value(given: object) -> Misfit:
    return Misfit(f"the {type(given).__name__} would not come back equal")


def _not_plain(found: str) -> Misfit:
    return Misfit(f"{found} is not plain JSON; annotate its type so that it can be rebuilt")
