"""How much of its pool one worker may take: how many slots, and each for how long.

A trigger allows `limit // per_worker` invocations, but AWS updates it some time after a deploy or a
`configure`. Until a worker has seen that it is no higher, it has one slot.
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
    is_within: bool


class Shares:
    """One container's. It remembers what it last saw of each pool's trigger."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._looks: dict[str, _Look] = {}

    def of(self, pool: str) -> Share | None:
        """None for steps that run outside any pool."""
        if (limit := self._engine.pools.limit(pool)) is None:
            return None
        share = topology.share(limit, self._engine.outline.pools[pool].per_worker)
        if share.slots == 1 or self._is_within(pool, share.workers):
            return share
        return topology.share(limit, per_worker=1)

    @patience(TO_THE_END)
    def only_slot(self, pool: str) -> TimeSlice:
        """For a worker that runs one step at a time."""
        return TimeSlice(self._engine, self, pool, self.of(pool))

    def _is_within(self, pool: str, workers: int) -> bool:
        engine, now, last = self._engine, self._engine.clock.now(), self._looks.get(pool)
        if last is None or last.workers != workers:
            last = _Look(workers, 0, is_within=False)
        age = now - last.at
        # The local runtime's clock stands still, so a doubt from this very moment may be old.
        if (0 <= age < _TRUSTED_FOR) if last.is_within else (0 < age < _DOUBTED_FOR):
            return last.is_within
        look = self._looks[pool] = last._replace(at=now)  # for the other slots, meanwhile
        try:
            with patience(BRIEF):
                is_within = PoolQueue(engine.store, pool).is_triggered_at_most(workers)
            look = self._looks[pool] = look._replace(is_within=is_within)
        except (Unavailable, PermanentAwsError) as error:
            engine.telemetry.log(logging.WARNING, "trigger not read", pool=pool, reason=str(error))
        return look.is_within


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
        return waiting > 0 or (self._share is not None and received > self._share.limit)
