"""Catches workflow code that does what a replay would do again, and names the line.

The loop refuses what asyncio asks of it. Threads and blocking connections never ask, so the whole
process is watched for those. That acts only in a thread that is running workflow code.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import FrameType
from typing import Any

from perdure.errors import NotDeterministic
from perdure.replay import mismatches
from perdure.sdk.declaration import workflow_slips

INTO_A_STEP = "Move that code into an @app.action, and call it with ctx.run()."

_PLUMBING = frozenset({*sys.stdlib_module_names, "anyio", "perdure", "perdure_functions"})
# A log handler, an import and the store's reads are none of the workflow's doing.
_EXEMPT = ("logging.", "importlib.", "perdure.store.")
_THREAD = "thread"
_OUTSIDE = {
    "socket.connect": "uses the network",
    "http.client.send": "uses the network",
    "subprocess.Popen": "starts a subprocess",
    "os.system": "starts a subprocess",
}


class Slips:
    """Those of one execution. `module` is the workflow's, and `log` takes a level and a message."""

    def __init__(self, module: str, strict: bool, log: Callable[..., None]) -> None:
        self._package = module.partition(".")[0]
        self._strict = strict
        self._log = log
        self._logged: set[tuple[str, str]] = set()
        _watch()

    def refuse(self, what: str, remedy: str) -> None:
        """Raise `NotDeterministic`. A run that an earlier release began only logs it."""
        self.warn(what, remedy)  # in case the code catches it
        if self._strict:
            raise NotDeterministic(explain(what, remedy))

    def warn(self, what: str, remedy: str) -> None:
        # By the outermost line, since a library connects and sends from several of its own.
        if (key := (what, calling_lines().partition(" -> ")[0])) not in self._logged:
            self._logged.add(key)
            reason = explain(what, remedy)
            self._log(logging.WARNING, "workflow code is not deterministic", reason=reason)

    def judge(self, event: str) -> None:
        frames = list(_stack())
        if any(f"{_module(frame)}.".startswith(_EXEMPT) for frame in frames):
            return
        if event in _OUTSIDE:
            # Only a warning: it may be a metrics client, or a setting that is fetched once.
            self.warn(f"{_OUTSIDE[event]}, and every replay will do so again", INTO_A_STEP)
        elif self._starts_thread_itself(frames):
            self.refuse("uses threads, and a replay cannot repeat them", INTO_A_STEP)

    def _starts_thread_itself(self, frames: list[FrameType]) -> bool:
        """False for a library's background thread, such as the one that sends its telemetry."""
        for frame in frames:
            package = _module(frame).partition(".")[0]
            if package == "perdure" and _module(frame) != __name__:
                break
            if package != "perdure" and package not in sys.stdlib_module_names:
                return package == self._package or bool(
                    frame.f_code.co_flags & inspect.CO_COROUTINE
                )
        return False


def notice(event: str) -> None:
    """Take an audit event or a thread's start, if it comes from workflow code."""
    if isinstance(slips := workflow_slips(), Slips):
        slips.judge(event)


def explain(what: str, remedy: str) -> str:
    where = f" at {lines}" if (lines := calling_lines()) else ""
    return f"Workflow code{where} {what}. {remedy}"


def calling_lines() -> str:
    """The running task's lines, outermost first, or else the line that created the task."""
    own = [(frame, frame.f_lineno) for frame in _stack() if not _is_plumbing(frame)]
    if lines := mismatches.own_lines(reversed(own)):
        return " -> ".join(dict.fromkeys(lines.split(" -> ")))  # a comprehension repeats its line
    return _origin_of_task()


def creating_line() -> str:
    """The innermost line of the code that is creating a task."""
    for frame in _stack():
        if not _is_plumbing(frame):
            return mismatches.own_lines([(frame, frame.f_lineno)])
    return _origin_of_task()


def _origin_of_task() -> str:
    loop = asyncio._get_running_loop()
    return getattr(loop and asyncio.current_task(loop), "origin", "")


def _stack() -> Iterator[FrameType]:
    """Innermost first, as far as the way into the workflow's code."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_qualname not in ("Loop.drain", "Runner.enter"):
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_plumbing(frame: FrameType) -> bool:
    return _module(frame).partition(".")[0] in _PLUMBING


@functools.cache
def _watch() -> None:
    """Once for the process, since an audit hook cannot be removed."""

    def hook(event: str, _args: object) -> None:
        if event in _OUTSIDE:
            notice(event)

    def noticed(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            notice(_THREAD)
            return method(*args, **kwargs)

        return call

    sys.addaudithook(hook)
    # Not every Python audits the start of a thread, and a pool may have an idle one already.
    for owner, name in ((threading.Thread, "start"), (ThreadPoolExecutor, "submit")):
        setattr(owner, name, noticed(getattr(owner, name)))
