"""`Pool(per_worker=)`: one invocation runs several steps, as though each had its own."""

import asyncio
import contextvars
import threading
from collections import Counter
from datetime import timedelta

import httpx
import pytest
import time_machine
from botocore.exceptions import ClientError

from perdure import App, Pool, Retry, WaitTimeout, current_step
from tests.behaviour.looking import failure, steps
from tests.behaviour.test_pools import Gauge
from tests.libraries.provider import Provider

PATIENCE = 60  # real seconds, which only a failing test waits for


@pytest.fixture
def runtime_options():
    return {"record_calls": True}


@pytest.fixture
def app():
    return App([Pool("default", 8, per_worker=4)])


def invocations(runtime, monkeypatch):
    """The size of the batch of each invocation of the step function, from now on."""
    sizes, invoke = [], runtime.functions.invoke

    def counted(function, event, *rest):
        if function == "step":
            sizes.append(len(event["Records"]))
        return invoke(function, event, *rest)

    monkeypatch.setattr(runtime.functions, "invoke", counted)
    return sizes


def results(handles):
    return [handle.status().result for handle in handles]


@pytest.mark.parametrize("kind", ["plain", "async", "to_thread"])
def test_one_invocation_works_through_a_backlog_ten_at_a_time(launch, monkeypatch, kind):
    app = App([Pool("default", 20, per_worker=10)])
    threads, tasks = threading.Barrier(10, timeout=PATIENCE), asyncio.Barrier(10)

    def plain(number: int) -> str:
        threads.wait()
        return f"{current_step().workflow_id} {number}"

    async def awaiting(number: int) -> str:
        await (tasks.wait() if kind == "async" else asyncio.to_thread(threads.wait))
        return f"{current_step().workflow_id} {number}"

    ask = app.action(timeout=PATIENCE)(plain if kind == "plain" else awaiting)
    runtime = launch(app)
    batches = invocations(runtime, monkeypatch)
    handles = [runtime.client.start(ask, number) for number in range(20)]
    runtime.run_until_idle()

    assert results(handles) == [f"{each.id} {number}" for number, each in enumerate(handles)]
    assert batches == [10]
    assert not any(runtime.queue_depths().values())


def test_steps_side_by_side_share_a_modules_async_client(app, launch):
    together = asyncio.Barrier(4)

    @app.action(timeout=PATIENCE)
    async def fetch(_: int) -> str:
        await together.wait()
        return (await http.get("/")).json()["text"]

    @app.workflow
    async def flow(ctx):
        texts = await ctx.map(fetch, range(8))
        await ctx.run(close)
        return texts

    @app.action
    async def close() -> None:
        await http.aclose()

    with Provider() as provider:
        http = httpx.AsyncClient(base_url=provider.url, verify=False, trust_env=False)
        assert launch(app).client.start(flow).result() == ["Hello."] * 8
    assert len(provider.requests) == 8


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_step_sees_no_context_variable_of_one_beside_it_or_before_it(app, launch, kind):
    tenant, together = contextvars.ContextVar("tenant"), threading.Barrier(4, timeout=PATIENCE)

    def plain(number: int) -> list:
        found = tenant.get(None)
        tenant.set(number)
        together.wait()
        return [found, tenant.get()]

    async def awaiting(number: int) -> list:
        found = tenant.get(None)
        tenant.set(number)
        await asyncio.to_thread(together.wait)
        return [found, tenant.get()]

    serve = app.action(plain if kind == "plain" else awaiting)
    client = launch(app).client
    handles = [client.start(serve, number) for number in range(8)]

    assert [handle.result() for handle in handles] == [[None, number] for number in range(8)]


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_slow_step_holds_back_no_result_and_no_free_slot(app, launch, do, monkeypatch, kind):
    all_done, seen = threading.Event(), []

    def blocked() -> bool:
        return all_done.wait(PATIENCE)

    async def awaiting() -> bool:
        return await asyncio.to_thread(blocked)

    slow = app.action(blocked if kind == "plain" else awaiting)

    @app.action
    def look(ids: list[str]) -> None:
        client = current_step().client
        while any(client.status(id).state == "running" for id in ids):
            assert not all_done.wait(0.05)
        # The trigger has no thread for this one, so it needs a slot to be filled again.
        seen.extend(client.status(id).result for id in ids)
        client.start(finish)

    @app.action
    async def finish() -> None:
        all_done.set()

    @app.workflow
    async def chain(ctx, label: str):
        return [await ctx.run(do, f"{label}{number}") for number in range(3)]

    runtime = launch(app)
    batches = invocations(runtime, monkeypatch)
    waiting = runtime.client.start(slow)
    chains = [runtime.client.start(chain, label) for label in "abcde"]
    runtime.client.start(look, [each.id for each in chains])
    runtime.calls.clear()
    runtime.run_until_idle()

    assert waiting.status().result is True
    assert seen == [[f"{label}{number}" for number in range(3)] for label in "abcde"]
    assert batches == [4]
    sends = [call for call in runtime.calls if call.operation == "SendMessageBatch"]
    assert sum("work-" in call.params["QueueUrl"] for call in sends) == 1, "A chain left its slot."


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_each_step_has_its_own_timeout_and_retries(app, launch, kind):
    thawed, went_on = threading.Event(), []

    def blocked() -> None:
        thawed.wait(PATIENCE)
        went_on.append(True)

    async def awaiting() -> None:
        await asyncio.sleep(PATIENCE)
        went_on.append(True)

    stuck = app.action(timeout=0.2)(blocked if kind == "plain" else awaiting)

    @app.action(retry=Retry(3))
    async def flaky(failures: int) -> int:
        if current_step().attempt <= failures:
            raise ConnectionError
        return current_step().attempt

    runtime = launch(app)
    late = runtime.client.start(stuck)
    handles = [runtime.client.start(flaky, failures) for failures in range(3)]

    assert [handle.result() for handle in handles] == [1, 2, 3]
    assert "timed out after 0.2 s" in failure(late).message
    assert not went_on
    thawed.set()


@pytest.mark.parametrize(
    ("declared", "configured", "peak"),
    [(8, None, 8), (9, None, 8), (40, 6, 6), (2, 8, 8), (8, 1, 1)],
)
def test_workers_together_never_pass_the_limit(launch, declared, configured, peak):
    app, gauge = App([Pool("default", declared, per_worker=4)]), Gauge(peak)

    @app.action
    def work(_: int) -> None:
        gauge.visit("all")

    runtime = launch(app, workers=6)
    runtime.client.configure(max_parallelism=configured)
    handles = [runtime.client.start(work, number) for number in range(12)]
    runtime.run_until_idle()

    assert {handle.status().state for handle in handles} == {"completed"}
    assert gauge.peak == {"all": peak}


def test_a_trigger_that_is_still_wide_gets_one_step_for_each_invocation(app, launch, monkeypatch):
    """As when a deploy has brought the code with `per_worker`, but has yet to reach the trigger."""
    gauge = Gauge(1)

    @app.action
    def work(_: int) -> None:
        gauge.visit("all")

    runtime = launch(app)
    (trigger,) = (each for each in runtime.triggers if each.queue.name == "work-default")
    trigger.max_concurrency = 8
    handles = [runtime.client.start(work, number) for number in range(6)]
    runtime.run_until_idle()

    assert {handle.status().state for handle in handles} == {"completed"}
    assert gauge.peak == {"all": 1}


def test_a_lowered_limit_holds_for_the_steps_that_start_after_it(app, launch):
    together, gauge = threading.Barrier(4, timeout=PATIENCE), Gauge(2)

    @app.action
    def before(number: int) -> None:
        together.wait()
        if number == 0:
            current_step().client.configure(max_parallelism=4)
        together.wait()

    @app.action
    def after() -> None:
        gauge.visit("one worker")

    @app.workflow
    async def flow(ctx, number: int):
        await ctx.run(before, number)
        await ctx.run(after)

    runtime = launch(app)
    handles = [runtime.client.start(flow, number) for number in range(4)]
    runtime.run_until_idle()

    assert {handle.status().state for handle in handles} == {"completed"}
    assert gauge.peak == {"one worker": 2}


def test_a_pause_stops_chains_and_refills(app, launch, do, ran):
    together = threading.Barrier(4, timeout=PATIENCE)

    @app.action
    def pause(number: int) -> None:
        together.wait()
        if number == 0:
            current_step().client.configure(max_parallelism=0)
        together.wait()

    @app.workflow
    async def flow(ctx, number: int):
        await ctx.run(pause, number)
        return await ctx.run(do, "chained")

    client = launch(app).client
    handles = [client.start(flow, number) for number in range(4)]
    handles += [client.start(do, "queued") for _ in range(2)]
    with pytest.raises(WaitTimeout, match="paused"):
        handles[0].result()
    assert not ran

    client.configure(reset=True)
    assert [handle.result() for handle in handles] == ["chained"] * 4 + ["queued"] * 2


def test_limits_by_key_and_by_rate_hold_within_one_worker(launch):
    app = App([Pool("default", 20, max_per_key=2, rate=(6, timedelta(minutes=1)), per_worker=10)])
    gauge, starts = Gauge(1), Counter()

    @app.action
    def work(tenant: str) -> int:
        starts[runtime.now()] += 1
        gauge.visit(tenant)
        return current_step().attempt

    @app.workflow
    async def flow(ctx, tenant: str):
        return await ctx.options(limit_key=tenant).map(work, [tenant] * 6)

    runtime = launch(app, duplicate_messages=True)
    handles = [runtime.client.start(flow, tenant) for tenant in "ab"]

    assert [handle.result() for handle in handles] == [[1] * 6] * 2
    assert max(gauge.peak.values()) <= 2
    times = sorted(starts.elements())
    assert all(b - a >= timedelta(minutes=1) for a, b in zip(times, times[6:], strict=False))


@pytest.mark.faults
def test_a_death_costs_each_running_step_one_attempt_and_the_others_none(app, launch):
    together = threading.Barrier(4, timeout=PATIENCE)

    @app.action(retry=Retry(2))
    async def work(number: int) -> int:
        if number < 4 and current_step().attempt == 1:
            await asyncio.to_thread(together.wait)
            if number == 0:
                runtime.kill_worker()
            await asyncio.sleep(PATIENCE)
        return current_step().attempt

    runtime = launch(app)
    handles = [runtime.client.start(work, number) for number in range(6)]

    assert [handle.result() for handle in handles] == [2, 2, 2, 2, 1, 1]


def test_a_worker_takes_no_step_that_its_invocation_has_no_time_for(app, launch, monkeypatch):
    together = threading.Barrier(4, timeout=PATIENCE)

    @app.action(timeout=timedelta(minutes=10))
    def work(number: int) -> None:
        together.wait()
        if number == 0:
            clock.shift(timedelta(minutes=6))
        together.wait()

    runtime = launch(app)
    batches = invocations(runtime, monkeypatch)
    handles = [runtime.client.start(work, number) for number in range(8)]
    with time_machine.travel(runtime.now(), tick=False) as clock:
        runtime.run_until_idle()

    assert batches == [4, 4]
    assert [steps(runtime.client, handle.id)[0].attempts for handle in handles] == [1] * 8
    assert {handle.status().state for handle in handles} == {"completed"}


@pytest.mark.parametrize(
    "operation", ["ReceiveMessage", "DeleteMessage", "ListEventSourceMappings"]
)
def test_a_worker_that_may_not_manage_its_queue_says_so_and_goes_on(
    app, launch, do, ran, operation
):
    def refuse(call, proceed):
        if call.operation == operation:
            raise ClientError({"Error": {"Code": "AccessDenied"}}, operation)
        return proceed()

    runtime = launch(app)
    runtime.account.interceptors.append(refuse)
    handles = [runtime.client.start(do, label) for label in "abcdef"]

    assert [handle.result() for handle in handles] == list("abcdef")
    assert set(ran.values()) == {1}
    assert any("AccessDenied" in line.get("reason", "") for line in runtime.logs)


@pytest.mark.faults
def test_what_is_no_message_fails_alone_and_ends_in_dead_letters(app, launch, do):
    runtime = launch(app)
    url = f"{runtime.deployment.queue_url_prefix}work-default"
    handles = []
    for label in "abcdef":
        runtime.account.client("sqs").send_message(QueueUrl=url, MessageBody=f"junk {label}")
        handles.append(runtime.client.start(do, label))
    runtime.run_until_idle()

    assert results(handles) == list("abcdef")
    runtime.advance(timedelta(hours=9))
    assert sorted(runtime.dead_letters()) == [f"junk {label}" for label in "abcdef"]


@pytest.mark.parametrize("per_worker", [1, 4])
def test_an_agent_keeps_its_invocation_until_a_step_waits_for_the_pool(
    launch, monkeypatch, per_worker
):
    # With a limit of 2, a worker has one slot.
    app, order = App([Pool("default", 2, per_worker=per_worker)]), []

    @app.action
    def ask(turn: int) -> None:
        order.append(turn)
        clock.shift(20)
        if turn == 6:
            current_step().client.start(other)

    @app.action
    def other() -> None:
        order.append("other")

    @app.workflow
    async def agent(ctx):
        for turn in range(12):
            await ctx.run(ask, turn)

    runtime = launch(app)
    batches = invocations(runtime, monkeypatch)
    runtime.client.start(agent)
    with time_machine.travel(runtime.now(), tick=False) as clock:
        runtime.run_until_idle()

    assert order == [*range(8), "other", *range(8, 12)]
    assert len(batches) == 3


@pytest.mark.parametrize(("held", "expected"), [(7, 1), (8, 3)])
def test_messages_that_the_trigger_holds_count_as_a_backlog(launch, held, expected):
    """A limit of 11 gives two workers of 4 slots, so a ninth message in flight has none."""
    app = App([Pool("default", 11, per_worker=4)])

    @app.action
    def ask() -> None:
        clock.shift(31)

    @app.workflow
    async def agent(ctx):
        for _ in range(3):
            await ctx.run(ask)

    runtime = launch(app)
    sqs, url = runtime.account.client("sqs"), f"{runtime.deployment.queue_url_prefix}work-default"
    for _ in range(held):
        sqs.send_message(QueueUrl=url, MessageBody="held")
        sqs.receive_message(QueueUrl=url)
    handle = runtime.client.start(agent)
    with time_machine.travel(runtime.now(), tick=False) as clock:
        runtime.run_until_idle()

    assert handle.status().state == "completed"
    sends = [call for call in runtime.calls if call.operation == "SendMessageBatch"]
    assert sum("work-" in call.params["QueueUrl"] for call in sends) == expected
