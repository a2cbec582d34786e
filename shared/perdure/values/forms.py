"""Describes a type to someone who has to write a value of it: in words, and as JSON Schema."""

from __future__ import annotations

import inspect
import types
import typing
from enum import Enum
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from perdure.values.codec import Codec
from perdure.values.tagged import Json, tag


class _Schemas(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}  # JSON Schema cannot say what fits, so it rules nothing out

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])  # a default may be a secret


def json_schema(codec: Codec) -> Json:
    if codec.core_schema is None:
        return {}
    return tag(_Schemas().generate(codec.core_schema), "The type's schema")


def type_name(annotation: Any) -> str:
    """As the code would spell it, without modules or constraints."""
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is inspect.Parameter.empty:
        return "Any"
    if annotation is None or annotation is type(None):
        return "None"
    if annotation is ...:
        return "..."
    if origin is typing.Annotated:
        return type_name(members[0])
    if origin is typing.Literal:
        return " | ".join(repr(each.value if isinstance(each, Enum) else each) for each in members)
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(type_name, members))
    if origin is not None and members:
        return f"{type_name(origin)}[{', '.join(map(type_name, members))}]"
    return str(getattr(annotation, "__name__", annotation))


def shown_default(value: object, annotation: Any) -> str | None:
    """Only a default that cannot be a secret, as text that was read from the environment can."""
    if isinstance(value, Enum):
        return repr(value.value)
    is_choice = typing.get_origin(annotation) is typing.Literal
    is_listed = is_choice and value in typing.get_args(annotation)
    return repr(value) if is_listed or isinstance(value, int | float | None) else None
