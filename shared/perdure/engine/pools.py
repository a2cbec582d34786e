"""Each pool's settings: what the app declares, overridden by what `configure` stored.

A pause from `RetryAfter` is in the same rows, which every worker reads anyway. It needs nobody to
end it, and a pool that is never paused pays nothing for it.
"""

from __future__ import annotations

import itertools
from typing import Any

from perdure.model import topology
from perdure.model.clock import MINUTE, SECOND, Millis
from perdure.model.keys import POOLS_SCOPE
from perdure.model.messages import Delayed, QueueProbe
from perdure.model.policies import DEFAULT_POOL
from perdure.model.side_records import PoolSettings
from perdure.model.writes import AtMost, Update, key
from perdure.sdk.app import App
from perdure.sdk.outline import Outline
from perdure.store.patience import TO_THE_END, patience
from perdure.store.root import Store

_FRESH_FOR = 2 * SECOND
# Every container reads this one key, and DynamoDB serves a key 3,000 times a second. So one that
# is throttled there asks less often, and this allows for 180,000 containers.
_FRESH_FOR_AT_MOST = MINUTE
# One pause is usually followed by more. For this long after it, no step starts on an old reading.
_WARY_FOR = 15 * MINUTE
_PROBE_GAP = 30 * SECOND
_PROBE_PRESUMED_LOST = 5 * MINUTE
# Even in a queue with no order at all, a message is passed this often once in 256 times.
_PROBE_LAPS = 8


class Pools:
    # A change made in this process is seen at once by every engine in it, whatever its clock says.
    _changes = itertools.count(1)
    _last_change = 0

    def __init__(self, app: App | Outline, store: Store) -> None:
        self._app = app
        self._store = store
        self._stored: dict[str, PoolSettings] = {}
        self._read_at: Millis = 0
        self._fresh_for = _FRESH_FOR
        self._read_after_change = -1

    def refresh(self) -> None:
        caller = self._store.caller
        change, now, throttled = Pools._last_change, caller.clock.now(), caller.throttled
        self._stored = {
            row.slot: row for row in self._store.database.query(PoolSettings, POOLS_SCOPE)
        }
        self._read_after_change, self._read_at = change, now
        if caller.throttled > throttled:
            self._fresh_for = min(4 * self._fresh_for, _FRESH_FOR_AT_MOST)
        else:
            self._fresh_for = max(self._fresh_for // 2, _FRESH_FOR)

    def settings(self, pool: str) -> PoolSettings:
        age = self._store.caller.clock.now() - self._read_at
        if self._read_after_change != Pools._last_change or not 0 <= age < self._fresh_for:
            self.refresh()
        return self._stored.get(pool) or PoolSettings(POOLS_SCOPE, pool)

    def limit(self, pool: str) -> int | None:
        """None for steps that run outside any pool."""
        if pool not in self._app.pools:
            return None
        configured = self.settings(pool).max_parallelism
        return self._app.pools[pool].max_parallelism if configured is None else configured

    def log_level(self, pool: str) -> str | None:
        return self.settings(pool).log_level or self.settings(DEFAULT_POOL).log_level

    def configure(self, pool: str, changes: dict[str, Any]) -> None:
        if changes.get("was_reset"):
            changes = {**changes, "paused_until": 0}
        while True:  # fenced, or a write that timed out could land late, and undo a newer one
            self.refresh()
            revision = self.settings(pool).revision
            if self._update(pool, {**changes, "revision": revision + 1}, revision=revision):
                break
        Pools._last_change = next(Pools._changes)

    def pause(self, pool: str, until: Millis) -> None:
        """A pause is only ever made longer."""
        self._update(pool, {"paused_until": until}, paused_until=AtMost(until))
        Pools._last_change = next(Pools._changes)

    def paused_until(self, pool: str) -> Millis | None:
        until = self.settings(pool).paused_until
        return until if until > self._store.caller.clock.now() else None

    def paused_for(self, pool: str) -> Millis:
        """How long a step that is about to start must wait. 0 if it need not."""
        until, now = self.settings(pool).paused_until, self._store.caller.clock.now()
        is_throttled = self._fresh_for > _FRESH_FOR
        if until <= now < until + _WARY_FOR and self._read_at < now and not is_throttled:
            self.refresh()
        return max(0, self.settings(pool).paused_until - self._store.caller.clock.now())

    def align_trigger(self, pool: str) -> None:
        per_worker = self._app.pools[pool].per_worker
        self._store.align_trigger(topology.pool_queue(pool, self.limit(pool), per_worker))

    def align_triggers(self) -> None:
        """A deploy puts a trigger back as the template has it; a stored limit outlives that."""
        self.refresh()
        for pool in self._app.pools:
            if (known := self.settings(pool)).max_parallelism is not None or known.was_reset:
                self.align_trigger(pool)

    def ask_for_probe(self, pool: str, now: Millis) -> list[QueueProbe]:
        """A probe to send, unless the pool is paused or one is still on its way."""
        known = self.settings(pool)
        on_its_way = known.marker_sent_at > known.drained_to
        gap = _PROBE_PRESUMED_LOST if on_its_way else _PROBE_GAP
        if self.limit(pool) == 0 or now < max(known.paused_until, known.marker_sent_at + gap):
            return []
        won = self._update(pool, {"marker_sent_at": now}, marker_sent_at=known.marker_sent_at)
        self.refresh()
        return [QueueProbe(pool, now)] if won else []

    @patience(TO_THE_END)
    def probe_arrived(self, probe: QueueProbe) -> None:
        """Note that the queue has drained as far as the probe, or send it round again.

        A standard queue may let it overtake, so it proves nothing while messages are waiting. A
        backlog that shrinks is waited out. One that lasts must not keep a lost step lost for ever.
        """
        if probe.sent_at < self.settings(probe.pool).paused_until:
            return  # the queue only looks empty: a pause delays its messages
        backlog, _, _ = self._store.backlog(topology.pool_queue(probe.pool))
        is_shrinking = probe.backlog is None or backlog < probe.backlog
        laps = (probe.laps or 0) + (not is_shrinking)
        if backlog and laps < _PROBE_LAPS:
            again = probe._replace(backlog=backlog, laps=laps)
            self._store.queues.send(
                [Delayed(again, _PROBE_GAP)]
            )  # if this is lost, another follows
        else:
            at = probe.sent_at
            self._update(probe.pool, {"drained_to": at}, drained_to=AtMost(at))

    def _update(self, pool: str, changes: dict[str, Any], **expect: Any) -> bool:
        row = key(PoolSettings, POOLS_SCOPE, pool)
        return self._store.database.attempt(Update(row, changes, expect=expect, may_create=True))
