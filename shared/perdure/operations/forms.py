"""The operations that say what to fill in: the arguments of a start, or the value of an event."""

from __future__ import annotations

from inspect import Parameter

from perdure.engine.core import Engine
from perdure.engine.recovery import answering
from perdure.model.clock import to_datetime
from perdure.operations.parameter_types import Name
from perdure.sdk.views import EventWait, ParameterInfo
from perdure.values.codec import Codec
from perdure.values.forms import json_schema, shown_default, type_name

_STARS: dict[object, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


def waits(engine: Engine, id: Name) -> list[EventWait]:
    """The events that a workflow waits for and has not been sent, with their types.

    This replays the workflow. Give a wait's `id` to `send_event`, to answer only that wait.
    """
    return [
        EventWait(
            wait,
            step.number,
            step.name,
            to_datetime(step.created_at),
            type_name(codec.annotation),
            json_schema(codec),
        )
        for wait, step, codec in answering.open_waits(engine, id)
    ]


def parameters(engine: Engine, workflow: Name) -> list[ParameterInfo]:
    """What a workflow or step takes, with each parameter's type."""
    return [_describe(*each) for each in engine.app.require(workflow).signature.typed_parameters]


def _describe(parameter: Parameter, codec: Codec) -> ParameterInfo:
    stars = _STARS.get(parameter.kind, "")
    return ParameterInfo(
        stars + parameter.name,
        type_name(codec.annotation),
        json_schema(codec),
        required=not stars and parameter.default is Parameter.empty,
        default=shown_default(parameter.default, codec.annotation),
    )
