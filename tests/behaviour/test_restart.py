"""Restart, fork, and the operations on all that match."""

import asyncio
from datetime import timedelta

import pytest

from perdure import (
    EventNotFound,
    InvalidRequest,
    StepNotFound,
    WorkflowFailed,
    WorkflowNotFound,
    WorkflowStillRunning,
    current_step,
)
from tests.behaviour.looking import failure, leftovers, logged, steps


@pytest.fixture
def flow(app, do):
    @app.workflow
    async def flow(ctx):
        return [
            await ctx.options(name=name).run(do, label) for name, label in ["xa", "yb", "xc", "zd"]
        ]

    return flow


@pytest.mark.parametrize(
    ("from_step", "again"),
    [(0, "abcd"), (2, "cd"), ("y", "bcd"), ("x", "cd"), ("do", "d"), (None, ""), (9, "")],
)
@pytest.mark.parametrize("start_async", [False, True])
def test_restart_drops_the_steps_from_a_point(
    runtime, client, flow, ran, from_step, again, start_async
):
    handle = client.start(flow)
    handle.result()

    client.restart(handle.id, from_step, start_async=start_async)

    assert handle.result() == list("abcd")
    assert "".join(label for label in ran if ran[label] == 2) == again
    assert [step.number for step in steps(client, handle.id)] == [0, 1, 2, 3]
    assert handle.status().generation == 1
    assert bool(logged(runtime, "restart point is past the last step")) == (from_step == 9)


def test_a_restart_that_is_refused_changes_nothing(runtime, client, flow, do, broken):
    broken.add("c")
    handle = client.start(flow)
    with pytest.raises(WorkflowStillRunning):
        client.restart(handle.id)
    failure(handle)
    runtime.run_until_idle()
    before = leftovers(runtime)

    for from_step, error in [("nope", StepNotFound), (-1, ValueError), (None, WorkflowFailed)]:
        for rewind in (client.restart, client.fork):
            with pytest.raises(error):
                rewind(handle.id, from_step)

    assert leftovers(runtime) == before
    broken.clear()
    client.restart(handle.id, do)
    assert handle.result() == list("abcd")


def test_restart_drops_events_children_and_keys_with_their_steps(app, runtime, client):
    @app.action
    def key() -> str:
        return current_step().idempotency_key

    @app.workflow
    async def child(ctx):
        return await ctx.run(key)

    @app.workflow
    async def story(ctx):
        link = await ctx.create_event("unread")
        return [
            link,
            await ctx.wait_for_event("n"),
            await ctx.run(key),
            await ctx.run_workflow(child),
        ]

    handle = client.start(story)
    client.send_event(handle.id, "n", 1)
    first = handle.result()
    old_child = steps(client, handle.id)[3].child_id

    client.restart(handle.id, 0)
    client.send_event(handle.id, "n", 2)

    assert set(handle.result()).isdisjoint(first)
    with pytest.raises(WorkflowNotFound):
        client.status(old_child)
    with pytest.raises(EventNotFound):
        client.send_event(event_id=first[0])


def test_an_event_id_can_be_sent_to_again_once_its_wait_is_dropped(app, client):
    @app.workflow
    async def story(ctx):
        return await ctx.wait_for_event(event_id=await ctx.create_event("approval"))

    handle = client.start(story)
    link = steps(client, handle.id)[0].result
    client.send_event(event_id=link, value="no")
    assert handle.result() == "no"

    client.restart(handle.id, "approval")
    client.send_event(event_id=link, value="yes")

    assert handle.result() == "yes"


def test_a_fork_outlives_its_original_and_shares_only_the_past(app, runtime, client, do, ran):
    @app.workflow
    async def child(ctx):
        return await ctx.run(do, "child")

    @app.workflow
    async def story(ctx):
        for number in range(30):
            await ctx.run(do, f"{ctx.workflow_id} {number}")
        large = await ctx.run(do, ctx.random.randbytes(50_000).hex())
        await ctx.run_workflow(child)
        return [large, str(ctx.uuid4()), await ctx.options(name="last").run(do, "last")]

    original = client.start(story)
    first = original.result()
    runtime.run_until_idle()
    before = original.status(), steps(client, original.id)

    forked = client.fork(original.id, "last", start_async=True)

    assert (original.status(), steps(client, original.id)) == before
    client.cleanup(original.id)
    second = forked.result()
    assert (second[0] == first[0], second[1] == first[1]) == (True, False)
    assert {label for label in ran if ran[label] > 1} == {"last"}


@pytest.mark.parametrize("padding", ["", "long " * 100], ids=["short", "long"])
def test_an_unfinished_step_runs_in_a_fork_with_the_forks_own_ids(
    app, runtime, client, do, ran, padding
):
    @app.workflow
    async def story(ctx):
        link = await ctx.create_event("approval")
        mail = ctx.options(run_after=60).run(do, f"{padding}{ctx.workflow_id} {link}")
        await asyncio.gather(mail, ctx.run(do, "last"))
        return await ctx.wait_for_event(event_id=link)

    original = client.start(story)
    runtime.run_until_idle()
    client.cancel(original.id)
    forked = client.fork(original.id)
    runtime.advance(60)

    (mailed,) = (label.split() for label in ran if label != "last")
    assert mailed[-2] == forked.id
    client.send_event(event_id=mailed[-1], value="yes")
    assert forked.result() == "yes"


def test_cancel_all_and_cleanup_all_take_only_what_matches(app, runtime, client, do):
    @app.workflow
    async def waiter(ctx):
        await ctx.wait_for_event("go")

    old = [client.start(waiter) for _ in range(3)]
    done = client.start(do, "a")
    runtime.advance(timedelta(hours=1))
    cutoff, new = runtime.now(), client.start(waiter)

    assert client.cancel_all(dry_run=True).counts == {"canceled": 4}
    assert client.cancel_all(before=cutoff).counts == {"canceled": 3}
    assert {handle.status().state for handle in old} == {"canceled"}
    assert client.cleanup_all(name=waiter, dry_run=True).matched == 3
    assert client.cleanup_all(state="canceled").counts == {"deleted": 3}
    assert [run.id for run in client.list_workflows()] == [done.id, new.id]
    with pytest.raises(InvalidRequest, match="running"):
        client.cleanup_all(state="running")


def test_a_fork_blocks_if_a_kept_step_is_asked_for_with_other_arguments(
    app, runtime, client, do, broken
):
    @app.workflow
    async def story(ctx):
        await ctx.run(do, ctx.workflow_id + (" changed" if "code" in broken else ""))
        await ctx.run(do, "last")

    original = client.start(story)
    original.result()
    broken.add("code")
    runtime.deploy(app)
    forked = client.fork(original.id, 1, start_async=True)
    runtime.run_until_idle()

    assert forked.status().state == "blocked"


@pytest.mark.parametrize(
    ("from_step", "state", "charges", "refunds"),
    [(None, "canceled", 1, 1), ("refund", "canceled", 1, 2), (0, "completed", 2, 1)],
)
def test_restart_forgets_a_cancel_that_was_acted_on_only_from_before_it(
    app, runtime, client, do, ran, from_step, state, charges, refunds
):
    @app.workflow
    async def order(ctx):
        await ctx.run(do, "charge")
        try:
            await ctx.sleep(60)
        except asyncio.CancelledError:
            await ctx.options(name="refund").run(do, "refund")
            raise

    handle = client.start(order)
    runtime.run_until_idle()
    client.cancel(handle.id, graceful=True)
    runtime.run_until_idle()
    client.restart(handle.id, from_step)
    runtime.advance(120)

    assert (handle.status().state, ran["charge"], ran["refund"]) == (state, charges, refunds)


def test_a_patch_is_false_where_a_completed_run_had_passed(app, runtime, client, do, broken):
    @app.workflow
    async def story(ctx):
        await ctx.run(do, "a")
        return "code" in broken and ctx.patched("late")

    handle = client.start(story)
    handle.result()
    broken.add("code")
    client.restart(handle.id)

    assert handle.result() is False


@pytest.mark.parametrize("again", ["restart", "fork"])
@pytest.mark.parametrize("ending", ["completed", "failed"])
@pytest.mark.parametrize("child_ending", ["canceled", "failed"])
def test_a_child_that_its_parents_finish_stopped_is_not_kept_as_a_failure(
    app, runtime, client, again, ending, child_ending
):
    ready = runtime.now() + timedelta(seconds=90)

    @app.workflow
    async def child(ctx):
        try:
            await ctx.sleep_until(ready)
        except asyncio.CancelledError:
            if child_ending == "failed":
                raise RuntimeError("interrupted") from None
            raise
        return "child"

    @app.workflow
    async def flow(ctx):
        try:
            return await asyncio.wait_for(ctx.run_workflow(child), 60)
        except TimeoutError:
            if ending == "failed":
                raise
            return "late"

    handle = client.start(flow)
    runtime.advance(61)
    assert [each.state for each in client.list_workflows()] == [ending, child_ending]

    if again == "restart":
        client.restart(handle.id, from_step=1)
    else:
        handle = client.fork(handle.id, from_step=1)

    assert handle.result() == "child"
