"""Resume, restart and fork. Whatever refuses does so before anything has changed."""

from __future__ import annotations

import contextlib
import logging

from perdure.engine.core import Engine
from perdure.engine.lifecycle import tree
from perdure.engine.rewind import apply
from perdure.engine.rewind.fork import copy_journal
from perdure.engine.rewind.plan import (
    Plan,
    applied,
    first_to_drop,
    for_restart,
    rewind_of,
    will_rerun,
)
from perdure.engine.snapshot import Snapshot
from perdure.engine.turn import deliver, first_turn, turn
from perdure.engine.turn.changes import Changes
from perdure.engine.turn.run_state import RunState
from perdure.errors import NotResumable, Unavailable, WorkflowStillRunning
from perdure.model.messages import Wake
from perdure.model.records import ACTIVE, FINISHED, State, Step, Workflow
from perdure.replay.endings import Failed
from perdure.sdk.views import ResumePlan

_STOPPED = FINISHED | {State.BLOCKED}


def resume(engine: Engine, id: str, force: bool, dry_run: bool) -> ResumePlan:
    def attempt() -> ResumePlan:
        workflow = _stopped(engine, id, "resumed", FINISHED)
        if workflow.state == State.COMPLETED:
            raise NotResumable(f"Workflow {id!r} has completed. Use restart or fork to rerun it.")
        read = apply.read_as_settled if dry_run else apply.read_settled
        journal = read(engine, workflow)
        plan = apply.plan_resume(engine, journal, force)
        rerun = _reruns(engine, journal, plan)
        if not force:
            _check_children(engine, rerun)
        if not dry_run:
            _rewind(engine, journal, plan, "resume")
            engine.send([Wake(id)])
        numbers = [step.number for step in rerun]
        keep = sorted(set(journal.steps).difference(numbers, plan.drop))
        return ResumePlan(keep=keep, rerun=numbers, discard=plan.drop)

    return engine.retry_on_conflict(f"resume workflow {id}", attempt)


def restart(engine: Engine, id: str, from_step: int | str | None, start_async: bool) -> None:
    def attempt() -> None:
        journal = apply.read_settled(engine, _stopped(engine, id, "restarted", _STOPPED))
        plan, _ = _plan_restart(engine, journal, from_step, start_async)
        _rewind(engine, journal, plan, "restart")

    engine.retry_on_conflict(f"restart workflow {id}", attempt)
    _get_going(engine, id, start_async)


def fork(engine: Engine, id: str, from_step: int | str | None, start_async: bool) -> str:
    def attempt() -> str:
        journal = apply.read_as_settled(engine, _stopped(engine, id, "forked", _STOPPED))
        # The events that wait in the original's inbox stay there.
        emptied = journal.workflow._replace(events_sent=0, events_taken=0)
        journal = journal._replace(workflow=emptied)
        _, rewound = _plan_restart(engine, journal, from_step, start_async)
        return copy_journal(engine, rewound)

    new_id = engine.retry_on_conflict(f"fork workflow {id}", attempt)
    _get_going(engine, new_id, start_async)
    return new_id


def _stopped(engine: Engine, id: str, participle: str, states: frozenset[State]) -> Workflow:
    workflow = engine.workflow(id)
    if workflow.state not in states:
        raise WorkflowStillRunning(
            f"Workflow {id!r} cannot be {participle}: its state is {workflow.state}. "
            "Wait for it to finish, or cancel it first."
        )
    return workflow


def _reruns(engine: Engine, journal: Snapshot, plan: Plan) -> list[Step]:
    workflow, steps = journal.workflow, journal.steps.values()
    stopped = journal.steps if workflow.state == State.CANCELED else tree.unwanted(engine, workflow)
    return [step for step in steps if will_rerun(plan, step, step.number in stopped)]


def _check_children(engine: Engine, reruns: list[Step]) -> None:
    """Refuse now if any descendant that would be resumed in turn cannot be."""
    todo = list(reruns)
    while todo and engine.has_time():  # what is not reached is checked when its turn comes
        child = tree.child_of(engine, todo.pop())
        if child is not None and child.state in (State.FAILED, State.CANCELED):
            journal = apply.read_as_settled(engine, child)
            todo += _reruns(engine, journal, apply.plan_resume(engine, journal, force=False))
        elif child is not None and child.state in ACTIVE and child.cancel_requested:
            raise WorkflowStillRunning(
                f"The child {child.id!r} is still handling its cancel. Resume once it has finished."
            )


def _plan_restart(
    engine: Engine, journal: Snapshot, from_step: int | str | None, start_async: bool
) -> tuple[Plan, Snapshot]:
    workflow, first = journal.workflow, first_to_drop(journal, from_step)
    if first and first >= workflow.steps:
        fields = {"workflow_id": workflow.id, "step": first, "steps": workflow.steps}
        engine.telemetry.log(logging.WARNING, "restart point is past the last step", **fields)
    plan = for_restart(journal, first)
    rewound = applied(journal, plan, rewind_of(journal, plan, engine.clock.now()).after)
    if not start_async:
        _try_out(engine, rewound)
    return plan, rewound


def _try_out(engine: Engine, journal: Snapshot) -> None:
    """Run the first turn in memory, and raise if it would fail."""
    run, now = RunState(engine, journal, is_silent=True), engine.clock.now()
    try:
        run.begin(now)
        deliver.advance(Changes(engine, run, now, is_trial=True))
        if isinstance(ending := run.execution.ending, Failed):
            first_turn.refuse_failure(journal.workflow.name, ending, "Nothing was changed.")
    finally:
        run.discard()


def _rewind(engine: Engine, journal: Snapshot, plan: Plan, action: str) -> None:
    rewind = apply.prepare(engine, journal, plan, action)
    engine.change(rewind.update, *rewind.extra)
    before = journal.workflow
    fields = {"workflow_id": before.id, "action": action, "generation": before.generation + 1}
    engine.telemetry.log(logging.INFO, "workflow rewound", **fields)


def _get_going(engine: Engine, id: str, start_async: bool) -> None:
    # The rewind is stored, so the caller must not be told that it failed.
    with contextlib.suppress(Unavailable):
        if not start_async:
            turn.take_turn(engine, id)
            return
    engine.send([Wake(id)])
