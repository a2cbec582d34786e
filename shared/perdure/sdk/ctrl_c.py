"""Tells a real Ctrl-C, which ends the program, from a `KeyboardInterrupt` that code raises."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class CtrlC(KeyboardInterrupt):
    """A real Ctrl-C. Any other `KeyboardInterrupt` only fails the step or run that raised it."""


@contextmanager
def marking_ctrl_c() -> Iterator[None]:
    """Ctrl-C raises `CtrlC` in the block, and again at its end if users' code swallowed that."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    was_pressed = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal was_pressed
        try:
            usual(number, frame)
        except KeyboardInterrupt:
            was_pressed = True
            raise CtrlC from None

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if was_pressed:
        raise CtrlC
