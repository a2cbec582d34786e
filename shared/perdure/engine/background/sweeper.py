"""The sweeper wakes whatever is past its `due_at`. It only sends messages; the woken repair."""

from __future__ import annotations

import logging
from collections import deque
from itertools import islice

from perdure.engine.background import schedules
from perdure.engine.core import Engine
from perdure.errors import Unavailable
from perdure.model import topology
from perdure.model.clock import HOUR, MINUTE, SECOND, Millis
from perdure.model.messages import OutboxTask, Sweep, Wake
from perdure.model.telemetry import Metric
from perdure.store.calling import PermanentAwsError
from perdure.store.shards import BLOCKED_SHARD

# More than this from one shard is handed on by message, so no one invocation limits the sweep.
_SLICE = 200
# So are the shards that it has not reached after this long.
_OWN_TIME = 2 * SECOND
_TABLES = {table.name: table for table in topology.TABLES if topology.DUE in table.indexes}


def sweep(engine: Engine) -> None:
    now = engine.clock.now()
    shards = engine.store.indexes.due_shards
    parts = deque(Sweep(table, shard, now, after="") for shard in shards for table in _TABLES)
    while parts and engine.clock.now() < now + _OWN_TIME:
        sweep_shard(engine, parts.popleft())
    engine.send(parts)
    _sweep_blocked(engine, now)
    schedules.sweep(engine)
    engine.telemetry.measure(Metric.SWEEPS)
    try:
        engine.pools.align_triggers()
    except (Unavailable, PermanentAwsError) as error:
        engine.telemetry.log(logging.WARNING, "pool limit not applied", reason=str(error))


def _sweep_blocked(engine: Engine, now: Millis) -> None:
    """A new release may match them. So may the same one, after a fix that was not to its code."""
    retry_all, stamp = now % HOUR < MINUTE, engine.release_stamp
    blocked = engine.store.indexes.blocked(_SLICE)
    engine.telemetry.measure(Metric.BLOCKED, len(blocked))
    if len(blocked) < _SLICE:
        engine.send(Wake(due.key[0]) for due in blocked if retry_all or due.due_at != stamp)
        return
    # The index is sorted by release, so those that this one has tried need not be read.
    every = Sweep(topology.WORKFLOWS.name, BLOCKED_SHARD, 0, after="")
    others = [every._replace(until=stamp - 1), every._replace(since=stamp + 1)]
    engine.send([every] if retry_all else others)


def sweep_shard(engine: Engine, part: Sweep) -> None:
    table = _TABLES[part.table]
    due = engine.store.indexes.due(table, part.shard, part.until, part.after, _SLICE, part.since)
    found = list(islice(due, _SLICE))
    if len(found) == _SLICE:
        engine.send([part._replace(after=found[-1].position)])
    engine.send(
        Wake(row.key[0]) if table is topology.WORKFLOWS else OutboxTask(*row.key) for row in found
    )
