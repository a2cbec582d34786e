"""What the event loop promises on every Python version. These need no AWS, mocked or not."""

import asyncio
import contextvars
import gc
import json
import random

import pytest

from perdure import App
from perdure.model.records import RunInput, Step, Workflow
from perdure.replay.endings import Completed, Failed
from perdure.replay.execution import Execution
from perdure.replay.randomness import seeds_from
from perdure.values import failures, packing


def echo(number: int) -> int:
    return number


def execute(function):
    own = App()
    own.action(echo)
    own.workflow(name="flow")(function)
    workflow = Workflow("id", "flow", "running", "run", "inbox", "", "", 0)
    run_input = RunInput("run", b"j{}", seeds_from("seed"))
    execution = Execution(own, workflow, run_input, packing.expand, print)
    execution.begin(1000)
    return execution


def play(function, pick=min):
    """Complete the open calls one at a time, and return the result and every call made."""
    clutter = [object() for _ in range(random.randrange(500))]  # so that addresses differ
    execution, calls = execute(function), {}
    while execution.ending is None:
        calls.update({number: call.args for number, call in execution.open.items()})
        call = execution.open[pick(execution.open)]
        result = b"j%d" % json.loads(call.args).get("number", 0)
        step = Step(
            "run", call.number, "id", call.kind, call.name, "completed", b"", 0, result=result
        )
        execution.deliver(step, 2000)
    ending = execution.ending
    execution.discard()
    del clutter
    assert isinstance(ending, Completed), failures.describe(ending.error)
    return json.loads(ending.result), calls


async def cancelled_group(ctx):
    order = []

    async def member(number):
        try:
            await ctx.wait_for_event(str(number))
        finally:
            order.append(number)
            await ctx.run(echo, number)

    with pytest.raises(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            for number in range(12):
                group.create_task(member(number))
            await asyncio.sleep(0)
            raise KeyError
    return order


async def waited_sets(ctx):
    calls = [ctx.run(echo, number) for number in range(6)]
    tasks = [asyncio.create_task(ctx.run(echo, number)) for number in range(6, 12)]
    gathered = [asyncio.gather(ctx.run(echo, number)) for number in range(12, 18)]
    done, _ = await asyncio.wait([*calls, *tasks, *gathered])
    return [each.result() for each in done]


async def already_completed(ctx):
    calls = [ctx.run(echo, number) for number in range(12)]
    await asyncio.gather(*calls)
    return [await each for each in asyncio.as_completed(calls)]


@pytest.mark.parametrize("function", [cancelled_group, waited_sets, already_completed])
def test_orders_that_stock_asyncio_takes_from_sets_never_vary(function):
    first = play(function)

    assert len(first[0]) >= 12
    assert all(play(function) == first for _ in range(30))


def test_a_fast_branch_does_not_wait_for_a_slow_one():
    async def flow(ctx):
        slow = ctx.run(echo, 0)
        fast = [await ctx.run(echo, number) for number in (1, 2, 3)]
        return [slow.done(), *fast]

    assert play(flow, pick=max)[0] == [False, 1, 2, 3]


@pytest.mark.parametrize("limit", ["wait_for", "timeout"])
def test_a_timeout_withdraws_its_call_and_is_blamed_for_the_error(limit):
    async def flow(ctx):
        call = ctx.run(echo, 1)
        if limit == "wait_for":
            await asyncio.wait_for(call, 5)
        async with asyncio.timeout(5):
            await call

    execution = execute(flow)
    assert execution.open[1].args == b'{"seconds":5.0}'
    execution.deliver(Step("run", 1, "id", "sleep", "timeout", "completed", b"", 0), 6000)

    assert isinstance(execution.ending, Failed)
    assert (failures.describe(execution.ending.error).type, execution.ending.fatal) == (
        "TimeoutError",
        (1,),
    )
    assert execution.open == {}


def test_a_task_cancelled_before_it_starts_withdraws_its_call():
    async def flow(ctx):
        asyncio.create_task(ctx.run(echo, 1)).cancel()
        return await ctx.run(echo, 2)

    assert play(flow) == (2, {1: b'{"number":2}'})


def test_bare_coroutines_in_as_completed_are_refused():
    async def flow(ctx):
        for each in asyncio.as_completed([asyncio.sleep(1), asyncio.sleep(2)]):
            await each

    assert "create_task" in failures.describe(execute(flow).ending.error).message


def test_discarding_unwinds_the_code_at_once_and_lets_it_make_no_call():
    unwound = []

    async def flow(ctx):
        async def numbers():
            try:
                yield await ctx.run(echo, 1)
            finally:
                unwound.append("generator")

        try:
            async for _ in numbers():
                pass
        finally:
            unwound.append("workflow")
            await ctx.run(echo, 2)
            unwound.append("called")

    execution = execute(flow)
    execution.discard()

    assert unwound == ["generator", "workflow"]
    del execution
    gc.collect()
    assert unwound == ["generator", "workflow"]


def test_a_turn_runs_inside_another_loop_and_sees_none_of_its_variables():
    variable = contextvars.ContextVar("variable", default="unset")

    async def flow(ctx):
        await ctx.sleep(1)
        return variable.get()

    async def outer():
        variable.set("the caller's")
        result = play(flow)[0]
        await asyncio.sleep(0)
        return result

    assert asyncio.run(outer()) == "unset"


def test_randomness_is_the_same_on_every_python():
    async def flow(ctx):
        return [ctx.random.random(), ctx.random.randrange(10**6), str(ctx.uuid4())]

    assert play(flow)[0] == [0.1382359792209653, 248207, "a25ca73c-7189-42a2-8a5a-cf2088b57e28"]
