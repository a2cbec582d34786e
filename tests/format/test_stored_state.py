"""Format 1 is frozen: whatever an earlier release left stored, this one carries to its end."""

import json
from datetime import timedelta

import pytest

from perdure import WorkflowCanceled
from perdure.local import state
from perdure.model.clock import to_datetime
from perdure.testing import LocalRuntime
from tests.format import frozen_app, write_dump
from tests.format.frozen_app import SOON, WIDTH, Tally, World, app

# By id: the state in the dump, and the result in the end.
RUNS = {
    "asleep": ("running", timedelta(days=3).total_seconds()),
    "napping": ("running", SOON.total_seconds()),
    "completed": ("completed", 0),
    "created": ("created", 0),
    "scheduled": ("running", 0),
    "waiting": ("running", "now"),
    "woken": ("running", "awake"),
    "canceled": ("canceled", "now"),
    "failed": ("failed", True),
    "rewinding": ("running", True),
    "retrying": ("running", True),
    "orphaned": ("running", True),
    "varied": ("running", [True, True, 51, True, "clicked", "kept"]),
    "fanning": ("running", [number * number for number in range(WIDTH)]),
    "parent": ("running", [0, "now"]),
    "gated": ("running", ["a1", "a2", "b1"]),
    "blocked": ("blocked", "unblocked"),
    "polling": ("running", True),
    "queued": ("running", "late"),
    "continued": ("running", "now"),
    "finishing": ("completed", 4),
}


@pytest.fixture
def dump():
    return state.parse(write_dump.DUMP.read_bytes())


@pytest.mark.parametrize("messages", ["kept", "lost"])
def test_every_stored_workflow_runs_to_its_end_and_no_step_runs_again(dump, messages, monkeypatch):
    before = json.loads(write_dump.RAN.read_text())
    world = World(first_keys=before["first_keys"])
    monkeypatch.setattr(frozen_app, "world", world)
    with LocalRuntime(app, start=to_datetime(dump.saved_at)) as runtime:
        client = runtime.client
        state.restore(dump, runtime.account, runtime.triggers, dump.saved_at)
        if messages == "lost":
            runtime.purge_queues()
        runtime.deploy(app)
        assert {id: client.status(id).state for id in RUNS} == {id: RUNS[id][0] for id in RUNS}
        assert client.status("failed").error.message == "It is down."
        assert [entry.error.type for entry in client.history("failed")] == ["ConnectionError"]

        client.configure("wide", max_parallelism=5)
        client.begin("created")
        client.resume("failed")
        client.resume("canceled")
        child = client.status("parent").in_progress[0].child_id
        for id in ("waiting", "canceled", "continued", child):
            client.send_event(id, "go", "now")
        client.send_event(event_id=client.status("varied").in_progress[0].event_id, value="clicked")
        client.send_event("varied", "early", "a repeat", key="once")
        runtime.advance(timedelta(days=4))

        results = {id: client.handle(id).result(timeout=0) for id in RUNS}
        expected = {id: RUNS[id][1] for id in RUNS}
        if messages == "lost":  # the sweeper stands in for the alarm, a little late
            expected["napping"] = pytest.approx(SOON.total_seconds() + 60, abs=60)
        assert results == expected
        with pytest.raises(WorkflowCanceled):
            client.handle("canceling").result(timeout=0)
        ran = before["ran"] + world.ran
        assert sorted(ran) == sorted(set(ran))
        assert "canceling note cleanup" in world.ran
        tallies = {tally.id: tally.count for tally in Tally.scan()}
        assert tallies == {"completed 0.0 None": 1, "finishing 4 ours": 1}
        assert runtime.dead_letters() == []
        assert [entry for entry in runtime.logs if entry["level"] == "ERROR"] == []

        client.cleanup_all()
        runtime.run_until_idle()
        left = state.capture(runtime.account, runtime.triggers, dump.saved_at)
        assert {row["scope"]["S"] for row in left.rows.pop("config")} == {"pools"}
        assert (left.rows, left.payloads) == ({"workflows": [], "steps": [], "events": []}, {})


def test_the_dump_has_every_kind_of_row_and_message(dump):
    def kinds(table, attribute):
        return {row[attribute]["S"].split("#")[0] for row in dump.rows[table] if attribute in row}

    sent = {json.loads(each.body)["kind"] for queue in dump.queues.values() for each in queue}
    assert sent == {"Wake", "Work", "Marker", "Alarm", "Chore", "Purge", "Sweep"}
    steps = {"action", "query", "sleep", "event", "workflow", "marker"}
    assert kinds("steps", "kind") >= steps
    assert kinds("steps", "state") == {"pending", "running", "completed", "failed"}
    assert kinds("config", "scope") >= {"pools", "gate", "finish", "retired", "spill"}
    assert len(kinds("events", "slot")) == 4
    assert any("held_by" in row for row in dump.rows["steps"])
    # A launch, a rewind's plan, and two pages of an order log.
    assert {int(row["number"]["N"]) for row in dump.rows["steps"]} >= {-1, -2, -10, -11}
    assert len(dump.payloads) >= 3


def test_the_dump_is_not_overwritten_by_accident():
    with pytest.raises(SystemExit, match="frozen"):
        write_dump.main([])
