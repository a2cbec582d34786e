"""Finds a run's children, all of them, and never a workflow that merely has a child's id."""

from __future__ import annotations

from perdure.engine.core import Engine
from perdure.model.keys import LAST_NUMBER
from perdure.model.records import Step, Workflow
from perdure.store.calling import StaleRead
from perdure.values.tagged import loads


def child_of(engine: Engine, step: Step) -> Workflow | None:
    child = None if step.child_id is None else engine.db.get(Workflow, step.child_id)
    if child is None or (child.parent_run, child.parent_step) != (step.run, step.number):
        return None
    return child if child.visible else None


def unwanted(engine: Engine, workflow: Workflow) -> set[int]:
    """The steps whose children the code withdrew in the very turn in which it failed."""
    packed = workflow.unwanted
    return set() if packed is None else set(loads(engine.payloads.load(packed)))


def steps_with_children(engine: Engine, run: str, issued: int) -> list[Step]:
    """`issued` is the run's count of calls, which shows whether the Query saw every row."""
    found, seen = [], 0
    for step in engine.db.query(Step, run, (0, LAST_NUMBER)):
        seen += step.ordinal is not None and step.ordinal < issued
        if step.child_id is not None:
            found.append(step)
    if seen < issued:
        raise StaleRead(f"Run {run} does not show its {issued} steps.")
    return found
