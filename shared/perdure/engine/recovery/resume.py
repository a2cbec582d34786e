"""Resumes a failed or canceled workflow: plans a rewind, stores it, and wakes the workflow.

The woken turn carries the plan out, and then replays the code. That makes the failed call again,
finds its step unfinished, and reopens it.
"""

from __future__ import annotations

from collections.abc import Iterator

from perdure.engine.core import Engine
from perdure.engine.lifecycle import tree
from perdure.engine.rewind import apply
from perdure.engine.rewind.plan import (
    Plan,
    will_rerun,
)
from perdure.engine.rewind.resuming import plan_resume
from perdure.engine.snapshot import Snapshot
from perdure.errors import NotResumable, WorkflowStillRunning
from perdure.model.choices import Choices
from perdure.model.messages import Wake
from perdure.model.records import ACTIVE, FINISHED, State, Step, Workflow
from perdure.replay import questions
from perdure.sdk.views import ChildPlan, ResumePlan


def resume(
    engine: Engine, id: str, choices: Choices, dry_run: bool, birth: str | None = None
) -> ResumePlan:
    def attempt() -> ResumePlan:
        workflow = engine.workflow(id, birth)
        if workflow.state == State.COMPLETED:
            raise NotResumable(f"Workflow {id!r} has completed. Use restart or fork to rerun it.")
        if not _awaits_an_answer(engine, workflow, choices):
            apply.require_stopped(workflow, "resumed", FINISHED)
        read = apply.preview_rewind if dry_run else apply.finish_rewind_and_read
        journal = read(engine, workflow)
        plan, warnings = plan_resume(engine, journal, choices)
        rerun = reruns(engine, journal, plan)
        children = list(child_plans(engine, rerun, choices.force))
        if not dry_run:
            apply.begin(engine, journal, plan, "resume", choices)
            engine.send([Wake(id)])
        return ResumePlan(*_numbers(journal, plan, rerun), warnings, children)

    return engine.retry_on_conflict(f"resume workflow {id}", attempt)


def _awaits_an_answer(engine: Engine, workflow: Workflow, choices: Choices) -> bool:
    """A blocked workflow can be resumed if it has asked a question, or to keep or rerun a step."""
    if workflow.state != State.BLOCKED or workflow.error is None:
        return False
    has_asked = questions.asked_by(engine.payloads.load(workflow.error)) is not None
    return has_asked or bool(choices.keep or choices.rerun)


def _numbers(
    journal: Snapshot, plan: Plan, rerun: list[Step]
) -> tuple[list[int], list[int], list[int]]:
    numbers = [step.number for step in rerun]
    return sorted(set(journal.steps).difference(numbers, plan.drop)), numbers, plan.drop


def reruns(engine: Engine, journal: Snapshot, plan: Plan) -> list[Step]:
    workflow, steps = journal.workflow, journal.steps.values()
    stopped = journal.steps if workflow.state == State.CANCELED else tree.unwanted(engine, workflow)
    return [step for step in steps if will_rerun(plan, step, step.number in stopped)]


def child_plans(engine: Engine, steps: list[Step], force: bool) -> Iterator[ChildPlan]:
    """For each descendant that would be resumed in turn. Raises now if one of them cannot be."""
    todo = list(steps)
    while todo and engine.has_time():  # what is not reached is checked when its turn comes
        child = tree.child_of(engine, todo.pop())
        if child is not None and child.state in (State.FAILED, State.CANCELED):
            journal = apply.preview_rewind(engine, child)
            plan = plan_resume(engine, journal, Choices(force)).plan
            todo += (rerun := reruns(engine, journal, plan))
            yield ChildPlan(child.id, child.name, *_numbers(journal, plan, rerun))
        elif child is not None and child.state in ACTIVE and child.cancel_requested:
            raise WorkflowStillRunning(
                f"The child {child.id!r} is still handling its cancel. Try again when it ends."
            )
