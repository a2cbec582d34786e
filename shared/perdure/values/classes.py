"""Names, finds and allocates the models and dataclasses in a stored value. It imports nothing."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from perdure.values.shapes import Misfit, shorten


def origin_of(kind: type) -> type:
    """`Page` for the model `Page[Item]`, and any other class itself."""
    generic = getattr(kind, "__pydantic_generic_metadata__", {})
    return generic.get("origin") or kind


def name_of(kind: type) -> list[Any]:
    """Its module and name, and then those of its type arguments if all of them are classes."""
    origin = origin_of(kind)
    arguments = getattr(kind, "__pydantic_generic_metadata__", {}).get("args", ())
    if not all(isinstance(each, type) for each in arguments):
        arguments = ()
    return [origin.__module__, origin.__qualname__, *map(name_of, arguments)]


class Classes:
    """Finds a class by its stored name. `declared` are those that the annotation mentions.

    A value from outside may only name those and their subclasses.
    """

    def __init__(self, declared: Sequence[type], *, is_from_outside: bool = False) -> None:
        self.is_from_outside = is_from_outside
        self._declared = declared

    def find(self, name: list[Any]) -> Any:
        module, qualname, *arguments = name
        kind: Any = next(self._named(module, qualname), None)
        if kind is None:
            remedy = "is not loaded; import its module where the app is declared"
            if self.is_from_outside:
                remedy = "is not part of the declared type"
            raise Misfit(f"its class {shorten(f'{module}.{qualname}', 200)} {remedy}")
        return kind[tuple(map(self.find, arguments))] if arguments else kind

    def _named(self, module: str, qualname: str) -> Iterator[type]:
        def matching(kinds: Iterable[Any]) -> Iterator[type]:
            named = (k for k in kinds if isinstance(k, type) and k.__qualname__ == qualname)
            return (kind for kind in named if kind.__module__ == module)

        declared = [origin_of(kind) for kind in self._declared]
        yield from matching(declared)
        if not self.is_from_outside or module == "builtins":
            yield from matching([_in_module(module, qualname)])
        yield from matching(_with_subclasses(declared))
        # A class may have moved to another module since.
        short = qualname.rpartition(".")[2]
        moved = {kind for kind in _with_subclasses(declared) if kind.__name__ == short}
        if len(moved) == 1:
            yield from moved
        if not self.is_from_outside and "<locals>" in qualname:
            yield from matching(_with_subclasses([BaseModel, object]))


def allocate(kind: Any, fields: dict[str, Any], given: Iterable[str] | None = None) -> Any:
    """An instance with these fields, of which the `given` count as set. No validator runs."""
    instance = object.__new__(kind)
    if issubclass(kind, BaseModel):
        extra = {name: fields[name] for name in fields if name not in kind.model_fields}
        fields = {name: fields[name] for name in kind.model_fields if name in fields}
        given = {*fields, *extra} if given is None else set(given)
        object.__setattr__(instance, "__pydantic_fields_set__", given)
        if not kind.__pydantic_root_model__:
            takes_extra = kind.model_config.get("extra") == "allow"
            object.__setattr__(instance, "__pydantic_extra__", extra if takes_extra else None)
            object.__setattr__(instance, "__pydantic_private__", None)
    _fill(instance, fields)
    # It runs for what it works out from the fields. It may neither refuse them nor replace them.
    with contextlib.suppress(Exception):
        if isinstance(instance, BaseModel):
            instance.model_post_init(None)
        elif hasattr(instance, "__post_init__"):
            instance.__post_init__()
    _fill(instance, fields)
    return instance


def set_field(instance: Any, name: str, value: object) -> None:
    """Set it even on a frozen instance, and without marking it as set."""
    if dataclasses.is_dataclass(instance):
        object.__setattr__(instance, name, value)
    else:
        vars(instance)[name] = value


def _fill(instance: Any, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        set_field(instance, name, value)


def _in_module(module: str, qualname: str) -> Any:
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):
        # Not `getattr`: a module's `__getattr__` may import.
        found = getattr(found, "__dict__", {}).get(name)
    return found


def _with_subclasses(kinds: Iterable[type]) -> Iterator[type]:
    """The newest subclasses come first."""
    pending, seen = list(kinds), set()
    while pending:
        kind = pending.pop()
        if id(kind) not in seen:
            seen.add(id(kind))
            yield kind
            pending += type.__subclasses__(kind)
