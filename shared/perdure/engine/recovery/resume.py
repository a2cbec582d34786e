"""Resumes a failed or canceled workflow: plans a rewind, stores it, and wakes the workflow.

The woken turn carries the plan out, and then replays the code. That makes the failed call again,
finds its step unfinished, and reopens it.
"""

from __future__ import annotations

from perdure.engine.core import Engine
from perdure.engine.lifecycle import tree
from perdure.engine.rewind import apply
from perdure.engine.rewind.plan import (
    Plan,
    will_rerun,
)
from perdure.engine.snapshot import Snapshot
from perdure.errors import NotResumable, WorkflowStillRunning
from perdure.model.choices import Choices
from perdure.model.messages import Wake
from perdure.model.records import ACTIVE, FINISHED, State, Step
from perdure.sdk.views import ResumePlan


def resume(engine: Engine, id: str, choices: Choices, dry_run: bool) -> ResumePlan:
    force = choices.force

    def attempt() -> ResumePlan:
        workflow = apply.stopped(engine, id, "resumed", FINISHED)
        if workflow.state == State.COMPLETED:
            raise NotResumable(f"Workflow {id!r} has completed. Use restart or fork to rerun it.")
        read = apply.preview_rewind if dry_run else apply.finish_rewind_and_read
        journal = read(engine, workflow)
        plan = apply.plan_resume(engine, journal, force)
        rerun = _reruns(engine, journal, plan)
        if not force:
            _check_children(engine, rerun)
        if not dry_run:
            apply.begin(engine, journal, plan, "resume")
            engine.send([Wake(id)])
        numbers = [step.number for step in rerun]
        keep = sorted(set(journal.steps).difference(numbers, plan.drop))
        return ResumePlan(keep=keep, rerun=numbers, discard=plan.drop)

    return engine.retry_on_conflict(f"resume workflow {id}", attempt)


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
            journal = apply.preview_rewind(engine, child)
            todo += _reruns(engine, journal, apply.plan_resume(engine, journal, force=False))
        elif child is not None and child.state in ACTIVE and child.cancel_requested:
            raise WorkflowStillRunning(
                f"The child {child.id!r} is still handling its cancel. Resume once it has finished."
            )
