"""A parent's side of its children: starting, withdrawing and reviving them, and their answers.

Rule 5: a step accepts an answer only from the child and the finish that it records.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from perdure.engine.core import Effects, Engine
from perdure.engine.lifecycle import cancel, create, tree
from perdure.engine.lifecycle.create import NewWorkflow
from perdure.engine.lifecycle.requests import stored_retry
from perdure.engine.rewind import apply
from perdure.engine.turn.changes import Changes
from perdure.engine.turn.run_state import RunState
from perdure.errors import ResumeUnsafe
from perdure.model import step_states, workflow_states
from perdure.model.clock import Millis
from perdure.model.keys import INPUT_NUMBER
from perdure.model.messages import Wake
from perdure.model.records import (
    ACTIVE,
    FINISHED,
    Payload,
    RunInput,
    State,
    Step,
    Workflow,
)
from perdure.model.side_records import FinishOutbox
from perdure.model.tags import tags_of
from perdure.model.workflow_states import state_fence, turn_fence
from perdure.model.writes import Check, Update, Write, key
from perdure.replay.commands import Call
from perdure.store.calling import LostRace, WriteConflict
from perdure.values import failures


def start_all(changes: Changes, parent: Workflow, effects: Effects) -> Workflow:
    """Create the children that the code has called for. Returns the parent's row."""
    engine, run = changes.engine, changes.run
    for number, call in changes.to_start.items():
        step, child = start_child(engine, run, run.steps[number], call)
        changes.stage(step)
        effects.add(child.writes(), child.messages())
        effects.reports.append(partial(child.report, engine))
    return parent._replace(has_children=True) if changes.to_start else parent


def start_child(engine: Engine, run: RunState, step: Step, call: Call) -> tuple[Step, NewWorkflow]:
    """A new child, and the step's row pointing at it. They go into one transaction."""
    parent = run.workflow
    links = {"parent_id": parent.id, "parent_run": parent.run, "parent_step": step.number}
    child = new_run(engine, run, step, call, **links)
    name = child.workflow.name
    run_input = child.run_input._replace(
        depth=run.run_input.depth + 1,
        strict=run.run_input.strict,
        root_run=run.run_input.root_run or parent.run,
    )
    running = step_states.await_child(step, child.workflow, parent.generation)._replace(
        function=None if name == step.name else name, started_at=engine.clock.now()
    )
    return running, child._replace(run_input=run_input)


def new_run(engine: Engine, run: RunState, step: Step, call: Call, **links: Any) -> NewWorkflow:
    """The run that a call asks for, with the call's options and what it inherits."""
    assert call.definition is not None
    name, own = call.definition.name, call.options
    links["traceparent"] = run.workflow.traceparent
    new = create.new_workflow(engine, name, call.args, start_at=step.not_before, **links)
    run_input = new.run_input._replace(
        retry=stored_retry(engine.app, own.retry),
        pool=own.pool,
        limit_key=own.limit_key or run.run_input.limit_key,
    )
    return new._replace(run_input=run_input).tagged(engine, own.tags or tags_of(run.run_input))


def check_guard(engine: Engine, run: RunState, count: int) -> None:
    """End a run that is about to start `count` children too deep, or in too large a tree."""
    guard, run_input = engine.app.guard, run.run_input
    if run_input.depth >= guard.depth:
        run.execution.run_away(f"{run_input.depth:,} ancestors", "depth")
    elif run_input.root_run is not None:
        tally = Update(key(RunInput, run_input.root_run, INPUT_NUMBER), add={"descendants": count})
        try:
            if engine.db.update(RunInput, tally).descendants > guard.descendants:
                run.execution.run_away(f"{guard.descendants:,} relatives", "descendants")
        except WriteConflict:
            return  # the root is being deleted, and this run with it


def run_child_actions(engine: Engine, run: RunState) -> None:
    """Cancel the children that the code has withdrawn, and resume those that it awaits again."""
    while run.has_child_actions and engine.has_time():
        action = partial(_run_child_action, engine, run, run.next_child_action())
        if not engine.retry_on_conflict(f"reach a child of workflow {run.workflow.id}", action):
            raise LostRace("Another turn has committed.")


def answer(engine: Engine, finish: FinishOutbox) -> None:
    """Record a child's outcome on its parent's step, and wake the parent in the same write."""
    parent = engine.db.get(Workflow, finish.parent_id)
    step = engine.db.get(Step, finish.parent_run, finish.parent_step)
    if parent is None or step is None:
        return
    is_awaited = (step.child_id, step.child_finishes) == (finish.workflow_id, finish.finishes)
    if not is_awaited or (parent.run, parent.generation) != (step.run, step.generation):
        return  # if the step is ever reopened, it looks at the child for itself
    if not step.finished:
        outcome = engine.payloads.copy(finish.outcome, parent.run, parent.id)
        record = step_states.rewrite(
            step, _answered(step, finish.state, outcome, finish.finished_at)
        )
        wake: Write = Check(parent, state_fence(parent))
        if parent.state in ACTIVE:
            wake = workflow_states.receive_answer(parent, engine.clock.now())
        engine.db.write(wake, record)
    if parent.state in ACTIVE:
        engine.send([Wake(parent.id, step.number)])


def _run_child_action(engine: Engine, run: RunState, call: Call) -> bool:
    """False if the turn has been lost."""
    try:
        if (step := engine.db.get(Step, run.workflow.run, call.number)) is None:
            return False
        (_revive if call.withdrawn is None else _withdraw)(engine, run, step, call)
    except WriteConflict as conflict:
        current = engine.db.get(Workflow, run.workflow.id)
        if conflict.uncertain or current is None or turn_fence(current) != turn_fence(run.workflow):
            return False
        raise
    return True


def _withdraw(engine: Engine, run: RunState, step: Step, call: Call) -> None:
    fence = Check(run.workflow, turn_fence(run.workflow))
    child = tree.child_of(engine, step)
    if child is not None and child.state not in FINISHED:
        cancel.stop(engine, child, True, fence)
    engine.db.write(fence, step_states.rewrite(step, step_states.withdraw(step, call.withdrawn)))


def _revive(engine: Engine, run: RunState, step: Step, call: Call) -> None:
    """Await a child again after a rewind: take its result, resume it, or replace a deleted one."""
    parent, now = run.workflow, engine.clock.now()
    if step.finished or (step.generation == parent.generation and step.withdrawn is None):
        run.steps.track(step)
        return
    child = tree.child_of(engine, step)
    wakes: list[Wake] = []
    writes: list[Write]
    if child is None:
        revived, new = start_child(engine, run, step, call)
        writes, wakes = new.writes(), new.messages()
    else:
        revived = step_states.await_child(step, child, parent.generation)
        writes = [Check(child, state_fence(child))]
        if child.state == State.COMPLETED:
            result = engine.payloads.copy(child.result, parent.run, parent.id)
            revived = _answered(revived, child.state, result, now)
        elif child.state in FINISHED:
            try:
                rewind = apply.prepare_resume(engine, child, step.force)
            except ResumeUnsafe as unsafe:
                error = engine.payloads.pack(failures.capture(unsafe), parent.run, parent.id)
                revived = _answered(revived, State.FAILED, error, now)
            else:
                revived = step_states.await_child(step, rewind.update.after, parent.generation)
                writes, wakes = [rewind.update, *rewind.extra], [Wake(child.id)]
    answers = int(revived.finished)
    fence = workflow_states.adopt_child(parent, answers)
    engine.db.write(fence, step_states.rewrite(step, revived), *writes)
    run.workflow = fence.after
    run.steps.track(revived._replace(revision=step.revision + 1))
    engine.send(wakes)


def _answered(step: Step, state: str, outcome: Payload | None, at: Millis) -> Step:
    return (step_states.complete if state == State.COMPLETED else step_states.fail)(
        step, outcome, at
    )
