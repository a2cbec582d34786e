"""The ways that an execution ends. Values and errors are encoded, but not yet packed."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from perdure.errors import JournalMismatch, RunawayWorkflow, WorkflowStalled
from perdure.values import failures


class Completed(NamedTuple):
    result: bytes


class Failed(NamedTuple):
    error: bytes
    fatal: tuple[int, ...] = ()  # the steps that caused it, which a resume reruns


class Canceled(NamedTuple):
    graceful: bool  # whether the code saw the cancellation, and could clean up


class Continued(NamedTuple):
    """The code called `continue_as_new`."""

    args: bytes


class Blocked(NamedTuple):
    """The code cannot go on, through no fault of the run. Nothing that it did is kept."""

    error: bytes


Final: TypeAlias = Completed | Failed | Canceled
Ending: TypeAlias = Final | Continued | Blocked


class Halt(BaseException):
    """Unwinds code that must make no more calls. Not an `Exception`, so it is seldom caught."""


class Continuing(BaseException):
    """Carries the arguments of `continue_as_new` out through the workflow's code."""

    @classmethod
    def args_in(cls, error: BaseException) -> bytes | None:
        """The arguments that `error` carries, even inside the groups that `TaskGroup`s add."""
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        return error.args[0] if isinstance(error, cls) else None


def runaway(id: str, what: str, setting: str, remedy: str = "") -> Failed:
    message = (
        f"Workflow {id} has {what}, which is the limit. {remedy}"
        f"If that is intended, raise App(guard=Guard({setting}=...)) and resume it."
    )
    return Failed(failures.capture(RunawayWorkflow(message)))


def mismatch(id: str, reason: str, step: int | None) -> Blocked:
    message = f"Workflow {id} no longer matches its journal: {reason}"
    return Blocked(failures.capture(JournalMismatch(message), step=step))


def stalled(id: str, seconds: float, where: str) -> Blocked:
    message = (
        f"Workflow {id} ran for {seconds:g} s without awaiting a durable call, and was stopped at "
        f"{where or 'its start'}. Move slow or blocking work into a step, or raise "
        "App(guard=Guard(busy=...))."
    )
    return Blocked(failures.capture(WorkflowStalled(message)))
