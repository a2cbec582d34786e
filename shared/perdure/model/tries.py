"""Counts the turns of a workflow that were begun and never committed, as when each one dies.

A process that runs out of time or memory cannot say so. So the count is written before the turn,
and any commit clears it. Only a turn that is long overdue is counted, which on a good day none is.
"""

from __future__ import annotations

from perdure.model.clock import MINUTE, Millis
from perdure.model.records import Workflow
from perdure.model.workflow_states import IN_TURNS, Phase, phase, turn_fence
from perdure.model.writes import Update

MOST = 3
_OVERDUE = 2 * MINUTE
_REST = 15 * MINUTE


def is_counted(workflow: Workflow, release_stamp: int, now: Millis) -> bool:
    """A blocked workflow is overdue as soon as there is a release that it has not tried."""
    if phase(workflow) is Phase.BLOCKED:
        return workflow.due_at != release_stamp or workflow.tries > 0
    is_overdue = workflow.due_at is not None and workflow.due_at + _OVERDUE < now
    return is_overdue and phase(workflow) in {*IN_TURNS, Phase.REWINDING}


def are_used_up(workflow: Workflow) -> bool:
    """It is time to block. A rewind cannot be, so its status has to tell."""
    return workflow.tries == MOST and phase(workflow) in IN_TURNS


def is_resting(workflow: Workflow, release_stamp: int, now: Millis) -> bool:
    """It was blocked for its tries. Each one harms other workflows, so the next can wait."""
    is_given_up = phase(workflow) is Phase.BLOCKED and workflow.tries > MOST
    return is_given_up and workflow.due_at == release_stamp and now < workflow.tried_at + _REST


def count(workflow: Workflow, release_stamp: int, now: Millis) -> Update:
    if phase(workflow) is Phase.BLOCKED and workflow.tries > MOST:
        changes = {"tried_at": now, "due_at": release_stamp}  # the sweeper need not ask again
    else:
        changes = {"tries": min(workflow.tries + 1, MOST)}
    return Update(workflow, changes, expect={**turn_fence(workflow), "state": workflow.state})


def give_up(blocked: Workflow, now: Millis) -> Workflow:
    return blocked._replace(tries=MOST + 1, tried_at=now)


def clear(workflow: Workflow) -> Workflow:
    return workflow._replace(tries=0, tried_at=0)


def forget(workflow: Workflow) -> Update:
    """The turn has come to its end, with or without a commit."""
    return Update(workflow, {"tries": 0, "tried_at": 0}, expect={"inbox": workflow.inbox})


def take_back(before: Workflow) -> Update:
    """The try that was counted on this row failed through AWS's fault, which proves nothing."""
    changes = {"tries": before.tries, "tried_at": before.tried_at}
    return Update(before, changes, expect=turn_fence(before))
