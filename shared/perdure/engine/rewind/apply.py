"""A rewind is one write that raises the generation and records a plan; batches then carry it out.

Rule 8: each batch is fenced, and safe to repeat. No code or step runs until the plan is done.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import NamedTuple

from perdure.engine import snapshot
from perdure.engine.core import Engine
from perdure.engine.lifecycle import delete, events, publishing
from perdure.engine.rewind import detach
from perdure.engine.rewind.plan import Plan, applied, carried_out, rewind_of
from perdure.engine.rewind.resuming import plan_resume
from perdure.engine.snapshot import Snapshot
from perdure.errors import WorkflowStillRunning
from perdure.model import step_states
from perdure.model.choices import Choices
from perdure.model.keys import PLAN_NUMBER, event_slot, page_number, rewind_slot
from perdure.model.order_log import PAGE_ENTRIES, LogPage
from perdure.model.records import State, Step, StepKind, Workflow
from perdure.model.side_records import BufferedEvent, PlanRow, RewindRecord
from perdure.model.workflow_states import state_fence, turn_fence
from perdure.model.writes import (
    Check,
    Create,
    Delete,
    Put,
    Update,
    Write,
    key,
)
from perdure.store import sizes
from perdure.store.calling import LostRace
from perdure.values import failures, packing
from perdure.values.tagged import dumps


class Rewind(NamedTuple):
    """The transaction that starts a rewind."""

    update: Update  # of the workflow's row
    extra: list[Write]


def require_stopped(workflow: Workflow, participle: str, states: frozenset[State]) -> Workflow:
    if workflow.state not in states:
        raise WorkflowStillRunning(
            f"Workflow {workflow.id!r} cannot be {participle}: its state is {workflow.state}. "
            "Wait for it to finish, or cancel it first."
        )
    return workflow


def finish_rewind_and_read(engine: Engine, workflow: Workflow) -> Snapshot:
    """The journal of a stopped workflow. A rewind that a cancel interrupted is finished first."""
    while workflow.rewinding:
        carry_out(engine, workflow)
        current = engine.db.get(Workflow, workflow.id)
        if current is None or state_fence(current) != state_fence(workflow):
            raise LostRace("The workflow has been resumed or deleted.")
        workflow = current
    return snapshot.read(engine.db, workflow)


def preview_rewind(engine: Engine, workflow: Workflow) -> Snapshot:
    """The same journal, worked out without writing anything."""
    journal = snapshot.read(engine.db, workflow)
    if not workflow.rewinding:
        return journal
    return preview(engine, journal, _stored_plan(engine, journal), workflow)


def preview(engine: Engine, journal: Snapshot, plan: Plan, workflow: Workflow) -> Snapshot:
    """The journal as it will be once the plan is carried out. `workflow` is rewinding."""
    whole = {
        step.number: step._replace(args=packing.compress(args))
        for step, args in detach.dependents(engine, journal, plan)
    }
    return applied(journal._replace(steps=journal.steps | whole), plan, workflow)


def prepare_resume(engine: Engine, workflow: Workflow, force: bool) -> Rewind:
    journal, choices = finish_rewind_and_read(engine, workflow), Choices(force)
    return prepare(engine, journal, plan_resume(engine, journal, choices).plan, "resume", choices)


def prepare(
    engine: Engine, journal: Snapshot, plan: Plan, action: str, choices: Choices | None = None
) -> Rewind:
    """`action` is what `history` will show: resume or restart."""
    before, now = journal.workflow, engine.clock.now()
    error = None if before.error is None else failures.describe(engine.payloads.load(before.error))
    step = None if error is None or error.step is None else journal.steps.get(error.step)
    record = RewindRecord(
        before.inbox,
        rewind_slot(before.generation),
        before.generation,
        before.state,
        action,
        rewound_at=now,
        finished_at=before.finished_at,
        error=engine.payloads.copy(before.error, before.inbox, before.id),
        step_name=None if step is None else step.name,
    )
    if choices is not None and choices != Choices():
        is_all = choices.rerun == "failed"
        rerun = sorted(plan.fatal if is_all else map(int, choices.rerun))
        chosen = {"force": choices.force, "keep": sorted(choices.keep), "rerun": rerun}
        data = dumps({**chosen, "results": sorted(choices.results)})
        record = record._replace(choices=engine.payloads.pack(data, before.inbox, before.id))
    row = PlanRow(before.run, engine.payloads.pack(plan.encode(), before.run, before.id))
    # A release of format 1 would misread the steps that the plan keeps. This write makes the run's
    # input format 2, so that it takes no more turns.
    upgrade = Update(journal.run_input, {"seeds": journal.run_input.seeds})
    return Rewind(rewind_of(journal, plan, now), [Create(row), Put(record), upgrade])


def begin(
    engine: Engine, journal: Snapshot, plan: Plan, action: str, choices: Choices | None = None
) -> None:
    publishing.leave_to_outbox(engine, journal.workflow)
    rewind = prepare(engine, journal, plan, action, choices)
    engine.change(rewind.update, *rewind.extra)
    before = journal.workflow
    fields = {"workflow_id": before.id, "action": action, "generation": before.generation + 1}
    engine.telemetry.log(logging.INFO, "workflow rewound", **fields)


def carry_out(engine: Engine, workflow: Workflow) -> bool:
    """Change the rows as the stored plan says. False if time ran out first."""
    journal = snapshot.read(engine.db, workflow)
    fence = Check(workflow, turn_fence(workflow))
    plan = _stored_plan(engine, journal)
    # First, and by themselves: once a step has changed, what referred to it cannot be read.
    for step, args in detach.dependents(engine, journal, plan):
        whole = step._replace(args=engine.payloads.pack(args, step.run, workflow.id))
        engine.db.write(fence, update := step_states.rewrite(step, whole))
        journal.steps[step.number] = update.after
        if not engine.has_time():
            return False
    for batch in sizes.transactions(_writes(engine, journal, plan, fence)):
        engine.db.write(fence, *batch)
        if not engine.has_time():
            return False
    engine.change(carried_out(workflow), Delete(key(PlanRow, workflow.run, PLAN_NUMBER)))
    return True


def _stored_plan(engine: Engine, journal: Snapshot) -> Plan:
    assert journal.plan is not None
    return Plan.decode(engine.payloads.load(journal.plan))


def _writes(engine: Engine, journal: Snapshot, plan: Plan, fence: Check) -> Iterator[Write]:
    workflow = journal.workflow
    for step in journal.steps.values():
        rewound = plan.rewound(step)
        if rewound is None or (step.finished and not rewound.finished):
            _release_event(engine, workflow, step, fence)
        if rewound is None:
            delete.delete_child(engine, step, fence)
            yield Delete(step)
        elif rewound != step:
            if rewound.result not in (None, step.result):  # a large one must move to S3
                result = engine.payloads.load(rewound.result or b"")
                rewound = rewound._replace(
                    result=engine.payloads.pack(result, step.run, workflow.id)
                )
            yield step_states.rewrite(step, rewound)
    for page in range(plan.cut // PAGE_ENTRIES, plan.pages):
        yield Delete(key(LogPage, workflow.run, page_number(page)))


def _release_event(engine: Engine, workflow: Workflow, step: Step, fence: Check) -> None:
    """An id whose wait is undone can be sent to again. One whose creation is undone is void."""
    token = None if step.event_id is None else events.find_token(engine, step.event_id)
    if token is None or token.inbox != workflow.inbox:
        return
    unchanged = {"number": token.number}
    if step.kind == StepKind.MARKER:
        slot = None if token.number is None else event_slot(token.number)
        if slot is not None and (event := engine.db.get(BufferedEvent, workflow.inbox, slot)):
            taken = Update(workflow, add={"events_taken": 1}, expect=fence.expect)
            engine.db.write(taken, Delete(token, unchanged), Delete(event, {}))
        else:
            engine.db.write(fence, Delete(token, unchanged))
    elif token.number is not None and token.number == step.event_number:
        engine.db.write(fence, Update(token, {"number": None}, expect=unchanged))
