"""Turns log events into short lines for a terminal, in which users' text can only be text."""

from __future__ import annotations

import json
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from perdure.errors import ErrorInfo, PerdureError
from perdure.model.records import State

_LONGEST = 400
_STACK_LINES = 12
_INDENT = " " * len("12:00:00 ")
_NOT_SHOWN = ("level", "timestamp", "service")
_ENDINGS = ("step completed", "workflow completed")


class Narrator:
    """`error_of` gives a workflow's error, since the log holds no messages of users'."""

    def __init__(
        self, say: Callable[[str], None], error_of: Callable[[str], ErrorInfo | None]
    ) -> None:
        self._say = say
        self._error_of = error_of
        self._lock = threading.Lock()

    def say(self, *lines: str) -> None:
        # A closed pipe must not fail the step that was being reported.
        with self._lock, suppress(OSError):
            for line in lines:
                self._say(_printable(line))
            sys.stdout.flush()

    def note(self, text: str, *details: str) -> None:
        self.say(f"{time.strftime('%H:%M:%S')} {text}", *(_INDENT + each for each in details))

    def write(self, line: str) -> None:
        """Takes each line that a container prints."""
        event = json.loads(line)
        if "_aws" in event:
            return
        fields = {
            name: value
            for name, value in event.items()
            if value is not None and name not in _NOT_SHOWN
        }
        message, stack = str(fields.pop("message", "")), str(fields.pop("exception", ""))
        if message in _ENDINGS:
            message = message.replace("completed", str(fields.pop("state", "completed")))
        id = str(fields.pop("workflow_id", ""))
        if message in (f"workflow {State.FAILED}", f"workflow {State.BLOCKED}"):
            with suppress(PerdureError):
                if error := self._error_of(id):
                    stack = error.stack or f"{error.type}: {error.message}"
        parts = [id, message, *(_field(name, value) for name, value in fields.items())]
        details = stack.rstrip().split("\n")[-_STACK_LINES:] if stack else []
        self.note("  ".join(filter(None, parts)), *details)


def _field(name: str, value: Any) -> str:
    if name in ("workflow", "step_name", "error_type"):
        return str(value)
    return f"{value} ms" if name == "duration_ms" else f"{name}={value}"


def _printable(text: str) -> str:
    """Also what the terminal's encoding lacks is written as an escape."""
    short = text if len(text) <= _LONGEST else text[:_LONGEST] + "..."
    escaped = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in short)
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)
