"""Enters the app's middleware around an attempt.

Middleware may fail an attempt, or change its exception. It cannot turn a failure into a success,
which would have no result, and it cannot fail a mutation that has committed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import TypeVar

from perdure.engine.worker.failing import AttemptFailed, ProcessDied, failure_of
from perdure.errors import DefinitionError
from perdure.model.clock import SECOND
from perdure.model.records import Step, StepKind
from perdure.sdk.ctrl_c import CtrlC
from perdure.sdk.current import CurrentStep
from perdure.sdk.middleware import Middleware, label
from perdure.sdk.watchdog import Deadline

T = TypeVar("T")


def around(
    middleware: Sequence[Middleware], step: Step, current: CurrentStep, work: Callable[[], T]
) -> T:
    """What `work` returns, or else `AttemptFailed`. The first middleware is the outermost."""
    for each in reversed(middleware):
        work = partial(_inside, each, step, current, work)
    return work()


def _inside(middleware: Middleware, step: Step, current: CurrentStep, work: Callable[[], T]) -> T:
    results: list[T] = []
    raised: BaseException | None = None  # by `work`
    shown: BaseException | None = None  # to the middleware
    try:
        with ExitStack() as stack:
            with Deadline(step.timeout / SECOND):
                stack.enter_context(_context_manager(middleware, current))
            try:
                results.append(work())
            except BaseException as error:
                raised, shown = error, error.error if isinstance(error, AttemptFailed) else error
            if shown is not None:
                raise shown
    except (ProcessDied, CtrlC):
        raise
    except BaseException as error:
        if results and step.kind == StepKind.MUTATION:
            current.logger.error("middleware failed", error_type=type(error).__name__)
        elif raised is None or (isinstance(raised, AttemptFailed) and _replaces(error, shown)):
            raise (error if isinstance(error, AttemptFailed) else failure_of(step, error)) from None
    if raised is not None:
        raise raised
    return results[0]


def _context_manager(
    middleware: Middleware, current: CurrentStep
) -> AbstractContextManager[object]:
    manager: object = middleware(current)
    if not isinstance(manager, AbstractContextManager):
        problem = f"{label(middleware)} must return a context manager, not {manager!r:.80}."
        raise AttemptFailed(DefinitionError(problem), may_retry=False)
    return manager


def _replaces(error: BaseException, shown: BaseException | None) -> bool:
    """contextlib assigns to an exception that passes through, which a frozen dataclass refuses."""
    is_refusal = isinstance(error, dataclasses.FrozenInstanceError)
    return error is not shown and not (is_refusal and dataclasses.is_dataclass(shown))
