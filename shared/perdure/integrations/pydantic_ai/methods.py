"""Passes the arguments and the result of a `@durable_operation` method as they are.

Outside a workflow nothing validates them. In one, Pydantic AI would validate the arguments on both
sides of the step and the result after it, so a validator would convert them again each time.
"""

from __future__ import annotations

from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator
from pydantic_ai import UserError
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    CapabilityMethodDeclaration,
    ModelRequestContextProjection,
)

from perdure import current_context
from perdure.integrations.pydantic_ai import exact
from perdure.integrations.pydantic_ai.outlines import Outline, outline_of
from perdure.values.tagged import Json

# In a step: each argument that its operation was given, and what it held then.
_given: ContextVar[dict[str, tuple[object, Outline]]] = ContextVar("perdure_given")


async def run_operation(work: Awaitable[Any]) -> Any:
    """A step has copies of its arguments, so a change to one is lost unless that is returned."""
    given: dict[str, tuple[object, Outline]] = {}
    _given.set(given)
    result = await work
    for name, (value, before) in given.items():
        if value is not result.value and outline_of(value) != before:
            raise UserError(
                f"A `durable_operation` changed its argument {name!r} in place. It runs in a step, "
                "on a copy, so the change would reach nobody. Return the new value instead."
            )
    return result


def turn_validation_off(declaration: CapabilityMethodDeclaration) -> None:
    """The declaration is frozen, but it is this agent's own, and nothing has used it yet."""

    def dump_result(value: object) -> Json:
        return dump(value, f"the result of the operation {declaration.name}")

    validator: Any = _AsGiven(declaration.model_request_parameter)
    object.__setattr__(declaration, "schema", replace(declaration.schema, validator=validator))
    if not declaration.returns_model_request_context:
        result = Annotated[Any, PlainValidator(exact.load), PlainSerializer(dump_result)]
        object.__setattr__(declaration, "result_type", result)


def dump(value: object, what: str) -> Json:
    remedy = "A `durable_operation` is a step, so use plain data or a model."
    return exact.dump_or_stop(value, what, remedy)


@dataclass
class _AsGiven:
    """Stands in for the method's validator. `request` names its `ModelRequestContext`."""

    request: str | None

    def validate_python(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if current_context() is not None:  # in the workflow, they have yet to be stored
            return arguments
        loaded = {
            name: JSON_CODEC.load(ModelRequestContextProjection, stored)
            if name == self.request
            else exact.load(stored)
            for name, stored in arguments.items()
        }
        for name in loaded.keys() - {self.request}:
            _given.get({})[name] = loaded[name], outline_of(loaded[name])
        return loaded
