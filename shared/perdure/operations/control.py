"""The operations that start workflows, or change one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt

from perdure.engine.core import Engine
from perdure.engine.lifecycle import cancel as canceling
from perdure.engine.lifecycle import delete, events, requests
from perdure.engine.lifecycle import send_or_start as sending_or_starting
from perdure.engine.recovery import answering
from perdure.engine.recovery import restart as restarting
from perdure.engine.recovery import resume as resuming
from perdure.engine.turn import first_turn
from perdure.errors import InvalidArguments, InvalidRequest
from perdure.model.choices import Choices
from perdure.model.options import Options
from perdure.model.policies import DEFAULT_POOL, check_name
from perdure.model.records import StepKind
from perdure.operations.parameter_types import Name, StepKey, StepNumber, StepReference
from perdure.operations.pools import configure
from perdure.sdk.views import ResumePlan, Started

MAX_MANY = 100

_NO_OPTIONS = Options()


def start(
    engine: Engine,
    workflow: Name,
    args: dict[str, Any] | list[Any] | None = None,
    kwargs: dict[str, Any] | None = None,
    bound_args: dict[str, Any] | None = None,
    options: Options = _NO_OPTIONS,
) -> Started:
    """Start a workflow, or a step as a one-step workflow. `args` is by name or by position."""
    data = requests.arguments(engine.app.require(workflow), args, kwargs, bound_args)
    checked = requests.checked(engine, options)
    limit = partial(_apply_parallelism, engine, options)
    return Started(first_turn.start(engine, workflow, data, checked, on_accept=limit))


def start_many(
    engine: Engine,
    workflow: Name,
    items: Annotated[list[Any], Field(max_length=MAX_MANY)],
    options: Options = _NO_OPTIONS,
    offset: Annotated[StrictInt, Field(ge=0)] = 0,
    bound: bool = False,
) -> list[Started]:
    """Enqueue one run per item. With an `id`, item n's run is `<id>-<offset + n>`."""
    definition = engine.app.require(workflow)
    calls = [
        requests.arguments(definition, **{"bound_args": item} if bound else {"args": [item]})
        for item in items
    ]
    checked = requests.checked(engine, options)
    ids = [
        checked.id and check_name(f"{checked.id}-{offset + index}", "id")
        for index in range(len(calls))
    ]
    _apply_parallelism(engine, options)
    each = (checked.model_copy(update={"id": id, "start_async": True}) for id in ids)
    return [
        Started(first_turn.start(engine, workflow, data, own))
        for data, own in zip(calls, each, strict=True)
    ]


def begin(engine: Engine, id: Name) -> None:
    """Let a workflow that was started with `create_only` run."""
    first_turn.begin(engine, id)


def send_event(
    engine: Engine,
    id: Name | None = None,
    name: Name | None = None,
    value: Any = None,
    error: str | None = None,
    event_id: Name | None = None,
    key: Name | None = None,
    even_if_failed: bool = False,
    wait: Name | None = None,
) -> None:
    """Send a value or an error, by workflow and name or by `event_id` alone.

    With `even_if_failed`, a failed workflow keeps the event for its resume. With `wait`, an id
    from `waits`, the event is sent only if that wait is still open and takes the value.
    """
    sending = requests.sending(id, name, value, error, event_id, key, even_if_failed)
    if wait is None:
        events.send(engine, sending)
    elif event_id is not None or even_if_failed:
        raise InvalidRequest("A wait goes with an id and a name, not event_id or even_if_failed.")
    else:
        answering.answer(engine, sending, wait)


def send_or_start(
    engine: Engine,
    workflow: Name,
    event: Name,
    id: Name | None = None,
    value: Any = None,
    args: dict[str, Any] | list[Any] | None = None,
    kwargs: dict[str, Any] | None = None,
    bound_args: dict[str, Any] | None = None,
    key: Name | None = None,
    options: Options = _NO_OPTIONS,
) -> Started:
    """Send an event to the unfinished run with this id, or else start one with the event waiting.

    If a run completes with the event unread, a new one starts with it. A failed run keeps it.
    """
    if (id := id or options.id) is None or options.id not in (None, id):
        raise InvalidRequest("send_or_start needs one id, as in options(id=...).send_or_start().")
    if (definition := engine.app.require(workflow)).kind is not StepKind.WORKFLOW:
        raise InvalidArguments(f"{workflow} is a step, and only a workflow can wait for an event.")
    data = requests.arguments(definition, args, kwargs, bound_args)
    checked = requests.checked(engine, options.model_copy(update={"id": id}))
    sending = requests.sending(id, event, value, key=key)
    sending_or_starting.send_or_start(engine, id, workflow, data, checked, sending)
    _apply_parallelism(engine, options)
    return Started(id)


def create_event(engine: Engine, id: Name, name: Name) -> str:
    """Make an unguessable id, by which one event can be sent to the workflow."""
    return events.create_event(engine, id, name)


def cancel(engine: Engine, id: Name, graceful: bool = False) -> None:
    """Cancel a workflow and its children: at once, or by raising `CancelledError` in its code."""
    canceling.cancel(engine, id, graceful)


def resume(
    engine: Engine,
    id: Name,
    force: bool = False,
    dry_run: bool = False,
    keep: Sequence[StepNumber] = (),
    rerun: Sequence[StepNumber] | Literal["failed"] = (),
    results: dict[StepKey, Any] | None = None,
) -> ResumePlan:
    """Continue a failed or canceled workflow, rerunning only what failed, or answer its question.

    The steps in `keep` stand. Those in `rerun` are forgotten, and run again when the code asks.
    `results` gives values to failed steps, by number. `force` forgets every step in doubt.
    """
    given = {int(number): value for number, value in (results or {}).items()}
    requests.inbound(list(given.values()), "The results")
    again = rerun if rerun == "failed" else sorted(set(rerun))
    return resuming.resume(engine, id, Choices(force, sorted(set(keep)), again, given), dry_run)


def restart(
    engine: Engine, id: Name, from_step: StepReference | None = None, start_async: bool = False
) -> None:
    """Drop the steps from a number, or from the last step of a name, and run again."""
    restarting.restart(engine, id, from_step, start_async)


def fork(
    engine: Engine,
    id: Name,
    from_step: StepReference | None = None,
    start_async: bool = False,
    key: Name | None = None,
) -> Started:
    """As restart, but into a new workflow. A repeated `key` gives the same one."""
    return Started(restarting.fork(engine, id, from_step, start_async, key))


def cleanup(engine: Engine, id: Name, force: bool = False) -> bool:
    """Delete a workflow and its children. False if it is unknown, or unfinished without `force`.

    Without `force`, a child that still runs is canceled gracefully, and goes when it finishes.
    """
    return delete.cleanup(engine, id, force)


def _apply_parallelism(engine: Engine, options: Options) -> None:
    if options.max_parallelism not in (None, engine.pools.settings(DEFAULT_POOL).max_parallelism):
        configure(engine, DEFAULT_POOL, options.max_parallelism)
