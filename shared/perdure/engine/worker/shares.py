"""How much of its pool one worker may take: how many slots, and each for how long.

A trigger allows `limit // per_worker` invocations, but AWS updates it some time after a deploy or a
`configure`. A worker that a wider trigger may have started has only one slot.
"""

from __future__ import annotations

import logging
from typing import NamedTuple

from perdure.engine.core import Engine
from perdure.errors import Unavailable
from perdure.model import topology
from perdure.model.clock import MINUTE, SECOND, Millis
from perdure.model.records import Step
from perdure.model.topology import Share
from perdure.store.calling import PermanentAwsError
from perdure.store.patience import BRIEF, TO_THE_END, patience
from perdure.store.pool_queue import PoolQueue

# Lambda answers 15 such questions a second, for a whole account.
_TRUSTED_FOR = MINUTE
_DOUBTED_FOR = 5 * SECOND
_SLICE = 30 * SECOND
_CHAIN_STEPS = 1000


class _Look(NamedTuple):
    workers: int
    at: Millis
    since: Millis | None


class Shares:
    """One container's. It remembers what it last saw of each pool's trigger."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._looks: dict[str, _Look] = {}
        self.triggered_at: Millis = 0  # when the trigger began this invocation

    def of(self, pool: str) -> Share | None:
        """None for steps that run outside any pool."""
        if (limit := self._engine.pools.limit(pool)) is None:
            return None
        share = topology.share(limit, self._engine.outline.pools[pool].per_worker)
        if share.slots > 1:
            since = self._within_since(pool, share.workers)
            if since is None or since > self.triggered_at:
                return topology.share(limit, per_worker=1)
        return share

    @patience(TO_THE_END)
    def only_slot(self, pool: str) -> TimeSlice:
        """For a worker that runs one step at a time."""
        return TimeSlice(self._engine, self, pool, self.of(pool))

    def _within_since(self, pool: str, workers: int) -> Millis | None:
        engine, now, last = self._engine, self._engine.clock.now(), self._looks.get(pool)
        if last is None or last.workers != workers:
            last = _Look(workers, at=0, since=None)
        age = now - last.at
        # The local runtime's clock stands still, so a doubt from this very moment may be old.
        if (0 < age < _DOUBTED_FOR) if last.since is None else (0 <= age < _TRUSTED_FOR):
            return last.since
        look = self._looks[pool] = last._replace(at=now)  # for the other slots, meanwhile
        try:
            with patience(BRIEF):
                since = PoolQueue(engine.store, pool).within_since(workers)
            look = self._looks[pool] = look._replace(since=since)
        except (Unavailable, PermanentAwsError) as error:
            engine.telemetry.log(logging.WARNING, "trigger not read", pool=pool, reason=str(error))
        return look.since


class TimeSlice:
    """One chain's time in a slot. It is renewed for as long as no other step waits for the pool.

    `share` is the one under which the slot was given out.
    """

    def __init__(self, engine: Engine, shares: Shares, pool: str, share: Share | None) -> None:
        self._engine = engine
        self._shares = shares
        self._pool = pool
        self._share = share
        self._ends = engine.clock.now() + _SLICE
        self._steps = 0
        self.longest_timeout: Millis = 0

    def note(self, step: Step) -> None:
        self._steps += 1
        self.longest_timeout = max(self.longest_timeout, step.timeout)

    def has_slot(self) -> bool:
        """A change of the limit takes back every slot, since there may now be too many."""
        return self._shares.of(self._pool) == self._share

    def lasts(self) -> bool:
        """Whether the chain may go on to another step."""
        if self._steps >= _CHAIN_STEPS:
            return False
        if (now := self._engine.clock.now()) >= self._ends:
            if not self.has_slot() or self._has_backlog():
                return False
            self._ends = now + _SLICE
        return True

    @patience(BRIEF)
    def _has_backlog(self) -> bool:
        try:
            waiting, received, _ = self._engine.store.backlog(topology.pool_queue(self._pool))
        except Unavailable:
            return True
        # A trigger may hold messages that it has no invocation for.
        share = self._share
        return waiting > 0 or (share is not None and received > share.workers * share.slots)
