"""An exception's stack as text of bounded size, whatever the exception does when it is read."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from textwrap import indent
from types import FrameType

from perdure.errors import StepFailed
from perdure.values.shapes import shorten

MAX_STACK_CHARS = 64_000

_MAX_EXCEPTIONS = 50
_MAX_MESSAGE_CHARS = 1000
# Far more than is shown, so that no credential is cut in two before it is found.
_MAX_REDACTED_CHARS = 100_000
_MACHINERY = ("perdure", "perdure_functions", "asyncio", "concurrent", "threading")
_CAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"
_CONTEXT = "\nDuring handling of the above exception, another exception occurred:\n\n"


def message_of(error: BaseException) -> str:
    try:
        return str.__str__(str(error))
    except Exception:
        return f"<the message of this {type(error).__name__} cannot be read>"


def format_stack(error: BaseException, redact: Callable[[str], str]) -> str:
    """The traceback with its causes and a group's members. Long messages are cut short."""
    text = _format(error, set(), redact)
    if len(text) <= MAX_STACK_CHARS:
        return text
    half = MAX_STACK_CHARS // 2
    return f"{text[:half]}\n  ...\n{text[-half:]}"


def _format(error: BaseException, seen: set[int], redact: Callable[[str], str]) -> str:
    seen.add(id(error))

    def has_room(other: BaseException) -> bool:
        return id(other) not in seen and len(seen) < _MAX_EXCEPTIONS

    text = ""
    cause, context = error.__cause__, error.__context__
    if cause is not None:
        if has_room(cause):
            text = _format(cause, seen, redact) + _CAUSE
    elif context is not None and not error.__suppress_context__ and has_room(context):
        text = _format(context, seen, redact) + _CONTEXT
    if isinstance(error, StepFailed) and (recorded := vars(error).get("stack")):
        number, name = vars(error).get("number"), vars(error).get("name")
        text += f"In step {number} ({name}):\n{redact(str(recorded)).rstrip()}\n"
        if error.__traceback__ is None:
            return text
    text += redact(_frames(error)) + _summary(error, redact)
    if isinstance(error, BaseExceptionGroup):
        for index, member in enumerate(error.exceptions, 1):
            if has_room(member):
                text += f"  +-- {index} of {len(error.exceptions)}\n"
                text += indent(_format(member, seen, redact), "  | ")
    return text


def _frames(error: BaseException) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))
    first = next((index for index, (frame, _) in enumerate(frames) if _is_users(frame)), None)
    if first is None:
        return ""
    lines = traceback.StackSummary.extract(iter(frames[first:])).format()
    return "Traceback (most recent call last):\n" + "".join(lines)


def _is_users(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _MACHINERY


def _summary(error: BaseException, redact: Callable[[str], str]) -> str:
    name, message = type(error).__name__, message_of(error)
    notes = vars(error).get("__notes__")
    lines = [f"{name}: {message}" if message else name]
    if isinstance(notes, list):
        lines += [note for note in notes if isinstance(note, str)]
    return "".join(
        shorten(redact(line[:_MAX_REDACTED_CHARS]), _MAX_MESSAGE_CHARS) + "\n" for line in lines
    )
