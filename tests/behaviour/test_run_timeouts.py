"""A run's `timeout`: it is canceled gracefully, fails, and gets the time again on a resume."""

import asyncio
from datetime import timedelta

import pytest

from perdure import App, Completion, InvalidRequest, ResumeUnsafe, current_step
from tests.behaviour.looking import failure, summary

HOUR = 3600


@pytest.fixture
def runtime_options():
    """Cold only, which replays at every turn. The simulator runs these with warm caches too."""
    return {"cold": True, "record_calls": True}


@pytest.fixture
def order(app, do):
    @app.workflow
    async def order(ctx):
        await ctx.run(do, "reserve")
        await ctx.wait_for_event("paid")
        return await ctx.run(do, "ship")

    return order


@pytest.fixture
def careful(app, do):
    @app.workflow
    async def careful(ctx):
        try:
            return await ctx.wait_for_event("paid")
        except asyncio.CancelledError:
            await ctx.sleep(HOUR)
            await ctx.run(do, "release")
            raise

    return careful


def lasted(status):
    return (status.finished_at - status.created_at).total_seconds()


@pytest.mark.parametrize("seconds", [0.5, 600, 30 * 24 * HOUR])
def test_it_fails_on_time(app, runtime, client, order, seconds):
    told = []

    @app.action
    def note(completion: Completion) -> None:
        told.append((completion.state, completion.error.type))

    handle = client.options(timeout=seconds, on_complete=note).start(order)
    assert handle.status().timeout_at == runtime.now() + timedelta(seconds=seconds)

    assert failure(handle).type == "WorkflowTimeout"
    assert seconds <= lasted(handle.status()) <= seconds + 1
    runtime.run_until_idle()
    assert told == [("failed", "WorkflowTimeout")]


def test_a_run_that_finishes_in_time_is_left_alone(runtime, client, order):
    handle = client.options(timeout=60).start(order)
    client.send_event(handle.id, "paid")
    assert handle.result() == "ship"
    runtime.advance(HOUR)
    assert handle.status().state == "completed"


def test_a_resume_carries_on_with_the_whole_time_again(runtime, client, order, ran):
    failure(handle := client.options(timeout=HOUR).start(order))
    client.resume(handle.id)
    assert failure(handle).type == "WorkflowTimeout"
    assert lasted(handle.status()) == 2 * HOUR

    client.resume(handle.id)
    runtime.advance(HOUR - 1)
    client.send_event(handle.id, "paid")

    assert handle.result() == "ship"
    assert ran == {"reserve": 1, "ship": 1}


def test_cleanup_takes_its_time_and_a_resume_asks_about_it(client, careful, ran):
    handle = client.options(timeout=60).start(careful)
    assert failure(handle).type == "WorkflowTimeout"
    assert (ran["release"], lasted(handle.status())) == (1, 60 + HOUR)

    with pytest.raises(ResumeUnsafe):
        client.resume(handle.id)
    client.resume(handle.id, force=True)
    client.send_event(handle.id, "paid", 5)
    assert handle.result() == 5


def test_a_restart_or_fork_that_keeps_the_cleanup_still_ends_as_a_timeout(client, careful):
    failure(handle := client.options(timeout=60).start(careful))
    client.restart(handle.id, start_async=True)
    assert failure(handle).type == "WorkflowTimeout"
    assert failure(client.fork(handle.id, start_async=True)).type == "WorkflowTimeout"


def test_a_fork_gets_the_whole_time(client, order):
    failure(handle := client.options(timeout=60).start(order))
    fork = client.fork(handle.id)
    assert failure(fork).type == "WorkflowTimeout"
    assert lasted(fork.status()) == 60


def test_a_cancel_is_still_a_cancel_before_or_after_a_timeout(runtime, client, careful, order):
    slow = client.options(timeout=60).start(careful)
    client.cancel(slow.id, graceful=True)
    failure(resumed := client.options(timeout=60).start(order))
    client.resume(resumed.id)
    client.cancel(resumed.id, graceful=True)
    runtime.advance(2 * HOUR)

    assert slow.status().state == resumed.status().state == "canceled"


def test_code_may_answer_the_cancel_with_a_result(app, client):
    @app.workflow
    async def best_effort(ctx):
        try:
            await ctx.sleep(HOUR)
        except asyncio.CancelledError:
            return "so far"

    assert client.options(timeout=60).start(best_effort).result() == "so far"


def test_every_child_is_canceled_and_a_resume_revives_them(app, runtime, client, order, ran):
    @app.workflow
    async def parent(ctx):
        first, second = ctx.run_workflow(order), ctx.run_workflow(order)
        return [await first, await second]

    handle = client.options(timeout=60).start(parent)
    children = [step.child_id for step in handle.status().in_progress]
    failure(handle)
    runtime.run_until_idle()
    assert [client.status(id).state for id in children] == ["canceled"] * 2

    client.resume(handle.id)
    runtime.run_until_idle()
    for id in children:
        client.send_event(id, "paid")
    assert handle.result() == ["ship"] * 2
    assert ran["reserve"] == 2


def test_continue_as_new_does_not_renew_it(app, client):
    @app.workflow
    async def endless(ctx):
        await ctx.sleep(25)
        await ctx.continue_as_new()

    handle = client.options(timeout=60).start(endless)
    assert failure(handle).type == "WorkflowTimeout"
    assert lasted(handle.status()) == 60


def test_it_counts_from_a_delayed_start_or_from_begin(runtime, client, order):
    delayed = client.options(timeout=60, run_after=HOUR).start(order)
    created = client.options(timeout=60, create_only=True).start(order)
    runtime.advance(2 * HOUR)
    assert created.status().timeout_at is None
    client.begin(created.id)
    failure(created)

    assert lasted(delayed.status()) == HOUR + 60
    assert lasted(created.status()) == 2 * HOUR + 60


def test_a_queued_step_on_its_own_never_starts(runtime, client, do, ran):
    client.configure(max_parallelism=0)
    handle = client.options(timeout=60).start(do, "late")
    assert failure(handle).type == "WorkflowTimeout"
    client.configure(reset=True)
    runtime.advance(HOUR)
    assert not ran

    client.resume(handle.id)
    assert handle.result() == "late"


def test_a_running_step_is_told_and_a_resume_uses_its_result(app, runtime, client):
    answers = []

    @app.action
    def generate() -> str:
        runtime.advance(61)
        answers.append(current_step().is_canceled())
        return "whole"

    handle = client.options(timeout=60).start(generate)
    assert failure(handle).type == "WorkflowTimeout"
    client.resume(handle.id)

    assert (handle.result(), answers) == ("whole", [True])


def test_a_later_failure_does_not_count_as_the_timeout(app, runtime, client):
    answers = []

    @app.action
    def generate() -> None:
        runtime.advance(5)
        answers.append(current_step().is_canceled())

    @app.workflow
    async def unlucky(ctx):
        await ctx.wait_for_event("go")
        ctx.run(generate)
        await ctx.sleep(1)
        raise ValueError

    failure(handle := client.options(timeout=60).start(unlucky))
    client.resume(handle.id)
    client.send_event(handle.id, "go")

    assert (failure(handle).type, answers) == ("ValueError", [False])


def test_a_lost_alarm_is_made_up_for_and_later_timers_do_not_overtake_it(app, runtime, client):
    @app.workflow
    async def nap(ctx):
        await ctx.sleep(61)

    handle = client.options(timeout=60).start(nap)
    runtime.purge_queues()

    assert failure(handle).type == "WorkflowTimeout"
    assert summary(client, handle.id) == [("sleep", "canceled")]


def test_a_blocked_run_times_out_once_its_code_can_clean_up(app, runtime, client, careful, ran):
    handle = client.options(timeout=60).start(careful)
    runtime.deploy(App())
    runtime.advance(2 * HOUR)
    assert handle.status().state == "blocked"

    runtime.deploy(app)
    assert failure(handle).type == "WorkflowTimeout"
    assert ran["release"] == 1


@pytest.mark.parametrize("timeout", [0, -1, "1h", float("nan"), True])
def test_a_timeout_that_cannot_work_is_refused(client, order, timeout):
    with pytest.raises(InvalidRequest, match="timeout"):
        client.options(timeout=timeout).start(order)
