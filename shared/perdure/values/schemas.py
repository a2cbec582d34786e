"""Variants of a type's pydantic schema: ways to build its values other than to judge new input.

| Variant | Differs from pydantic's own schema |
|---|---|
| `eager` | `Iterable[X]` is a list or a tuple, not a lazy iterator. The others start from this. |
| `trusting` | Takes an instance as it is, and a `TypedDict` as the plain dict that it is. |
| `forgiving` | As `trusting`, and passes over a constraint or a validator that refuses. |
| `bare` | Runs no validator or constraint at all. |
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

from pydantic import BaseModel
from pydantic_core import core_schema

from perdure.values.classes import allocate, origin_of
from perdure.values.scalars import WRITERS
from perdure.values.shapes import fields_of, is_instance
from perdure.values.tagged import tag_measured, untag_part

Schema: TypeAlias = Any
Fits: TypeAlias = Callable[[Any, Any], bool]  # whether an annotation takes a value

_CHILDREN = (
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema"),
    *("lax_schema", "strict_schema", "json_schema", "python_schema"),
    *("choices", "fields", "steps", "definitions"),
)
_CONSTRAINTS = frozenset(
    {"gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places"}
    | {"min_length", "max_length", "pattern", "now_op"}
)
_AROUND = ("function-before", "function-after", "function-wrap")
_CLASSES = ("model", "dataclass")


def eager(schema: Schema) -> Schema:
    def change(node: Schema) -> Schema:
        if "schema" in node.get("serialization", ()):
            node = {**node, "serialization": _rewrite(node["serialization"], change)}
        if node["type"] != "generator":
            return node
        return _wrapped(_keep_tuple, {**node, "type": "list"})

    is_lazy = any(node["type"] == "generator" for node in nodes(schema))
    return _rewrite(schema, change) if is_lazy else schema


def trusting(schema: Schema, fits: Fits) -> Schema:
    return _rewrite(schema, partial(_trust, fits=fits))


def forgiving(schema: Schema, fits: Fits) -> Schema:
    def change(node: Schema) -> Schema:
        if _is_validator(node):
            function = {**node["function"], "function": partial(_call, node["function"])}
            node = _first_of(_trust({**node, "function": function}, fits), node["schema"])
        elif node["type"] in _CLASSES:
            node = _first_of(_trust(node, fits), _unchecked_class(node))
        else:
            node = _trust(node, fits)
        return _unconstrained(node)

    return _rewrite(schema, change)


def bare(schema: Schema) -> Schema:
    def change(node: Schema) -> Schema:
        if _is_validator(node):
            return _in_place_of(node, node["schema"])
        return _unchecked_class(node) if node["type"] in _CLASSES else _unconstrained(node)

    return _rewrite(schema, change)


def layout_if_validated(schema: Schema) -> int | None:
    """A checksum of its fields' and validators' names, if `bare` has any to leave out."""
    names: list[str] = []
    is_validated = False
    for node in nodes(schema):
        is_validated |= _is_validator(node) or "now_op" in node
        if _is_validator(node):
            names.append(getattr(node["function"]["function"], "__name__", ""))
        if node["type"] in _CLASSES:
            is_validated |= bool(node.get("post_init") or node.get("custom_init"))
            names += getattr(node["cls"], "__private_attributes__", ())
        if fields := node.get("fields"):
            names += [each["name"] if isinstance(each, dict) else each for each in fields]
    return zlib.crc32(" ".join(sorted(names)).encode()) if is_validated else None


def classes_in(schema: Schema) -> list[type]:
    return [node["cls"] for node in nodes(schema) if node["type"] in _CLASSES]


def nodes(schema: Schema) -> Iterator[Schema]:
    found: list[Schema] = []

    def note(node: Schema) -> Schema:
        found.append(node)
        return node

    _rewrite(schema, note)
    return iter(found)


def _rewrite(part: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy in which each node has gone through `change`, the innermost first."""
    if isinstance(part, (list, tuple)):
        return type(part)(_rewrite(each, change) for each in part)
    if not isinstance(part, dict):
        return part  # a label, or a dataclass's field name
    if not isinstance(part.get("type"), str):
        return {key: _rewrite(each, change) for key, each in part.items()}
    children = {key: _rewrite(part[key], change) for key in _CHILDREN if key in part}
    return change(part | children)


def _is_validator(node: Schema) -> bool:
    """Whether it checks or adjusts a value. One with a serializer, or of pydantic's, converts."""
    if node["type"] not in _AROUND or "serialization" in node:
        return False
    function = node["function"]["function"]
    module = getattr(function, "__module__", None) or ""
    return not module.startswith(("pydantic.", "collections"))


def _trust(node: Schema, fits: Fits) -> Schema:
    if node["type"] in ("datetime", "timedelta"):
        return _wrapped(_plain_time, node)
    if node["type"] == "typed-dict":
        return _wrapped(_as_plain_dict, _with_any_keys(node))
    if node["type"] in _CLASSES:
        return _wrapped(partial(_take_instance, node["cls"], fits), node)
    if _is_validator(node):
        # It would run on an instance too, and could change it or refuse it.
        choices = {"instance": _without_ref(node["schema"]), "input": _without_ref(node)}
        return _in_place_of(node, core_schema.tagged_union_schema(choices, _instance_or_input))
    return node


def _instance_or_input(value: object) -> str:
    return "instance" if is_instance(value) else "input"


def _take_instance(kind: type, fits: Fits, value: Any, validate: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return value
    if isinstance(value, BaseModel) and isinstance(value, origin_of(kind)):
        # `Page(...)` is a `Page[Item]` if the fields that the parameter decides are.
        assert issubclass(kind, BaseModel)
        own = type(value).model_fields
        if all(
            field.annotation == own[name].annotation
            or fits(field.annotation, vars(value).get(name))
            for name, field in kind.model_fields.items()
        ):
            return value
    return validate(value)


def _with_any_keys(node: Schema) -> Schema:
    """An SDK takes keys that its `TypedDict` lacks, and None for those that may be left out."""
    fields = {
        name: field
        if field.get("required", True) or field["schema"]["type"] == "default"
        else {**field, "schema": core_schema.nullable_schema(field["schema"])}
        for name, field in node["fields"].items()
    }
    extra = node.get("extra_behavior") or node.get("config", {}).get("extra_fields_behavior")
    return {**node, "fields": fields, "extra_behavior": "forbid" if extra == "forbid" else "allow"}


def _as_plain_dict(value: Any, validate: Callable[[Any], Any]) -> Any:
    if isinstance(value, BaseModel):
        # An SDK takes a message from its own reply in place of the dict for one.
        validate(fields_of(value))
        return value
    checked = validate(value)
    return {key: checked[key] for key in value if key in checked} | checked


def _plain_time(value: Any, validate: Callable[[Any], Any]) -> Any:
    checked = validate(value)
    return checked if type(checked) in WRITERS else untag_part(tag_measured(checked, "the time"))


def _keep_tuple(value: Any, validate: Callable[[Any], Any]) -> Any:
    return tuple(validate(value)) if isinstance(value, tuple) else validate(value)


def _call(function: dict[str, Any], *args: Any) -> Any:
    try:
        return function["function"](*args)
    except Exception as error:
        raise ValueError("refused") from error  # any other class would end the whole validation


def _unchecked_class(node: Schema) -> Schema:
    """Builds an instance from its fields. For a class's own node, pydantic reuses its validator."""
    kind, fields = node["cls"], node["schema"]
    if node.get("root_model"):
        built = core_schema.no_info_after_validator_function(
            lambda root: allocate(kind, {"root": root}), fields
        )
        return _in_place_of(node, built)

    def build(parts: tuple[Any, ...]) -> Any:
        if node["type"] == "dataclass":
            return allocate(kind, parts[0])
        declared, extra, given = parts
        return allocate(kind, declared | (extra or {}), given)

    def allow_extra(inner: Schema) -> Schema:
        is_own = inner["type"] == "model-fields" and "extra_behavior" not in inner
        behavior = node.get("config", {}).get("extra_fields_behavior") or "ignore"
        return {**inner, "extra_behavior": behavior} if is_own else inner

    built = core_schema.no_info_after_validator_function(build, _rewrite(fields, allow_extra))
    return _in_place_of(node, built)


def _unconstrained(node: Schema) -> Schema:
    return {key: part for key, part in node.items() if key not in _CONSTRAINTS}


def _wrapped(function: Callable[[Any, Any], Any], node: Schema) -> Schema:
    wrapper = core_schema.no_info_wrap_validator_function(function, _without_ref(node))
    return _in_place_of(node, wrapper)


def _first_of(node: Schema, otherwise: Schema) -> Schema:
    choices = [_without_ref(node), _without_ref(otherwise)]
    return _in_place_of(node, core_schema.union_schema(choices, mode="left_to_right"))


def _in_place_of(node: Schema, other: Schema) -> Schema:
    """`other`, under the name by which the rest of the schema refers to `node`."""
    return {**other, "ref": node["ref"]} if "ref" in node else other


def _without_ref(node: Schema) -> Schema:
    return {key: part for key, part in node.items() if key != "ref"}
