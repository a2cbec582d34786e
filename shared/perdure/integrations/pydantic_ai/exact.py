"""Stores a value that no annotation describes, so that it comes back as it was or is refused."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from enum import Enum
from pathlib import PurePath
from typing import Any

from pydantic import AnyUrl
from pydantic_ai import UserError

from perdure import InvalidValue
from perdure.values.classes import Classes, name_of
from perdure.values.codec import codec_for
from perdure.values.comparison import require_plain
from perdure.values.instances import OWN_TYPES
from perdure.values.shapes import Misfit
from perdure.values.tagged import Json

_KEY = "perdure_value"
# The codec needs an annotation for these, so each is stored as (_KEY, module, class, value).
_NAMED = (Enum, PurePath, AnyUrl)


def dump(value: object, what: str) -> Json:
    """Plain JSON stays as it is. Raises `InvalidValue` for what would come back different."""
    if is_plain(value) and not _is_wrapped(value):
        return value
    try:
        named = _with_names(value)
    except Misfit as misfit:
        raise InvalidValue(misfit.explain(what)) from None
    except RecursionError:
        named = value  # which the codec refuses
    return {_KEY: codec_for(OWN_TYPES).encode(named, what).decode()}


def dump_or_stop(value: object, what: str, remedy: str) -> Json:
    """As `dump`, but a refusal is the agent's own kind of error, and says what to do."""
    try:
        return dump(value, what)
    except InvalidValue as error:
        raise UserError(f"{error} {remedy}") from error


def load(stored: Json) -> Any:
    if _is_wrapped(stored):
        return _without_names(codec_for(OWN_TYPES).decode(stored[_KEY].encode()))
    return deepcopy(stored)


def is_plain(value: object) -> bool:
    try:
        require_plain(value)
    except (Misfit, RecursionError):
        return False
    return True


def _with_names(value: Any) -> Any:
    if _is_named(value):
        raise Misfit(f"a tuple cannot start with {_KEY!r}")
    if not isinstance(value, _NAMED):
        return _map_parts(_with_names, value)
    name = name_of(type(value))
    if Classes(()).find(name) is not type(value):
        raise Misfit(f"two classes are named {type(value).__qualname__}; rename one")
    return (_KEY, *name, _with_names(value.value) if isinstance(value, Enum) else str(value))


def _without_names(value: Any) -> Any:
    if not _is_named(value):
        return _map_parts(_without_names, value)
    _, *name, inner = value
    try:
        kind = Classes(()).find(name)
        if not issubclass(kind, _NAMED):
            raise Misfit(f"{kind.__name__} is no longer an enum, a path or a URL")
    except Misfit as misfit:
        raise InvalidValue(misfit.explain("the value")) from None
    return kind(_without_names(inner))


def _map_parts(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {change(key): change(part) for key, part in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(change, value))
    return value


def _is_named(value: object) -> bool:
    return type(value) is tuple and value[:1] == (_KEY,)


def _is_wrapped(value: object) -> bool:
    return isinstance(value, dict) and _KEY in value
