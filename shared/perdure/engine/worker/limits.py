"""Limits that a trigger cannot keep: a pool of one, `max_per_key` and `rate`. They are leases.

A step is claimed in the transaction that takes its leases. One that finds a limiter full joins its
wait queue, holding no message and using no attempt. Whoever frees a place keeps it for the next
waiter, and sends that step's message. Keys take turns. Every lease expires, so none is lost.

Under a rate, a step counts as its cost. Once it is a waiter's turn, nobody passes it, so room
builds up until it fits.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from perdure.engine.core import Engine
from perdure.model import step_states
from perdure.model.clock import HOUR, MINUTE, SECOND, Millis, span
from perdure.model.due_times import PATIENCE
from perdure.model.keys import (
    LIMIT_ALL,
    LIMIT_PER_KEY,
    LIMIT_RATE,
    LIMITER_SCOPE,
    ONLY_SLOT,
    WAITER_PREFIX,
)
from perdure.model.messages import MAX_DELAY, Delayed, OutboxTask, Wake, Work
from perdure.model.records import Step
from perdure.model.side_records import Limiter, Waiter
from perdure.model.writes import Create, Delete, Put, Write
from perdure.values import failures

# A claim says when it was made, so one that is throttled for this long is made afresh.
CLAIM_GOES_STALE = 3 * SECOND
# A lease also serves for the steps of a chain that start within this long of its being written.
AHEAD = SECOND
# How long a place is kept for a step whose message is on its way, or that waits at a later limiter.
_CALL_LIFE = 2 * MINUTE
_WAIT_LIFE = HOUR
# Above this many starts, their times are rounded up to a hundredth of the period, to share entries.
_EXACT_RATE = 100
_PAST_LAST_WAITER = WAITER_PREFIX.replace("#", "$")


# When a step started, and its cost.
Start: TypeAlias = tuple[Millis, int]


@dataclass
class View:
    """A limiter as read, without its expired leases, and with the changes about to be written."""

    row: Limiter
    kind: str
    limit: int | None
    period: Millis  # of a rate
    is_stored: bool
    leases: dict[str, list[int]]

    @property
    def used(self) -> int:
        return sum(count for _, count in self.leases.values())

    def has_room(self, count: int = 1) -> bool:
        return self.limit is None or self.used + count <= self.limit

    def weight(self, cost: int) -> int:
        """What a step takes of this limit. One that costs more than all is called, to fail."""
        return min(cost, self.limit or 1) if self.kind == LIMIT_RATE else 1

    def count_start(self, at: Millis, cost: int) -> None:
        grain = 1 if (self.limit or 0) <= _EXACT_RATE else max(1, self.period // 100)
        until = -(-(at + self.period) // grain) * grain
        self.leases.setdefault(f"{until:x}", [until, 0])[1] += cost

    def drop(self, name: str, starts: Sequence[Start] = ()) -> bool:
        """End a lease, if it is there. A rate's block leaves the `starts` made on it."""
        if self.leases.pop(name, None) is None:
            return False
        if self.kind == LIMIT_RATE:
            for at, cost in starts:
                self.count_start(at, cost)
        return True


def scopes_of(engine: Engine, pool: str, limit_key: str | None) -> list[str]:
    """The limiters that such a step must pass, in order."""
    keys = {LIMIT_PER_KEY: limit_key, LIMIT_ALL: "-", LIMIT_RATE: "-"}
    limited = (kind for kind in keys if _limit(engine, pool, kind) is not None)  # 0 is a pause
    return [_scope(pool, kind, key) for kind in limited if (key := keys[kind])]


def may_apply(engine: Engine, pool: str) -> bool:
    return bool(scopes_of(engine, pool, "any"))


def acquire(engine: Engine, step: Step, claim: Step, scopes: list[str]) -> bool:
    """Claim the step with its leases, or else put it in a wait queue and return False."""
    pool = engine.outline.pools.get(step.pool or "")
    if pool is not None and (refusal := pool.refusal(step.name, step.cost)):
        _refuse(engine, step, refusal, scopes)
        return False
    now, name = engine.clock.now(), _name(step.run, step.number)
    views = [read(engine, scope, now) for scope in scopes]
    is_open = [
        (view.drop(name) or not view.row.waiting) and view.has_room(view.weight(step.cost))
        for view in views
    ]
    writes: list[Write]
    if all(is_open):
        for view in views:
            _take_lease(view, claim, now)
        writes = [step_states.rewrite(step, claim)]
    else:
        full = is_open.index(False)
        # It keeps its place at the earlier limiters, or all of a tenant's waiters would move here.
        for view in views[:full]:
            view.leases[name] = [now + _WAIT_LIFE, 1]
        writes = _join_wait_queue(engine, views[full], step, now)
    save(engine, views, now, *writes)
    engine.send(
        OutboxTask(view.row.scope, ONLY_SLOT)
        for view in views
        if view.row.waiting and view.has_room() and not view.row.first
    )
    return all(is_open)


def give_up_places(engine: Engine, message: Work) -> None:
    """For a step that was called from a wait queue, and will not run."""
    if message.called is not None:
        for scope in scopes_of(engine, message.pool, message.called):
            admit_waiters(engine, scope, _name(message.run, message.number))


def rate_use(engine: Engine, pool: str) -> tuple[int, int]:
    """How much of the pool's rate is taken now, and how many steps wait for it."""
    if _limit(engine, pool, LIMIT_RATE) is None:
        return 0, 0
    view = read(engine, _scope(pool, LIMIT_RATE, "-"), engine.clock.now())
    return view.used, view.row.waiting


def is_rate(scope: str) -> bool:
    return scope.split("#")[2] == LIMIT_RATE


def limit_changed(engine: Engine, pool: str) -> None:
    engine.send([OutboxTask(_scope(pool, LIMIT_ALL, "-"), ONLY_SLOT)])


def admit_waiters(
    engine: Engine, scope: str, leaving: str = "", starts: Sequence[Start] = ()
) -> None:
    """Drop a lease, and call steps from the wait queue for as long as there is room."""
    act = partial(_admit_one, engine, scope, leaving, starts)
    while engine.retry_on_conflict(f"update {scope}", act) and engine.has_time():
        continue


def _admit_one(engine: Engine, scope: str, leaving: str, starts: Sequence[Start]) -> bool:
    """Whether there is room for another."""
    now = engine.clock.now()
    view = read(engine, scope, now)
    view.drop(leaving, starts)
    waiter = _next_waiter(engine, view) if view.row.waiting and view.has_room() else None
    if waiter is None:
        save(engine, [view], now)
        if leaving and view.row.waiting and view.has_room():
            # A query can miss the waiter of a transaction whose count it has already seen.
            engine.send([Delayed(OutboxTask(scope, ONLY_SLOT), SECOND)])
        return False
    if not view.has_room(weight := view.weight(waiter.cost)):
        view.row = view.row._replace(first=waiter.slot)
        save(engine, [view], now)
        return False
    view.leases[_name(waiter.run, waiter.number)] = [now + _CALL_LIFE, weight]
    view.row = view.row._replace(waiting=view.row.waiting - 1, served=waiter.limit_key, first="")
    engine.db.attempt(step_states.note_slot_offered(waiter.run, waiter.number, view.kind, now))
    save(engine, [view], now, Delete(waiter, {}))
    engine.send([Work(view.row.pool, waiter.run, waiter.number, called=waiter.limit_key)])
    return bool(view.row.waiting) and view.has_room()


def _limit(engine: Engine, pool: str, kind: str) -> int | None:
    if (declared := engine.outline.pools.get(pool)) is None:
        return None
    if kind == LIMIT_ALL:
        limit = engine.pools.limit(pool)
        return limit if limit in (0, 1) else None
    if kind == LIMIT_RATE:
        return declared.rate[0] if declared.rate else None
    return declared.max_per_key


def _scope(pool: str, kind: str, limit_key: str) -> str:
    return f"{LIMITER_SCOPE}{pool}#{kind}#{limit_key}"


def _name(run: str, number: int) -> str:
    return f"{run}-{number}"


def read(engine: Engine, scope: str, now: Millis) -> View:
    stored = engine.db.get(Limiter, scope, ONLY_SLOT)
    _, pool, kind, _ = scope.split("#", 3)
    row = stored or Limiter(scope, ONLY_SLOT, pool)
    leases = {name: lease for name, lease in json.loads(row.holds).items() if lease[0] > now}
    declared = engine.outline.pools.get(pool)
    period = span(declared.rate[1], "rate") if declared and declared.rate else 0
    return View(row, kind, _limit(engine, pool, kind), period, stored is not None, leases)


def _take_lease(view: View, claim: Step, now: Millis) -> None:
    if view.kind == LIMIT_RATE:
        view.count_start(now, claim.cost)
    else:
        view.leases[claim.token or ""] = [claim.lease_until + AHEAD, 1]


def _refuse(engine: Engine, step: Step, error: Exception, scopes: list[str]) -> None:
    """A deploy has lowered the rate to less than the step's cost."""
    payload = engine.payloads.pack(failures.capture(error), step.run, step.workflow_id)
    engine.db.write(step_states.rewrite(step, step_states.fail(step, payload, engine.clock.now())))
    engine.send([Wake(step.workflow_id, step.number)])
    for scope in scopes:
        admit_waiters(engine, scope, _name(step.run, step.number))


def _join_wait_queue(engine: Engine, view: View, step: Step, now: Millis) -> list[Write]:
    limit_key = step.limit_key or ""
    # Keys are printable, so a control character sorts each key's steps together.
    slot = f"{WAITER_PREFIX}{limit_key}\x01{step.created_at:012x}{step.number:06x}{step.run}"
    parked = step_states.hold(step, view.kind, now + _WAIT_LIFE)
    writes: list[Write] = [step_states.rewrite(step, parked)]
    if engine.db.get(Waiter, view.row.scope, slot) is None:
        waiter = Waiter(view.row.scope, slot, step.run, step.number, limit_key, step.cost)
        writes.append(Create(waiter))
        view.row = view.row._replace(waiting=view.row.waiting + 1)
    return writes


def _next_waiter(engine: Engine, view: View) -> Waiter | None:
    if view.row.first and (first := engine.db.get(Waiter, view.row.scope, view.row.first)):
        return first
    for start in (f"{WAITER_PREFIX}{view.row.served}\x02", WAITER_PREFIX):
        for waiter in engine.db.query(Waiter, view.row.scope, (start, _PAST_LAST_WAITER), limit=1):
            return waiter
    return None


def save(engine: Engine, views: list[View], now: Millis, *extra: Write) -> None:
    writes: list[Write] = []
    alarms: list[Delayed] = []
    for view in views:
        row, unchanged = view.row, {"version": view.row.version}
        ends = [until for until, _ in view.leases.values()]
        if not ends and not row.waiting:
            writes += [Delete(row, unchanged)] if view.is_stored else []
            continue
        # A rate's leases are never given up, so something must come back when the first expires.
        if view.kind == LIMIT_RATE and row.waiting and ends and not now < row.alarm_at <= min(ends):
            row = row._replace(alarm_at=min(*ends, now + MAX_DELAY))
            alarms.append(Delayed(OutboxTask(row.scope, ONLY_SLOT), row.alarm_at - now))
        row = row._replace(
            version=engine.token(48),
            holds=json.dumps(view.leases, separators=(",", ":")),
            # Rounded up, because each change of it costs two writes to the index.
            due_at=now + PATIENCE if row.waiting else -(-max(ends) // MINUTE) * MINUTE,
        )
        writes.append(Put(row, unchanged) if view.is_stored else Create(row))
    engine.db.write(*writes, *extra, stale_after=CLAIM_GOES_STALE)
    engine.send(alarms)
