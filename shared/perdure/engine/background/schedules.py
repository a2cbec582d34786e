"""Starts the runs of the app's schedules, by the rules in `model.schedule_states`.

The sweeper has a message arrive at each tick, and `complete` acts on it. Only the start of a run
imports the app.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator

from perdure.engine.core import Engine
from perdure.engine.lifecycle import create
from perdure.engine.lifecycle.create import NewWorkflow
from perdure.engine.turn import first_turn
from perdure.errors import Unavailable, WorkflowStillRunning
from perdure.model import schedule_states, topology
from perdure.model.clock import SECOND, Millis, to_datetime
from perdure.model.keys import SCHEDULES_SCOPE
from perdure.model.messages import Delayed, OutboxTask
from perdure.model.records import FINISHED, Workflow
from perdure.model.schedule_states import ScheduleRow
from perdure.sdk.schedules import RunTemplate, Schedule
from perdure.store.calling import WriteConflict

_SWEEP_PERIOD = topology.SWEEP_SECONDS * SECOND


def with_rows(engine: Engine) -> Iterator[tuple[Schedule, ScheduleRow]]:
    """Each schedule in the code, with its row. An app that has none makes no call."""
    if declared := engine.outline.schedules:
        rows = {row.slot: row for row in engine.db.query(ScheduleRow, SCHEDULES_SCOPE)}
        for name, schedule in list(declared.items()):
            yield schedule, rows.get(name) or schedule_states.new(name)


def sweep(engine: Engine) -> None:
    messages = []
    for schedule, row in with_rows(engine):
        if schedule_states.is_outdated(row, schedule.cron):
            messages.append(Delayed(OutboxTask(row.scope, row.slot), 0))
        else:
            messages += _alarm(engine, row)
    engine.send(messages)


def catch_up(engine: Engine, name: str) -> None:
    """Bring a row up to date with the code and the clock. Raises `WriteConflict` in a race."""
    row, now = _read(engine, name), engine.clock.now()
    if (schedule := engine.outline.schedules.get(name)) is None:
        if schedule_states.is_abandoned(row, now):
            _write(engine, row, schedule_states.stop(row))
            engine.telemetry.log(logging.INFO, "schedule removed", schedule=name)
    elif (tick := schedule_states.due_tick(row, schedule.cron, now)) is not None:
        _take_tick(engine, schedule, row, tick, now)
    elif schedule_states.is_outdated(row, schedule.cron):
        planned = schedule_states.plan_next(row, schedule.cron, now)
        _write(engine, row, planned)
        next_at = planned.next_at and to_datetime(planned.next_at).isoformat()
        engine.telemetry.log(logging.INFO, "schedule set", schedule=name, next_at=next_at)


def set_paused(engine: Engine, schedule: Schedule, paused: bool) -> None:
    def attempt() -> None:
        row = _read(engine, schedule.name)
        if paused and not row.paused:
            _write(engine, row, schedule_states.pause(row))
        elif row.paused and not paused:
            _write(engine, row, schedule_states.plan_next(row, schedule.cron, engine.clock.now()))

    engine.retry_on_conflict(f"change the schedule {schedule.name}", attempt)


def trigger(engine: Engine, schedule: Schedule, id: str | None) -> str:
    """Start a run besides the ticks, and return its id. It counts as the last run, for overlap."""
    id = id or f"{schedule.name}-manual-{engine.token(48)}"
    args = _template(engine, schedule).args

    def attempt() -> None:
        row = _read(engine, schedule.name)
        if first_turn.is_started(engine, id, schedule.workflow, args):
            return
        if _would_overlap(engine, schedule, row):
            raise WorkflowStillRunning(
                f"The schedule {schedule.name!r} allows no overlap, and its run "
                f"{row.last_run_id!r} has not finished. Wait for that run, or cancel it."
            )
        _start(engine, schedule, id, row, row)

    engine.retry_on_conflict(f"trigger the schedule {schedule.name}", attempt)
    return id


def _take_tick(
    engine: Engine, schedule: Schedule, row: ScheduleRow, tick: Millis, now: Millis
) -> None:
    passed = schedule_states.pass_tick(row, schedule.cron, tick, now)
    if _would_overlap(engine, schedule, row):
        _write(engine, row, schedule_states.note_skip(passed))
        fields = {"schedule": schedule.name, "workflow_id": row.last_run_id}
        engine.telemetry.log(logging.WARNING, "tick skipped", **fields)
        return
    id = f"{schedule.name}-{to_datetime(tick):%Y%m%dT%H%MZ}"
    if engine.db.get(Workflow, id) is not None:  # a user's own run, which must not cost the tick
        id += f"-{engine.token(32)}"
    _start(engine, schedule, id, row, passed)


def _would_overlap(engine: Engine, schedule: Schedule, row: ScheduleRow) -> bool:
    if schedule.overlap == "allow" or row.last_run_id is None:
        return False
    last = engine.db.get(Workflow, row.last_run_id)
    if last is None or last.inbox != row.last_run_inbox:
        return False
    return last.visible and last.state not in FINISHED


def _start(
    engine: Engine, schedule: Schedule, id: str, before: ScheduleRow, after: ScheduleRow
) -> None:
    args, options = _template(engine, schedule)
    options = options.model_copy(update={"id": id})
    new = create.from_options(engine, schedule.workflow, args, options)
    noted = schedule_states.note_run(after, id, new.workflow.inbox, new.workflow.created_at)
    _write(engine, before, noted, new)
    new.report(engine)


def _template(engine: Engine, schedule: Schedule) -> RunTemplate:
    if (template := engine.app.run_templates.get(schedule.name)) is None:
        raise Unavailable(
            f"The app had the schedule {schedule.name!r} at synth, but lacks it in this function. "
            "Declare it whatever the environment, or on a variable whose value synth knows."
        )
    return template


def _read(engine: Engine, name: str) -> ScheduleRow:
    return engine.db.get(ScheduleRow, SCHEDULES_SCOPE, name) or schedule_states.new(name)


def _write(
    engine: Engine, before: ScheduleRow, after: ScheduleRow, run: NewWorkflow | None = None
) -> None:
    signed = after._replace(writer=engine.token())
    try:
        engine.db.write(schedule_states.fenced(before, signed), *(run.writes() if run else ()))
    except WriteConflict as conflict:
        if not conflict.uncertain or _read(engine, after.slot).writer != signed.writer:
            raise
    alarms = _alarm(engine, after) if after.next_at != before.next_at else []
    engine.send([*(run.messages() if run else ()), *alarms])


def _alarm(engine: Engine, row: ScheduleRow) -> list[Delayed]:
    """A message for a tick that the next sweep would be late for."""
    if row.next_at is None or (wait := row.next_at - engine.clock.now()) >= _SWEEP_PERIOD:
        return []
    return [Delayed(OutboxTask(row.scope, row.slot), wait)]
