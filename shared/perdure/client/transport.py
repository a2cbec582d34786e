"""Sends a client's requests over a `Transport`, and turns the replies into views or errors."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias, TypeVar

from pydantic import TypeAdapter

from perdure import errors
from perdure.client.polling import Pace, Wait
from perdure.sdk.app import App, Definition, Function
from perdure.sdk.views import Status
from perdure.values.tagged import untag

T = TypeVar("T")

Transport: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]

# Set for a call on a thread. Its event says that the task which awaited the call was canceled.
abandoned: ContextVar[threading.Event | None] = ContextVar("perdure_abandoned", default=None)


class ClientLike(Protocol):
    """What starters and handles need of their client."""

    app: App | None
    wait: Wait
    _stream_pace: Pace

    def call(self, op: str, /, **parameters: Any) -> Any: ...

    def status(self, id: str) -> Status: ...

    def remember(self, target: Function | str) -> Definition | None: ...

    def definition(self, name: str) -> Definition | None: ...


def request(transport: Transport, op: str, **parameters: Any) -> Any:
    given = {name: value for name, value in parameters.items() if value is not None}
    for name, value in given.items():
        _check_json(name, value)
    if (event := abandoned.get()) is not None and event.is_set():
        raise CancelledError
    reply = transport({"op": op, **given})
    if "error" not in reply:
        return reply["result"]
    failure = reply["error"]
    if "cause" in failure:
        cause = {**failure["cause"], "data": failure.get("cause_data", {})}
        raise errors.WorkflowFailed(failure["message"], parse(errors.ErrorInfo, cause))
    if "questions" in failure:
        questions = parse(list[errors.Question], failure["questions"])
        raise errors.ResumeUnsafe(failure["message"], failure["workflow_id"], questions)
    kind = getattr(errors, failure["type"], None)
    if isinstance(kind, type) and issubclass(kind, errors.PerdureError):
        raise kind(failure["message"])
    raise errors.PerdureError(f"{failure['type']}: {failure['message']}")


def _check_json(name: str, value: object) -> None:
    """Users' values are JSON by now. What is left is an id, a name or a flag of the wrong type."""
    if name == "options" and isinstance(value, dict):
        for option, setting in value.items():
            _check_json(option, setting)
    elif not isinstance(value, str | int | float | list | dict | None):
        hint = " Pass its .id." if hasattr(value, "id") else ""
        raise errors.InvalidRequest(f"{name} cannot be a {type(value).__name__}.{hint}")


def parse(view: type[T], json: Any) -> T:
    parsed: T = _adapter(view).validate_python(json)  # type: ignore[arg-type]
    _untag_errors(parsed)
    return parsed


def _untag_errors(view: object) -> None:
    """An error's `data` is tagged JSON on the wire, and plain values in a client."""
    if isinstance(view, errors.ErrorInfo):
        view.data.update(untag(view.data))
    elif dataclasses.is_dataclass(view):
        for member in vars(view).values():
            _untag_errors(member)
    elif isinstance(view, list) and view and dataclasses.is_dataclass(view[0]):
        for member in view:
            _untag_errors(member)


@functools.cache
def _adapter(view: Any) -> TypeAdapter[Any]:
    return TypeAdapter(view)
