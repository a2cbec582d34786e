"""What becomes of a step whose attempt has failed after it was told of a cancel.

Its code gave up because nobody wanted the result, so the failure is never the step's outcome. The
step is left unfinished, like one that the cancel kept from starting. Whenever a rewind comes, it
finds no failure to deliver, and the turn that reopens the step gives it fresh attempts.
"""

from __future__ import annotations

from perdure.model import step_states
from perdure.model.clock import Millis
from perdure.model.records import Payload, Step, Workflow


def stop(stored: Step, workflow: Workflow | None, error: Payload, now: Millis) -> Step:
    """`stored` is the claimed row as it is now, and `workflow` has been read after it."""
    idle = step_states.forget_attempts(stored)
    is_awaited = workflow is not None and step_states.may_start(stored, workflow)
    if is_awaited and stored.withdrawn is None:  # a turn has reopened it while it was claimed
        return step_states.queue(idle, now)
    return idle._replace(attempts=stored.attempts, progress=stored.progress, error=error)
