"""Says which of the minutely sweeps have something to do, so that the others can be skipped.

A workflow that is stuck keeps coming due for step recovery, so sweeps would never end.
A row is therefore left to rest once it has been due at `IDLE_SWEEPS` sweeps, while no row of a
workflow, step or event came or went. Only a timer can then make a sweep matter to it, so it is
swept again from shortly before the next time that any step waits for.

Schedules never end either. Their ticks are told apart, so that a wait need not go on for them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable

from perdure.local.account import Account
from perdure.model import topology
from perdure.model.clock import MINUTE, SECOND, Millis
from perdure.model.keys import SCHEDULES_SCOPE
from perdure.model.schedule_states import REMOVAL_WAIT

# Enough, even a minute apart, to outlast the longest claim on a step.
IDLE_SWEEPS = 20
PERIOD = topology.SWEEP_SECONDS * SECOND
# A timer is armed by a sweep this long before it rings.
_LEAD = 15 * MINUTE + PERIOD
_DUE = topology.DUE.name
# The sort key of this shard of the due index is not a time.
_BLOCKED = "blocked"
_STEP_TIMES = ("deadline", "not_before")


class SweepSchedule:
    def __init__(self, account: Account) -> None:
        self._tables = {table: account.rows(table) for table in topology.TABLES}
        self._times_swept: Counter[Hashable] = Counter()
        self._resting: set[Hashable] = set()
        self._turnover = 0
        self._last: Millis = 0
        self._schedules: set[str] = set()  # those that the last sweep knew of

    def next_at(self, now: Millis) -> Millis | None:
        """The first minute after `now` at which a sweep is worth running, ticks aside."""
        turnover = sum(
            rows.turnover for table, rows in self._tables.items() if table != topology.CONFIG
        )
        if turnover != self._turnover:
            self._turnover = turnover
            self.forget()
        due = self._due(len(self._resting) + 1)
        times = [at for at, row in due if row not in self._resting]
        if len(times) < len(due) and (stored := self._next_stored_time()) is not None:
            times.append(max(stored - _LEAD, min(at for at, _ in due)))
        return _first_sweep(times, now)

    def next_tick(self, now: Millis) -> Millis | None:
        """The first minute after `now` at which a schedule needs a sweep."""
        return _first_sweep(self._ticks(), now)

    def is_due(self, now: Millis) -> bool:
        return bool(self._due(1, until=now)) or any(tick <= now for tick in self._ticks())

    def knows(self, schedules: Collection[str]) -> bool:
        """A schedule counts its ticks from the first sweep that sees it."""
        return self._schedules.issuperset(schedules)

    def note_sweep(self, now: Millis, schedules: Collection[str] = ()) -> None:
        self._last, self._schedules = now, set(schedules)
        self._times_swept.update(row for at, row in self._due(until=now))
        self._resting = {row for row, count in self._times_swept.items() if count >= IDLE_SWEEPS}

    def forget(self) -> None:
        """Something has happened, so step recovery may find work again."""
        self._times_swept.clear()
        self._resting.clear()

    def _due(
        self, count: int | None = None, until: Millis | None = None
    ) -> list[tuple[Millis, Hashable]]:
        workflows = self._tables[topology.WORKFLOWS].first(_DUE, _BLOCKED, count, until)
        config = self._tables[topology.CONFIG].first(_DUE, _BLOCKED, until=until)
        return [*workflows, *((at, key) for at, key in config if key[0] != SCHEDULES_SCOPE)]

    def _ticks(self) -> list[Millis]:
        """One that the code has lost has no tick, but is swept when its row is due."""
        return [
            at - REMOVAL_WAIT if name in self._schedules else at
            for at, (scope, name) in self._tables[topology.CONFIG].first(_DUE, _BLOCKED)
            if scope == SCHEDULES_SCOPE
        ]

    def _next_stored_time(self) -> Millis | None:
        times = self._tables[topology.STEPS].integers(_STEP_TIMES)
        return min((at for at in times if at > self._last), default=None)


def _first_sweep(times: list[Millis], now: Millis) -> Millis | None:
    return -(-max(min(times), now + 1) // PERIOD) * PERIOD if times else None
