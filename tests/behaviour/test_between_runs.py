"""`ctx.start_workflow` and `ctx.send_event`: each happens once, whatever becomes of the caller."""

import asyncio
from dataclasses import dataclass, field
from datetime import date
from uuid import UUID, uuid4

import pytest

from perdure import App, Event, InvalidArguments, WorkflowFailed, WorkflowNotFound
from perdure.testing import replay
from tests.behaviour.looking import die_at, failure, logged, summary


@dataclass
class Parcel:
    due: date
    sizes: tuple[int, ...] = ()
    id: UUID = field(default_factory=uuid4)


SHIPPED = Event("shipped", Parcel)


@pytest.fixture
def listener(app):
    @app.workflow
    async def listener(ctx, label: str = "") -> Parcel:
        return await ctx.wait_for_event(SHIPPED)

    return listener


def runs_of(client, name):
    return [each.id for each in client.list_workflows(name, limit=1000)]


def test_the_started_run_outlives_its_starter(app, runtime, client, listener):
    @app.workflow
    async def starter(ctx) -> str:
        id = await ctx.start_workflow(listener, "a")
        await ctx.sleep(60)
        return id

    first = client.options(tags={"customer": "acme"}, limit_key="acme").start(starter)
    id = first.result()
    second = client.start(starter)
    client.cancel(second.id)
    assert summary(client, first.id)[0] == ("start:listener", "completed")
    assert replay(app, client.export(first.id)) is None
    client.cleanup(first.id)
    client.cleanup(second.id)
    runtime.advance(3600)

    status = client.status(id)
    assert (status.args, status.parent_id, status.tags) == (
        {"label": "a"},
        None,
        {"customer": "acme"},
    )
    assert [client.status(id).state for id in runs_of(client, "listener")] == ["running"] * 2


def test_a_run_may_start_many_and_end_at_once(app, client, listener):
    @app.workflow
    async def spawn(ctx) -> list[str]:
        later = ctx.options(tags={f"k{n}": "v" for n in range(10)}, run_after=3600)
        return await asyncio.gather(*(later.start_workflow(listener, str(n)) for n in range(20)))

    ids = client.start(spawn).result()

    assert ids == runs_of(client, "listener")
    assert client.status(ids[-1]).reason == "start_time"


def test_a_start_that_is_refused_starts_nothing_else(app, client, listener):
    @app.workflow
    async def mistaken(ctx):
        await ctx.start_workflow(listener, "fine")
        await ctx.start_workflow(listener, label=1)

    with pytest.raises(WorkflowFailed, match=InvalidArguments.__name__):
        client.start(mistaken)
    assert list(client.list_workflows()) == []


@pytest.mark.faults
@pytest.mark.parametrize("call_number", range(1, 7))
def test_both_happen_once_when_a_process_dies(app, runtime, client, listener, call_number):
    parcel = Parcel(date(2030, 1, 2), (1, 2))

    @app.workflow
    async def both(ctx) -> str:
        id = await ctx.start_workflow(listener)
        await ctx.send_event(id, SHIPPED, parcel)
        return id

    handle = client.options(start_async=True).start(both)
    writes = ("TransactWriteItems", "UpdateItem", "SendMessage", "SendMessageBatch")
    seen = die_at(runtime, lambda call: call.operation in writes, call_number)
    id = handle.result()

    assert client.handle(id).result() == parcel
    assert len(seen) > call_number
    assert (runs_of(client, "listener"), client.status(id).unread_events) == ([id], 0)


def test_a_resume_repeats_neither(app, runtime, client, listener, do, outage):
    @app.workflow
    async def flow(ctx) -> str:
        async def tell():
            await ctx.sleep(1)
            id = await ctx.start_workflow(listener)
            await ctx.send_event(id, "note", 1)
            return id

        work = ctx.run(do, "work")
        id = await tell()
        await work
        return id

    handle = outage(flow, "work")
    client.resume(handle.id)

    assert runs_of(client, "listener") == [id := handle.result()]
    assert client.status(id).unread_events == 1


def test_a_send_raises_what_the_clients_does_and_a_resume_sends_it(app, client, listener):
    @app.workflow
    async def sender(ctx):
        await ctx.send_event("later", SHIPPED, Parcel(date(2030, 1, 2), id=ctx.uuid4()))

    handle = client.start(sender)
    assert failure(handle).type == WorkflowNotFound.__name__

    target = client.options(id="later").start(listener)
    client.resume(handle.id)
    assert target.result().due == date(2030, 1, 2)


def test_a_child_reports_to_its_parent_and_a_run_to_itself_with_the_pool_paused(app, client):
    @app.workflow
    async def child(ctx, link: str):
        await ctx.send_event(event_id=link, value="half way")

    @app.workflow
    async def parent(ctx):
        link = await ctx.create_event("progress")
        await ctx.run_workflow(child, link)
        await ctx.send_event(ctx.workflow_id, "note", {"$perdure": "mine"})
        return [await ctx.wait_for_event(event_id=link), await ctx.wait_for_event("note")]

    client.configure(max_parallelism=0)
    assert client.start(parent).result() == ["half way", {"$perdure": "mine"}]
    assert [each.name for each in client.functions()] == ["child", "parent"]


@pytest.mark.parametrize("change", ["label", "value"])
def test_code_that_would_start_or_send_something_else_is_blocked(launch, change):
    def release(label="a", value=1):
        app = App()

        @app.workflow
        async def other(ctx, label: str):
            await ctx.wait_for_event("never")

        @app.workflow
        async def flow(ctx):
            await ctx.send_event(await ctx.start_workflow(other, label), "note", value)
            await ctx.sleep(60)

        return app

    runtime = launch(release())
    handle = runtime.client.start("flow")
    runtime.run_until_idle()
    runtime.deploy(release(**{change: "b"}))
    runtime.advance(120)

    assert handle.status().error.type == "JournalMismatch"


@pytest.mark.parametrize("continues", [False, True])
def test_calls_that_a_return_leaves_behind_are_named(app, runtime, client, listener, do, continues):
    @app.workflow
    async def forgetful(ctx, is_last: bool = False) -> None:
        if is_last:
            return
        ctx.run(do, "in time")
        await ctx.sleep(1)
        ctx.send_event("other", "shipped")
        ctx.run_workflow(listener)
        await ctx.start_workflow(listener)
        ctx.run(do, "canceled").cancel()
        ctx.wait_for_event("never")
        ctx.start_workflow(listener)
        if continues:
            await ctx.continue_as_new(True)

    client.start(forgetful).result()

    (warning,) = logged(runtime, "calls were never awaited")
    assert warning["calls"] == ["send_event", "listener", "start:listener"]
    assert len(runs_of(client, listener)) == 1
