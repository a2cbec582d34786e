"""Runs a deployment's triggers and its sweeper on the real clock, in the background."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from perdure.local.dispatcher import Dispatcher
from perdure.local.functions import Functions
from perdure.model import topology

# Seconds between looks at the queues, unless an invocation ends sooner.
_POLL = 0.02


class Pump:
    def __init__(self, dispatcher: Dispatcher, functions: Functions) -> None:
        self._dispatcher = dispatcher
        self._functions = functions
        self._turn = threading.Lock()
        self._sweep_at = 0.0
        self._stopped = False

    def start(self) -> None:
        threading.Thread(target=self._run, name="perdure-pump", daemon=True).start()

    @contextmanager
    def paused(self, patience: float) -> Iterator[None]:
        """Nothing starts in the block, and what was running has had `patience` seconds to end.

        A sweep comes first afterwards: it wakes blocked workflows, and applies pools' settings.
        """
        with self._turn:
            self._sweep_at = 0.0
            deadline = time.monotonic() + patience
            while self.busy() and time.monotonic() < deadline:
                self._functions.hurry()
                time.sleep(_POLL)
            yield

    def stop(self, patience: float) -> None:
        self._stopped = True
        with self.paused(patience):
            pass

    def busy(self) -> bool:
        return self._dispatcher.busy() or self._functions.busy()

    def _run(self) -> None:
        while True:
            with self._turn:
                if self._stopped:
                    return
                if time.monotonic() >= self._sweep_at:
                    self._sweep_at = time.monotonic() + topology.SWEEP_SECONDS
                    self._functions.sweep()
                self._dispatcher.start_due()
            with self._dispatcher.changed:
                self._dispatcher.changed.wait(_POLL)
