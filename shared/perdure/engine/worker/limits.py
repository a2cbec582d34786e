"""Limits that a trigger cannot keep: a pool of one, `max_per_key` and `rate`. They are leases.

A step is claimed in the transaction that takes its leases. One that finds a limiter full joins its
wait queue, holding no message and using no attempt. Whoever frees a place keeps it for the next
waiter, and sends that step's message. Keys take turns. Every lease expires, so none is lost.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import partial

from perdure.engine.core import Engine
from perdure.model import step_states
from perdure.model.clock import HOUR, MINUTE, SECOND, Millis, span
from perdure.model.keys import (
    LIMIT_ALL,
    LIMIT_PER_KEY,
    LIMIT_RATE,
    LIMITER_SCOPE,
    ONLY_SLOT,
    WAITER_PREFIX,
)
from perdure.model.messages import MAX_DELAY, Delayed, OutboxTask, Work
from perdure.model.records import Step
from perdure.model.schedule import PATIENCE
from perdure.model.side_records import Limiter, Waiter
from perdure.model.writes import Create, Delete, Put, Write

# A claim says when it was made, so one that is throttled for this long is made afresh.
CLAIM_GOES_STALE = 3 * SECOND
# How long a place is kept for a step whose message is on its way, or that waits at a later limiter.
_CALL_LIFE = 2 * MINUTE
_WAIT_LIFE = HOUR
# Above this many starts, their times are rounded up to a hundredth of the period, to share entries.
_EXACT_RATE = 100
_PAST_LAST_WAITER = WAITER_PREFIX.replace("#", "$")


@dataclass
class _View:
    """A limiter as read, without its expired leases, and with the changes about to be written."""

    row: Limiter
    kind: str
    limit: int | None
    is_stored: bool
    leases: dict[str, list[int]]

    @property
    def has_room(self) -> bool:
        return self.limit is None or sum(count for _, count in self.leases.values()) < self.limit


def scopes_of(engine: Engine, pool: str, limit_key: str | None) -> list[str]:
    """The limiters that such a step must pass, in order."""
    keys = {LIMIT_PER_KEY: limit_key, LIMIT_ALL: "-", LIMIT_RATE: "-"}
    limited = (kind for kind in keys if _limit(engine, pool, kind) is not None)  # 0 is a pause
    return [_scope(pool, kind, key) for kind in limited if (key := keys[kind])]


def may_apply(engine: Engine, pool: str) -> bool:
    return bool(scopes_of(engine, pool, "any"))


def acquire(engine: Engine, step: Step, claim: Step, scopes: list[str]) -> bool:
    """Claim the step with its leases, or else put it in a wait queue and return False."""
    now, name = engine.clock.now(), _name(step.run, step.number)
    views = [_read(engine, scope, now) for scope in scopes]
    is_open = [
        view.leases.pop(name, None) is not None or (view.has_room and not view.row.waiting)
        for view in views
    ]
    writes: list[Write]
    if all(is_open):
        for view in views:
            _take_lease(engine, view, claim, now)
        writes = [step_states.rewrite(step, claim)]
    else:
        full = is_open.index(False)
        # It keeps its place at the earlier limiters, or all of a tenant's waiters would move here.
        for view in views[:full]:
            view.leases[name] = [now + _WAIT_LIFE, 1]
        writes = _join_wait_queue(engine, views[full], step, now)
    _save(engine, views, now, *writes)
    engine.send(
        OutboxTask(view.row.scope, ONLY_SLOT)
        for view in views
        if view.row.waiting and view.has_room
    )
    return all(is_open)


def release(engine: Engine, scopes: list[str], token: str) -> None:
    for scope in scopes:
        if scope.split("#")[2] != LIMIT_RATE:
            admit_waiters(engine, scope, token)


def give_up_places(engine: Engine, message: Work) -> None:
    """For a step that was called from a wait queue, and will not run."""
    if message.called is not None:
        for scope in scopes_of(engine, message.pool, message.called):
            admit_waiters(engine, scope, _name(message.run, message.number))


def limit_changed(engine: Engine, pool: str) -> None:
    engine.send([OutboxTask(_scope(pool, LIMIT_ALL, "-"), ONLY_SLOT)])


def admit_waiters(engine: Engine, scope: str, leaving: str = "") -> None:
    """Drop a lease, and call steps from the wait queue for as long as there is room."""
    act = partial(_admit_one, engine, scope, leaving)
    while engine.retry_on_conflict(f"update {scope}", act) and engine.has_time():
        continue


def _admit_one(engine: Engine, scope: str, leaving: str) -> bool:
    """Whether there is room for another."""
    now = engine.clock.now()
    view = _read(engine, scope, now)
    view.leases.pop(leaving, None)
    waiter = _next_waiter(engine, view) if view.row.waiting and view.has_room else None
    if waiter is None:
        _save(engine, [view], now)
        if leaving and view.row.waiting and view.has_room:
            # A query can miss the waiter of a transaction whose count it has already seen.
            engine.send([Delayed(OutboxTask(scope, ONLY_SLOT), SECOND)])
        return False
    view.leases[_name(waiter.run, waiter.number)] = [now + _CALL_LIFE, 1]
    view.row = view.row._replace(waiting=view.row.waiting - 1, served=waiter.limit_key)
    engine.db.attempt(step_states.note_slot_offered(waiter.run, waiter.number, view.kind, now))
    _save(engine, [view], now, Delete(waiter, {}))
    engine.send([Work(view.row.pool, waiter.run, waiter.number, called=waiter.limit_key)])
    return bool(view.row.waiting) and view.has_room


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


def _read(engine: Engine, scope: str, now: Millis) -> _View:
    stored = engine.db.get(Limiter, scope, ONLY_SLOT)
    _, pool, kind, _ = scope.split("#", 3)
    row = stored or Limiter(scope, ONLY_SLOT, pool)
    leases = {name: lease for name, lease in json.loads(row.holds).items() if lease[0] > now}
    return _View(row, kind, _limit(engine, pool, kind), stored is not None, leases)


def _take_lease(engine: Engine, view: _View, claim: Step, now: Millis) -> None:
    rate = engine.outline.pools[view.row.pool].rate
    if view.kind != LIMIT_RATE or rate is None:
        view.leases[claim.token or ""] = [claim.lease_until, 1]
        return
    period = span(rate[1], "rate")
    grain = 1 if rate[0] <= _EXACT_RATE else max(1, period // 100)
    until = -(-(now + period) // grain) * grain
    view.leases.setdefault(f"{until:x}", [until, 0])[1] += 1


def _join_wait_queue(engine: Engine, view: _View, step: Step, now: Millis) -> list[Write]:
    limit_key = step.limit_key or ""
    # Keys are printable, so a control character sorts each key's steps together.
    slot = f"{WAITER_PREFIX}{limit_key}\x01{step.created_at:012x}{step.number:06x}{step.run}"
    parked = step_states.hold(step, view.kind, now + _WAIT_LIFE)
    writes: list[Write] = [step_states.rewrite(step, parked)]
    if engine.db.get(Waiter, view.row.scope, slot) is None:
        writes.append(Create(Waiter(view.row.scope, slot, step.run, step.number, limit_key)))
        view.row = view.row._replace(waiting=view.row.waiting + 1)
    return writes


def _next_waiter(engine: Engine, view: _View) -> Waiter | None:
    for start in (f"{WAITER_PREFIX}{view.row.served}\x02", WAITER_PREFIX):
        for waiter in engine.db.query(Waiter, view.row.scope, (start, _PAST_LAST_WAITER), limit=1):
            return waiter
    return None


def _save(engine: Engine, views: list[_View], now: Millis, *extra: Write) -> None:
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
            due_at=now + PATIENCE if row.waiting else max(ends),
        )
        writes.append(Put(row, unchanged) if view.is_stored else Create(row))
    engine.db.write(*writes, *extra, stale_after=CLAIM_GOES_STALE)
    engine.send(alarms)
