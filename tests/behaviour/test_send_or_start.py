"""`send_or_start`: one run for an id at a time, and no event lost between one and the next."""

import asyncio
import contextlib
import os

import pytest

from perdure import (
    Completion,
    Event,
    EventNotFound,
    InvalidArguments,
    InvalidRequest,
    InvalidValue,
    Retry,
    WaitTimeout,
    WorkflowConflict,
    current_step,
)
from tests.behaviour.looking import failure, leftovers, logged

EDIT = Event("edit", str)


@pytest.fixture
def saved():
    return []


@pytest.fixture
def debounce(app, saved, broken):
    @app.action
    def save(owner: str, edits: list[str]) -> None:
        if "save" in broken:
            raise ConnectionError("The store is down.")
        saved.append((owner, edits))

    @app.workflow
    async def debounce(ctx, owner: str = "") -> int:
        edits = [await ctx.wait_for_event(EDIT)]
        with contextlib.suppress(WaitTimeout):
            while True:
                edits.append(await ctx.wait_for_event(EDIT, timeout=10))
        await ctx.run(save, owner, edits)
        return len(edits)

    return debounce


@pytest.fixture
def edit(client, debounce):
    def send(value, owner="", key=None, **options):
        starter = client.options(id="doc", **options)
        return starter.send_or_start(debounce, EDIT, value, args=[owner], key=key)

    return send


def before_the_write(runtime, holds, act):
    """Do `act` just before the first write whose text holds `holds`."""
    pending = [act]

    def intercept(call, proceed):
        is_write = call.operation in ("TransactWriteItems", "UpdateItem")
        if is_write and holds in str(call.params) and pending:
            pending.pop()()
        return proceed()

    runtime.account.interceptors.append(intercept)
    return pending


def test_edits_close_together_are_saved_once_and_a_later_one_gets_a_new_run(runtime, edit, saved):
    for value in "abc":
        handle = edit(value, owner=f"first {value}")
        runtime.advance(5)
    assert handle.result() == 3
    first = handle.status()

    assert edit("d", owner="second").result() == 1

    assert saved == [("first a", ["a", "b", "c"]), ("second", ["d"])]
    (listed,) = runtime.client.list_workflows(name="debounce", state="completed")
    assert (listed.id, listed.args, listed.steps) == ("doc", {"owner": "second"}, 3)
    assert listed.created_at > first.created_at


def test_an_edit_just_before_the_finish_is_written_starts_the_next_run(runtime, edit, saved):
    handle = edit("a")
    waiting = before_the_write(runtime, "finished_at", lambda: edit("b", owner="late"))

    assert handle.result() == 1
    assert not waiting
    assert saved == [("", ["a"]), ("late", ["b"])]
    assert handle.status().unread_events == 0


def test_an_edit_that_read_the_run_before_its_finish_starts_the_next_run(runtime, edit, saved):
    edit("a")
    runtime.run_until_idle()
    waiting = before_the_write(runtime, "letter#", lambda: runtime.advance(60))

    edit("b").result()

    assert not waiting
    assert saved == [("", ["a"]), ("", ["b"])]


@pytest.mark.parametrize("has_completed", [False, True])
def test_two_senders_who_both_find_no_run_start_one(runtime, edit, saved, has_completed):
    if has_completed:
        edit("old").result()
    before_the_write(runtime, "letter#", lambda: edit("a"))

    assert edit("b").result() == 2
    assert saved[has_completed:] == [("", ["a", "b"])]


def test_each_run_has_its_senders_arguments_and_options_and_is_reported(app, runtime, client):
    done = []

    @app.action
    def note(completion: Completion) -> None:
        done.append((completion.context, completion.result))

    @app.workflow
    async def one(ctx, label: str) -> tuple[str, int]:
        return label, await ctx.wait_for_event("job")

    for n in range(3):
        starter = client.options(id="q", on_complete=note, context=(n, b"x"), retry=Retry(2))
        handle = starter.send_or_start(one, "job", n, args={"label": f"run {n}"})

    assert handle.result() == ("run 2", 2)
    runtime.run_until_idle()
    assert done == [((n, b"x"), (f"run {n}", n)) for n in range(3)]
    # Events with the same id and generation are taken for copies.
    assert [event["Detail"]["generation"] for event in runtime.published] == [0, 1, 2]


def test_a_repeated_key_is_delivered_once_whichever_run_had_it(runtime, edit, saved):
    edit("a", key="1")
    edit("a", key="1").result()
    assert edit("a", key="1").status().state == "completed"
    edit("b", key="2")
    edit("a", key="1").result()

    assert saved == [("", ["a"]), ("", ["b"])]


def test_a_failed_run_keeps_them_for_its_resume(runtime, client, edit, saved, broken):
    broken.add("save")
    failure(handle := edit("a"))
    edit("b")
    edit("c")
    runtime.advance(3600)
    assert (handle.status().state, handle.status().unread_events) == ("failed", 2)

    broken.clear()
    client.resume("doc")

    assert handle.result() == 2
    assert saved == [("", ["a"]), ("", ["b", "c"])]


@pytest.mark.parametrize("graceful", [False, True])
def test_a_cancel_starts_nothing_and_the_next_run_has_what_was_unread(
    app, runtime, client, graceful
):
    @app.workflow
    async def slow(ctx):
        await ctx.sleep(60)
        return [await ctx.wait_for_event("job"), await ctx.wait_for_event("job")]

    handle = client.options(id="q").send_or_start(slow, "job", 1)
    runtime.run_until_idle()
    client.cancel("q", graceful)
    runtime.advance(3600)
    assert (handle.status().state, handle.status().unread_events) == ("canceled", 1)

    assert client.options(id="q").send_or_start(slow, "job", 2).result() == [1, 2]


def test_an_event_that_comes_during_a_graceful_cancel_gets_a_new_run(app, runtime, client, do):
    @app.workflow
    async def session(ctx):
        try:
            await ctx.wait_for_event("stop")
            return await ctx.wait_for_event("message")
        except asyncio.CancelledError:
            await ctx.sleep(5)
            raise

    starter = client.options(id="u1")
    starter.start(session)
    client.cancel("u1", graceful=True)
    handle = starter.send_or_start(session, "message", "again")
    runtime.advance(60)
    assert handle.status().state == "running"
    assert [line["state"] for line in logged(runtime, "workflow completed")] == ["canceled"]

    client.cancel("u1", graceful=True)
    runtime.advance(60)
    assert (handle.status().state, handle.status().unread_events) == ("canceled", 1)


def test_a_misspelt_event_does_not_start_runs_for_ever(app, runtime, client, do, ran):
    @app.workflow
    async def deaf(ctx):
        await ctx.run(do, "work")

    handle = client.options(id="q").send_or_start(deaf, "edt")
    runtime.advance(3600)

    assert ran["work"] == 1
    assert (handle.status().state, handle.status().unread_events) == ("completed", 1)
    assert logged(runtime, "events were never awaited")[0]["events"] == ["edt"]


def test_what_was_meant_for_the_old_run_does_not_reach_the_new_one(app, runtime, client):
    @app.workflow
    async def request(ctx) -> tuple[str, str]:
        what = await ctx.wait_for_event("request")
        return what, await ctx.wait_for_event("approval")

    starter = client.options(id="u1")
    handle = starter.send_or_start(request, "request", "small")
    link = client.create_event("u1", "approval")
    for _ in range(102):  # more than one transaction deletes
        client.send_event("u1", "approval", "clicked")
    assert handle.result() == ("small", "clicked")
    assert handle.status().unread_events == 101

    starter.send_or_start(request, "request", "large")
    with pytest.raises(EventNotFound):
        client.send_event(event_id=link, value="stale link")
    client.send_event("u1", "approval", "fresh")

    assert handle.result() == ("large", "fresh")
    assert handle.status().unread_events == 0


def test_a_streams_cursor_leads_on_into_the_next_run(app, client):
    @app.action
    def say(text: str) -> None:
        current_step().stream(text)

    @app.workflow
    async def reply(ctx):
        await ctx.run(say, await ctx.wait_for_event("message"))

    starter = client.options(id="chat")
    (first,) = starter.send_or_start(reply, "message", "one").stream()
    (second,) = starter.send_or_start(reply, "message", "two").stream(after=first.cursor)

    assert (first.value, second.value) == ("one", "two")


def test_they_outlast_continue_as_new(app, client):
    @app.workflow
    async def count(ctx, seen: list[int]):
        if len(seen) < 2:
            await ctx.continue_as_new([*seen, await ctx.wait_for_event("n")])
        return seen

    for n in range(4):
        handle = client.options(id="c").send_or_start(count, "n", n, args=[[]])

    assert handle.result() == [2, 3]


def test_large_values_work_and_cleanup_leaves_nothing(app, runtime, client):
    large = os.urandom(20_000).hex()

    @app.workflow
    async def child(ctx):
        await ctx.sleep(3600)

    @app.workflow
    async def one(ctx, text: str):
        ctx.set_custom_status(text)
        await asyncio.wait([ctx.run_workflow(child)], timeout=1)
        return text + await ctx.wait_for_event("job")

    def send():
        starter = client.options(id="q", context=large)
        return starter.send_or_start(one, "job", large, args=[large])

    send()
    client.send_event("q", "other", large)
    assert send().result() == large * 2
    assert send().result() == large * 2
    runtime.advance(7200)
    assert client.status("q").context == large

    assert client.cleanup("q")
    runtime.advance(7200)
    assert leftovers(runtime) == []


def test_a_new_run_has_its_own_tags_and_the_index_forgets_the_old(runtime, client, edit):
    def tagged(value):
        return [each.id for each in client.list_workflows(tags={"by": value})]

    edit("a", tags={"by": "ada"})
    before_the_write(runtime, "finished_at", lambda: edit("b", tags={"by": "bob"}))
    client.handle("doc").result()
    assert (tagged("ada"), tagged("bob")) == ([], ["doc"])
    edit("c", tags={"by": "cy"}).result()
    assert (tagged("bob"), tagged("cy")) == ([], ["doc"])

    client.cleanup("doc")
    runtime.run_until_idle()
    assert leftovers(runtime) == []


def test_retention_counts_from_the_last_run(runtime, client, edit):
    edit("a", retention=100).result()
    runtime.advance(90)
    edit("b", retention=100).result()
    runtime.advance(90)
    assert client.status("doc").state == "completed"
    runtime.advance(600)
    assert leftovers(runtime) == []


def test_the_async_client_has_it_too(runtime, debounce):
    async def main():
        starter = runtime.async_client.options(id="doc")
        await starter.send_or_start(debounce, EDIT, "a")
        return await (await starter.send_or_start("debounce", "edit", "b")).result()

    assert asyncio.run(main()) == 2


def test_mistakes_are_refused_and_store_nothing(app, runtime, client, debounce, do):
    starter = client.options(id="doc")
    with pytest.raises(InvalidRequest, match=r"options\(id="):
        client.send_or_start(debounce, EDIT, "a")
    with pytest.raises(InvalidRequest, match=r"args=\[value\]"):
        starter.send_or_start(debounce, EDIT, "a", args="ada")
    with pytest.raises(InvalidArguments, match="owner"):
        starter.send_or_start(debounce, EDIT, "a", args=[1])
    with pytest.raises(InvalidValue):
        starter.send_or_start(debounce, EDIT, 1)
    with pytest.raises(InvalidArguments, match="is a step"):
        starter.send_or_start(do, EDIT, "a", args=["x"])
    assert leftovers(runtime) == []


def test_it_replaces_neither_another_workflow_nor_a_child(app, runtime, client, debounce, do):
    @app.workflow
    async def parent(ctx):
        await ctx.run_workflow(debounce)

    client.options(id="doc").start(do, "x").result()
    with pytest.raises(WorkflowConflict, match="a run of do"):
        client.options(id="doc").send_or_start(debounce, EDIT, "a")
    child_id = client.start(parent).status().in_progress[0].child_id
    with pytest.raises(WorkflowConflict, match="is a child"):
        client.options(id=child_id).send_or_start(debounce, EDIT, "a")


@pytest.mark.parametrize("size", [4, 10_000])
@pytest.mark.parametrize("is_unread_at_the_finish", [False, True])
def test_the_next_run_does_not_show_the_last_ones_custom_status(
    app, runtime, client, size, is_unread_at_the_finish
):
    @app.workflow
    async def draft(ctx) -> None:
        ctx.set_custom_status(await ctx.wait_for_event(EDIT))

    text = os.urandom(size).hex()
    client.options(id="doc", context=text).send_or_start(draft, EDIT, text)
    if not is_unread_at_the_finish:
        runtime.run_until_idle()
    handle = client.options(id="doc", run_after=60).send_or_start(draft, EDIT, "second")
    runtime.advance(1)

    assert (handle.status().generation, handle.status().custom_status) == (1, None)
    handle.result()
    assert handle.status().custom_status == "second"
    runtime.advance(7200)
    assert [each for each in leftovers(runtime) if "Key" in each] == []


@pytest.mark.parametrize("unread", [0, 2])
def test_a_retention_that_deletes_unread_events_says_so(runtime, edit, broken, unread):
    broken.add("save")
    failure(edit("a", retention=60))
    for _ in range(unread):
        edit("b")
    runtime.advance(200)

    counts = [line["count"] for line in logged(runtime, "unread events deleted")]
    assert (counts, leftovers(runtime)) == ([unread] if unread else [], [])
