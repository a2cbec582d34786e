"""`perdure schedule`."""

from datetime import UTC, datetime, timedelta

import pytest

from perdure import App, Context
from perdure.testing import LocalRuntime

app = App()


@app.workflow
async def report(ctx: Context) -> None:
    await ctx.wait_for_event("done")


app.schedule(report, "0 3 * * *", name="[b]nightly", timezone="Asia/Tokyo")


@pytest.fixture
def runtime():
    with LocalRuntime(app, start=datetime(2027, 1, 1, tzinfo=UTC)) as runtime:
        yield runtime


def test_a_schedule_is_listed_paused_resumed_and_triggered(perdure, runtime):
    assert "paused" in perdure("schedule", "[b]nightly", "--pause").out
    assert "2027-01-01 18:00:00Z" in perdure("schedule", "[b]nightly", "--resume").out
    id = perdure("schedule", "[b]nightly", "--trigger", "--json").json["id"]
    runtime.advance(timedelta(days=2))
    assert f"[b]nightly skipped 2 ticks, since {id}" in perdure("schedule").out
    [listed] = perdure("schedule", "--json").json
    assert (listed["timezone"], listed["last_run_id"]) == ("Asia/Tokyo", id)
    refused = perdure("schedule", "[b]nightly", "--trigger")
    assert refused.code == 4
    assert "allows no overlap" in refused.err


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["daily"], 3, "It has: [b]nightly"),
        (["daily", "--pause"], 3, "It has: [b]nightly"),
        (["--trigger"], 2, "Name one"),
        (["[b]nightly", "--pause", "--trigger"], 2, "only one"),
        (["[b]nightly", "--watch"], 2, "--trigger"),
    ],
)
def test_a_mistake_changes_nothing(perdure, runtime, words, code, message):
    ran = perdure("schedule", *words)
    assert (ran.code, message in ran.err) == (code, True)
    assert [(each.paused, each.last_run_id) for each in runtime.client.schedules()] == [
        (False, None)
    ]
