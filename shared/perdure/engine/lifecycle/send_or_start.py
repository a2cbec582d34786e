"""Sends an event to the run that has an id, or starts a run for it. See `model.succession`.

No such event is lost in a race with a finish. Either the sender finds the run finished, and starts
the next; or the finish, which is fenced by `starts_sent`, finds the event, and starts it instead.
"""

from __future__ import annotations

import contextlib
import json
import logging
from collections.abc import Sequence
from functools import partial

from perdure.engine.core import Effects, Engine
from perdure.engine.lifecycle import create, delete, events, publishing
from perdure.engine.lifecycle.create import NewWorkflow
from perdure.engine.lifecycle.events import EventBatch, Sending
from perdure.errors import Unavailable, WorkflowConflict
from perdure.model import succession, tags, workflow_states
from perdure.model.keys import EVENT_PREFIX, all_with
from perdure.model.messages import OutboxTask
from perdure.model.options import Options
from perdure.model.records import RunInput, State, Workflow
from perdure.model.side_records import BufferedEvent
from perdure.model.workflow_states import turn_fence
from perdure.model.writes import Create, Delete, Put, Update
from perdure.sdk import wire
from perdure.store import sizes

# What `follow` may add to a commit: the new input, the old journal's retirement, and both's tags.
FOLLOW_ITEMS = 2 + 2 * tags.MAX_TAGS


def send_or_start(
    engine: Engine, id: str, name: str, args: bytes, options: Options, sending: Sending
) -> None:
    sending = sending._replace(start=_to_stored(args, options), even_if_failed=True)

    def attempt() -> None:
        batch, effects = EventBatch(engine), Effects()
        current = _current(engine, id, name)
        if current is not None and current.state not in (State.COMPLETED, State.CANCELED):
            batch.expect_stored(current)
            if (event := batch.add(sending)) is not None:
                events.write(engine, batch, event, sending)
            return
        if current is not None and events.has_used_key(engine, current, sending.key):
            return
        new = create.from_options(engine, name, args, options)
        if current is not None:
            new = _in_place_of(engine, current, new)
        batch.expect_creation(new.workflow)
        if (event := batch.add(sending)) is None:
            return
        new = _marked(new._replace(workflow=batch.created(new.workflow)))
        if current is None:
            effects.add(new.writes(), new.messages())
            effects.reports.append(partial(new.report, engine))
        else:
            effects.add([workflow_states.commit_replacement(current, new.workflow)])
            _hand_over(engine, current, engine.run_input(current), new, effects)
        events.write(engine, batch, event, sending, *effects.writes)
        engine.follow_up(effects)

    engine.retry_on_conflict(f"send to or start workflow {id}", attempt)


def follow(
    engine: Engine,
    ended: Workflow,
    run_input: RunInput,
    unread: Sequence[BufferedEvent],
    effects: Effects,
) -> Workflow:
    """The row that a finish writes: the next run's, if events call for one, or else `ended`."""
    if succession.has_ignored_starts(ended, run_input):
        names = sorted({event.name for event in unread if event.start is not None})
        fields = {"workflow_id": ended.id, "workflow": ended.name, "events": names[:10]}
        log = partial(engine.telemetry.log, logging.WARNING, "events were never awaited", **fields)
        effects.reports.append(log)
    if (cause := succession.cause_of_next_run(ended, run_input, unread)) is None:
        return ended
    assert cause.start is not None
    args, options = _from_stored(engine.payloads.load(cause.start))
    new = create.from_options(engine, ended.name, args, options)
    new = _marked(_in_place_of(engine, ended, new))
    _hand_over(engine, ended, run_input, new, effects)
    return new.workflow


def drop_leftovers(engine: Engine, workflow: Workflow) -> Workflow:
    """Before a run's code begins, delete the ordinary events that an earlier run left unread."""
    if not succession.may_have_leftovers(workflow):
        return workflow
    unread = engine.db.query(BufferedEvent, workflow.inbox, all_with(EVENT_PREFIX))
    leftovers = [event for event in unread if succession.is_leftover(event, workflow)]
    for batch in sizes.transactions(map(Delete, leftovers)):
        counts = {"events_taken": len(batch), "turn": 1}
        engine.db.write(taken := Update(workflow, add=counts, expect=turn_fence(workflow)), *batch)
        workflow = taken.after
    engine.payloads.discard(event.value or event.error for event in leftovers)
    return workflow


def _current(engine: Engine, id: str, name: str) -> Workflow | None:
    """The run that has the id, if any. Once finished, it owes nothing that its row must say."""
    if (workflow := delete.owner_of_id(engine, id)) is None:
        return None
    if workflow.name != name or not workflow.visible:
        raise WorkflowConflict(
            f"The id {id!r} belongs to a run of {workflow.name}, not of {name}. Use another id, or "
            "clean that run up."
        )
    if workflow.parent_id is not None:
        raise WorkflowConflict(
            f"Workflow {id!r} is a child of {workflow.parent_id!r}, so no other run can take its "
            "place. Use send_event."
        )
    publishing.leave_to_outbox(engine, workflow)
    return workflow


def _in_place_of(engine: Engine, ended: Workflow, new: NewWorkflow) -> NewWorkflow:
    context = engine.payloads.copy(new.run_input.context, ended.inbox, ended.id)
    row = workflow_states.replace(ended, new.workflow)
    return NewWorkflow(row, new.run_input._replace(context=context))


def _marked(new: NewWorkflow) -> NewWorkflow:
    return new._replace(run_input=new.run_input._replace(starts_mark=succession.mark(new.workflow)))


def _hand_over(
    engine: Engine, ended: Workflow, old_input: RunInput, new: NewWorkflow, effects: Effects
) -> None:
    """All that goes with the change of the workflow's row."""
    retired = delete.retire(ended, engine.clock.now())
    effects.add([Create(new.run_input), *map(Put, tags.entries(*new))], new.messages())
    effects.add(map(Delete, tags.entries(ended, old_input)))
    effects.add([Create(retired)], [OutboxTask(retired.scope, retired.slot)])
    effects.reports.append(partial(_discard, engine, ended, old_input))
    effects.reports.append(partial(new.report, engine))


def _discard(engine: Engine, ended: Workflow, old_input: RunInput) -> None:
    """These belong to the inbox, so the old journal's deletion would leave them."""
    # The event is stored, so its sender must not be told of a failure. A cleanup finds them.
    with contextlib.suppress(Unavailable):
        engine.payloads.discard([ended.custom_status, old_input.context])


def _to_stored(args: bytes, options: Options) -> bytes:
    """The options are kept as a request has them. Their `context` is in that form already."""
    given = {name: getattr(options, name) for name in sorted(options.model_fields_set)}
    request = {**wire.start_options({**given, "context": None}), "context": options.context}
    return json.dumps({"args": args.decode(), "options": request}).encode()


def _from_stored(data: bytes) -> tuple[bytes, Options]:
    start = json.loads(data)
    return start["args"].encode(), Options(**start["options"])
