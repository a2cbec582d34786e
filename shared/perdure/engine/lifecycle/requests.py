"""Checks what comes in from outside, and turns it into what the engine works with."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

from perdure.engine.core import Engine
from perdure.engine.lifecycle.create import StartOptions
from perdure.engine.lifecycle.events import Sending
from perdure.errors import EventError, InvalidArguments, InvalidRequest
from perdure.model import step_states
from perdure.model.clock import Millis, instant, span
from perdure.model.keys import HOOK_PREFIX
from perdure.model.policies import MAX_PARALLELISM, Retry, check_count, check_name
from perdure.model.records import StepKind
from perdure.sdk.app import Definition
from perdure.values import failures
from perdure.values.tagged import MAX_INBOUND_BYTES, check_size, dumps, untag


@dataclass(frozen=True)
class RetryPolicy:
    """A `Retry`, with its durations in seconds."""

    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    max_attempts: int = 5
    initial_backoff: float = 0.5
    base: float = 2
    max_backoff: float | None = None


@dataclass(frozen=True)
class Options:
    """The options of a start. Durations are in seconds, and `run_at` is in ISO 8601."""

    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    id: str | None = None
    on_complete: str | None = None
    context: Any = None
    start_async: bool = False
    create_only: bool = False
    run_after: float | None = None
    run_at: str | None = None
    retention: float | None = None
    retry: RetryPolicy | bool | None = None
    pool: str | None = None
    limit_key: str | None = None
    max_parallelism: int | None = None


def inbound(value: Any, what: str) -> bytes:
    """Tagged JSON from outside, known to be within the limit and readable."""
    untag(value)
    data = dumps(value)
    check_size(len(data), MAX_INBOUND_BYTES, what)
    return data


def moment(text: str, what: str) -> Millis:
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidRequest(f"{what} must be an ISO 8601 time, not {text!r:.80}.") from None
    return instant(parsed, what)


def arguments(
    definition: Definition,
    args: list[Any] | dict[str, Any] | None = None,
    kwargs: dict[str, Any] | None = None,
    bound_args: dict[str, Any] | None = None,
) -> bytes:
    """`args` is positional or by name. `bound_args` is the stored form, from Python's client."""
    signature, what = definition.signature, f"The arguments of {definition.name}"
    if bound_args is not None:
        return signature.encode(*signature.decode(inbound(bound_args, what)))
    inbound([args, kwargs], what)
    if isinstance(args, dict):
        return signature.from_wire([], {**args, **(kwargs or {})})
    return signature.from_wire(args or [], kwargs or {})


def start_options(engine: Engine, given: Options) -> StartOptions:
    app = engine.app
    if given.start_async and given.create_only:
        raise InvalidRequest("Give start_async or create_only, not both.")
    if given.run_after is not None and given.run_at is not None:
        raise InvalidRequest("Give run_after or run_at, not both.")
    if given.id is not None and check_name(given.id, "id").startswith(HOOK_PREFIX):
        raise InvalidRequest(f"Ids that start with {HOOK_PREFIX!r} are Perdure's own.")
    start_at = 0
    if given.run_after is not None:
        start_at = engine.clock.now() + span(given.run_after, "run_after")
    elif given.run_at is not None:
        start_at = moment(given.run_at, "run_at")
    if given.max_parallelism is not None:
        check_count(given.max_parallelism, "max_parallelism", 0, MAX_PARALLELISM)
    retry: Any = given.retry
    if not isinstance(retry, bool | None):
        retry = Retry(**(retry if isinstance(retry, dict) else vars(retry)))
    return StartOptions(
        id=given.id,
        on_complete=None if given.on_complete is None else _hook(engine, given.on_complete),
        context=None if given.context is None else inbound(given.context, "The context"),
        start_async=given.start_async,
        create_only=given.create_only,
        start_at=start_at,
        retention=None if given.retention is None else span(given.retention, "retention"),
        retry=step_states.retry_to_text(retry, app),
        pool=None if given.pool is None else app.check_pool(given.pool),
        limit_key=None if given.limit_key is None else check_name(given.limit_key, "limit_key"),
    )


def sending(
    id: str | None = None,
    name: str | None = None,
    value: Any = None,
    error: str | None = None,
    event_id: str | None = None,
    key: str | None = None,
) -> Sending:
    if event_id is None and (id is None or name is None):
        raise InvalidRequest("An event needs a workflow's id and a name, or an event_id.")
    if error is not None and value is not None:
        raise InvalidRequest("An event carries a value or an error, not both.")
    for what, text in {"id": id, "name": name, "event_id": event_id, "key": key}.items():
        if text is not None:
            check_name(text, what)
    if error is None:
        return Sending(id, name, event_id, value=inbound(value, "The event's value"), key=key)
    check_size(len(error), MAX_INBOUND_BYTES, "The event's error")
    return Sending(id, name, event_id, error=failures.capture(EventError(error)), key=key)


def _hook(engine: Engine, name: str) -> str:
    definition = engine.app.require(name)
    if definition.kind not in (StepKind.MUTATION, StepKind.ACTION):
        raise InvalidRequest(f"on_complete must be a mutation or an action; {name} is neither.")
    if not definition.signature.parameters:
        raise InvalidArguments(f"on_complete {name} must take a Completion.")
    return name
