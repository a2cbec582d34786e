"""Where each operation is in the HTTP API, and which status each error has."""

from __future__ import annotations

import re
from dataclasses import dataclass
from http import HTTPStatus

from perdure import errors
from perdure.operations.registry import OPERATIONS, Operation

IDEMPOTENCY_HEADER = "Idempotency-Key"
# API Gateway decodes a path before the function sees it, so an id that holds "/" or "?" cannot
# travel there. Its place is taken by this mark, and the id goes in this query parameter.
PLACEHOLDER = "-"
FULL_ID = "full_id"


@dataclass(frozen=True)
class Route:
    """A parameter that is not in the path is in the JSON body, or else in the query.

    `key` is the path to the parameter that the idempotency header fills.
    `without` lists the operation's parameters that make no sense at this route, and `needs`
    those that are optional only at another.
    """

    method: str
    path: str
    op: str
    status: HTTPStatus = HTTPStatus.OK
    key: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    alias: str | None = None

    @property
    def operation(self) -> Operation:
        return OPERATIONS[self.op]

    @property
    def in_path(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)

    @property
    def has_body(self) -> bool:
        return self.method in ("POST", "PATCH")

    @property
    def parameters(self) -> list[str]:
        """Those of the body or the query."""
        elsewhere = {*self.in_path, *self.without}
        return [name for name in self.operation.request.model_fields if name not in elsewhere]


_CREATED, _DONE = HTTPStatus.CREATED, HTTPStatus.NO_CONTENT
_RUN_ID = ("options", "id")

ROUTES = (
    Route("POST", "/workflows", "start", _CREATED, _RUN_ID, without=("bound_args",)),
    Route("GET", "/workflows", "list_workflows"),
    Route("GET", "/workflows/{id}", "status"),
    Route("DELETE", "/workflows/{id}", "cleanup"),
    Route("GET", "/workflows/{id}/result", "result"),
    Route("GET", "/workflows/{id}/steps", "list_steps"),
    Route("GET", "/workflows/{id}/stream", "stream"),
    Route("GET", "/workflows/{id}/history", "history"),
    Route("GET", "/workflows/{id}/waits", "waits"),
    Route("GET", "/workflows/{id}/export", "export"),
    Route("POST", "/workflows/{id}/begin", "begin", _DONE),
    Route("POST", "/workflows/{id}/cancel", "cancel", _DONE),
    Route("POST", "/workflows/{id}/resume", "resume"),
    Route("POST", "/workflows/{id}/restart", "restart", _DONE),
    Route("POST", "/workflows/{id}/fork", "fork", _CREATED, ("key",)),
    Route(
        "POST",
        "/workflows/{id}/events",
        "send_event",
        _DONE,
        ("key",),
        without=("event_id",),
        needs=("name",),
    ),
    Route(
        "POST",
        "/workflows/{id}/send-or-start",
        "send_or_start",
        key=("key",),
        without=("bound_args",),
    ),
    Route("POST", "/workflows/{id}/event-ids", "create_event", _CREATED),
    Route(
        "POST",
        "/events/{event_id}",
        "send_event",
        _DONE,
        ("key",),
        without=("id", "name", "wait"),
        alias="send_event_by_id",
    ),
    Route("POST", "/bulk/start", "start_many", _CREATED, _RUN_ID, without=("bound",)),
    Route("POST", "/bulk/status", "status_many"),
    Route("POST", "/bulk/resume", "resume_all"),
    Route("POST", "/bulk/cancel", "cancel_all"),
    Route("POST", "/bulk/cleanup", "cleanup_all"),
    Route("GET", "/completion-failures", "list_completion_failures"),
    Route("GET", "/pools", "pools"),
    Route("PATCH", "/pools/{pool}", "configure", _DONE),
    Route("GET", "/schedules", "schedules"),
    Route("POST", "/schedules/{name}/pause", "pause_schedule", _DONE),
    Route("POST", "/schedules/{name}/resume", "resume_schedule", _DONE),
    Route("POST", "/schedules/{name}/trigger", "trigger_schedule", _CREATED, ("id",)),
    Route("GET", "/functions", "functions"),
    Route("GET", "/functions/{workflow}", "parameters"),
)
DOCUMENT_PATH = "/openapi.json"


class RouteNotFound(errors.PerdureError):
    """The API has nothing at that path."""


class MethodNotAllowed(errors.PerdureError):
    """The path does not take that method."""


# An error has the status of its nearest class here.
STATUSES: dict[type, HTTPStatus] = {
    errors.InvalidRequest: HTTPStatus.BAD_REQUEST,
    RouteNotFound: HTTPStatus.NOT_FOUND,
    errors.WorkflowNotFound: HTTPStatus.NOT_FOUND,
    errors.StepNotFound: HTTPStatus.NOT_FOUND,
    errors.EventNotFound: HTTPStatus.NOT_FOUND,
    errors.ScheduleNotFound: HTTPStatus.NOT_FOUND,
    MethodNotAllowed: HTTPStatus.METHOD_NOT_ALLOWED,
    errors.WorkflowConflict: HTTPStatus.CONFLICT,
    errors.WorkflowNotRunning: HTTPStatus.CONFLICT,
    errors.WorkflowStillRunning: HTTPStatus.CONFLICT,
    errors.NotResumable: HTTPStatus.CONFLICT,
    errors.ResumeUnsafe: HTTPStatus.CONFLICT,
    errors.EventClosed: HTTPStatus.CONFLICT,
    errors.ValueTooLarge: HTTPStatus(413),
    errors.PerdureError: HTTPStatus(422),
    errors.Unavailable: HTTPStatus.SERVICE_UNAVAILABLE,
}


def status_of(error: errors.PerdureError) -> HTTPStatus:
    return next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES)
