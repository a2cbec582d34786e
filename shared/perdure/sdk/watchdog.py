"""Interrupts users' code that runs past its time, in the thread that is running it.

The main thread, which is where Lambda calls handlers, gets a signal, and that ends even a blocking
call. Any other thread gets the exception when it next runs Python code.
"""

from __future__ import annotations

import ctypes
import math
import signal
import sys
import threading
import time
from types import FrameType

_TICK = 0.02
# Code that swallows the interruption is interrupted again.
_REPEAT = 1.0
_SIGNAL: int | None = getattr(signal, "SIGUSR2", None)


class DeadlineExceeded(BaseException):
    """Raised in code that has had its time. Not an `Exception`, so that it is seldom caught."""


class Deadline:
    """A reusable context manager: each use may last `seconds`."""

    __slots__ = ("_expiry", "_signalled", "_thread", "seconds")

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __enter__(self) -> None:
        self._thread = threading.get_ident()
        self._expiry = time.monotonic() + self.seconds
        self._signalled = False
        if self._thread == _MAIN and not _watch.has_handler:
            _watch.install_handler()
        _watch.deadlines.add(self)
        if not _watch.awake:
            _watch.wake()

    def __exit__(self, *_: object) -> None:
        with _watch.lock:
            _watch.deadlines.discard(self)
            if self._signalled and self._thread != _MAIN:
                _raise_in(self._thread, None)  # it may not have been delivered yet

    def pause(self) -> None:
        self._expiry = math.inf

    def restart(self) -> None:
        self._expiry = time.monotonic() + self.seconds

    def expire(self) -> None:
        """End this use now, or the next one as it begins. Any thread may call this."""
        self.seconds = self._expiry = 0

    def _interrupt(self, now: float) -> None:
        self._expiry = now + _REPEAT
        self._signalled = True
        if self._thread == _MAIN and _SIGNAL is not None:
            signal.pthread_kill(self._thread, _SIGNAL)
        elif not _is_leaving(sys._current_frames().get(self._thread)):
            _raise_in(self._thread, DeadlineExceeded)


class _Watch:
    def __init__(self) -> None:
        self.deadlines: set[Deadline] = set()
        self.lock = threading.Lock()
        self.awake = False
        self.has_handler = False

    def install_handler(self) -> None:
        self.has_handler = True
        if _SIGNAL is not None:
            signal.signal(_SIGNAL, self._on_signal)

    def wake(self) -> None:
        with self.lock:
            if not self.awake:
                self.awake = True
                threading.Thread(target=self._patrol, name="perdure-watchdog", daemon=True).start()

    def _patrol(self) -> None:
        idle_ticks = 0
        while True:
            threading.Event().wait(_TICK)
            with self.lock:
                idle_ticks = 0 if self.deadlines else idle_ticks + 1
                if idle_ticks > 50:
                    # Cleared first, so a deadline added meanwhile is seen here or starts a thread.
                    self.awake = False
                    if not self.deadlines:
                        return
                    self.awake = True
                now = time.monotonic()
                for deadline in tuple(self.deadlines):
                    if deadline._expiry <= now:
                        deadline._interrupt(now)

    def _on_signal(self, _number: int, frame: FrameType | None) -> None:
        if _is_leaving(frame):
            return
        if any(each._signalled and each._thread == _MAIN for each in tuple(self.deadlines)):
            raise DeadlineExceeded


def _is_leaving(frame: FrameType | None) -> bool:
    """An interruption of `__exit__` would leave the deadline in force for good."""
    return frame is not None and frame.f_globals is globals()


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    target = None if error is None else ctypes.py_object(error)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), target)


_MAIN = threading.main_thread().ident
_watch = _Watch()
