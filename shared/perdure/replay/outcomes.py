"""Turns a finished step into what the code receives: a value or an exception."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from perdure.errors import EventError, InvalidValue
from perdure.model.clock import to_datetime
from perdure.model.records import Payload, Step, StepKind, StepState
from perdure.replay.commands import Call
from perdure.values import failures, unfit
from perdure.values.factories import Origin, settle
from perdure.values.tagged import loads, untag

Load: TypeAlias = Callable[[Payload], bytes]


class Raised(NamedTuple):
    """An outcome that is to be raised in the code, not returned to it."""

    error: Exception


def read(step: Step, load: Load) -> bytes:
    """A step's encoded result or error. This may take I/O, so do it before entering the code."""
    payload = step.error if step.state == StepState.FAILED else step.result
    return load(payload or b"jnull")


def decode(call: Call, step: Step, data: bytes, seed: str) -> object:
    """A value, or `Raised`. Raises `InvalidValue` if the code can no longer read a result."""
    if step.state == StepState.FAILED:
        facts = {"number": step.number, "attempts": step.attempts}
        return Raised(unfit.without_result(failures.rebuild(data, name=step.name, **facts)))
    try:
        value = call.decode(data)
    except InvalidValue as error:
        if call.kind is not StepKind.EVENT:
            raise
        return Raised(EventError(f'Event "{step.name}" has the wrong type. {error}'))
    if call.kind is StepKind.EVENT or (
        call.definition is not None and call.definition.signature.result.has_factories
    ):
        origin = Origin(f"{seed} {step.number}", to_datetime(step.completed_at or step.created_at))
        settle(value, untag(loads(data)), data, origin)
    return value
