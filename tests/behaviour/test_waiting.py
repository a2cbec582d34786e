"""Timers and events."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

import pytest

from perdure import (
    Event,
    EventClosed,
    EventError,
    EventNotFound,
    InvalidValue,
    WaitTimeout,
    WorkflowFailed,
    WorkflowNotRunning,
    current_step,
)
from tests.behaviour.looking import failure, logged, steps, summary


@pytest.mark.parametrize("seconds", [0.001, 1.5, 899, 901, 3 * 365 * 86400])
def test_a_sleep_ends_on_time(app, runtime, seconds):
    @app.workflow
    async def flow(ctx):
        began = ctx.now()
        await ctx.sleep(seconds, name="nap")
        middle = ctx.now()
        await ctx.sleep_until(middle + timedelta(seconds=seconds))
        await ctx.sleep_until(began)
        return [(middle - began).total_seconds(), (ctx.now() - middle).total_seconds()]

    handle = runtime.client.start(flow)

    assert handle.result() == [seconds, seconds]
    assert [step.name for step in steps(runtime.client, handle.id)] == ["nap", "sleep", "sleep"]


def test_a_waiting_workflow_makes_no_calls(app, runtime):
    @app.workflow
    async def flow(ctx):
        await asyncio.gather(ctx.sleep(timedelta(days=30)), ctx.wait_for_event("go"))

    handle = runtime.client.start(flow)
    runtime.run_until_idle()
    runtime.calls.clear()
    runtime.advance(timedelta(days=29))

    assert runtime.calls == []
    assert [step.waiting_for for step in handle.status().in_progress] == ["a timer", 'event "go"']
    with pytest.raises(WaitTimeout, match='event "go"'):
        handle.result()


def test_time_randomness_and_logs_are_the_same_on_every_replay(app, runtime, do):
    @app.workflow
    async def flow(ctx):
        seen = []
        for number in range(3):
            seen.append(f"{ctx.now()} {ctx.random.random()} {ctx.uuid4()} {ctx.workflow_id}")
            ctx.logger.info("round %d", number, name="x")
            assert await ctx.run(do, seen[-1]) == seen[-1]
            await ctx.sleep(5)
        return seen

    first, second = (runtime.client.start(flow).result() for _ in range(2))

    assert len({part for line in first + second for part in line.split()[2:4]}) == 12
    assert [len(logged(runtime, f"round {number}")) for number in range(3)] == [2, 2, 2]


def test_early_events_wait_in_order_and_a_key_is_delivered_once(app, client):
    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_event("go")
        return [await ctx.wait_for_event("n", int) for _ in range(3)]

    handle = client.options(start_async=True).start(flow)
    for value, key in [(1, "k"), (9, "k"), (2, None), (3, None)]:
        client.send_event(handle.id, "n", value, key=key)
    client.send_event(handle.id, "go")

    assert handle.result() == [1, 2, 3]
    with pytest.raises(WorkflowNotRunning):
        client.send_event(handle.id, "n", 4)


def test_an_event_from_the_step_before_the_wait_is_received(app, client):
    @app.action
    def call_back() -> None:
        step = current_step()
        step.client.send_event(step.workflow_id, "done", "quick")

    @app.workflow
    async def flow(ctx):
        await ctx.run(call_back)
        return await ctx.wait_for_event("done", timeout=60)

    assert client.start(flow).result() == "quick"


def test_events_are_typed_and_carry_errors(app, client):
    @dataclass
    class Verdict:
        stars: int

    review = Event("review", Verdict)

    @app.workflow
    async def flow(ctx) -> list[Verdict | str]:
        outcomes = []
        for _ in range(3):
            try:
                outcomes.append(await ctx.wait_for_event(review))
            except EventError as error:
                outcomes.append(str(error))
        return outcomes

    handle = client.start(flow)
    with pytest.raises(InvalidValue):
        client.send_event(handle.id, review, "five")
    client.send_event(handle.id, review, Verdict(5))
    client.send_event(handle.id, "review", "five")
    client.send_event(handle.id, review, error="withdrawn")

    good, wrong, sent = handle.result()
    assert (good, sent) == (Verdict(5), "withdrawn")
    assert "wrong type" in wrong


def test_a_send_by_name_is_checked_only_while_a_wait_listens_for_an_id(app, runtime, client):
    @app.workflow
    async def flow(ctx):
        link = await ctx.create_event("approval")
        await ctx.wait_for_event("approval")
        await asyncio.gather(ctx.wait_for_event("note"), ctx.wait_for_event(event_id=link))

    handle = client.start(flow)
    runtime.run_until_idle()
    runtime.calls.clear()
    client.send_event(handle.id, "approval")
    assert "events" not in "".join(call.params.get("TableName", "") for call in runtime.calls)

    runtime.run_until_idle()
    with pytest.raises(EventNotFound, match="by its event id"):
        client.send_event(handle.id, "approval")


def test_an_event_id_takes_one_send(app, runtime, client, do):
    @app.workflow
    async def flow(ctx):
        link = await ctx.create_event("approval")
        await ctx.run(do, link)
        return await ctx.wait_for_event(event_id=link, type=bool)

    handle = client.start(flow)
    runtime.run_until_idle()
    link = steps(client, handle.id)[1].result
    with pytest.raises(EventNotFound, match="by its event id"):
        client.send_event(handle.id, "approval", False)
    client.send_event(event_id=link, value=True)

    with pytest.raises(EventClosed):
        client.send_event(event_id=link, value=False)
    with pytest.raises(EventNotFound):
        client.send_event(event_id=link[:-1] + "x")
    assert handle.result() is True
    wait = steps(client, handle.id)[2]
    assert (wait.kind, wait.name, wait.event_id) == ("event", "approval", link)


def test_a_wait_for_an_id_that_can_never_come_fails(app, client):
    @app.workflow
    async def flow(ctx):
        link = await ctx.wait_for_event("link")
        await ctx.wait_for_event(event_id=link)
        await ctx.wait_for_event(event_id=link)

    twice, foreign = client.start(flow), client.start(flow)
    link = client.create_event(twice.id, "approval")
    client.send_event(event_id=link)
    for handle in (twice, foreign):
        client.send_event(handle.id, "link", link)

    assert "received already" in failure(twice).message
    assert "no event with id" in failure(foreign).message


def test_a_wait_that_timed_out_leaves_the_event_for_the_next(app, runtime, client):
    @app.workflow
    async def flow(ctx):
        with pytest.raises(TimeoutError):
            await ctx.wait_for_event("n", timeout=5)
        return await ctx.wait_for_event("n")

    handle = client.start(flow)
    runtime.advance(6)
    client.send_event(handle.id, "n", 1)

    assert handle.result() == 1


def test_the_loser_of_two_waits_consumes_nothing(app, runtime, client):
    @app.workflow
    async def flow(ctx):
        waits = [ctx.wait_for_event(name, timeout=timedelta(days=7)) for name in ("yes", "no")]
        (winner,), (loser,) = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        return [winner.result(), await ctx.wait_for_event("no")]

    began, handle = runtime.now(), client.start(flow)
    client.send_event(handle.id, "yes", 1)
    client.send_event(handle.id, "no", 2)

    assert (handle.result(), runtime.now()) == ([1, 2], began)
    runtime.advance(timedelta(days=8))
    assert summary(client, handle.id) == [
        ("yes", "completed"),
        ("no", "canceled"),
        ("no", "completed"),
    ]
    assert len(runtime.published) == 1


@pytest.fixture
def race(app, do):
    @app.workflow
    async def race(ctx):
        try:
            winner = await asyncio.wait_for(ctx.wait_for_event("go"), 5)
        except TimeoutError:
            winner = "timer"
        await ctx.sleep(1)
        return await ctx.run(do, winner)

    return race


def test_an_event_that_lands_inside_the_timers_turn_does_not_change_the_winner(runtime, race, ran):
    handle, sent = runtime.client.start(race), []

    def send_before_the_commit(call, proceed):
        if call.operation == "TransactWriteItems" and not sent:
            sent.append(True)
            runtime.client.send_event(handle.id, "go", "event")
        return proceed()

    runtime.account.interceptors.append(send_before_the_commit)

    assert handle.result() == "timer"
    assert (sent, ran) == ([True], {"timer": 1})


@pytest.mark.parametrize(("sent_after", "winner"), [(4, "event"), (6, "timer")])
def test_a_late_turn_still_sees_what_came_first(runtime, race, sent_after, winner):
    handle = runtime.client.start(race)
    runtime.purge_queues()
    runtime.advance(sent_after)
    runtime.client.send_event(handle.id, "go", "event")
    runtime.purge_queues()

    assert handle.result() == winner


def test_a_second_wait_for_an_event_id_fails_at_once(app, runtime, client):
    @app.workflow
    async def flow(ctx):
        link = await ctx.create_event("approval")
        first, second = (ctx.wait_for_event(event_id=link) for _ in range(2))
        with pytest.raises(EventError, match="Another wait is open"):
            await second
        return await first

    handle = client.start(flow)
    runtime.run_until_idle()
    link = handle.status().in_progress[0].event_id

    with pytest.raises(EventNotFound, match="is named 'approval'"):
        client.send_event(handle.id, "refusal", event_id=link)
    client.send_event(event_id=link, value="yes")
    assert handle.result() == "yes"


def test_a_timeout_in_place_of_the_type_is_refused(app, client):
    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_event("go", timedelta(days=1))

    with pytest.raises(WorkflowFailed, match="Did you mean timeout="):
        client.start(flow)
