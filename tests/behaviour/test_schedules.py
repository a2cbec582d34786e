"""A schedule starts one run for each tick, whatever happens to messages, runs and releases."""

import asyncio
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from botocore.exceptions import ReadTimeoutError

from perdure import (
    App,
    Context,
    InvalidRequest,
    ScheduleNotFound,
    ScheduleStatus,
    Unavailable,
    WaitTimeout,
    WorkflowStillRunning,
    current_step,
)
from perdure.local import virtual_time
from tests.behaviour.looking import die_at, logged

START = datetime(2027, 1, 1, tzinfo=UTC)
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
NIGHTLY = "0 3 * * *"


@dataclass
class Region:
    name: str
    since: date


@pytest.fixture
def runs():
    """When each run of `report` began."""
    return []


@pytest.fixture
def release(runs):
    def build(cron=None, **options):
        app = App()

        @app.action
        def note(began: datetime) -> None:
            runs.append(f"{began:%d %H:%M:%S}".removesuffix(":00"))

        @app.workflow
        async def report(ctx: Context, waits: bool = False) -> None:
            await ctx.run(note, ctx.now())
            if waits:
                await ctx.wait_for_event("done")

        if cron is not None:
            app.schedule(report, cron, **options)
        return app

    return build


@pytest.fixture
def deployed(launch, release):
    return lambda *cron, **options: launch(release(*cron, **options), start=START)


def go_down(runtime, duration):
    """No function runs, while the clock does."""
    runtime.run_until_idle()
    clock = runtime._parts.clock
    clock.move_to(clock.now() + duration // timedelta(milliseconds=1))


def is_the_tick(call):
    return (call.function, call.operation) == ("complete", "TransactWriteItems")


def test_a_nightly_job_is_tested_by_advancing_the_clock(deployed, runs):
    runtime = deployed(NIGHTLY, timezone="Europe/Paris")
    assert runtime.client.schedules()[0].next_at == START + 2 * HOUR
    runtime.advance(2 * HOUR - timedelta(seconds=1))
    assert runs == []
    runtime.advance(2 * DAY + timedelta(seconds=1))
    assert runs == ["01 02:00", "02 02:00", "03 02:00"]
    last = "report-20270103T0200Z"
    assert runtime.client.status(last).state == "completed"
    assert runtime.client.schedules() == [
        ScheduleStatus(
            *("report", "report", NIGHTLY, "Europe/Paris", "skip", False),
            *(runtime.now() + DAY, last, runtime.now(), 0),
        )
    ]


@pytest.mark.parametrize(
    ("day", "cron", "expected"),
    [
        (datetime(2021, 3, 13, tzinfo=UTC), "30 2 * * *", ["13 07:30", "14 07:00", "15 06:30"]),
        (datetime(2021, 11, 6, tzinfo=UTC), "30 1 * * *", ["06 05:30", "07 05:30", "08 06:30"]),
    ],
)
def test_a_skipped_or_repeated_local_time_runs_once(launch, release, runs, day, cron, expected):
    launch(release(cron, timezone="America/New_York"), start=day).advance(3 * DAY)
    assert runs == expected


def test_arguments_keep_their_types_and_a_step_can_be_scheduled(app, runtime):
    seen, large = [], random.Random(0).randbytes(30_000)

    @app.action
    def export(region: Region, data: bytes = b"") -> None:
        seen.append((region, data))

    region = Region("eu", date(2020, 2, 29))
    app.schedule(export, "@daily", args=[region])
    app.schedule("export", "@daily", name="large", args={"region": region, "data": large})
    runtime.advance(DAY)
    assert sorted(seen, key=lambda each: each[1]) == [(region, b""), (region, large)]


def test_runs_start_on_the_minute_wherever_in_it_the_sweeps_fall(deployed, runs):
    runtime = deployed("* * * * *")
    for _ in range(3):
        go_down(runtime, timedelta(seconds=20))
        runtime.sweep()
        go_down(runtime, timedelta(seconds=40))
        runtime.run_until_idle()
    assert runs == ["01 00:01", "01 00:02", "01 00:03"]


def test_duplicates_and_sweeps_after_the_run_is_deleted_start_nothing(launch, release, runs):
    runtime = launch(release(NIGHTLY, retention=0), start=START, duplicate_messages=True)
    go_down(runtime, 3 * HOUR)
    for _ in range(3):
        runtime.sweep()
        runtime.sweep()
        runtime.advance(MINUTE)
    assert runs == ["01 03:00"]
    assert runtime.client.list_workflows().items == []


def test_a_stalled_invocation_does_not_repeat_a_tick_whose_run_has_come_and_gone(deployed, runs):
    runtime = deployed(NIGHTLY)

    def overtake(call, proceed):
        if is_the_tick(call):
            runtime.account.interceptors.remove(overtake)
            runtime.sweep()
            runtime.run_until_idle()
            assert runtime.client.cleanup("report-20270101T0300Z")
        return proceed()

    runtime.account.interceptors.append(overtake)
    runtime.advance(4 * HOUR)
    assert runs == ["01 03:00"]
    assert runtime.client.list_workflows().items == []


@pytest.mark.parametrize("operation", ["TransactWriteItems", "SendMessageBatch"])
def test_a_death_before_or_after_the_tick_is_stored_costs_a_minute(deployed, runs, operation):
    runtime = deployed(NIGHTLY)
    runtime.run_until_idle()
    died = die_at(runtime, lambda call: (call.function, call.operation) == ("complete", operation))
    runtime.advance(4 * HOUR)
    assert died
    assert runs == ["01 03:01"]


def test_a_write_whose_answer_is_lost_starts_one_run(deployed, runs):
    runtime, lost = deployed(NIGHTLY, overlap="allow"), set()

    def lose_answer(call, proceed):
        reply = proceed()
        is_first = call.function in ("complete", "invoke") and call.function not in lost
        if call.operation == "TransactWriteItems" and is_first:
            lost.add(call.function)
            raise ReadTimeoutError(endpoint_url="dynamodb")
        return reply

    runtime.account.interceptors.append(lose_answer)
    runtime.client.trigger_schedule("report")
    runtime.advance(4 * HOUR)
    assert (runs, len(lost)) == (["01 00:00", "01 03:00"], 2)


def test_after_downtime_only_the_latest_missed_tick_runs(deployed, runs):
    runtime = deployed(NIGHTLY, overlap="allow")
    go_down(runtime, 5 * DAY)
    assert runtime.client.schedules()[0].next_at == START + 4 * DAY + 3 * HOUR
    runtime.advance(4 * HOUR)
    assert runs == ["06 00:01", "06 03:00"]
    ids = [each.id for each in runtime.client.list_workflows()]
    assert ids == ["report-20270105T0300Z", "report-20270106T0300Z"]


def test_ticks_are_skipped_while_the_last_run_is_unfinished(deployed, runs):
    runtime = deployed("@hourly", args=[True])
    runtime.advance(3 * HOUR)
    [schedule] = runtime.client.schedules()
    assert (runs, schedule.skipped, len(logged(runtime, "tick skipped"))) == (["01 01:00"], 2, 2)
    with pytest.raises(WorkflowStillRunning, match=schedule.last_run_id):
        runtime.client.trigger_schedule("report")
    runtime.client.send_event(schedule.last_run_id, "done")
    runtime.advance(HOUR)
    assert (runs, runtime.client.schedules()[0].skipped) == (["01 01:00", "01 04:00"], 0)


def test_a_timeout_keeps_a_hung_run_from_holding_the_schedule_up(deployed):
    runtime = deployed("@hourly", args=[True], timeout=30 * MINUTE, tags={"job": "report"})
    runtime.advance(2 * HOUR)
    listed = runtime.client.list_workflows(tags={"job": "report"})
    assert [each.state for each in listed] == ["failed", "running"]


def test_overlap_can_be_allowed(deployed, runs):
    deployed("@hourly", args=[True], overlap="allow").advance(2 * HOUR)
    assert runs == ["01 01:00", "01 02:00"]


def test_a_users_own_run_under_a_ticks_id_costs_no_tick(deployed, runs):
    runtime = deployed("@hourly")
    runtime.client.options(id="report-20270101T0100Z").start("report", True)
    runtime.advance(HOUR)
    last = runtime.client.schedules()[0].last_run_id
    assert runtime.client.cleanup(last)
    runtime.client.options(id=last).start("report", True)
    runtime.advance(HOUR)
    assert runs == ["01 00:00", "01 01:00", "01 01:00", "01 02:00"]


def test_a_pause_outlives_deploys_and_its_ticks_never_run(deployed, release, runs):
    runtime = deployed(NIGHTLY)
    runtime.client.pause_schedule("report")
    for app in (release(), release("0 5 * * *")):
        runtime.deploy(app)
        runtime.advance(DAY)
    [paused] = runtime.client.schedules()
    assert (paused.paused, paused.next_at, runs) == (True, None, [])
    runtime.client.resume_schedule("report")
    go_down(runtime, 5 * HOUR)
    runtime.client.resume_schedule("report")  # must not drop the tick that is due
    runtime.advance(HOUR)
    assert runs == ["03 05:01"]


def test_a_trigger_runs_at_once_and_leaves_the_ticks_alone(deployed, runs):
    runtime = deployed(NIGHTLY)
    client = runtime.client
    client.trigger_schedule("report").result()
    runtime.advance(3 * HOUR)
    client.pause_schedule("report")
    for _ in range(2):
        assert client.trigger_schedule("report", id="redo").id == "redo"
    runtime.advance(DAY)
    assert runs == ["01 00:00", "01 03:00", "01 03:00"]
    with pytest.raises(InvalidRequest, match="Perdure's own"):
        client.trigger_schedule("report", id="on_complete:x")


def test_an_unknown_name_is_refused(deployed):
    client = deployed(NIGHTLY).client
    for operation in (client.pause_schedule, client.resume_schedule, client.trigger_schedule):
        with pytest.raises(ScheduleNotFound, match=r"'reprot'\. It has: report"):
            operation("reprot")


def test_a_removed_schedule_stops_and_counts_afresh_after_a_rollback(deployed, release, runs):
    runtime = deployed(NIGHTLY)
    runtime.advance(4 * HOUR)
    runtime.deploy(release())
    runtime.advance(3 * DAY)
    assert runtime.client.schedules() == []
    assert len(logged(runtime, "schedule removed")) == 1
    runtime.deploy(release(NIGHTLY))
    runtime.advance(DAY)
    assert runs == ["01 03:00", "05 03:00"]


def test_an_older_release_that_lacks_the_schedule_leaves_its_tick(deployed, release, runs):
    runtime = deployed(NIGHTLY)
    go_down(runtime, 3 * HOUR)
    runtime.sweep()
    runtime.deploy(release())
    runtime.advance(5 * MINUTE)
    runtime.deploy(release(NIGHTLY))
    runtime.run_until_idle()
    assert runs == ["01 03:05"]


def test_a_new_expression_counts_from_its_deploy(deployed, release, runs):
    runtime = deployed(NIGHTLY)
    runtime.advance(2 * HOUR)
    runtime.deploy(release("0 1,4 * * *"))
    runtime.advance(DAY)
    assert runs == ["01 04:00", "02 01:00"]


@pytest.mark.parametrize(("rules", "at"), [("Etc/GMT-2", "01 01:00"), ("UTC", "01 03:00")])
def test_a_zones_new_rules_move_the_next_tick(deployed, runs, monkeypatch, rules, at):
    runtime = deployed(NIGHTLY, timezone="Europe/Paris")
    runtime.run_until_idle()
    monkeypatch.setattr("tzdata.IANA_VERSION", "next")
    monkeypatch.setattr("perdure.sdk.cron._zone", lambda _: ZoneInfo(rules))
    runtime.deploy(runtime.app)
    runtime.advance(DAY)
    assert runs == [at]


def test_a_schedule_that_only_synth_saw_says_so(deployed):
    runtime = deployed(NIGHTLY)
    runtime.app.run_templates.clear()
    with pytest.raises(Unavailable, match="had the schedule 'report' at synth"):
        runtime.client.trigger_schedule("report")


def test_releases_that_take_turns_start_a_tick_that_they_share_once(deployed, release, runs):
    runtime = deployed(NIGHTLY)
    go_down(runtime, 3 * HOUR)
    for cron in ("0 3,4 * * *", NIGHTLY) * 2:
        runtime.deploy(release(cron))
        runtime.run_until_idle()
    assert runs == ["01 03:00"]


def test_ticks_alone_do_not_keep_a_wait_going(deployed, runs):
    runtime = deployed("* * * * *")
    handle = runtime.client.start("report", True)
    with pytest.raises(WaitTimeout):
        handle.result()
    assert runtime.now() == START
    with pytest.raises(WaitTimeout):
        handle.result(timeout=2 * MINUTE)
    assert runs == ["01 00:00", "01 00:01", "01 00:02"]


def test_nor_do_runs_that_always_leave_something_due(deployed, monkeypatch):
    monkeypatch.setattr(virtual_time, "ROUND", 3)
    runtime = deployed("@hourly", retention=DAY)
    runtime.advance(HOUR)
    with pytest.raises(WaitTimeout):
        runtime.client.start("report", True).result()
    assert runtime.now() < START + 10 * HOUR


@pytest.mark.parametrize("delay", [None, 9 * HOUR])
def test_a_wait_outlasts_the_ticks_before_a_timer(deployed, runs, monkeypatch, delay):
    monkeypatch.setattr(virtual_time, "ROUND", 3)
    runtime = deployed("@hourly")

    @runtime.app.workflow
    async def trial(ctx: Context, is_child: bool = False) -> None:
        await (ctx.sleep(9 * HOUR) if is_child else ctx.run_workflow(trial, True))

    runtime.client.options(run_after=delay).start(trial).result()
    assert len(runs) == (9 if delay is None else 18)


def test_an_awaited_wait_with_a_timeout_sees_what_a_tick_does(deployed):
    runtime = deployed()

    @runtime.app.action
    def nudge() -> None:
        current_step().client.send_event("waiting", "done")

    runtime.app.schedule(nudge, "* * * * *")

    async def main():
        client = runtime.async_client
        await client.pause_schedule("nudge")
        await client.resume_schedule("nudge")
        assert [each.paused for each in await client.schedules()] == [False]
        handle = await client.options(id="waiting").start("report", True)
        runtime.advance(timedelta(seconds=59))
        await handle.result(timeout=1)
        return await (await client.trigger_schedule("nudge")).status()

    assert asyncio.run(main()).name == "nudge"


def test_only_an_app_with_schedules_reads_them(deployed, release):
    runtime = deployed()

    def calls_of_a_sweep():
        runtime.run_until_idle()
        runtime.calls.clear()
        runtime.sweep()
        runtime.run_until_idle()
        return [call for call in runtime.calls if "schedules" in str(call.params)]

    assert calls_of_a_sweep() == []
    runtime.deploy(release(NIGHTLY))
    assert [(call.function, call.operation) for call in calls_of_a_sweep()] == [("sweep", "Query")]
