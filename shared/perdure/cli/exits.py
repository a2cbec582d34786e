"""Every failure that a user can cause ends as a message and an exit code, never a traceback."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from enum import IntEnum

import typer

from perdure import errors
from perdure.cli import screen


class Code(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    NOT_FOUND = 3
    REFUSED = 4
    UNAVAILABLE = 5
    TIMED_OUT = 6


class Declined(errors.PerdureError):
    """The command would not, or was told not to, go ahead. Nothing was changed."""


class MissingExtra(errors.PerdureError):
    """The command needs a part of Perdure that is not installed."""


# The first match counts: `NotResumable` is also a `ValueError`.
_CODES: list[tuple[Code, tuple[type[Exception], ...]]] = [
    (Code.UNAVAILABLE, (errors.Unavailable, MissingExtra)),
    (Code.TIMED_OUT, (errors.WaitTimeout,)),
    (Code.NOT_FOUND, (LookupError,)),
    (
        Code.REFUSED,
        (
            Declined,
            errors.EventClosed,
            errors.NotResumable,
            errors.ResumeUnsafe,
            errors.WorkflowConflict,
            errors.WorkflowNotRunning,
            errors.WorkflowStillRunning,
        ),
    ),
    (Code.BAD_INPUT, (ValueError,)),
]
_LOCAL_EXTRA = ("moto", "time_machine", "werkzeug")


@contextlib.contextmanager
def reported(as_json: bool = False) -> Iterator[None]:
    try:
        yield
    except errors.PerdureError as error:
        if as_json:
            described: dict[str, object] = {"type": type(error).__name__, "message": str(error)}
            if isinstance(error, errors.ResumeUnsafe):
                described.update(workflow_id=error.workflow_id, steps=error.steps)
                described["questions"] = [vars(question) for question in error.questions]
            screen.emit({"error": described}, stderr=True)
        else:
            screen.block(f"Error: {error}", style="red", stderr=True)
            if isinstance(error, errors.WorkflowFailed) and error.error is not None:
                screen.block(error.error.stack.rstrip(), style="dim", stderr=True)
            for advice in getattr(error, "__notes__", ()):
                screen.note(advice)
        code = next((code for code, kinds in _CODES if isinstance(error, kinds)), Code.FAILED)
        raise typer.Exit(code) from None


@contextlib.contextmanager
def advising(kind: type[errors.PerdureError], advice: str) -> Iterator[None]:
    """The deployment's errors speak of the Python API. This adds what to type instead."""
    try:
        yield
    except kind as error:
        error.add_note(advice)
        raise


@contextlib.contextmanager
def needing_local_extra(command: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (missing := (error.name or "").partition(".")[0]) not in _LOCAL_EXTRA:
            raise
        raise MissingExtra(
            f"`perdure {command}` needs {missing}, which comes with Perdure's `local` extra. "
            "Install Perdure again with [local] after its name or path: pip install '.[local]'"
        ) from None
