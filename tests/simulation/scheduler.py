"""Virtual time, and the processes that take turns in it. The same seed gives the same turns."""

import asyncio
import heapq
import itertools
import sys
from collections import Counter

from greenlet import getcurrent, greenlet

from perdure.engine.worker.failing import ProcessDied
from perdure.model.clock import SECOND

START = 1_800_000_000_000


class Scheduler:
    """One process runs at a time. It gives way only by calling `pause` or an `await_` method."""

    def __init__(self, tracing, most_calls=20_000):
        self.now = START
        self.calls = 0
        self.counts = Counter()
        self.violation = None
        self.trace = [] if tracing else None
        self._most_calls = most_calls
        self._events = []
        self._order = itertools.count()
        self._main = getcurrent()
        self._alive = {}
        self._watchers = {}
        self._lingering = {}

    @property
    def is_idle(self):
        return not self._events

    def at(self, time, act):
        heapq.heappush(self._events, (max(time, self.now), next(self._order), act))

    def spawn(self, body):
        def run():
            try:
                body()
            except ProcessDied:
                pass
            finally:
                del self._alive[process]

        process = greenlet(run, parent=self._main)
        self._alive[process] = None
        self.at(self.now, process.switch)

    def pause(self, duration):
        if self.violation is not None:
            raise ProcessDied
        self.at(self.now + duration, getcurrent().switch)
        self._give_way()

    def await_calls(self, count, patience):
        """Pause until others have made this many calls to AWS, which lands amid their work."""

        def wake():
            if wake in self._lingering:
                self._lingering.pop(wake).switch()

        self._lingering[wake] = getcurrent()
        self._watchers.setdefault(self.calls + count, []).append(wake)
        self.at(self.now + patience, wake)
        self._give_way()

    def await_signal(self, waiters, patience):
        """Pause until `signal` is given this list."""
        if self.violation is not None:
            raise ProcessDied
        sleeping = [getcurrent()]

        def wake():
            if sleeping:
                sleeping.pop().switch()

        waiters.append(wake)
        self.at(self.now + patience, wake)
        self._give_way()

    def _give_way(self):
        """Workflow code may pause at a read from S3. Its event loop must not be another's too."""
        loop, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        asyncio._set_running_loop(None)
        sys.set_asyncgen_hooks(None, None)
        try:
            self._main.switch()
        finally:
            asyncio._set_running_loop(loop)
            sys.set_asyncgen_hooks(*hooks)

    def signal(self, waiters):
        while waiters:
            self.at(self.now, waiters.pop())

    def rouse(self):
        """End the longest `await_calls` now."""
        for wake in itertools.islice(self._lingering, 1):
            self.at(self.now, wake)

    def count_call(self):
        self.calls += 1
        self.require(self.calls < self._most_calls, "the system never comes to rest")
        for wake in self._watchers.pop(self.calls, ()):
            self.at(self.now, wake)

    def run(self):
        while self._events and self.violation is None:
            self.now, _, act = heapq.heappop(self._events)
            act()

    def close(self):
        self.violation = self.violation or ""
        for process in list(self._alive):
            while process:
                process.throw(ProcessDied)

    def require(self, holds, complaint):
        """Recorded, not raised: the engine would take an exception for a step's own."""
        if not holds and self.violation is None:
            self.violation = complaint
            self.note("VIOLATION", complaint)

    def note(self, who, what):
        if self.trace is not None:
            self.trace.append(f"{(self.now - START) / SECOND:11.3f}  {who:<12} {what}")
