"""Time stands still while anything runs, then jumps to the next thing that is due."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import time_machine

from perdure.local.dispatcher import Dispatcher
from perdure.local.functions import Functions
from perdure.local.sweeps import PERIOD, SweepSchedule
from perdure.model.clock import SECOND, Clock, Millis

# An endless workflow always has something due. So a wait with no timeout looks at what it awaits
# after each round of this many jumps, and ends if that has not changed, or after the last round.
ROUND = 500
MAX_ROUNDS = 50


class VirtualClock(Clock):
    """The whole process's clock, frozen."""

    def __init__(self, traveller: time_machine.Traveller) -> None:
        self._traveller = traveller

    def sleep(self, duration: Millis) -> None:
        # The store sleeps between retries, to let another writer finish.
        time.sleep(0)

    def move_to(self, moment: Millis) -> None:
        self._traveller.shift(timedelta(milliseconds=max(0, moment - self.now())))


@contextmanager
def frozen_at(start: Millis) -> Iterator[VirtualClock]:
    with time_machine.travel(start // SECOND, tick=False) as traveller:
        clock = VirtualClock(traveller)
        clock.move_to(start)
        yield clock


class Driver:
    """Any thread may drive, and so may a step while it runs."""

    def __init__(
        self,
        clock: VirtualClock,
        dispatcher: Dispatcher,
        functions: Functions,
        sweeps: SweepSchedule,
    ) -> None:
        self._clock = clock
        self._dispatcher = dispatcher
        self._functions = functions
        self._sweeps = sweeps
        self.sweep_owed = False

    def run_until_idle(self) -> None:
        with self._dispatcher.entered() as nested:
            self._settle(nested)

    def sweep(self) -> None:
        self.sweep_owed = False
        with self._dispatcher.changed:
            self._sweeps.note_sweep(self._clock.now(), self._functions.app.schedules)
        self._functions.sweep()

    def advance(self, duration: Millis) -> None:
        target = self._clock.now() + duration
        with self._dispatcher.entered() as nested:
            self._begin(nested)
            while self._jump(target, nested):
                pass

    def wait(
        self, finished: Callable[[], bool], timeout: Millis | None, observe: Callable[[], object]
    ) -> bool:
        """False if the timeout passes, or nothing can make progress. `observe` shows progress."""
        deadline = None if timeout is None else self._clock.now() + timeout
        jumps, seen = 0, None
        with self._dispatcher.entered():
            self._begin(patient=True)
            while not finished():
                if not self._jump(deadline, patient=True):
                    # Another thread may have done the last of the work since the check.
                    return finished()
                jumps += 1
                if deadline is None and jumps % ROUND == 0:
                    before, seen = seen, observe()
                    if seen == before or jumps >= ROUND * MAX_ROUNDS:
                        return finished()
            return True

    def _begin(self, patient: bool) -> None:
        with self._dispatcher.changed:
            self._sweeps.forget()
        self._settle(patient)

    def _settle(self, patient: bool) -> None:
        self._dispatcher.drain(patient)
        while self.sweep_owed or not self._sweeps.knows(self._functions.app.schedules):
            self.sweep()
            self._dispatcher.drain(patient)

    def _jump(self, limit: Millis | None, patient: bool) -> bool:
        """Move to the next thing due, or else to `limit`, and run it. False if neither is left."""
        with self._dispatcher.changed:
            now = self._clock.now()
            sweep_at = self._sweeps.next_at(now)
            times = [at for at in (self._dispatcher.next_at(), sweep_at) if at is not None]
            if patient and self._dispatcher.busy():
                times.append(now)
            if limit is not None and now < limit:
                # Rows that were left to rest get the last sweep of the period.
                last_sweep = limit - limit % PERIOD
                wanted = now < last_sweep and self._sweeps.is_due(last_sweep)
                times.append(last_sweep if wanted else limit)
            # Ticks never run out, so they alone are no reason to go on.
            if times and (tick := self._sweeps.next_tick(now)) is not None:
                times.append(tick)
            if not times or (limit is not None and min(times) > max(limit, now)):
                return False
            moment = min(times)
            self._clock.move_to(moment)
        self._settle(patient)
        if moment > now and moment % PERIOD == 0 and self._sweeps.is_due(moment):
            self.sweep()
            self._settle(patient)
        return True
