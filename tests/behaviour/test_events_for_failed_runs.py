"""A failed workflow keeps an event for its resume, if the sender asks."""

import pytest

from perdure import WorkflowNotFound, WorkflowNotRunning
from tests.behaviour.looking import failure, leftovers


@pytest.fixture
def order(app, do):
    @app.workflow
    async def order(ctx):
        await ctx.run(do, "reserve")
        return [await ctx.wait_for_event("paid"), await ctx.wait_for_event("paid")]

    return order


def before_the_next_write(runtime, act):
    pending = [act]

    def intercept(call, proceed):
        if call.operation == "TransactWriteItems" and pending:
            pending.pop()()
        return proceed()

    runtime.account.interceptors.append(intercept)


def test_webhooks_that_come_during_an_outage_are_there_after_it(runtime, client, order, outage):
    handle = outage(order, "reserve")
    with pytest.raises(WorkflowNotRunning, match="even_if_failed"):
        client.send_event(handle.id, "paid", 0)

    for amount in (1, 1, 2):
        client.send_event(handle.id, "paid", amount, key=f"hook-{amount}", even_if_failed=True)
    runtime.advance(3600)
    assert handle.status().state == "failed"
    client.resume(handle.id)

    assert handle.result() == [1, 2]


def test_an_event_id_works_too_and_outlasts_a_second_failure(app, runtime, client, do, broken):
    links = []

    @app.action
    def mail(link: str) -> None:
        links.append(link)

    @app.workflow
    async def flow(ctx):
        await ctx.run(mail, link := await ctx.create_event("click"))
        await ctx.run(do, "log")
        return await ctx.wait_for_event(event_id=link)

    broken.add("log")
    failure(handle := client.start(flow))
    client.send_event(event_id=links[0], value="yes", even_if_failed=True)
    client.resume(handle.id)
    failure(handle)
    broken.clear()
    client.resume(handle.id)

    assert handle.result() == "yes"


def test_a_run_that_is_canceled_still_refuses(client, order):
    handle = client.start(order)
    client.send_event(handle.id, "paid", 1, even_if_failed=True)
    client.cancel(handle.id)

    with pytest.raises(WorkflowNotRunning, match=r"canceled\.$"):
        client.send_event(handle.id, "paid", 2, even_if_failed=True)


def test_an_event_neither_hastens_nor_delays_retention(runtime, client, order, broken):
    broken.add("reserve")
    failure(handle := client.options(retention=3600).start(order))

    client.send_event(handle.id, "paid", 1, even_if_failed=True)
    runtime.advance(3500)
    assert handle.status().state == "failed"
    runtime.advance(200)

    assert leftovers(runtime) == []


def test_an_event_that_a_resume_overtakes_wakes_the_run(runtime, client, order, outage):
    handle = outage(order, "reserve")
    client.send_event(handle.id, "paid", 1, even_if_failed=True)

    before_the_next_write(runtime, lambda: (client.resume(handle.id), runtime.run_until_idle()))
    client.send_event(handle.id, "paid", 2, even_if_failed=True)
    runtime.run_until_idle()

    assert handle.status().result == [1, 2]


def test_an_event_that_overtakes_a_resume_is_delivered(runtime, client, order, outage):
    handle = outage(order, "reserve")

    before_the_next_write(
        runtime, lambda: client.send_event(handle.id, "paid", 1, even_if_failed=True)
    )
    client.resume(handle.id)
    client.send_event(handle.id, "paid", 2)

    assert handle.result() == [1, 2]


def test_an_event_that_a_cleanup_overtakes_leaves_nothing(runtime, client, order, outage):
    handle = outage(order, "reserve")

    before_the_next_write(runtime, lambda: client.cleanup(handle.id))
    with pytest.raises(WorkflowNotFound):
        client.send_event(handle.id, "paid", 1, even_if_failed=True)

    assert leftovers(runtime) == []


def test_a_mutation_can_leave_events_too(app, client, order, outage):
    @app.mutation
    def settle(tx, id: str) -> None:
        tx.send_event(id, "paid", 1, even_if_failed=True)
        tx.send_event(id, "paid", 2, even_if_failed=True)

    handle = outage(order, "reserve")
    client.start(settle, handle.id).result()
    client.resume(handle.id)

    assert handle.result() == [1, 2]
