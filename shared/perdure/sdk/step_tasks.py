"""The tasks of one attempt of an async step, on a loop that it shares with other attempts.

Its timeout interrupts only its own code. If it fails or times out, its tasks end with it. If it
succeeds, those that it left, such as a connection pool's, go on.
"""

from __future__ import annotations

import asyncio
import contextvars
import math
import time
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from perdure.sdk.ctrl_c import CtrlC
from perdure.sdk.watchdog import Deadline, DeadlineExceeded

# Canceled tasks get this many seconds to clean up. Then they are canceled over and over, and
# after as long again, they are never run any more.
_GRACE = 2.0
_TICK = 0.02
LONGEST_CLEANUP = 3 * _GRACE
# asyncio gives `to_thread` six threads on Lambda, which steps side by side would queue for.
_THREADS_FOR_SLOTS = 256

_owner: contextvars.ContextVar[StepTasks] = contextvars.ContextVar("perdure_step_tasks")
# Code that ignored its cancellation would run once more if the garbage collector closed it.
_abandoned: list[Coroutine[Any, Any, Any]] = []
_widened: set[asyncio.AbstractEventLoop] = set()


class StepTasks:
    """It stops the loop once `result` is ready. `in_slot`: its worker runs other steps too."""

    def __init__(
        self, coroutine: Coroutine[Any, Any, Any], seconds: float, in_slot: bool = False
    ) -> None:
        self.has_ended = False
        self._coroutine = coroutine
        self._expiry = time.monotonic() + seconds
        self._in_slot = in_slot
        self._has_started = False
        self._context = contextvars.copy_context()
        self._context.run(_owner.set, self)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._error: BaseException | None = None
        self._give_up_at = self._stuck_at = math.inf

    @property
    def is_stuck(self) -> bool:
        """Whether it blocks the loop past its time, in a call that cannot be interrupted."""
        return time.monotonic() >= self._stuck_at

    def result(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._main.result()

    def expire(self) -> None:
        """Make it time out now. Any thread may call this."""
        self._expiry = min(self._expiry, time.monotonic())
        if self._has_started:
            self._loop.call_soon_threadsafe(self._time_out)

    # The rest runs on the loop.

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._has_started = loop, True
        if self._in_slot and loop not in _widened:
            _widened.add(loop)
            self._renew_executor()
        self._main = loop.create_task(self._coroutine, context=self._context)
        left = self._expiry - time.monotonic()
        self._timer = loop.call_later(left, self._time_out)
        if left <= 0:  # another step has blocked the loop for all this time
            self._time_out()

    def adopt(self, task: asyncio.Task[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)

    def stop(self, error: BaseException) -> None:
        """Fail with this error, once the tasks have ended. An earlier error stands."""
        if self._error is not None or self.has_ended:
            return
        self._error = error
        self._give_up_at = time.monotonic() + 2 * _GRACE
        self._timer.cancel()
        self._cancel_tasks(_GRACE)

    def advance(self, coroutine: Coroutine[Any, Any, Any], resume: Callable[[], Any]) -> Any:
        """Run a task's code up to its next wait, and interrupt it if it blocks for too long."""
        if self.has_ended:
            return resume()
        if (now := time.monotonic()) >= self._give_up_at:
            _abandoned.append(coroutine)
            raise asyncio.CancelledError
        if self._error is None and now >= self._expiry + _GRACE:
            # Another step has blocked the loop, and this one may have been given up meanwhile.
            self._time_out()
            resume = partial(coroutine.throw, asyncio.CancelledError())
        seconds = self._expiry - now if self._error is None else _GRACE
        self._stuck_at = now + seconds + _GRACE
        try:
            with Deadline(seconds):
                return resume()
        except CtrlC:
            raise
        except (DeadlineExceeded, SystemExit, KeyboardInterrupt) as error:
            # These end the whole attempt. asyncio would throw the last two at whoever runs the
            # loop, which may be another step's thread.
            self.stop(error)
            raise asyncio.CancelledError from None
        finally:
            self._stuck_at = math.inf

    def _time_out(self) -> None:
        self.stop(DeadlineExceeded())
        # A thread cannot be stopped, so those that hang must not use up the loop's pool.
        self._renew_executor()

    def _renew_executor(self) -> None:
        threads = _THREADS_FOR_SLOTS if self._loop in _widened else None
        self._loop.set_default_executor(ThreadPoolExecutor(threads, "asyncio"))

    def _cancel_tasks(self, again_in: float) -> None:
        for task in self._tasks:
            task.cancel()
        self._timer = self._loop.call_later(again_in, self._cancel_tasks, _TICK)
        # A task can put off its cancellation for good by waiting for one that is not the step's.
        if time.monotonic() >= self._give_up_at + _GRACE:
            self._end()

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if self.has_ended:
            return
        if task is self._main:
            try:
                task.result()
            except BaseException as error:
                if self._error is None:
                    self.stop(error)
                elif self._error.__traceback__ is None:
                    self._error.__traceback__ = error.__traceback__  # where the time ran out
        if self._main.done() and not (self._error is not None and self._tasks):
            self._end()

    def _end(self) -> None:
        self._timer.cancel()
        self.has_ended = True
        self._loop.stop()


class _Watched(Coroutine[Any, Any, Any]):
    """A task's coroutine, which runs only through its attempt's `advance`."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any], owner: StepTasks) -> None:
        self._coroutine = coroutine
        self._owner = owner

    def send(self, value: Any) -> Any:
        return self._owner.advance(self._coroutine, lambda: self._coroutine.send(value))

    def throw(self, *error: Any) -> Any:
        return self._owner.advance(self._coroutine, lambda: self._coroutine.throw(*error))

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # anyio and debuggers read `cr_frame` and the like


def create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    """The loop's task factory. A task belongs to the attempt in whose context it runs."""
    context = options.get("context")
    owner = _owner.get(None) if context is None else context.get(_owner)
    if owner is None or owner.has_ended or not asyncio.iscoroutine(coroutine):
        return asyncio.Task(coroutine, loop=loop, **options)
    task = asyncio.Task(_Watched(coroutine, owner), loop=loop, **options)
    owner.adopt(task)
    return task
