"""The operations on the app's schedules."""

from __future__ import annotations

from perdure.engine.background import schedules as scheduling
from perdure.engine.core import Engine
from perdure.engine.lifecycle import requests
from perdure.errors import ScheduleNotFound
from perdure.model import schedule_states
from perdure.model.clock import Millis
from perdure.model.options import Options
from perdure.model.schedule_states import ScheduleRow
from perdure.operations.describing import moment
from perdure.operations.parameter_types import Name
from perdure.sdk.schedules import Schedule
from perdure.sdk.views import ScheduleStatus, Started


def schedules(engine: Engine) -> list[ScheduleStatus]:
    """The schedules in the deployed code, with the next tick and the last run of each."""
    now = engine.clock.now()
    return [_status(schedule, row, now) for schedule, row in scheduling.with_rows(engine)]


def pause_schedule(engine: Engine, name: Name) -> None:
    """Start no more runs until a resume, whatever is deployed. Runs that have started go on."""
    scheduling.set_paused(engine, _require(engine, name), True)


def resume_schedule(engine: Engine, name: Name) -> None:
    """Go on from the next tick. Those of the pause do not run."""
    scheduling.set_paused(engine, _require(engine, name), False)


def trigger_schedule(engine: Engine, name: Name, id: Name | None = None) -> Started:
    """Start a run now, even in a pause, unless that would be an overlap that the schedule skips.

    A repeat with the same `id` returns the same run.
    """
    requests.checked(engine, Options(id=id))
    return Started(scheduling.trigger(engine, _require(engine, name), id))


def _require(engine: Engine, name: str) -> Schedule:
    declared = engine.outline.schedules
    if name not in declared:
        raise ScheduleNotFound(
            f"The app has no schedule named {name!r}. It has: {', '.join(declared) or 'none':.600}."
        )
    return declared[name]


def _status(schedule: Schedule, row: ScheduleRow, now: Millis) -> ScheduleStatus:
    next_at = schedule_states.due_tick(row, schedule.cron, now)
    if next_at is None and not row.paused:
        next_at = schedule_states.plan_next(row, schedule.cron, now).next_at
    return ScheduleStatus(
        name=schedule.name,
        workflow=schedule.workflow,
        cron=schedule.cron.expression,
        timezone=schedule.cron.timezone,
        overlap=schedule.overlap,
        paused=row.paused,
        next_at=moment(next_at),
        last_run_id=row.last_run_id,
        last_run_at=moment(row.last_run_at),
        skipped=row.skipped,
    )
