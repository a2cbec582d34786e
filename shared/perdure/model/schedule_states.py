"""A schedule's row, and every change of it. Three rules make a tick start exactly one run.

1. The transaction that creates a tick's run also moves the row past the tick, and every write is
   fenced on the row as it was read. So nothing depends on the run still being there.
2. The next tick is always later than the last, whichever release and clock works it out.
3. A release that lacks a schedule leaves its tick for `REMOVAL_WAIT`: it may be the older release.

The code says which schedules there are. The row only says how far each has got.
"""

from typing import NamedTuple, Protocol

from perdure.model.clock import MINUTE, Millis
from perdure.model.keys import SCHEDULES_SCOPE
from perdure.model.writes import Create, Put

# Longer than a deploy has two releases running.
REMOVAL_WAIT = 15 * MINUTE


class Ticks(Protocol):
    """`str()` of it changes whenever its ticks do."""

    def after(self, moment: Millis) -> Millis: ...

    def latest(self, since: Millis, until: Millis) -> Millis | None: ...


class ScheduleRow(NamedTuple):
    """Config table. Its `slot` is the schedule's name. It outlives the schedule, for a rollback."""

    scope: str
    slot: str
    writer: str = ""  # new at each write
    paused: bool = False
    cron: str = ""  # the `Ticks` that gave `next_at`
    next_at: Millis | None = None  # unset while it is paused, and once it has been removed
    due_at: Millis | None = None  # when the sweeper finds it even if the code has lost it
    last_tick: Millis = 0  # started or skipped
    last_run_id: str | None = None
    last_run_inbox: str | None = None  # tells that run from a later one with its id
    last_run_at: Millis | None = None
    skipped: int = 0  # ticks since then, for which that run had not finished


def new(name: str) -> ScheduleRow:
    return ScheduleRow(SCHEDULES_SCOPE, name)


def fenced(before: ScheduleRow, after: ScheduleRow) -> Create | Put:
    return Put(after, {"writer": before.writer}) if before.writer else Create(after)


def is_outdated(row: ScheduleRow, ticks: Ticks) -> bool:
    """Whether the code has added the schedule, or changed its times, since the row was written."""
    return not row.paused and row.cron != str(ticks)


def due_tick(row: ScheduleRow, ticks: Ticks, now: Millis) -> Millis | None:
    """The latest tick that has been missed. Only times since the row fell behind count."""
    return None if row.next_at is None else ticks.latest(row.next_at, now)


def plan_next(row: ScheduleRow, ticks: Ticks, now: Millis) -> ScheduleRow:
    """Also resumes a paused one: the ticks of the pause are not missed ones."""
    next_at = ticks.after(max(now, row.last_tick))
    due_at = next_at + REMOVAL_WAIT
    return row._replace(paused=False, cron=str(ticks), next_at=next_at, due_at=due_at)


def pass_tick(row: ScheduleRow, ticks: Ticks, tick: Millis, now: Millis) -> ScheduleRow:
    return plan_next(row._replace(last_tick=tick), ticks, now)


def note_run(row: ScheduleRow, id: str, inbox: str, now: Millis) -> ScheduleRow:
    return row._replace(last_run_id=id, last_run_inbox=inbox, last_run_at=now, skipped=0)


def note_skip(row: ScheduleRow) -> ScheduleRow:
    return row._replace(skipped=row.skipped + 1)


def pause(row: ScheduleRow) -> ScheduleRow:
    return stop(row)._replace(paused=True)


def is_abandoned(row: ScheduleRow, now: Millis) -> bool:
    """Whether a release that lacks the schedule may conclude that it has been removed."""
    return row.due_at is not None and row.due_at <= now


def stop(row: ScheduleRow) -> ScheduleRow:
    """No tick is owed any more. If the schedule comes back, it counts from then."""
    return row._replace(cron="", next_at=None, due_at=None)
