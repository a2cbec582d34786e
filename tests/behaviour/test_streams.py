"""A run's stream: what its steps write, and what readers see through retries and rewinds."""

import asyncio
import json
import threading
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from perdure import InvalidRequest, Retry, WorkflowNotFound, current_step
from perdure.local.gateway import http_event
from perdure.sdk.outline import Outline
from tests.behaviour.looking import failure, leftovers
from tests.behaviour.streaming import read, said, values


@pytest.fixture
def runtime_options():
    """Once is enough: no cache holds any of a stream."""
    return {"record_calls": True}


@pytest.fixture
def say(app, broken):
    @app.action
    def say(text: str) -> str:
        for word in text.split():
            current_step().stream(word)
        if text in broken:
            raise ConnectionError("The model hung up.")
        return text

    return say


@pytest.fixture
def talk(app, say):
    @app.workflow
    async def talk(ctx):
        await ctx.run(say, "one two")
        await ctx.run(say, "three four")

    return talk


def test_a_reader_gets_each_value_in_order_with_its_step(client, talk):
    handle = client.start(talk)
    assert client.read_stream(handle.id).finished is False

    handle.result()

    assert said(client, handle.id) == [
        (0, 1, "one"),
        (0, 1, "two"),
        (1, 1, "three"),
        (1, 1, "four"),
    ]
    assert {chunk.step_name for chunk in read(client, handle.id)} == {"say"}
    assert client.read_stream(handle.id).finished is True


def test_a_reader_goes_on_from_any_cursor(client, talk):
    handle = client.start(talk)
    handle.result()
    chunks = read(client, handle.id)

    for count, chunk in enumerate(chunks, 1):
        assert read(client, handle.id, chunk.cursor) == chunks[count:]
    first = client.read_stream(handle.id, limit=3)
    assert (first.chunks, first.has_more, first.finished) == (chunks[:3], True, False)
    assert client.read_stream(handle.id, chunks[-1].cursor).cursor == chunks[-1].cursor


def test_a_cursor_of_another_run_with_the_same_id_is_refused(client, say):
    client.options(id="chat").start(say, "old").result()
    cursor = client.read_stream("chat").cursor
    client.cleanup("chat")
    client.options(id="chat").start(say, "new words").result()

    with pytest.raises(InvalidRequest, match="not from the stream of workflow 'chat'"):
        client.read_stream("chat", cursor)
    assert values(client, "chat") == ["new", "words"]


def test_values_are_read_as_they_were_when_streamed(app, client):
    sent = [None, "", 0, b"\xff", "\ud83d", Decimal("1.10"), datetime(2030, 1, 1, tzinfo=UTC)]
    sent += [{"$perdure": "noted"}, (1, 2)]

    @app.action
    async def emit() -> None:
        growing = []
        for value in sent:
            growing.append(value)
            current_step().stream(growing)

    handle = client.start(emit)
    handle.result()

    assert values(client, handle.id) == [sent[:count] for count in range(1, len(sent) + 1)]


def test_a_token_is_stored_while_the_step_is_quiet_and_never_by_the_steps_thread(app, runtime):
    stored, writers = threading.Semaphore(0), set()

    def watch(call, proceed):
        reply = proceed()
        if "values" in call.params.get("Item", ()):
            writers.add(threading.current_thread())
            stored.release()
        return reply

    @app.action
    async def think() -> list[list[str]]:
        step, seen = current_step(), []
        for word in ("well", "then"):
            step.stream(word)
            assert await asyncio.to_thread(stored.acquire, timeout=120)
            seen.append(values(runtime.client, step.workflow_id))
        assert threading.current_thread() not in writers
        return seen

    runtime.account.interceptors.append(watch)

    assert runtime.client.start(think).result() == [["well"], ["well", "then"]]
    assert not any(thread.is_alive() for thread in writers)


def test_a_failed_attempts_chunks_stay_and_the_next_has_another_number(app, client):
    @app.action(retry=Retry(max_attempts=3))
    def flaky() -> None:
        step = current_step()
        if step.attempt != 2:
            step.stream("hello")
        if step.attempt < 3:
            raise ConnectionError

    handle = client.start(flaky)
    handle.result()

    assert said(client, handle.id) == [(0, 1, "hello"), (0, 3, "hello")]


def test_after_a_resume_the_attempt_changes_and_a_cursor_still_holds(client, talk, outage):
    handle = outage(talk, "three four")
    before = client.read_stream(handle.id)
    assert (len(before.chunks), before.finished) == (4, True)

    client.resume(handle.id)
    handle.result()

    assert said(client, handle.id, before.cursor) == [(1, 2, "three"), (1, 2, "four")]
    assert read(client, handle.id)[:4] == before.chunks


def test_a_restart_appends_and_a_fork_has_only_what_it_runs(client, talk):
    handle = client.start(talk)
    handle.result()
    cursor = client.read_stream(handle.id).cursor

    fork = client.fork(handle.id, from_step=1)
    fork.result()
    client.restart(handle.id, from_step=1)
    handle.result()

    assert said(client, fork.id) == [(1, 1, "three"), (1, 1, "four")]
    assert said(client, handle.id, cursor) == [(1, 2, "three"), (1, 2, "four")]


def test_the_stream_goes_on_through_continue_as_new(app, client, say):
    @app.workflow
    async def chat(ctx, lines: list[str]):
        await ctx.run(say, lines[0])
        if lines[1:]:
            await ctx.continue_as_new(lines[1:])

    handle = client.start(chat, ["a", "b", "c"])
    handle.result()

    assert said(client, handle.id) == [(0, 1, "a"), (0, 2, "b"), (0, 3, "c")]


def test_a_child_has_its_own_stream(app, client, say, talk):
    @app.workflow
    async def parent(ctx):
        await ctx.run_workflow(talk)
        await ctx.run(say, "done")

    handle = client.start(parent)
    handle.result()

    assert values(client, handle.id) == ["done"]
    assert len(read(client, client.list_steps(handle.id).items[0].child_id)) == 4


@pytest.mark.parametrize("way", ["cleanup", "retention"])
def test_the_stream_is_deleted_with_its_run(runtime, client, talk, way):
    handle = client.options(retention=60).start(talk)
    handle.result()
    assert len(read(client, handle.id)) == 4

    if way == "cleanup":
        client.cleanup(handle.id)
    else:
        runtime.advance(180)

    with pytest.raises(WorkflowNotFound):
        client.read_stream(handle.id)
    assert leftovers(runtime) == []


def test_output_past_a_limit_is_dropped_with_a_notice_and_the_step_completes(app, client):
    @app.action
    def verbose() -> str:
        for value in ["before", "x" * 300_000, "after", *["y" * 200_000] * 50, "too late"]:
            current_step().stream(value)
        return "paid for"

    handle = client.start(verbose)

    assert handle.result() == "paid for"
    first, large, second, *rest, last = read(client, handle.id)
    assert (first.value, large.value, second.value) == ("before", None, "after")
    assert "300,002 bytes was over the limit of 256 KB" in large.dropped
    assert [(len(chunk.value), chunk.dropped) for chunk in rest] == [(200_000, None)] * 40
    assert last.dropped == "The attempt streamed more than 8 MB."


def test_a_value_that_cannot_be_stored_is_refused_at_the_call(app, client):
    @app.action
    def careless() -> None:
        current_step().stream(object())

    assert "The streamed value" in failure(client.start(careless)).message


def test_a_step_that_streams_nothing_touches_no_stream(runtime, do):
    runtime.client.start(do, "quiet").result()

    assert [call for call in runtime.calls if "stream#" in str(call.params)] == []


def test_iterating_runs_the_workflow_and_ends_with_it(app, client, say):
    @app.workflow
    async def reviewed(ctx):
        await ctx.run(say, "draft")
        await ctx.wait_for_event("approval")
        await ctx.sleep(3600)
        await ctx.run(say, "sent")

    handle = client.start(reviewed)
    chunks = client.stream(handle.id)

    assert next(chunks).value == "draft"
    client.send_event(handle.id, "approval")
    assert [chunk.value for chunk in chunks] == ["sent"]
    assert handle.status().state == "completed"


def test_the_http_api_reads_by_cursor_without_loading_the_app(app, runtime, talk):
    runtime.client.options(id="talk").start(talk).result()
    runtime.functions.deploy(Outline.of(app, "absent:app"))

    def get(query):
        response = runtime.http(http_event("GET", f"/workflows/talk/stream?{query}", b"", {}))
        return json.loads(response["body"])

    first = get("limit=3")
    rest = get(f"after={first['cursor']}")

    assert [chunk["value"] for chunk in first["chunks"]] == ["one", "two", "three"]
    last = {"cursor": rest["cursor"], "step": 1, "attempt": 1, "value": "four", "step_name": "say"}
    assert rest == {"chunks": [last], "cursor": last["cursor"], "has_more": False, "finished": True}
