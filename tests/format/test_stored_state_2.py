"""Format 2 is frozen too: each shape that it added is read, and its runs go on to their ends."""

import json
from base64 import b64decode
from collections import Counter
from datetime import timedelta

import pytest

from perdure import App, JournalMismatch
from perdure.local import state
from perdure.model import references
from perdure.model.clock import to_datetime
from perdure.store.payloads import is_pointer
from perdure.testing import LocalRuntime, replay
from tests.format import frozen_app_2, write_dump_2
from tests.format.frozen_app_2 import ATTACHMENT, PAUSE_AT, TURNS, World, app, history_at
from tests.format.write_dump_2 import TRACEPARENT

NOTES = json.loads(write_dump_2.NOTES.read_text())
FORK, TICK = NOTES["fork"], "nightly-20270101T0002Z"

# By id: the state in the dump, and the result in the end.
RUNS = {
    "chatting": ("running", TURNS + 1),
    FORK: ("running", TURNS + 1),
    "queued": ("running", TURNS + 1),
    "dictating": ("running", 7),
    "throttled": ("running", "ONE"),
    "paused": ("running", "TWO"),
    "costly": ("running", 2),
    "failed": ("failed", True),
    "resumed": ("running", True),
    "rewinding": ("running", True),
    "order": ("running", ["now", TRACEPARENT]),
    "timed out": ("failed", "now"),
    "succeeded": ("running", "cy: last"),
    "stalled": ("failed", "cy: second"),
    "continued": ("running", "now"),
    "answered": ("running", "this wait"),
    "canceled": ("canceled", "now"),
    "unpublished": ("completed", "quietly"),
    TICK: ("completed", "tick"),
}


@pytest.fixture
def dump():
    return state.parse(write_dump_2.DUMP.read_bytes())


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(frozen_app_2, "world", world := World())
    return world


@pytest.fixture
def runtime(dump, world):
    with LocalRuntime(app, start=to_datetime(dump.saved_at)) as runtime:
        state.restore(dump, runtime.account, runtime.triggers, dump.saved_at)
        yield runtime


def test_what_is_stored_is_shown_as_it_was(runtime):
    client = runtime.client

    assert {id: client.status(id).state for id in RUNS} == {id: RUNS[id][0] for id in RUNS}
    for id in ("chatting", FORK, "queued"):
        steps = [step for step in client.list_steps(id) if step.name == "ask"]
        histories = [[each.model_dump() for each in history_at(turn)] for turn in range(len(steps))]
        assert [step.args["history"] for step in steps] == histories
        assert steps[5].args["attachment"] == ATTACHMENT
    assert [chunk.value for chunk in client.read_stream("chatting").chunks] == [*range(PAUSE_AT)]
    assert client.status("queued").custom_status == {"turn": PAUSE_AT, "draft": ATTACHMENT}
    assert client.status("failed").error.data == {"code": 51}
    assert client.status("timed out").error.type == "WorkflowTimeout"
    assert [client.status(id).unread_events for id in ("failed", "succeeded", "stalled")] == [1] * 3
    assert client.status("paused").in_progress[0].reason == "pool_paused"
    assert client.history("resumed")[0].rerun == [1]
    order = client.status("order")
    family = {"order", order.custom_status, order.in_progress[0].child_id}
    assert {each.id for each in client.list_workflows(tags={"customer": "acme"})} == family
    schedules = {each.name: (each.paused, each.last_run_id) for each in client.schedules()}
    assert schedules == {"nightly": (False, TICK), "paused": (True, None)}
    client.cancel("chatting")
    assert client.fork("chatting", 12, key="once").id == FORK


@pytest.mark.parametrize("messages", ["kept", "lost"])
def test_every_stored_workflow_runs_to_its_end_and_no_step_runs_again(runtime, world, messages):
    client = runtime.client
    if messages == "lost":
        runtime.purge_queues()
    runtime.deploy(app)
    order = client.status("order")
    for id in ("failed", "stalled", "canceled"):
        client.resume(id)
    client.resume("timed out", force=True)  # which forgets its cleanup
    waiting = ("chatting", FORK, "resumed", "rewinding", "timed out", "continued", "canceled")
    for id in (*waiting, order.in_progress[0].child_id):
        client.send_event(id, "go", "now")
    client.options(id="succeeded").send_or_start("session", "message", "", args=[""], key="first")

    runtime.advance(timedelta(days=1))

    results = {id: client.handle(id).result(timeout=0) for id in RUNS}
    assert results == {id: RUNS[id][1] for id in RUNS}
    assert client.status(order.custom_status).result == "passed on now"
    assert client.status("limited").error.type == "WorkflowTimeout"
    assert [chunk.value for chunk in client.stream("dictating")] == ["attempt 1", "attempt 2"]
    assert [chunk.value for chunk in client.stream("chatting")] == [*range(TURNS)]
    ran = Counter(NOTES["ran"] + world.ran)
    assert ran - Counter(ran.keys()) == {"succeeded charge ann": 1}  # in each of two runs
    assert {f"succeeded note {each}" for each in ("first", "slow", "last")} <= ran.keys()
    assert {"stalled note first", "limited note cleanup"} <= ran.keys()
    announced = sorted(label for label in ran if label.startswith("announced"))
    assert announced == ["announced cut off canceled", "announced order completed"]
    ticks = [label.split()[0] for label in ran if label.endswith(("tick", "never"))]
    assert ticks == [TICK, "nightly-20270102T0002Z"]
    published = {each["Detail"]["workflow_id"] for each in runtime.published}
    assert "unpublished" in published
    assert runtime.dead_letters() == []

    client.cleanup_all()
    runtime.run_until_idle()
    left = state.capture(runtime.account, runtime.triggers, 0)
    assert {row["scope"]["S"] for row in left.rows.pop("config")} == {"pools", "schedules"}
    assert (left.rows, left.payloads) == ({"workflows": [], "steps": [], "events": []}, {})


def test_the_exported_journals_replay_and_still_notice_a_change():
    for journal in NOTES["journals"].values():
        replay(app, journal)
    changed = App()
    changed.action(frozen_app_2.ask)

    @changed.workflow
    async def chat(ctx, opening: str, pool: str | None = None) -> None:
        for turn in range(PAUSE_AT):
            await ctx.run("ask", history_at(turn), ATTACHMENT * (turn in (5, 9)))

    assert "args_from" in NOTES["journals"]["chatting"]["steps"][9]
    with pytest.raises(JournalMismatch, match="step 9 was"):
        replay(changed, NOTES["journals"]["chatting"])


def test_the_dump_has_every_kind_of_reference(dump):
    payloads = (b64decode(row["args"]["B"]) for row in dump.rows["steps"] if "args" in row)
    found = list(filter(None, map(references.parse, payloads)))

    assert any(each.base is not None and each.imprint for each in found)
    assert {min(each.results, default=0) < 0 for each in found} == {True, False}
    assert any(is_pointer(each.pieces) for each in found)


def test_attributes_keep_their_names_and_defaults():
    today = list(map(set, write_dump_2.attributes()))

    assert [old for old in NOTES["attributes"] if not any(set(old) <= new for new in today)] == []


def test_the_dump_is_not_overwritten_by_accident():
    with pytest.raises(SystemExit, match="frozen"):
        write_dump_2.main([])
