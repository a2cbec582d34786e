"""Keeps a step's function to its timeout, and has the threads of a worker with several slots.

Only the main thread can be interrupted in a blocking call. So a slot calls the function in a second
thread, and stops waiting for it when its time is up. That code is interrupted as soon as its call
returns, and what it comes to is ignored.
"""

from __future__ import annotations

import contextvars
import inspect
import queue
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Any

from perdure.sdk import step_loop
from perdure.sdk.step_tasks import LONGEST_CLEANUP, StepTasks
from perdure.sdk.watchdog import Deadline, DeadlineExceeded

# Seconds that interrupted code has to clean up, before its slot goes on without it.
_GRACE = 1.0

_threads: contextvars.ContextVar[Threads] = contextvars.ContextVar("perdure_slot_threads")


def call(function: Callable[[], Any], seconds: float) -> Any:
    """The function's result, or that of the coroutine that it returns, within `seconds`.

    Raises `DeadlineExceeded` after that.
    """
    if (threads := _threads.get(None)) is None:
        return _Call(function, seconds, in_slot=False).run()
    return threads.watch(_Call(function, seconds, in_slot=True))


class _Call:
    def __init__(self, function: Callable[[], Any], seconds: float, in_slot: bool) -> None:
        self._function = function
        self._in_slot = in_slot
        self._expiry = time.monotonic() + seconds
        self._deadline = Deadline(seconds)
        self._tasks: StepTasks | None = None
        self._thread = 0

    @property
    def patience(self) -> float:
        """The seconds until it should have ended, even if it had to be interrupted."""
        cleanup = 0 if self._tasks is None else LONGEST_CLEANUP
        return self._expiry + cleanup + _GRACE - time.monotonic()

    def run(self) -> Any:
        self._thread = threading.get_ident()
        with self._deadline:
            value = self._function()
        if not inspect.iscoroutine(value):
            return value
        self._tasks = StepTasks(value, self._expiry - time.monotonic(), self._in_slot)
        return step_loop.wait(self._tasks)

    def give_up(self) -> Any:
        """It is stuck, unless its tasks have ended and its thread is stuck in another step."""
        if self._tasks is not None and self._tasks.has_ended:
            return self._tasks.result()
        # An async step's thread may be running any step's code.
        frame = sys._current_frames().get(self._thread) if self._tasks is None else None
        where = None
        while frame is not None and frame.f_globals is not globals():
            where = TracebackType(where, frame, frame.f_lasti, frame.f_lineno)
            frame = frame.f_back
        raise DeadlineExceeded().with_traceback(where)

    def interrupt(self) -> None:
        self._expiry = 0
        self._deadline.expire()
        if self._tasks is not None:
            self._tasks.expire()


class Threads:
    """The slots of one invocation. What ends one of them by raising ends them all."""

    def __init__(self) -> None:
        self.running = 0
        self._changed = threading.Condition()
        self._fatal: BaseException | None = None

    def __enter__(self) -> Threads:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """No slot may outlive the invocation, since Lambda would freeze it with its claim."""
        with self._changed:
            self._fatal = self._fatal or error
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self.running)
        if self._fatal is not None and error is None:
            raise self._fatal

    def start(self, work: Callable[[], None]) -> None:
        def run() -> None:
            _threads.set(self)
            work()

        def ended(_: object, error: BaseException | None) -> None:
            self.running -= 1
            self._fatal = self._fatal or error

        with self._changed:
            _for_slots.submit(run, partial(self._report, ended))
            self.running += 1

    def wait(self, seconds: float, running: int) -> bool:
        """Wait until fewer than `running` are left. False if `seconds` pass first."""
        with self._changed:
            has_ended = self._changed.wait_for(lambda: self.running < running, seconds)
            if self._fatal is not None:
                raise self._fatal
            return has_ended

    def watch(self, code: _Call) -> Any:
        outcomes: list[tuple[Any, BaseException | None]] = []
        with self._changed:
            if self._fatal is None:
                _for_code.submit(code.run, partial(self._report, lambda *end: outcomes.append(end)))
            while not outcomes and self._fatal is None and code.patience > 0:
                self._changed.wait(code.patience)
        if self._fatal is not None:
            code.interrupt()
            raise self._fatal
        if not outcomes:
            return code.give_up()
        value, error = outcomes.pop()
        if error is not None:
            raise error
        return value

    def _report(self, note: _Report, value: Any, error: BaseException | None) -> None:
        with self._changed:
            note(value, error)
            self._changed.notify_all()


_Report = Callable[[Any, BaseException | None], None]


class _Daemons:
    """Threads that are used again, so what a library keeps for each, such as a connection, is too.

    A `ThreadPoolExecutor` would not let the process exit while one of them is stuck.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._idle: queue.LifoQueue[queue.SimpleQueue[Any]] = queue.LifoQueue()

    def submit(self, job: Callable[[], Any], report: _Report) -> None:
        """Run `job` in a copy of the caller's context, and report its result or its exception."""
        try:
            jobs = self._idle.get_nowait()
        except queue.Empty:
            jobs = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=[jobs], name=self._name, daemon=True).start()
        jobs.put((partial(contextvars.copy_context().run, job), report))

    def _serve(self, jobs: queue.SimpleQueue[Any]) -> None:
        while True:
            self._serve_one(jobs, *jobs.get())

    def _serve_one(
        self, jobs: queue.SimpleQueue[Any], job: Callable[[], Any], report: _Report
    ) -> None:
        value, error = None, None
        try:
            value = job()
        except BaseException as raised:
            error = raised
        self._idle.put(jobs)  # first, so that whoever hears the report finds this thread free
        report(value, error)


_for_slots, _for_code = _Daemons("perdure-slot"), _Daemons("perdure-step")
