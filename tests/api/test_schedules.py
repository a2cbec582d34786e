"""Schedules over HTTP."""

import pytest

from perdure import App
from perdure.testing import LocalRuntime

app = App()
app.action(name="export")(lambda: None)
app.schedule("export", "@daily", name="nightly é")
PATH = "/schedules/nightly%20%C3%A9"


@pytest.fixture
def runtime():
    with LocalRuntime(app) as runtime:
        yield runtime


def test_a_schedule_is_paused_resumed_and_triggered(http):
    for verb, is_paused in (("pause", True), ("resume", False)):
        assert http(f"POST {PATH}/{verb}").status == 204
        [listed] = http("GET /schedules").json
        assert (listed["paused"], listed["next_at"] is None) == (is_paused, is_paused)
    for _ in range(2):
        reply = http(f"POST {PATH}/trigger", Idempotency_Key="redo")
        assert (reply.status, reply.json) == (201, {"id": "redo"})
    assert http(f"POST {PATH}/trigger").refusal == (409, "WorkflowStillRunning")
    assert http("POST /schedules/daily/pause").refusal == (404, "ScheduleNotFound")
