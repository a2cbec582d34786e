"""After a resume, a call whose arguments do not say what it is for gets only its own kept step."""

import asyncio
import itertools
from datetime import timedelta

import pytest

from tests.behaviour.looking import failure

ITEMS = ["a", "b", "c"]


@pytest.fixture
def each_item(app):
    """A workflow that awaits `work(ctx, item)` for each item, and raises failures at the end."""

    def define(work, at_once, items=ITEMS):
        @app.workflow
        async def flow(ctx):
            slots = asyncio.Semaphore(at_once or 1)

            async def one(item):
                async with slots:
                    try:
                        return await work(ctx, item)
                    except ConnectionError as error:
                        return error

            if at_once:
                results = await asyncio.gather(*map(one, items))
            else:
                results = [await one(item) for item in items]
            if errors := [each for each in results if isinstance(each, Exception)]:
                raise ExceptionGroup("some failed", errors)
            return results

        return flow

    return define


IN_A_LOOP_OR_IN_TASKS = pytest.mark.parametrize("at_once", [None, 1, 2])


@IN_A_LOOP_OR_IN_TASKS
@pytest.mark.parametrize("items", ["ab", "abcd"])
def test_the_next_number_stays_with_its_item(app, client, do, outage, each_item, at_once, items):
    numbers, invoices = itertools.count(1), []

    @app.action
    def next_number(series: str) -> int:
        return next(numbers)

    @app.action
    def invoice(item: str, number: int) -> None:
        invoices.append((item, number))

    async def work(ctx, item):
        await ctx.run(do, item)
        await ctx.run(invoice, item, await ctx.run(next_number, "2026"))

    handle = outage(each_item(work, at_once, items), "a")
    client.resume(handle.id)

    handle.result()
    assert invoices == list(zip([*items[1:], "a"], itertools.count(1)))


@IN_A_LOOP_OR_IN_TASKS
@pytest.mark.parametrize("stamped", [False, True])
def test_unstable_or_timed_arguments_take_only_their_own_step(
    app, client, runtime, do, ran, outage, each_item, at_once, stamped
):
    @app.action
    def summarize(item: str, at: str) -> str:
        return do(f"summary of {item}")

    async def work(ctx, item):
        await ctx.run(do, item)
        return await ctx.options(unstable_args=not stamped).run(summarize, item, str(ctx.now()))

    handle = outage(each_item(work, at_once), "a")
    runtime.advance(60)
    client.resume(handle.id)

    assert handle.result() == [f"summary of {item}" for item in ITEMS]
    assert [label for label, count in ran.items() if count > 1] == ["a"]


@IN_A_LOOP_OR_IN_TASKS
@pytest.mark.parametrize("by_id", [False, True])
def test_a_rejected_item_is_not_paid_on_anothers_approval(
    client, runtime, do, ran, broken, each_item, at_once, by_id
):
    async def work(ctx, item):
        address = {"event_id": await ctx.create_event("verdict")} if by_id else {"name": "verdict"}
        left = ctx.now().replace(year=2099) - ctx.now() + timedelta(seconds=ctx.now().second)
        if await ctx.wait_for_event(**address, timeout=left):
            return await ctx.run(do, item)
        return None

    broken.add("a")
    handle = client.start(each_item(work, at_once, "abcd"))
    for verdict in (True, True, False, True):
        runtime.advance(7)
        link = handle.status().in_progress[0].event_id
        client.send_event(handle.id, "verdict", verdict, event_id=link)
    failure(handle)
    broken.clear()
    runtime.advance(7)
    client.resume(handle.id)

    assert handle.result() == ["a", "b", None, "d"]
    assert ran == {"a": 2, "b": 1, "d": 1}


def test_a_random_pause_does_not_hide_a_drifting_key(
    app, client, runtime, do, ran, outage, each_item
):
    @app.action
    def pay(item: str, key: str) -> None:
        do(f"pay {item}")

    async def work(ctx, item):
        await ctx.run(do, item)
        key = str(ctx.uuid4())
        await ctx.sleep(ctx.random.uniform(1, 5))
        await ctx.run(pay, item, key)

    handle = outage(each_item(work, None), "a")
    client.resume(handle.id)
    runtime.advance(60)

    assert (handle.status().state, ran["pay a"], ran["pay b"]) == ("blocked", 1, 1)


def test_a_fork_gives_each_item_its_own_kept_step(client, do, ran, outage, each_item):
    async def work(ctx, item):
        await ctx.run(do, item)
        return (await ctx.run(do, f"{ctx.workflow_id[:8]} {item}"))[-1]

    handle = outage(each_item(work, None), "a")
    forked = client.fork(handle.id, start_async=True)
    failure(forked)
    client.resume(forked.id)

    assert forked.result() == ITEMS
    assert ran.total() == 2 * len(ITEMS) + 1


async def twice(ctx, do, number, item):
    first = await ctx.run(number)
    await ctx.run(do, item)
    return [first, await ctx.run(number)]


async def one_function_throughout(ctx, do, number, item):
    await ctx.run(do, item)
    drawn = await ctx.run(number)
    for purpose in ("review", "polish"):
        await ctx.run(do, f"{purpose} {item}")
    return [drawn]


async def after_a_map(ctx, do, number, item):
    await ctx.map(do, [item, f"beside {item}"])
    return [await ctx.run(number)]


async def after_tasks(ctx, do, number, item):
    async def task(label):
        await ctx.run(do, label)

    await asyncio.gather(task(f"beside {item}"), task(item))
    return [await ctx.run(number)]


@pytest.mark.parametrize(
    ("work", "down", "drawn"),
    [
        (twice, "a", [[1, 6], [2, 3], [4, 5]]),
        (one_function_throughout, "ab", [[2], [3], [1]]),
        (after_a_map, "a", [[3], [1], [2]]),
        (after_a_map, "ab", [[2], [3], [1]]),
        (after_tasks, "a", [[3], [1], [2]]),
        (after_tasks, "ab", [[2], [3], [1]]),
    ],
)
def test_an_item_that_was_cut_short_takes_no_later_items_number(
    app, client, do, outage, each_item, work, down, drawn
):
    numbers = itertools.count(1)

    @app.action
    def number() -> int:
        return next(numbers)

    handle = outage(each_item(lambda ctx, item: work(ctx, do, number, item), None), *down)
    client.resume(handle.id)

    assert handle.result() == drawn


def test_an_approval_is_kept_past_a_task_whose_arguments_have_changed(
    app, runtime, client, do, broken
):
    @app.workflow
    async def flow(ctx):
        (source,) = await asyncio.gather(ctx.run(do, "a"), return_exceptions=True)
        verdicts = []
        for item in ITEMS:
            await ctx.map(do, [f"{item} from {type(source).__name__}"])
            verdicts.append(await ctx.wait_for_event("verdict"))
        if isinstance(source, Exception):
            raise source
        return verdicts

    broken.add("a")
    handle = client.start(flow)
    for item in ITEMS:
        client.send_event(handle.id, "verdict", item)
    failure(handle)
    broken.clear()
    client.resume(handle.id, keep=[2, 4, 6], rerun=[1, 3, 5])
    runtime.run_until_idle()
    # Nothing is left to tell the approvals apart, so it asks whether they come in the same order.
    assert handle.status().error.type == "ResumeUnsafe"
    client.resume(handle.id, keep=[2, 4, 6])

    assert handle.result() == ITEMS
