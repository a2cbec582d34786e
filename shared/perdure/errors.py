"""Every error that Perdure raises. Each derives from `PerdureError` and says what to do next."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

_LONGEST_WAIT = timedelta(days=1000 * 365)


@dataclass(frozen=True)
class ErrorInfo:
    """A recorded exception, readable without its class. `step` is the failed step's number.

    `data` has the exception's stored attributes as plain values. `==` and `hash` leave it out.
    """

    type: str
    message: str
    stack: str = ""
    step: int | None = None
    data: dict[str, Any] = field(default_factory=dict, compare=False)


class PerdureError(Exception):
    """The base of Perdure's own errors."""


class DefinitionError(PerdureError, ValueError):
    """An app, pool, workflow or step is declared in a way that cannot work."""


class InvalidRequest(PerdureError, ValueError):
    """An option, id, cursor or limit is malformed."""


class InvalidArguments(PerdureError, TypeError, ValueError):
    """Arguments do not fit the signature of the workflow or step."""


class UnknownFunction(InvalidArguments):
    """The app has no workflow or step of that name."""


class InvalidValue(PerdureError, TypeError, ValueError):
    """A value would not come back equal from storage, or does not fit its declared type."""


class LimitExceeded(PerdureError, ValueError):
    """Something is past one of the stated limits."""


class ValueTooLarge(LimitExceeded):
    """A value is too large or too deeply nested."""


class RunawayWorkflow(LimitExceeded):
    """A workflow passed one of the limits of its app's `Guard`."""


class Unavailable(PerdureError):
    """AWS kept refusing or failing a call. It may have taken effect, and can be tried again."""


class WorkflowNotFound(PerdureError, LookupError):
    """No workflow has that id."""


class StepNotFound(PerdureError, LookupError):
    """The workflow has no step of that name."""


class EventNotFound(PerdureError, LookupError):
    """No event has that id."""


class ScheduleNotFound(PerdureError, LookupError):
    """The app has no schedule of that name."""


class WorkflowConflict(PerdureError):
    """The id belongs to a run with another workflow or other arguments."""


class WorkflowNotRunning(PerdureError):
    """The workflow has finished."""


class WorkflowStillRunning(PerdureError):
    """The workflow has not finished."""


class NotResumable(PerdureError, ValueError):
    """The workflow completed, so it has nothing to resume."""


@dataclass(frozen=True)
class Question:
    """A step that a resume can neither keep nor run again without being told to."""

    step: int
    name: str
    why: str


class ResumeUnsafe(PerdureError):
    """A resume needs a decision on some steps of `workflow_id`, which may be a child.

    `steps` are their numbers, and `questions` say why. `keep`, `rerun` or `force` answers.
    """

    def __init__(
        self, message: str, workflow_id: str = "", questions: Iterable[Question] = ()
    ) -> None:
        super().__init__(message)
        self.workflow_id = workflow_id
        self.questions = list(questions)
        self.steps = [question.step for question in self.questions]


class EventClosed(PerdureError):
    """The event with that id has been sent already."""


class WorkflowFailed(PerdureError):
    """The workflow raised. `error` describes the exception."""

    def __init__(self, message: str, error: ErrorInfo | None = None) -> None:
        super().__init__(message)
        self.error = error


class WorkflowCanceled(PerdureError):
    """The workflow was canceled."""


class WorkflowTimeout(PerdureError, TimeoutError):
    """The workflow's `timeout` passed. It is the error of the failed run."""


class WaitTimeout(PerdureError, TimeoutError):
    """What was awaited did not happen in time."""


class EventError(PerdureError):
    """The awaited event carried an error, or a value of the wrong type."""


class NonRetryableError(PerdureError):
    """Raise this, or a subclass, in an action to end its retries."""


class RetryAfter(PerdureError):
    """Raise this in a step to be retried no sooner than `duration`, a timedelta or seconds.

    With `pause_pool`, no step of its pool starts until then. The attempt counts like any other.
    """

    def __init__(self, duration: timedelta | float, pause_pool: bool = False) -> None:
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
        is_nan = isinstance(seconds, float) and math.isnan(seconds)
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or is_nan:
            raise InvalidRequest(f"RetryAfter takes a timedelta or seconds, not {duration!r:.80}.")
        if seconds > _LONGEST_WAIT.total_seconds():
            raise InvalidRequest(f"RetryAfter takes at most 1,000 years, not {duration!r:.80}.")
        if not isinstance(pause_pool, bool):
            raise InvalidRequest(f"pause_pool must be True or False, not {pause_pool!r:.80}.")
        # A wait that was worked out from a time which has just passed is negative.
        self.duration = timedelta(seconds=max(seconds, 0))
        self.pause_pool = pause_pool
        super().__init__(self.duration, pause_pool)

    def __str__(self) -> str:
        return f"The step asked to be retried after {self.duration.total_seconds():g} s."


class ConditionFailed(PerdureError):
    """A condition on one of a mutation's writes kept failing. Nothing was written."""


class StepFailed(PerdureError):
    """The `__cause__` of a step's exception: which step raised it, and where."""

    def __init__(
        self, message: str, number: int = -1, name: str = "", attempts: int = 0, stack: str = ""
    ) -> None:
        super().__init__(message)
        self.number = number
        self.name = name
        self.attempts = attempts
        self.stack = stack


class AttributeNotStored(PerdureError):
    """Workflow code used a part of a step's exception that could not be stored or rebuilt."""


class StepLost(PerdureError):
    """The last attempt timed out or lost its worker. Its effects may have happened."""


class NotDeterministic(PerdureError, RuntimeError):
    """Workflow code used something that a replay could not repeat."""


class JournalMismatch(PerdureError):
    """The code no longer does what the workflow's journal recorded."""


class WorkflowStalled(PerdureError):
    """Workflow code ran too long without awaiting a durable call."""
