"""A run's `timeout`: a graceful cancel that a turn gives the code, and that ends in a failure.

Nothing is written when the time passes. Each turn compares `timeout_at` with its clock, as it does
a timer's deadline. The order log has an ordinary cancel, so a resume cuts it off like any other.
"""

from __future__ import annotations

from perdure.engine.turn.changes import Changes
from perdure.engine.turn.run_state import RunState
from perdure.errors import WorkflowTimeout
from perdure.model.clock import SECOND, Millis
from perdure.model.order_log import CANCEL
from perdure.model.records import Workflow
from perdure.replay.endings import Failed
from perdure.values import failures


def pending_at(run: RunState) -> Millis | None:
    """When the run times out. Code that has been canceled once is left to clean up."""
    return None if run.execution.cancel_delivered else run.workflow.timeout_at


def has_passed(run: RunState, time: Millis) -> bool:
    return (deadline := pending_at(run)) is not None and deadline <= time


def noted(changes: Changes, workflow: Workflow) -> Workflow:
    """The row, saying whether the cancel in its order log, if any, came from the timeout."""
    if not changes.run.execution.cancel_delivered:  # a rewind may have cut one off
        return workflow._replace(timed_out=False)
    if not any(number == CANCEL for number, _ in changes.entries):
        return workflow
    return workflow._replace(timed_out=not workflow.cancel_requested)


def failure(workflow: Workflow) -> Failed:
    message = (
        f"Workflow {workflow.id} did not finish within its timeout of "
        f"{(workflow.timeout or 0) / SECOND:,.10g} s. A resume gives it that time again."
    )
    return Failed(failures.capture(WorkflowTimeout(message)))
