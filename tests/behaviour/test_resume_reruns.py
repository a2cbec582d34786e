"""Which failures a resume puts right, and which clean-ups make it refuse."""

import asyncio

import pytest

from perdure import ResumePlan, ResumeUnsafe, WorkflowStillRunning


@pytest.mark.parametrize("as_tasks", [False, True])
def test_a_failure_that_was_never_awaited_is_rerun_too(app, client, do, ran, outage, as_tasks):
    @app.workflow
    async def flow(ctx):
        calls = [ctx.options(run_after=5).run(do, "slow"), ctx.run(do, "quick")]
        if as_tasks:
            calls = [asyncio.create_task(call) for call in calls]
        return [await call for call in calls]

    handle = outage(flow, "slow", "quick")

    assert handle.status().error.step == 0
    assert client.resume(handle.id) == ResumePlan([], [0, 1], [])
    assert handle.result() == ["slow", "quick"]


def test_the_timeout_of_as_completed_starts_afresh(app, client, runtime, outage):
    @app.workflow
    async def flow(ctx):
        return [await each for each in asyncio.as_completed([ctx.wait_for_event("go")], timeout=60)]

    handle = outage(flow)
    client.resume(handle.id)
    runtime.advance(59)
    client.send_event(handle.id, "go", "in time")

    assert handle.result() == ["in time"]


@pytest.mark.parametrize("canceler", ["handler", "group"])
def test_a_cleanup_that_the_failure_led_to_much_later_is_still_unsafe(
    app, client, do, outage, canceler
):
    @app.workflow
    async def flow(ctx):
        pause = ctx.sleep(10)

        async def hold():
            try:
                await ctx.wait_for_event("never")
            finally:
                await ctx.options(name="release").run(do, "release")

        async def ship(holder):
            try:
                await ctx.run(do, "ship")
            finally:
                await (pause if canceler == "handler" else ctx.sleep(1))
                if canceler == "handler":
                    holder.cancel()
                    await asyncio.wait([holder])

        async with asyncio.TaskGroup() as group:
            group.create_task(ship(group.create_task(hold())))

    handle = outage(flow, "ship")

    with pytest.raises(ResumeUnsafe, match="release"):
        client.resume(handle.id)


@pytest.mark.parametrize(("rewind", "options"), [("resume", {"force": True}), ("restart", {})])
def test_a_rewind_waits_for_a_child_that_is_still_cleaning_up(
    app, client, runtime, rewind, options
):
    @app.workflow
    async def child(ctx):
        try:
            await ctx.sleep(600)
        except asyncio.CancelledError:
            await ctx.sleep(30)
            raise

    @app.workflow
    async def flow(ctx):
        await ctx.run_workflow(child)

    handle = client.start(flow)
    runtime.run_until_idle()
    client.cancel(handle.id, graceful=True)
    runtime.run_until_idle()

    with pytest.raises(WorkflowStillRunning, match=r"child .* is still handling its cancel"):
        getattr(client, rewind)(handle.id)
    runtime.advance(30)
    getattr(client, rewind)(handle.id, **options)
    assert handle.result() is None


def test_a_failure_that_a_gather_swallowed_is_rerun_with_the_one_that_it_raised(
    app, client, do, ran, outage
):
    @app.workflow
    async def flow(ctx):
        try:
            await asyncio.gather(ctx.run(do, "spare 1"), ctx.run(do, "spare 2"))
        except ConnectionError:
            await ctx.sleep(1)
        try:
            return await asyncio.gather(ctx.run(do, "a"), ctx.run(do, "b"))
        finally:
            await ctx.sleep(1)

    handle = outage(flow, "spare 1", "spare 2", "a", "b")
    client.resume(handle.id)

    assert handle.result() == ["a", "b"]
    assert ran == {"spare 1": 1, "spare 2": 1, "a": 2, "b": 2}


def test_a_failure_that_a_map_had_yet_to_raise_is_rerun(app, client, do, outage):
    @app.workflow
    async def later(ctx, seconds: int):
        await ctx.sleep(seconds)
        return await ctx.run(do, str(seconds))

    @app.workflow
    async def flow(ctx):
        return await asyncio.gather(ctx.map(later, [20]), ctx.map(later, [10, 100]))

    handle = outage(flow, "10", "20")
    client.resume(handle.id)

    assert handle.result() == [["20"], ["10", "100"]]


def test_an_old_timeout_does_not_withdraw_the_step_that_is_rerun(app, client, do, outage):
    @app.workflow
    async def flow(ctx):
        calls = [ctx.run(do, "a"), ctx.run(do, "b"), ctx.wait_for_event("optional")]
        done, pending = await asyncio.wait(calls, timeout=60)
        for call in pending:
            call.cancel()
        return sorted(call.result() for call in done)

    handle = outage(flow, "a")
    client.resume(handle.id)

    assert handle.result() == ["a", "b"]


def test_a_pause_between_retries_is_no_reason_to_refuse(app, client, do, outage):
    @app.workflow
    async def flow(ctx):
        async with asyncio.timeout(100):
            while True:
                try:
                    return await ctx.run(do, "a")
                except ConnectionError:
                    await ctx.sleep(30)

    handle = outage(flow, "a")
    client.resume(handle.id)

    assert handle.result() == "a"
