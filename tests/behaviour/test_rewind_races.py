"""What happens to a child between a rewind's plan and the turn that awaits the child again."""

import asyncio

from tests.behaviour.looking import failure


def test_a_child_that_undoes_its_work_meanwhile_stops_its_parent(
    app, runtime, client, do, ran, broken
):
    @app.workflow
    async def booking(ctx) -> str:
        await ctx.run(do, "reserve")
        try:
            await ctx.wait_for_event("paid")
        except asyncio.CancelledError:
            await ctx.run(do, "release")
            raise
        return await ctx.run(do, "confirm")

    @app.workflow
    async def trip(ctx) -> str:
        booked = ctx.run_workflow(booking)
        await ctx.sleep(60)
        await ctx.run(do, "mail")
        return await booked

    broken.add("mail")
    handle = client.start(trip)
    failure(handle)
    broken.clear()
    child = client.list_steps(handle.id).items[0].child_id
    client.resume(handle.id)
    runtime.purge_queues()  # so the parent's turn comes late, from the sweeper
    client.cancel(child, graceful=True)

    error = failure(handle)
    assert error.type == "ResumeUnsafe"
    assert child in error.message
    assert ran == {"reserve": 1, "release": 1, "mail": 2}

    client.resume(child, rerun=[0, 2])
    client.resume(handle.id)
    client.send_event(child, "paid")
    assert handle.result() == "confirm"
    assert ran == {"reserve": 2, "release": 1, "confirm": 1, "mail": 2}
