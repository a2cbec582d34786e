"""`ctx.set_custom_status`: a run shows what its code has set, by whatever way it got there."""

import random

import pytest

from perdure import App
from tests.behaviour.looking import failure, leftovers

LARGE = random.Random(0).randbytes(20_000).hex()  # it does not compress


@pytest.fixture
def review(app, do):
    @app.workflow
    async def review(ctx):
        await ctx.wait_for_event("begin")
        shown = {"draft": await ctx.run(do, "draft")}
        ctx.set_custom_status(shown)
        shown["draft"] = "changed afterwards"
        await ctx.wait_for_event("approval")
        await ctx.run(do, "send")
        ctx.set_custom_status("sent")

    return review


def send(runtime, handle, name, value=None):
    runtime.client.send_event(handle.id, name, value)
    runtime.run_until_idle()
    return handle.status().custom_status


def test_it_follows_the_code_through_a_failure_a_resume_and_a_fork(runtime, client, review, broken):
    broken.add("send")
    handle = client.start(review)
    assert handle.status().custom_status is None
    assert send(runtime, handle, "begin") == {"draft": "draft"}
    assert send(runtime, handle, "approval") == {"draft": "draft"}
    broken.clear()

    client.resume(handle.id)
    handle.result()

    assert [each.custom_status for each in client.list_workflows()] == ["sent"]
    assert client.fork(handle.id, from_step="approval").status().custom_status == {"draft": "draft"}


def test_a_restart_takes_it_back(runtime, client, review):
    handle = client.start(review)
    send(runtime, handle, "begin")
    assert send(runtime, handle, "approval") == "sent"

    client.restart(handle.id, from_step="approval")
    assert handle.status().custom_status == {"draft": "draft"}
    client.cancel(handle.id)
    client.restart(handle.id, from_step=0)
    assert handle.status().custom_status is None


def test_adding_it_blocks_no_run_and_costs_no_call(launch):
    def version(shows):
        app = App()

        @app.workflow
        async def count(ctx):
            for number in range(3):
                if shows:
                    ctx.set_custom_status(number)
                await ctx.wait_for_event("next")

        return app

    runtime, calls = launch(version(shows=False)), []
    for shows in (False, True):
        runtime.deploy(version(shows=False))
        handle = runtime.client.start("count")
        runtime.deploy(version(shows))
        runtime.run_until_idle()
        before = len(runtime.calls)
        assert send(runtime, handle, "next") == (1 if shows else None)
        calls.append([call.operation for call in runtime.calls[before:]])

    assert calls[0] == calls[1]


def test_any_value_is_shown_and_a_large_one_is_uploaded_once(app, runtime, client):
    @app.workflow
    async def show(ctx):
        while True:
            value = await ctx.wait_for_event("show")
            ctx.set_custom_status(LARGE if value == "large" else value)

    handle = client.start(show)

    for value in (0, False, "", (1, b"2"), None):
        assert repr(send(runtime, handle, "show", value)) == repr(value)
    assert send(runtime, handle, "show", "large") == send(runtime, handle, "show", "large") == LARGE
    assert [call.operation for call in runtime.calls].count("PutObject") == 1
    send(runtime, handle, "show", "small")
    assert [each for each in leftovers(runtime) if "Key" in each] == []


def test_a_run_that_continues_as_new_starts_without_one(app, runtime, client):
    @app.workflow
    async def rounds(ctx):
        await ctx.wait_for_event("show")
        ctx.set_custom_status(LARGE)
        await ctx.wait_for_event("again")
        await ctx.continue_as_new()

    handle = client.start(rounds)

    assert send(runtime, handle, "show") == LARGE
    assert send(runtime, handle, "again") is None
    assert send(runtime, handle, "show") == LARGE
    client.cleanup(handle.id, force=True)
    assert leftovers(runtime) == []


def test_one_that_is_too_large_is_refused_by_name(app, client):
    @app.workflow
    async def careless(ctx):
        ctx.set_custom_status("x" * 2_000_000)

    error = failure(client.options(start_async=True).start(careless))

    assert error.type == "ValueTooLarge"
    assert "The custom status" in error.message
