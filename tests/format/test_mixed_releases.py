"""During a deploy, or after a rollback, the first release's own code meets format 2."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from perdure.model.clock import HOUR
from tests.format import frozen_app_2, mixed_app, write_dump_2
from tests.format.mixed_app import WORKFLOWS, deployment, say_go, start_all

RELEASE = "2d3bbf6"
ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(not os.environ.get("TEST_RELEASES"), reason="make test-releases")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Has the release do an act on a state. Gives the new state, and the steps that it ran."""
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", RELEASE, "shared", "functions"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"This checkout's history lacks the first release, {RELEASE}. Fetch all of it.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    path = os.pathsep.join(str(folder / name) for name in ("shared", "functions"))
    with subprocess.Popen(
        [sys.executable, mixed_app.__file__],
        env={**os.environ, "PYTHONPATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def act(name, saved):
            print(json.dumps([name, saved]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield act


def of_format_2(saved, but=""):
    tables = json.loads(saved)["rows"].values()
    rows = (row for table in tables for row in table if row.get("format") == {"N": "2"})
    return sorted(json.dumps({**row, but: None}, sort_keys=True) for row in rows)


@pytest.mark.parametrize("updated_first", ["replay", "step"])
def test_the_release_refuses_what_it_would_misread_and_nothing_is_lost(release, updated_first):
    saved, _ = release("begin", None)  # which leaves each run's first steps in their queues
    mixed_app.ran.clear()
    with deployment(saved) as (runtime, save):
        for trigger in runtime.triggers:
            trigger.enabled = trigger.queue.function == updated_first
        start_all(runtime.client, "new")
        if updated_first == "replay":
            say_go(runtime.client, "old")
        runtime.run_until_idle()
        mixed = save()

    served, ran = release("serve", mixed)

    assert of_format_2(served) == of_format_2(mixed) != []
    assert [label for label in ran if label.startswith("new")] == []
    with deployment(served) as (runtime, _):
        client = runtime.client
        assert list(client.list_workflows(state="blocked")) == []
        runtime.deploy(mixed_app.app)
        say_go(client, "old")
        say_go(client, "new")
        runtime.advance(30 * 60)
        ids = [f"{age} {name}" for age in ("old", "new") for name in WORKFLOWS]
        assert {id: client.status(id).result for id in ids} == dict.fromkeys(ids, 4)
    assert Counter(Counter(ran + mixed_app.ran).values()) == {1: 2 * 10 + 1}


def test_the_release_takes_no_turn_of_a_run_that_todays_code_has_resumed(release):
    saved, _ = release("begin", None)
    with deployment(saved) as (runtime, save):
        for trigger in runtime.triggers:
            trigger.enabled = trigger.queue.function != "step"
        start_all(runtime.client, "new")
        runtime.client.cancel("old parent")
        runtime.client.resume("old parent")
        runtime.run_until_idle()
        mixed = save()

    served, _ = release("serve", mixed)

    with deployment(served) as (runtime, _):
        assert runtime.client.status("old parent").steps == 1
        assert runtime.client.handle("old parent").result() == 4


def test_the_release_drops_no_event_of_send_or_start_that_came_to_a_run_of_its_own(release):
    saved, _ = release("begin sessions", None)
    with deployment(saved) as (runtime, save):
        for id, workflow in (("over", "nap"), ("napping", "nap"), ("closing", "session")):
            runtime.client.options(id=id).send_or_start(workflow, "go", f"for {id}", args=[0])
        mixed = save()

    served, ran = release("idle", mixed)

    assert (of_format_2(served), ran) == (of_format_2(mixed), [])
    with deployment(served) as (runtime, _):
        client = runtime.client
        runtime.advance(30 * 60)
        # The release has claimed the step that it had queued, and could not run it.
        assert client.status("closing").error.type == "StepLost"
        client.resume("closing")
        for id in ("over", "napping", "closing"):
            assert client.handle(id).result(timeout=60) == f"for {id}"


def test_tags_timeouts_and_detached_runs_outlast_a_rollback(release):
    with deployment(None) as (runtime, save):
        client = runtime.client
        client.options(id="delegate", tags={"team": "a"}).start("delegate")
        client.options(id="limited", timeout=120).start("nap", 0)
        runtime.run_until_idle()
        client.send_event("delegate", "go")
        mixed = save()

    served, _ = release("idle", mixed)

    assert of_format_2(served) == of_format_2(mixed)
    with deployment(served) as (runtime, _):
        client = runtime.client
        runtime.advance(30 * 60)
        other = client.status("delegate").result
        assert client.status(other).result == "delegated"
        tagged = client.list_workflows(tags={"team": "a"})
        assert {each.id for each in tagged} == {"delegate", other}
        assert client.status("limited").error.type == "WorkflowTimeout"


def test_the_release_leaves_the_dump_of_format_2_whole_though_all_of_it_is_overdue(release):
    dump = json.loads(write_dump_2.DUMP.read_text())
    overdue = json.dumps({**dump, "saved_at": dump["saved_at"] + 2 * 24 * HOUR})

    served, ran = release("idle", overdue)

    # A pool's limiter is shared, so the release lets waiting steps in. It does not claim them.
    assert (of_format_2(served, "sent_at"), ran) == (of_format_2(overdue, "sent_at"), [])
    assert json.loads(served)["payloads"] == dump["payloads"]
    with deployment(served, frozen_app_2.app) as (runtime, _):
        runtime.advance(4 * 60 * 60)
        steps = runtime.client.list_steps("costly")
        assert [(step.result, step.attempts) for step in steps][-2:] == [("b", 1), ("c", 1)]
        latest = [each.last_run_id for each in runtime.client.schedules()]
        assert latest == ["nightly-20270103T0002Z", None]
