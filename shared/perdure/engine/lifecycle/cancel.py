"""Cancels workflows, and their children in turn.

Raising the generation is what stops a run: no step starts under an old one. Each child's cancel is
fenced by its parent's generation (rule 7), so one that comes late cannot undo a resume.
"""

from __future__ import annotations

import contextlib
from collections import deque
from functools import partial

from perdure.engine.core import Effects, Engine
from perdure.engine.lifecycle import finish, tree
from perdure.errors import Unavailable, WorkflowNotRunning
from perdure.model import workflow_states
from perdure.model.messages import Wake
from perdure.model.records import FINISHED, State, Step, StepState, Workflow
from perdure.model.workflow_states import generation_fence
from perdure.model.writes import Check, Write
from perdure.replay.endings import Canceled
from perdure.store.calling import Conflict, WriteConflict


def cancel(engine: Engine, id: str, graceful: bool, birth: str | None = None) -> None:
    def attempt() -> Workflow:
        workflow = engine.workflow(id, birth)
        if workflow.state in FINISHED:
            raise WorkflowNotRunning(
                f"Workflow {id!r} cannot be canceled: its state is {workflow.state}."
            )
        return stop(engine, workflow, graceful)

    stopped = engine.retry_on_conflict(f"cancel workflow {id}", attempt)
    if stopped.state == State.CANCELED:
        with contextlib.suppress(Conflict, Unavailable):  # its outbox row owes the same
            stop_descendants(engine, stopped, graceful)


def stop(engine: Engine, workflow: Workflow, graceful: bool, *fences: Write) -> Workflow:
    """Cancel an unfinished workflow, and return its row. `WriteConflict` if that has changed."""
    # Code that has not begun has nothing to clean up, and blocked code cannot.
    if graceful and workflow.state == State.RUNNING and workflow.began_at is not None:
        if not workflow.cancel_requested:
            engine.db.write(workflow_states.request_cancel(workflow, engine.clock.now()), *fences)
            engine.send([Wake(workflow.id)])
        return workflow
    run_input = engine.run_input(workflow)
    effects = Effects()
    ended = finish.finish(engine, workflow, run_input, Canceled(graceful), effects)
    update = workflow_states.commit_cancel(workflow, ended, graceful)
    engine.change(update, *effects.writes, *fences)
    engine.follow_up(effects)
    return ended


def release_children(engine: Engine, ended: Workflow, graceful: bool) -> bool:
    """Cancel the children that a finished workflow no longer wants. False if time ran out first."""
    if ended.state != State.FAILED:
        return stop_descendants(engine, ended, graceful)
    # The others run on, so that a resume finds their results.
    if not (numbers := tree.unwanted(engine, ended)):
        return True
    for step in engine.db.query(Step, ended.run, (min(numbers), max(numbers))):
        if not engine.has_time():
            return False
        if step.number in numbers:
            act = partial(_stop_child, engine, ended, step, graceful)
            engine.retry_on_conflict(f"cancel workflow {step.child_id}", act)
    return True


def stop_descendants(engine: Engine, root: Workflow, graceful: bool) -> bool:
    """Cancel what still runs below a finished workflow. False if time ran out first."""
    parents = deque([root])
    while parents:
        known = parents.popleft()
        # Read afresh, for the count of the calls that turns made up to the moment of the cancel.
        if not known.has_children or (parent := _unchanged(engine, known)) is None:
            continue
        for step in tree.steps_with_children(engine, parent.run, parent.issued):
            if not engine.has_time():
                return False
            if step.state != StepState.COMPLETED:
                act = partial(_stop_child, engine, parent, step, graceful)
                child = engine.retry_on_conflict(f"cancel workflow {step.child_id}", act)
                # A failed child has left its own children running, in case it is resumed.
                if child is not None and child.state in (State.FAILED, State.CANCELED):
                    parents.append(child)
    return True


def _stop_child(engine: Engine, parent: Workflow, step: Step, graceful: bool) -> Workflow | None:
    child = tree.child_of(engine, step)
    if child is None or child.state in FINISHED:
        return child
    try:
        return stop(engine, child, graceful, Check(parent, generation_fence(parent)))
    except WriteConflict:
        if _unchanged(engine, parent) is None:
            return None
        raise


def _unchanged(engine: Engine, workflow: Workflow) -> Workflow | None:
    current = engine.db.get(Workflow, workflow.id)
    is_same = current is not None and generation_fence(current) == generation_fence(workflow)
    return current if is_same else None
