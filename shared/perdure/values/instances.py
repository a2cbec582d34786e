"""Stores a model or dataclass by its own class, where the annotation would not bring it back.

That is so for a subclass, for a reply that an SDK built without validation, and for a model whose
validators would change or refuse it a second time. Its notes name its `class`. They have `whole` if
the class's own schema reads it, and otherwise `fields`, which says for each field what reads it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Protocol

from pydantic import BaseModel, RootModel

from perdure.errors import DefinitionError
from perdure.values import notes as noting
from perdure.values.classes import Classes, allocate, name_of, origin_of
from perdure.values.comparison import require_same
from perdure.values.notes import Notes
from perdure.values.shapes import Misfit, fields_of, is_instance, path_part
from perdure.values.tagged import tag_measured, untag_part

# As `Any`, but for more than plain JSON.
OWN_TYPES = Annotated[Any, "by its own types"]


class Coder(Protocol):
    """What this needs of a `Codec`. A plain value is one that `tag` can write."""

    def flatten(self, value: Any, what: str, classes: Classes) -> tuple[Any, Notes]: ...
    def flatten_as_declared(self, value: Any, what: str) -> tuple[Any, Notes]: ...
    def build(self, plain: Any, notes: Notes, classes: Classes) -> Any: ...
    def judge(self, plain: Any) -> Any: ...


class Instances:
    """Turns the instances in a value into plain data with notes, and back."""

    def __init__(
        self, coder: Callable[[Any], Coder], classes: Classes, namespace: Mapping[str, Any]
    ) -> None:
        self._coder = coder
        self._classes = classes
        self._namespace = namespace

    def flatten(self, value: Any, what: str) -> tuple[Any, Notes]:
        if is_instance(value):
            return self._flatten_one(value, what)
        parts, notes = _outer_parts(value), {}
        for key, part in parts.items():
            try:
                parts[key], notes[key] = self.flatten(part, what)
            except Misfit as misfit:
                raise misfit.under(path_part(key)) from None
        return _with_parts(value, parts), noting.joined(notes)

    def build(self, plain: Any, notes: Notes) -> Any:
        if "class" in notes:
            return self._build_one(plain, notes)
        parts = _outer_parts(plain)
        for key, inner in noting.separated(notes, parts):
            try:
                parts[key] = self.build(parts[key], inner)
            except Misfit as misfit:
                raise misfit.under(path_part(key)) from None
        return _with_parts(plain, parts)

    def _flatten_one(self, value: Any, what: str) -> tuple[Any, Notes]:
        name = name_of(type(value))
        kind = self._classes.find(name)
        if origin_of(kind) is not origin_of(type(value)):
            raise Misfit(f"two classes are named {kind.__qualname__}; rename one")
        with contextlib.suppress(Misfit, DefinitionError):
            plain, whole = self._coder(kind).flatten_as_declared(value, what)
            return plain, {"class": name, "whole": whole}
        plain, fields = {}, {}
        for field, part in (fields_of(value) or {}).items():
            try:
                plain[field], fields[field] = self._flatten_field(kind, field, part, what)
            except Misfit as misfit:
                raise misfit.under(path_part(field)) from None
        notes = {"class": name, "fields": {field: how for field, how in fields.items() if how}}
        if isinstance(value, BaseModel):
            notes |= noting.of_model(value)
        if isinstance(value, RootModel):
            plain = plain["root"]
        back = self._build_one(untag_part(tag_measured(plain, what)), notes)
        require_same(value, back, lenient=True)
        noting.require_attributes(value, back)
        return plain, notes

    def _flatten_field(self, kind: Any, name: str, value: Any, what: str) -> tuple[Any, Notes]:
        if _is_withheld(kind, name, value):
            raise Misfit("it is excluded from dumps, so it would not come back equal")
        problems = []
        for way, annotation in self._ways(kind, name).items():
            try:
                plain, notes = self._coder(annotation).flatten(value, what, self._classes)
            except Misfit as misfit:
                problems.append(misfit)
            except DefinitionError as error:
                problems.append(Misfit(str(error)))
            else:
                return plain, notes if way == "type" else {**notes, "by": way}
        raise problems[-1]

    def _build_one(self, plain: Any, notes: Notes) -> Any:
        kind = self._classes.find(notes["class"])
        if not (issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind)):
            raise Misfit(f"{kind.__name__} is no longer a model or a dataclass")
        if "whole" in notes:
            return self._coder(kind).build(plain, notes["whole"], self._classes)
        fields = {}
        for name, part in ({"root": plain} if issubclass(kind, RootModel) else plain).items():
            inner, ways = notes["fields"].get(name, {}), self._ways(kind, name)
            coder = self._coder(ways.get(inner.get("by", "type"), OWN_TYPES))
            try:
                fields[name] = coder.build(part, inner, self._classes)
            except Misfit as misfit:
                raise misfit.under(path_part(name)) from None
        if self._classes.is_from_outside:
            given = {name: fields[name] for name in fields if name not in notes.get("unset", ())}
            self._coder(kind).judge(fields["root"] if issubclass(kind, RootModel) else given)
        defaults = _defaults_for(kind, fields)
        if defaults is None:
            # The class has changed, and its validators may know how to bring old data up to date.
            instance = self._coder(kind).build(fields, {"as_given": 1}, self._classes)
        else:
            instance = allocate(kind, fields | defaults, fields)
        noting.apply(notes, instance)
        return instance

    def _ways(self, kind: Any, name: str) -> dict[str, Any]:
        """The annotations that may store a field, in the order to try them."""
        if not hasattr(kind, "__pydantic_fields__"):
            # Nothing has checked a plain dataclass's fields, so they must fit.
            try:
                hints = typing.get_type_hints(kind, None, self._namespace, include_extras=True)
            except (NameError, TypeError) as error:
                raise Misfit(f"its annotation cannot be resolved: {error}") from None
            hint = hints.get(name, Any)
            return {"type": OWN_TYPES if hint in (Any, object) else hint}
        field = kind.__pydantic_fields__.get(name)
        if field is None:
            return {"own": OWN_TYPES}
        annotated = {"annotated": field.rebuild_annotation()} if field.metadata else {}
        return {"type": field.annotation, **annotated, "own": OWN_TYPES}


def around_instances(value: Any, dumped: Any) -> Any:
    """`dumped`, with the instances of `value` in their places, and the keys that it dropped."""
    if is_instance(value):
        return value
    if isinstance(value, dict) and isinstance(dumped, dict) and dumped.keys() <= value.keys():
        return {key: around_instances(part, dumped.get(key, part)) for key, part in value.items()}
    are_sequences = isinstance(value, (list, tuple)) and type(dumped) in (list, tuple)
    if are_sequences and len(value) == len(dumped):
        return type(dumped)(map(around_instances, value, dumped))
    return dumped


def _outer_parts(value: Any) -> dict[Any, Any]:
    return noting.parts_of(value) if type(value) in (dict, list, tuple) else {}


def _with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    if not parts:
        return value
    if isinstance(value, dict):
        return dict(zip(value, parts.values(), strict=True))
    return type(value)(parts.values())


def _is_withheld(kind: Any, name: str, value: object) -> bool:
    """Whether a field is excluded from dumps, as a secret would be, and has a value to withhold.

    A generic model's payload is no secret: an SDK excludes it so as not to send it back.
    """
    field = getattr(origin_of(kind), "__pydantic_fields__", {}).get(name)
    if field is None:
        return False
    exclude_if = getattr(field, "exclude_if", None)
    if not field.exclude and not (exclude_if and exclude_if(value)):
        return False
    hint = field.annotation
    if any(isinstance(each, typing.TypeVar) for each in (hint, *typing.get_args(hint))):
        return False
    return value is not field.default and (value == field.default) is not True


def _defaults_for(kind: Any, stored: dict[str, Any]) -> dict[str, Any] | None:
    """Values for the fields that a class has gained. None if it has changed in some other way."""
    if not issubclass(kind, BaseModel):
        return {} if stored.keys() == {each.name for each in dataclasses.fields(kind)} else None
    if stored.keys() - kind.model_fields.keys() and kind.model_config.get("extra") != "allow":
        return None
    gained = {name: field for name, field in kind.model_fields.items() if name not in stored}
    if any(field.is_required() for field in gained.values()):
        return None
    return {
        name: field.get_default(call_default_factory=True, validated_data=stored)
        for name, field in gained.items()
    }
