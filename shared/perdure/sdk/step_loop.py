"""The event loop of async steps. It lasts as long as the process, as module-level clients do.

It has no thread of its own. A thread that waits for a step runs the loop, unless another is running
it already. So on Lambda it runs in the main thread, where a timeout can end a blocking call, and
only during an invocation. Any number of threads may wait for steps at once.
"""

from __future__ import annotations

import asyncio
import atexit
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from perdure.sdk import step_tasks
from perdure.sdk.step_tasks import StepTasks

# In seconds.
_EXIT_GRACE = 1.0
_LOOK_EVERY = 0.5

# Guards the list, and the fields of its loops.
_changed = threading.Condition()
# The first does all the work, except while a step holds it.
_loops: list[_SharedLoop] = []


class _SharedLoop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_task_factory(step_tasks.create_task)
        self.thread: int | None = None  # the one that is running it
        self.is_set_aside = False
        self.unstarted: list[StepTasks] = []
        self.started: list[StepTasks] = []

    @property
    def is_held(self) -> bool:
        return self.is_set_aside or any(each.is_stuck for each in self.started)

    def run(self, tasks: StepTasks) -> bool:
        """Wait for a step to end. False if another held the loop before it could start."""

        def is_stranded() -> bool:
            return self.is_held and tasks in self.unstarted

        with _changed:
            self.unstarted.append(tasks)
            self.loop.call_soon_threadsafe(self._start, tasks)
        was_interrupted = False
        while True:
            with _changed:
                while not (tasks.has_ended or self.thread is None or is_stranded()):
                    _changed.wait(_LOOK_EVERY)
                if tasks.has_ended:
                    return True
                if self.thread is not None:
                    self.unstarted.remove(tasks)
                    return False
                self.thread = threading.get_ident()
            try:
                self._run_until_a_step_ends()
            except (KeyboardInterrupt, SystemExit) as error:
                # The step cleans up first, and then raises this. A second Ctrl-C does not wait.
                if tasks.has_ended or was_interrupted:
                    raise
                was_interrupted = True
                self.loop.call_soon(tasks.stop, error)
            finally:
                with _changed:
                    self.thread = None
                    self.started = [each for each in self.started if not each.has_ended]
                    _changed.notify_all()

    def _run_until_a_step_ends(self) -> None:
        callers = asyncio._get_running_loop()  # async code may call a handler
        asyncio._set_running_loop(None)
        try:
            self.loop.run_forever()
        finally:
            asyncio._set_running_loop(callers)

    def _start(self, tasks: StepTasks) -> None:
        with _changed:
            if tasks not in self.unstarted:
                return
            self.unstarted.remove(tasks)
            self.started.append(tasks)
        tasks.start(self.loop)


def run(coroutine: Coroutine[Any, Any, Any], seconds: float) -> Any:
    """The result of a step's coroutine. Raises `DeadlineExceeded` if it takes over `seconds`."""
    return wait(StepTasks(coroutine, seconds))


def wait(tasks: StepTasks) -> Any:
    """Start these, and return their result."""
    while not _available().run(tasks):
        pass
    return tasks.result()


@contextmanager
def set_aside() -> Iterator[None]:
    """Around a blocking wait for other workflows. If an async step waits, theirs get another loop.

    On AWS they would run in another container, but the local runtime has only this process.
    """
    with _changed:
        thread = threading.get_ident()
        held = [each for each in _loops if each.thread == thread and not each.is_set_aside]
        for each in held:
            each.is_set_aside = True
        _changed.notify_all()
    try:
        yield
    finally:
        with _changed:
            for each in held:
                each.is_set_aside = False


def _available() -> _SharedLoop:
    with _changed:
        for each in _loops:
            if not each.is_held:
                return each
        _loops.append(_SharedLoop())
        return _loops[-1]


@atexit.register
def _close() -> None:
    for loop in (each.loop for each in _loops if each.thread is None):
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=_EXIT_GRACE))
        loop.close()
