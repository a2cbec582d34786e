"""Whether a failed attempt gets another, and how soon: by its `RetryAfter`, or else by `retry_if`.

Neither adds an attempt to those that the step's policy allows. A `retry_if` that gives no proper
answer ends the retries, and the step keeps its own error, with a note that says why.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from datetime import timedelta

from perdure.engine.core import Engine
from perdure.errors import NonRetryableError, RetryAfter
from perdure.model import step_states
from perdure.model.clock import LONGEST, SECOND, Millis, span
from perdure.model.records import Step, StepKind
from perdure.sdk.app import RetryIf
from perdure.sdk.watchdog import Deadline, DeadlineExceeded
from perdure.values.stacks import message_of

# A claim outlasts its step's timeout by 30 s, and the outcome has yet to be written.
_SECONDS_TO_ANSWER = 5


def pause_if_asked(engine: Engine, step: Step, error: BaseException) -> None:
    """The service is busy for every step of the pool, even if this one has no attempt left."""
    waits = [_millis(each.duration) for each in _requests(error) if each.pause_pool]
    if waits and step.pool in engine.outline.pools:
        engine.pools.pause(step.pool, engine.clock.now() + max(waits))


def least_wait(
    engine: Engine, step: Step, error: BaseException, may_retry: bool = True
) -> Millis | None:
    """The shortest wait before the next attempt. None if there is to be none."""
    waits = [_millis(each.duration) for each in _requests(error)]
    if isinstance(error, NonRetryableError) or not (may_retry or waits):
        return None
    definition = engine.app.steps.get(step.function or step.name)
    own = None if definition is None else definition.retry_if
    if not step_states.has_attempts_left(step):
        if step.attempts == 1 and (waits or own is not None):
            _note(error, f"{step.name} has only one attempt. To have it retried, give it retry=.")
        return None
    if waits:
        return max(waits)
    retry_if = own or engine.app.retry_if
    if retry_if is None or step.kind != StepKind.ACTION:
        return 0
    return _ask(engine, step, retry_if, error)


def _ask(engine: Engine, step: Step, retry_if: RetryIf, error: BaseException) -> Millis | None:
    try:
        with Deadline(_SECONDS_TO_ANSWER):
            answer: object = retry_if(error)
    except DeadlineExceeded:
        problem = f"gave no answer in {_SECONDS_TO_ANSWER} s"
    except (Exception, SystemExit) as raised:
        problem = f"raised {type(raised).__name__}: {message_of(raised):.300}"
    else:
        if isinstance(answer, timedelta):
            return _millis(answer)
        if isinstance(answer, bool):
            return 0 if answer else None
        what = "None" if answer is None else f"a value of type {type(answer).__name__}"
        problem = f"returned {what}, and must return True, False or a timedelta"
    _note(error, f"{step.name} was not retried, because its retry_if {problem}.")
    ids = {"workflow_id": step.workflow_id, "step": step.number, "step_name": step.name}
    engine.telemetry.log(logging.ERROR, "retry_if failed", **ids)
    return None


def _requests(error: BaseException) -> Iterator[RetryAfter]:
    """One that is raised in a `TaskGroup` arrives in a group."""
    if isinstance(error, RetryAfter):
        yield error
    elif isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _requests(member)


def _millis(wait: timedelta) -> Millis:
    return span(min(max(wait.total_seconds(), 0), LONGEST / SECOND), "A wait")


def _note(error: BaseException, text: str) -> None:
    with contextlib.suppress(AttributeError, TypeError):  # a frozen dataclass takes no note
        error.add_note(text)
