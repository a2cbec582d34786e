"""Finds an operation by name, checks a request against its signature, and answers in JSON."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from datetime import datetime
from enum import Enum
from functools import cached_property
from typing import Any, get_type_hints

import pydantic

from perdure.engine.core import Engine
from perdure.errors import (
    ErrorInfo,
    InvalidRequest,
    PerdureError,
    ResumeUnsafe,
    Unavailable,
    WorkflowFailed,
)
from perdure.operations import bulk, control, forms, inspection, pools, schedules, streaming
from perdure.sdk.views import OMIT_EMPTY
from perdure.store.calling import Conflict, PermanentAwsError
from perdure.values.tagged import tag


class Operation:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = function.__name__

    @cached_property
    def request(self) -> type[pydantic.BaseModel]:
        hints = get_type_hints(self.function, include_extras=True)
        fields: dict[str, Any] = {
            name: (hints[name], ... if each.default is each.empty else each.default)
            for name, each in list(inspect.signature(self.function).parameters.items())[1:]
        }
        config = pydantic.ConfigDict(extra="forbid")
        return pydantic.create_model(self.name, __config__=config, **fields)

    @cached_property
    def returns(self) -> Any:
        return get_type_hints(self.function, include_extras=True)["return"]

    def __call__(self, engine: Engine, parameters: dict[str, Any]) -> Any:
        try:
            checked = self.request.model_validate(parameters)
        except pydantic.ValidationError as error:
            problems = (f"{_path(each['loc'])!r:.80}: {each['msg']}" for each in error.errors()[:5])
            raise InvalidRequest(f"Bad request for {self.name}. {'; '.join(problems)}.") from None
        try:
            return _to_json(self.function(engine, **dict(checked)))
        except (Conflict, PermanentAwsError) as error:
            raise Unavailable(f"{self.name} could not be finished: {error}") from error


def _path(location: tuple[int | str, ...]) -> str:
    """pydantic also names the member of a union that it tried, as in `list[any]`."""
    parts = map(str, location[1:])
    own = (part for part in parts if "[" not in part and not part.startswith("constrained-"))
    return ".".join([*map(str, location[:1]), *own])


OPERATIONS = {
    function.__name__: Operation(function)
    for function in (
        control.start,
        control.start_many,
        control.begin,
        control.send_event,
        control.send_or_start,
        control.create_event,
        control.cancel,
        control.resume,
        control.restart,
        control.fork,
        control.cleanup,
        pools.configure,
        bulk.resume_all,
        bulk.cancel_all,
        bulk.cleanup_all,
        inspection.status,
        inspection.status_many,
        inspection.result,
        inspection.list_workflows,
        inspection.list_steps,
        inspection.list_completion_failures,
        inspection.history,
        inspection.export,
        pools.pools,
        inspection.functions,
        forms.parameters,
        forms.waits,
        streaming.stream,
        schedules.schedules,
        schedules.pause_schedule,
        schedules.resume_schedule,
        schedules.trigger_schedule,
    )
}


def perform(engine: Engine, request: Any) -> Any:
    """Run `{"op": name, **parameters}`, and return its result as JSON."""
    name = request.get("op") if isinstance(request, dict) else None
    if not isinstance(name, str) or name not in OPERATIONS:
        raise InvalidRequest(
            f'A request is an object whose "op" is one of {", ".join(OPERATIONS)}; '
            f"not {name!r:.80}."
        )
    return OPERATIONS[name](engine, {key: value for key, value in request.items() if key != "op"})


def answer(engine: Engine, request: Any) -> dict[str, Any]:
    try:
        return {"result": perform(engine, request)}
    except PerdureError as error:
        return {"error": describe(error)}


def describe(error: PerdureError) -> dict[str, Any]:
    described: dict[str, Any] = {"type": type(error).__name__, "message": str(error)}
    if isinstance(error, WorkflowFailed) and error.error is not None:
        described["cause"] = _to_json(error.error)
        # Beside the cause, since the client of format 1's release takes no more keys inside it.
        if data := described["cause"].pop("data", None):
            described["cause_data"] = data
    if isinstance(error, ResumeUnsafe):
        described.update(workflow_id=error.workflow_id, steps=error.steps)
        described["questions"] = _to_json(error.questions)
    return described


def _to_json(value: Any) -> Any:
    """Views become objects. A dict is JSON already, and may be a user's: it is not walked."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, ErrorInfo):
        return {**vars(value), "data": tag(value.data, "The error's data")}
    if dataclasses.is_dataclass(value):
        return {
            each.name: _to_json(member)
            for each in dataclasses.fields(value)
            if (member := getattr(value, each.name)) or each.metadata != OMIT_EMPTY
        }
    if isinstance(value, list | tuple) and value and dataclasses.is_dataclass(value[0]):
        return [_to_json(member) for member in value]
    return value
