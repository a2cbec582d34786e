"""Checks what comes in from outside, and turns it into what the engine works with."""

from __future__ import annotations

from typing import Any

from perdure.engine.core import Engine
from perdure.engine.lifecycle.events import Sending
from perdure.errors import EventError, InvalidArguments, InvalidRequest
from perdure.model.clock import instant, span, to_datetime
from perdure.model.keys import HOOK_PREFIX
from perdure.model.options import Options
from perdure.model.policies import MAX_PARALLELISM, Retry, check_count, check_name
from perdure.model.records import StepKind
from perdure.sdk.app import App, Definition
from perdure.values import failures
from perdure.values.tagged import MAX_INBOUND_BYTES, check_size, dumps, untag


def inbound(value: Any, what: str) -> bytes:
    """Tagged JSON from outside, known to be within the limit and readable."""
    untag(value)
    data = dumps(value)
    check_size(len(data), MAX_INBOUND_BYTES, what)
    return data


def arguments(
    definition: Definition,
    args: list[Any] | dict[str, Any] | None = None,
    kwargs: dict[str, Any] | None = None,
    bound_args: dict[str, Any] | None = None,
) -> bytes:
    """`args` is positional or by name. `bound_args` is the stored form, from Python's client."""
    signature, what = definition.signature, f"The arguments of {definition.name}"
    if bound_args is not None:
        return signature.from_stored_form(inbound(bound_args, what))
    inbound([args, kwargs], what)
    if isinstance(args, dict):
        return signature.from_wire([], {**args, **(kwargs or {})})
    return signature.from_wire(args or [], kwargs or {})


def checked(engine: Engine, given: Options) -> Options:
    """Refuse options that cannot work. A `run_after` becomes the `run_at` that it means now."""
    if given.start_async and given.create_only:
        raise InvalidRequest("Give start_async or create_only, not both.")
    if given.run_after is not None and given.run_at is not None:
        raise InvalidRequest("Give run_after or run_at, not both.")
    if given.id is not None and check_name(given.id, "id").startswith(HOOK_PREFIX):
        raise InvalidRequest(f"Ids that start with {HOOK_PREFIX!r} are Perdure's own.")
    if given.run_after is not None:
        run_at = to_datetime(engine.clock.now() + span(given.run_after, "run_after"))
        given = given.model_copy(update={"run_at": run_at, "run_after": None})
    elif given.run_at is not None:
        instant(given.run_at, "run_at")
    if given.max_parallelism is not None:
        check_count(given.max_parallelism, "max_parallelism", 0, MAX_PARALLELISM)
    if given.on_complete is not None:
        _check_hook(engine.app.require(given.on_complete))
    if (states := given.on_complete_states) is not None and not (states and given.on_complete):
        raise InvalidRequest("on_complete_states needs an on_complete, and at least one state.")
    inbound(given.context, "The context")
    if given.timeout is not None and not span(given.timeout, "timeout"):
        raise InvalidRequest("timeout must be above 0.")
    if given.retention is not None:
        span(given.retention, "retention")
    if given.pool is not None:
        engine.app.check_pool(given.pool)
    if given.limit_key is not None:
        check_name(given.limit_key, "limit_key")
    return given


def stored_retry(app: App, setting: Retry | bool | None) -> str | None:
    return None if setting is None else app.policy(setting).to_text()


def sending(
    id: str | None = None,
    name: str | None = None,
    value: Any = None,
    error: str | None = None,
    event_id: str | None = None,
    key: str | None = None,
    even_if_failed: bool = False,
) -> Sending:
    if event_id is None and (id is None or name is None):
        raise InvalidRequest("An event needs a workflow's id and a name, or an event_id.")
    if error is not None and value is not None:
        raise InvalidRequest("An event carries a value or an error, not both.")
    for what, text in {"id": id, "name": name, "event_id": event_id, "key": key}.items():
        if text is not None:
            check_name(text, what)
    addressed = Sending(id, name, event_id, key=key, even_if_failed=even_if_failed)
    if error is None:
        return addressed._replace(value=inbound(value, "The event's value"))
    check_size(len(error), MAX_INBOUND_BYTES, "The event's error")
    return addressed._replace(error=failures.capture(EventError(error)))


def _check_hook(definition: Definition) -> None:
    name = definition.name
    if definition.kind not in (StepKind.MUTATION, StepKind.ACTION):
        raise InvalidRequest(f"on_complete must be a mutation or an action; {name} is neither.")
    if not definition.signature.parameters:
        raise InvalidArguments(f"on_complete {name} must take a Completion.")
