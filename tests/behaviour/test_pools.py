import contextlib
import threading
from collections import Counter
from datetime import timedelta

import pytest
import time_machine
from botocore.exceptions import ClientError

from perdure import App, Pool, Retry, WaitTimeout, current_step
from tests.behaviour.looking import leftovers, steps


class Gauge:
    """Holds each entrant until `expected` are in, so that the peak is reached if it can be."""

    def __init__(self, expected):
        self.expected, self.now, self.peak = expected, Counter(), Counter()
        self._changed = threading.Condition()

    def visit(self, key):
        with self._changed:
            self.now[key] += 1
            self.peak[key] = max(self.peak[key], self.now[key])
            self._changed.notify_all()
            self._changed.wait_for(lambda: self.peak[key] >= self.expected, timeout=10)
            # Stay a moment, for any that would pass the limit to come in.
            self._changed.wait_for(lambda: self.now[key] > self.expected, timeout=0.02)
            self.now[key] -= 1


@pytest.mark.parametrize(
    ("pool", "configured", "limit"),
    [("llm", None, 5), ("llm", 3, 3), ("llm", 1, 1), ("single", None, 1), ("single", 4, 4)],
)
def test_concurrent_workers_reach_the_limit_and_never_pass_it(app, launch, pool, configured, limit):
    gauge = Gauge(limit)

    @app.action(pool=pool)
    def work(number: int) -> None:
        gauge.visit("all")

    @app.workflow
    async def flow(ctx, _: int):
        for number in range(2):
            await ctx.run(work, number)

    runtime = launch(app, workers=8)
    runtime.client.configure(pool, max_parallelism=configured)
    handles = runtime.client.start_many(flow, range(8))
    runtime.run_until_idle()

    assert {handle.status().state for handle in handles} == {"completed"}
    assert gauge.peak == {"all": limit}


def test_each_key_has_its_own_limit_across_workflows(app, launch):
    gauge = Gauge(2)

    @app.action(pool="tenants")
    def work(tenant: str) -> int:
        gauge.visit(tenant)
        return current_step().attempt

    @app.workflow
    async def flow(ctx, tenant: str):
        return await ctx.options(limit_key=tenant).map(work, [tenant] * 3)

    runtime = launch(app, workers=8, duplicate_messages=True)
    handles = runtime.client.start_many(flow, ["a", "b#/ü", "a", "b#/ü"])
    runtime.run_until_idle()

    assert [handle.status().result for handle in handles] == [[1, 1, 1]] * 4
    assert gauge.peak == {"a": 2, "b#/ü": 2}
    runtime.client.cleanup_all()
    assert leftovers(runtime) == []


@pytest.mark.parametrize("workers", [1, 6])
def test_a_rate_holds_in_every_window_without_spinning(app, launch, workers):
    starts = []

    @app.action(pool="metered")
    def call(number: int) -> int:
        starts.append(runtime.now())
        return current_step().attempt

    runtime = launch(app, workers=workers)
    handles = runtime.client.start_many(call, range(3))
    runtime.advance(45)
    handles += runtime.client.start_many(call, range(20))

    assert [handle.result() for handle in handles] == [1] * 23
    gaps = [later - sooner for sooner, later in zip(starts, starts[5:], strict=False)]
    assert set(gaps) == {timedelta(minutes=1)}
    sends = [
        entry
        for call in runtime.calls
        if "work-metered" in str(call.params.get("QueueUrl"))
        for entry in call.params["Entries"]
    ]
    assert len(sends) <= 2 * 23 + 5


@pytest.mark.faults
@pytest.mark.parametrize("pool", ["single", "tenants"])
def test_a_dead_holders_slot_comes_back_and_an_idle_pool_makes_no_calls(app, runtime, pool):
    @app.action(pool=pool, timeout=10, retry=Retry(2))
    def work(number: int) -> int:
        if number < 2 and current_step().attempt == 1:
            runtime.kill_worker()
        return current_step().attempt

    handles = runtime.client.options(limit_key="k").start_many(work, range(4))

    assert [handle.result() for handle in handles] == [2, 2, 1, 1]
    runtime.advance(timedelta(hours=3))
    runtime.calls.clear()
    runtime.advance(timedelta(days=1))
    assert runtime.calls == []


def test_canceled_steps_in_line_use_up_no_rate(app, runtime, client, do, ran):
    metered = client.options(pool="metered")
    metered.start_many(do, [str(number) for number in range(30)])
    runtime.run_until_idle()
    client.cancel_all()
    began = runtime.now()

    assert metered.start(do, "last").result() == "last"
    assert (len(ran), runtime.now() - began) == (6, timedelta(minutes=1))


def test_a_pause_stops_a_chain_and_outlives_a_deploy(app, runtime, client, do, ran):
    @app.action
    def pause() -> None:
        current_step().client.configure(max_parallelism=0)

    @app.workflow
    async def flow(ctx):
        await ctx.run(pause)
        return await ctx.run(do, "after")

    handle = client.start(flow)
    runtime.run_until_idle()
    runtime.deploy(app)

    with pytest.raises(WaitTimeout, match="paused"):
        handle.result()
    assert not ran
    assert [
        (pool.max_parallelism, pool.queued) for pool in client.pools() if pool.name == "default"
    ] == [(0, 1)]
    client.options(max_parallelism=2).start(do, "other")
    runtime.run_until_idle()
    assert handle.status().result == "after"


def test_a_chain_gives_up_its_slot_after_a_time_slice(app, runtime, client):
    order = []

    @app.action
    def slow(who: str) -> None:
        order.append(who)
        clock.shift(4)

    @app.workflow
    async def flow(ctx, who: str):
        for _ in range(20):
            await ctx.run(slow, who)

    first = client.start(flow, "a")
    client.start(flow, "b")
    with time_machine.travel(runtime.now(), tick=False) as clock:
        runtime.run_until_idle()

    assert order.index("b") == 8
    assert {step.attempts for step in steps(client, first.id)} == {1}


@pytest.mark.faults
def test_a_reset_hands_the_limit_back_to_the_code(app, runtime, client, do):
    def refuse(call, proceed):
        if (call.function, call.operation) == ("invoke", "UpdateEventSourceMapping"):
            raise ClientError({"Error": {"Code": "ResourceInUseException"}}, call.operation)
        return proceed()

    client.configure(max_parallelism=0)
    handle = client.start(do, "a")
    runtime.account.interceptors.append(refuse)
    client.configure(reset=True)
    runtime.sweep()
    assert handle.result() == "a"

    runtime.deploy(App([Pool("default", 3)]))
    assert [pool.max_parallelism for pool in client.pools()] == [3]


def test_a_pause_whose_write_lands_again_late_does_not_undo_a_newer_limit(runtime, client):
    writes = []

    def remember(call, proceed):
        if call.operation == "UpdateItem" and not writes:
            writes.append(proceed)
        return proceed()

    runtime.account.interceptors.append(remember)
    client.configure("default", max_parallelism=0)
    client.configure("default", max_parallelism=4)

    with contextlib.suppress(ClientError):
        writes[0]()

    assert [pool.max_parallelism for pool in client.pools() if pool.name == "default"] == [4]
