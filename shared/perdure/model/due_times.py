"""Decides when a workflow must next be looked at. One that only waits for an event never is."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import NamedTuple

from perdure.model.clock import MINUTE, SECOND, Millis
from perdure.model.messages import LOOK_AHEAD, MAX_DELAY, Alarm, Delayed
from perdure.model.records import Step, StepState

# How long a message may be overdue before anyone wonders whether it was lost.
PATIENCE = MINUTE
LONGEST_CHECK_GAP = 15 * MINUTE
_ALARM_GRACE = 30 * SECOND


class AlarmPlan(NamedTuple):
    alarm_at: Millis | None
    due_at: Millis | None
    messages: list[Delayed]


def earliest(times: Iterable[Millis | None]) -> Millis | None:
    return min((time for time in times if time is not None), default=None)


def release_stamp(release: str) -> int:
    """A blocked workflow's `due_at`: it is due when the release is no longer this one."""
    return -1 - zlib.crc32(release.encode())


def plan_alarm(id: str, deadline: Millis | None, armed: Millis | None, now: Millis) -> AlarmPlan:
    """One delayed message serves all of a run's timers: each turn that it wakes sets the next."""
    armed = armed if armed is not None and armed > now else None
    if deadline is None:
        return AlarmPlan(armed, None, [])
    if armed is not None and armed <= deadline:
        return AlarmPlan(armed, armed + _ALARM_GRACE, [])
    if deadline - now <= MAX_DELAY:
        alarm = Delayed(Alarm(id, deadline), deadline - now)
        return AlarmPlan(deadline, deadline + _ALARM_GRACE, [alarm])
    return AlarmPlan(None, deadline - LOOK_AHEAD, [])


def next_check(step: Step, now: Millis) -> Millis:
    """When to see whether a pool step's message or worker has been lost."""
    if step.state == StepState.RUNNING:
        return step.lease_until
    if step.sent_at is None:
        return step.not_before - LOOK_AHEAD
    if step.sent_at >= now:
        return min(step.sent_at, now + LONGEST_CHECK_GAP) + PATIENCE
    # The longer that a step has been in a backlog, the less often it is checked.
    return now + min(max((now - step.sent_at) // 2, PATIENCE), LONGEST_CHECK_GAP)


def plan_step_check(
    planned: Millis | None, working: int, fresh: list[Step], now: Millis
) -> Millis | None:
    """When a turn should next look for lost steps, given the time `planned` so far.

    `fresh` are those of the `working` pool steps that this commit queues or claims.
    """
    if not working:
        return None
    wanted = earliest(next_check(step, now) for step in fresh)
    if working > len(fresh):
        return earliest([planned or now + PATIENCE, wanted])
    # Moving it costs two index writes, so a chain of short steps leaves it where it is.
    if planned is not None and wanted is not None and now + PATIENCE // 2 <= planned <= wanted:
        return planned
    return wanted
