"""A cleanup that is not forced never cuts a descendant's compensation short."""

import asyncio
import contextlib

import pytest

from perdure import App, Completion, WorkflowNotFound, WorkflowStillRunning, current_step
from tests.behaviour.looking import failure, leftovers


@pytest.fixture
def booking(app, do):
    @app.workflow
    async def booking(ctx):
        await ctx.run(do, "charge")
        try:
            await ctx.wait_for_event("confirmed")
        finally:
            await ctx.sleep(600)
            await ctx.run(do, "refund")

    return booking


@pytest.fixture
def trip(app, booking):
    @app.workflow
    async def trip(ctx, depth: int = 0):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(60):
                await (ctx.run_workflow(trip, depth - 1) if depth else ctx.run_workflow(booking))

    return trip


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("end", ["cancel", "timeout"])
def test_the_refund_runs_and_then_nothing_is_left(runtime, client, trip, ran, depth, end):
    handle = client.start(trip, depth)
    runtime.run_until_idle()
    if end == "cancel":
        client.cancel(handle.id, graceful=True)
    runtime.advance(120)

    assert client.cleanup(handle.id)
    with pytest.raises(WorkflowNotFound):
        handle.status()
    runtime.advance(900)

    assert (ran, leftovers(runtime)) == ({"charge": 1, "refund": 1}, [])


def test_on_complete_may_clean_up_before_the_child_has_heard_of_the_end(
    app, runtime, client, booking, ran
):
    @app.action
    def tidy(done: Completion) -> None:
        assert current_step().client.cleanup(done.workflow_id)

    @app.workflow
    async def flow(ctx):
        ctx.run_workflow(booking)
        await ctx.sleep(5)

    client.options(on_complete=tidy).start(flow)
    runtime.advance(900)

    assert (ran, leftovers(runtime)) == ({"charge": 1, "refund": 1}, [])


def test_a_child_that_is_blocked_in_its_cleanup_goes_on_after_a_deploy(
    app, runtime, client, trip, ran
):
    handle = client.start(trip)
    runtime.advance(120)
    runtime.deploy(App())
    runtime.advance(900)
    assert [each.state for each in client.list_workflows()] == ["completed", "blocked"]

    assert client.cleanup(handle.id)
    runtime.deploy(app)
    runtime.advance(300)

    assert (ran, leftovers(runtime)) == ({"charge": 1, "refund": 1}, [])


def test_it_refuses_while_a_child_handles_a_failure_of_its_own(app, runtime, client, booking, ran):
    @app.workflow
    async def flow(ctx):
        ctx.run_workflow(booking)
        await ctx.sleep(5)
        raise KeyError

    failure(handle := client.start(flow))
    child = client.list_steps(handle.id).items[0].child_id
    client.send_event(child, "confirmed", error="Sold out")
    runtime.run_until_idle()

    with pytest.raises(WorkflowStillRunning, match=child):
        client.cleanup(handle.id)
    assert client.cleanup_all().counts == {"WorkflowStillRunning": 1}
    runtime.advance(900)

    assert client.cleanup(handle.id)
    assert (ran, leftovers(runtime)) == ({"charge": 1, "refund": 1}, [])


def test_force_deletes_at_once(runtime, client, trip, ran):
    handle = client.start(trip)
    runtime.advance(120)

    assert client.cleanup(handle.id, force=True)

    assert (ran, leftovers(runtime)) == ({"charge": 1}, [])
