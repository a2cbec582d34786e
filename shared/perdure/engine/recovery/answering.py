"""Sends an event to one wait, and only if that wait would take it.

An event by name goes to whichever wait comes next, so a late answer to one question would be taken
for the answer to the next. Only the code knows a wait's type, so the run is replayed in memory.
"""

from __future__ import annotations

from typing import NamedTuple

from perdure.engine import snapshot
from perdure.engine.core import Engine
from perdure.engine.lifecycle.events import EventBatch, Sending, has_used_key
from perdure.engine.turn import deliver
from perdure.engine.turn.changes import Changes
from perdure.engine.turn.inbox import address_of, identity_of
from perdure.engine.turn.run_state import RunState
from perdure.errors import EventClosed, EventNotFound, InvalidValue, WorkflowNotRunning
from perdure.model.records import ACTIVE, Step, StepKind, Workflow
from perdure.model.workflow_states import turn_fence
from perdure.model.writes import Update
from perdure.replay.endings import Blocked
from perdure.values.codec import Codec


class OpenWait(NamedTuple):
    id: str
    step: Step
    codec: Codec


def open_waits(engine: Engine, id: str) -> list[OpenWait]:
    what = f"read the waits of workflow {id}"
    return engine.retry_on_conflict(what, lambda: _replay(engine, engine.workflow(id)))


def answer(engine: Engine, sending: Sending, wait_id: str) -> None:
    # After a write that got no answer, the key tells this sender's event from another's.
    key = sending.key or engine.token(96)
    id = sending.workflow_id or ""

    def attempt() -> None:
        workflow = engine.workflow(id)
        if has_used_key(engine, workflow, key):
            return
        step = _checked(_replay(engine, workflow), wait_id, sending)
        batch = EventBatch(engine)
        addressed = sending._replace(key=key, event_id=step.event_id, answers=identity_of(step))
        if batch.add(addressed) is None:
            return
        count, *rows = batch.writes()
        assert isinstance(count, Update)
        # The run must still stand as it was replayed: no turn since, and nothing new to see.
        fence = {**count.expect, **turn_fence(workflow), "wakes": workflow.wakes}
        engine.db.write(count._replace(expect=fence), *rows)
        engine.send(batch.messages())

    engine.retry_on_conflict(f"answer workflow {id}", attempt)


def _checked(waits: list[OpenWait], wait_id: str, sending: Sending) -> Step:
    if (wait := next((each for each in waits if each.id == wait_id), None)) is None:
        raise EventClosed(
            f"That wait for {sending.name!r} is over: it has been answered, it has timed out, or "
            "the workflow has moved on. Nothing was sent."
        )
    step = wait.step
    if step.name != sending.name:
        raise EventNotFound(f"Step {step.number} waits for {step.name!r}, not {sending.name!r}.")
    alike = (each.step for each in waits if each.step.name == step.name)
    first = next(each for each in alike if each.event_id == step.event_id)
    if first is not step:
        raise EventNotFound(
            f"Step {first.number} waits for {step.name!r} too, and would take the event. "
            "Answer that one first."
        )
    if sending.value is not None:
        try:
            wait.codec.accept(sending.value)
        except InvalidValue as error:
            raise InvalidValue(
                f'Event "{step.name}" has the wrong type, so it was not sent. {error}'
            ) from None
    return step


def _replay(engine: Engine, workflow: Workflow) -> list[OpenWait]:
    """The stored waits that are left once the code has seen all that has happened so far."""
    if workflow.state not in ACTIVE or workflow.rewinding or workflow.began_at is None:
        return []
    journal = snapshot.read(engine.db, workflow)
    run = RunState(engine, journal, is_silent=True)
    try:
        if isinstance(run.execution.ending, Blocked):
            raise WorkflowNotRunning(
                f"The deployed code does not match the journal of {workflow.id!r}, so it cannot "
                "say what the workflow waits for."
            )
        now = engine.clock.now()
        changes = Changes(engine, run, now, is_trial=True)
        deliver.advance(changes)
        run.inbox.sync(engine.db, workflow, changes.events_taken)
        calls = {} if run.execution.ending is not None else run.execution.open
        waits = []
        for number, call in calls.items():
            step = journal.steps.get(number)
            if step is None or step.kind != StepKind.EVENT or call.event_type is None:
                continue
            # A trial stops where a commit would be full, and may not have come to these.
            is_answered = run.inbox.oldest_for([address_of(step.name, step.event_id)]) is not None
            deadline = run.steps[number].deadline
            if not (step.finished or is_answered or (deadline is not None and deadline <= now)):
                id = f"{workflow.run}.{workflow.generation}.{number}"
                waits.append(OpenWait(id, step, call.event_type))
        return waits
    finally:
        run.discard()
