"""A pool's pause, a step's cost, and the leases that a chain keeps."""

import threading
from datetime import timedelta

import pytest

from perdure import App, LimitExceeded, Pool, Retry, RetryAfter, WorkflowFailed, current_step
from tests.behaviour.looking import failure, leftovers, logged, steps

MINUTE = timedelta(minutes=1)


@pytest.fixture
def runtime_options():
    return {"record_calls": True}


class Shop:
    """An app with one pool. `starts` has each start's label, cost and second."""

    def __init__(self, launch, pool, **options):
        self.starts, self.before = [], {}
        self.app = self.build(pool)
        self.runtime = launch(self.app, **options)
        self.client, self._began = self.runtime.client, self.runtime.now()

    def build(self, pool):
        app = App([pool])

        @app.action(pool=pool.name, retry=Retry(2, jitter=False), timeout=10)
        def call(label: str, cost: int) -> int:
            self.starts.append((label, cost, (self.runtime.now() - self._began).total_seconds()))
            self.before.pop(label, lambda: None)()
            return current_step().attempt

        @app.workflow
        async def chain(ctx, name: str, costs: list[int], key: str | None = None) -> list[int]:
            return [
                await ctx.options(cost=cost, limit_key=key).run(call, f"{name}{index}", cost)
                for index, cost in enumerate(costs)
            ]

        return app

    def start(self, name, *costs, key=None):
        return self.client.start("chain", name, list(costs), key)

    def pause_in(self, label, seconds):
        def pause():
            raise RetryAfter(seconds, pause_pool=True)

        self.before[label] = pause

    def at(self, label):
        return [second for each, _, second in self.starts if each == label]

    def busiest_minute(self):
        return max(
            sum(cost for _, cost, at in self.starts if begin <= at < begin + 60)
            for _, _, begin in self.starts
        )

    def status(self):
        return next(pool for pool in self.client.pools() if pool.name == "api")

    def limiter_writes(self):
        writes = (c for c in self.runtime.calls if c.operation not in ("GetItem", "Query"))
        return sum("gate#" in str(c.params) and c.function == "step" for c in writes)


POOLS = [Pool("api"), Pool("api", 1), Pool("api", rate=(100, 60)), Pool("api", per_worker=5)]


@pytest.mark.parametrize("pool", POOLS, ids=["plain", "single", "rate", "slots"])
def test_a_pause_holds_every_step_of_its_pool_and_ends_by_itself(launch, pool):
    shop = Shop(launch, pool)
    shop.pause_in("a0", 90)
    first = shop.start("a", 1)
    shop.runtime.run_until_idle()
    second, ends = shop.start("b", 1, 1), shop.runtime.now() + timedelta(seconds=90)
    shop.runtime.advance(89)

    (waiting,) = second.status().in_progress
    assert (waiting.reason, waiting.until, waiting.attempts) == ("pool_paused", ends, 0)
    assert "paused" in second.status().waiting_for
    assert {each.name: each.paused_until for each in shop.client.pools()} == {
        "api": ends,
        "default": None,
    }
    assert (first.result(), second.result()) == ([2], [1, 1])
    assert [at for _, _, at in shop.starts] == [0, 90, 90, 90]
    assert shop.status().paused_until is None


def test_a_pause_stops_a_chain_that_another_worker_has_under_way(launch):
    shop, is_under_way = Shop(launch, Pool("api"), workers=2), threading.Event()

    def wait_for_the_pause():
        is_under_way.set()
        while shop.status().paused_until is None:
            threading.Event().wait(0.01)

    def pause():
        assert is_under_way.wait(60)
        raise RetryAfter(300, pause_pool=True)

    shop.before.update(a1=wait_for_the_pause, b0=pause)
    chain, _ = shop.start("a", 1, 1, 1), shop.start("b", 1)

    assert chain.result() == [1, 1, 1]
    assert (shop.at("a1"), shop.at("a2")) == ([0], [300])


@pytest.mark.faults
def test_a_pause_outlives_the_worker_that_asked_for_it(launch):
    shop = Shop(launch, Pool("api"))

    def die_after_pausing(call, proceed):
        answer = proceed()
        if call.operation == "UpdateItem" and "paused_until" in str(call.params):
            shop.runtime.kill_worker()
        return answer

    shop.runtime.account.interceptors.append(die_after_pausing)
    shop.pause_in("a0", 600)
    first = shop.start("a", 1)
    shop.runtime.run_until_idle()

    assert (shop.start("b", 1).result(), first.result()) == ([1], [2])
    assert (shop.at("a0"), shop.at("b0")) == ([0, 600], [600])


def test_the_last_attempt_pauses_too_and_a_long_pause_multiplies_no_message(launch):
    shop = Shop(launch, Pool("api"))
    shop.pause_in("a0", 7200)
    once = shop.client.options(retry=False).start("call", "a0", 1)
    assert failure(once).type == "RetryAfter"

    waiting = shop.start("b", 1)
    shop.runtime.advance(7000)
    assert (shop.status().queued, shop.status().delayed) == (0, 1)
    assert waiting.result() == [1]
    assert shop.at("b0") == [7200]
    assert logged(shop.runtime, "step recovered") == []


def test_a_shorter_pause_does_not_cut_a_longer_one(launch):
    shop = Shop(launch, Pool("api"))

    def pause_after_another():
        shop.pause_in("b0", 500)
        shop.start("b", 1)
        shop.runtime.run_until_idle()
        raise RetryAfter(5, pause_pool=True)

    shop.before["a0"] = pause_after_another
    shop.start("a", 1).result()
    assert shop.at("a0") == [0, 500]


def test_a_reset_ends_a_pause(launch):
    shop = Shop(launch, Pool("api"))
    shop.pause_in("a0", timedelta(days=30))
    shop.start("a", 1)
    shop.runtime.run_until_idle()
    held = shop.start("b", 1)
    shop.runtime.advance(MINUTE)
    shop.client.configure("api", reset=True)

    assert (shop.start("c", 1).result(), held.result()) == ([1], [1])
    assert shop.at("c0") == [60]
    assert shop.at("b0")[0] <= 15 * 60


@pytest.mark.parametrize("workers", [1, 6])
def test_costs_fill_a_rate_and_never_pass_it(launch, workers):
    shop = Shop(launch, Pool("api", rate=(1000, 60)), workers=workers)
    handles = [shop.start(name, 250, 250, 250) for name in "abcd"]

    assert [handle.result() for handle in handles] == [[1, 1, 1]] * 4
    assert shop.busiest_minute() == 1000
    assert shop.starts[-1][2] < 180


def test_a_costly_step_is_not_starved_by_cheap_ones(launch):
    shop = Shop(launch, Pool("api", rate=(100, 60)))
    for round in range(9):
        # Each key is new, and sorts before the costly step's.
        shop.start(f"cheap{round}-", 10, key=f"a{round}")
        if round == 1:
            costly = shop.start("costly", 100, key="z")
            shop.runtime.run_until_idle()
            (waiting,) = costly.status().in_progress
            assert (waiting.reason, "cost of 100" in waiting.waiting_for) == ("rate_limit", True)
            assert (shop.status().rate_used, shop.status().rate_waiting) == (20, 1)
        shop.runtime.advance(15)

    assert 75 <= shop.at("costly0")[0] <= 77
    shop.runtime.advance(2 * MINUTE)
    assert (len(shop.starts), shop.busiest_minute()) == (10, 100)


def test_more_than_the_whole_rate_is_refused_at_once_and_a_higher_rate_lets_it_resume(launch):
    shop = Shop(launch, Pool("api", rate=(100, 60)))
    shop.client.configure("api", max_parallelism=0)
    with pytest.raises(WorkflowFailed, match="LimitExceeded"):
        shop.start("a", 101)
    handle = shop.client.options(start_async=True).start("chain", "a", [101])
    shop.runtime.run_until_idle()

    error = handle.status().error
    assert (error.type, error.step) == (LimitExceeded.__name__, 0)
    assert "cost of call is 101, more than the whole rate of pool 'api'" in error.message
    shop.runtime.deploy(shop.build(Pool("api", rate=(101, 60))))
    shop.client.configure("api", reset=True)
    shop.client.resume(handle.id)
    assert handle.result() == [1]


def test_a_deploy_that_lowers_the_rate_fails_the_waiter_that_no_longer_fits(launch):
    shop = Shop(launch, Pool("api", rate=(100, 60)))
    both = shop.start("a", 80, 80)
    shop.runtime.run_until_idle()
    cheap = shop.start("b", 5)
    shop.runtime.deploy(shop.build(Pool("api", rate=(50, 60))))

    assert failure(both).type == "LimitExceeded"
    assert [(s.state, s.attempts) for s in steps(shop.client, both.id)] == [
        ("completed", 1),
        ("failed", 0),
    ]
    assert cheap.result() == [1]


@pytest.mark.parametrize("cost", [0, 2.5, True])
def test_a_cost_is_a_whole_number(app, client, do, cost):
    @app.workflow
    async def flow(ctx):
        await ctx.options(cost=cost).run(do, "a")

    with pytest.raises(WorkflowFailed, match="cost must be a whole number"):
        client.start(flow)


def test_a_pool_with_no_rate_ignores_a_cost_and_keeps_no_limiter(launch):
    shop = Shop(launch, Pool("api"))
    assert shop.start("a", 10**9, 1).result() == [1, 1]
    assert not any("gate#" in str(call.params) for call in shop.runtime.calls)


@pytest.mark.parametrize(
    ("pool", "writes"),
    [(Pool("api", 1), 2), (Pool("api", max_per_key=1), 2), (Pool("api", rate=(1000, 60)), 3)],
    ids=["single", "per key", "rate"],
)
def test_a_chain_keeps_its_lease_and_leaves_nothing_behind(launch, pool, writes):
    shop = Shop(launch, pool)
    assert shop.start("a", *[1] * 10, key="k").result() == [1] * 10

    assert shop.limiter_writes() == writes
    assert shop.status().rate_used == (10 if pool.rate else 0)
    shop.runtime.advance(3 * MINUTE)
    shop.client.cleanup_all()
    assert leftovers(shop.runtime) == []


@pytest.mark.parametrize("pool", [Pool("api", 1), Pool("api", max_per_key=1)])
def test_a_chain_gives_way_to_a_waiter(launch, pool):
    shop = Shop(launch, pool)

    def another_arrives():
        shop.start("b", 1, key="k")
        shop.runtime.run_until_idle()

    shop.before["a1"] = another_arrives
    shop.start("a", 1, 1, 1, 1, key="k").result()
    assert [label for label, _, _ in shop.starts] == ["a0", "a1", "b0", "a2", "a3"]


def test_a_chain_holds_only_the_key_of_the_step_that_it_is_running(launch):
    shop, seen = Shop(launch, Pool("api", max_per_key=1)), []

    @shop.app.action
    def look(key: str) -> None:
        other = shop.start(f"other {key}", 1, key=key)
        shop.runtime.run_until_idle()
        seen.append(other.status().state)

    @shop.app.workflow
    async def flow(ctx):
        await ctx.options(limit_key="x").run("call", "first", 1)
        await ctx.options(limit_key="y", pool="api").run(look, "x")
        await ctx.options(inline=True).run(look, "y")
        await ctx.options(limit_key="z", pool="api").run(look, "z")

    shop.client.start(flow).result()
    assert seen == ["completed", "completed", "running"]


@pytest.mark.faults
def test_a_dead_workers_block_counts_in_full_and_then_comes_back(launch):
    shop = Shop(launch, Pool("api", rate=(1000, 60)))
    shop.before["a4"] = shop.runtime.kill_worker
    chain = shop.start("a", *[10] * 6)
    shop.runtime.run_until_idle()
    assert shop.status().rate_used >= 50

    assert shop.start("b", 960).result() == [1]
    assert chain.result() == [1, 1, 1, 1, 2, 1]
    assert shop.busiest_minute() <= 1000
    assert shop.at("b0")[0] <= 63
