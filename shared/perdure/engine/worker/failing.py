"""What an exception from users' code means for its attempt."""

from __future__ import annotations

from perdure.errors import NonRetryableError, StepLost
from perdure.model.clock import SECOND
from perdure.model.records import Step, StepKind
from perdure.sdk.watchdog import DeadlineExceeded
from perdure.store.calling import is_infrastructure_fault


class ProcessDied(BaseException):
    """Stands for the death of the process in tests. Nothing in the engine catches it."""


class AttemptFailed(Exception):
    """The attempt has no result. `error` is what will be recorded in its place."""

    def __init__(self, error: BaseException, may_retry: bool) -> None:
        self.error = error
        self.may_retry = may_retry


def failure_of(step: Step, error: BaseException) -> AttemptFailed:
    if isinstance(error, DeadlineExceeded):
        lost = StepLost(f"{step.name} timed out after {step.timeout / SECOND:g} s.")
        return AttemptFailed(lost.with_traceback(error.__traceback__), may_retry=True)
    if step.kind == StepKind.ACTION:
        return AttemptFailed(error, not isinstance(error, NonRetryableError))
    return AttemptFailed(error, is_infrastructure_fault(error))
