"""Only ever type-checked. A line marked `wrong` must be rejected, and every other accepted."""

import asyncio
from typing import Any, assert_type

from perdure import App, AsyncClient, AsyncHandle, Client, Context, Event, Status, Transaction

app = App()


@app.action(retry=True)
def measure(text: str, *, twice: bool = False) -> int:
    return len(text)


@app.query
async def fetch(key: str) -> bytes:
    return key.encode()


@app.mutation
def save(tx: Transaction, text: str) -> float:
    return 1.0


@app.workflow
async def child(ctx: Context, text: str) -> bool:
    return bool(text)


@app.workflow
async def steps(ctx: Context) -> None:
    assert_type(await ctx.run(measure, "a", twice=True), int)
    assert_type(await ctx.run(fetch, key="a"), bytes)
    assert_type(await ctx.run(save, "a"), float)
    assert_type(await ctx.options(name="n").run(measure, "a"), int)
    assert_type(await ctx.run("by_name", 1), Any)
    await ctx.run(measure, 1)  # wrong
    await ctx.run(measure)  # wrong
    await ctx.run(measure, "a", thrice=True)  # wrong
    await ctx.run(fetch, 1)  # wrong
    await ctx.run(save, 1)  # wrong
    await ctx.run(child, "a")  # wrong
    print(await ctx.run(measure, "a") + "text")  # wrong


@app.workflow
async def children(ctx: Context) -> None:
    assert_type(await ctx.run_workflow(child, "a"), bool)
    await ctx.run_workflow(child, 1)  # wrong
    await ctx.run_workflow(measure, "a")  # wrong
    len(await ctx.run_workflow(child, "a"))  # wrong


@app.workflow
async def fan_out(ctx: Context, texts: list[str], numbers: list[int]) -> None:
    assert_type(await ctx.map(measure, texts), list[int])
    assert_type(await ctx.map(fetch, texts, limit=5), list[bytes])
    assert_type(await ctx.map(save, texts), list[float])
    assert_type(await ctx.map(child, texts), list[bool])
    await ctx.map(measure, numbers)  # wrong
    await ctx.map(fetch, numbers)  # wrong
    await ctx.map(child, numbers)  # wrong
    "".join(await ctx.map(measure, texts))  # wrong


@app.workflow
async def concurrency(ctx: Context) -> None:
    assert_type(asyncio.create_task(ctx.run(measure, "a")), asyncio.Task[int])
    assert_type(await asyncio.gather(ctx.run(measure, "a"), ctx.run(fetch, "a")), tuple[int, bytes])
    assert_type(await asyncio.wait_for(ctx.run(measure, "a"), 5), int)
    async with asyncio.TaskGroup() as group:
        assert_type(group.create_task(ctx.run(fetch, "a")), asyncio.Task[bytes])
    assert_type(await ctx.wait_for_event("approval", bool), bool)
    assert_type(await ctx.wait_for_event(Event("approval", bool)), bool)
    await asyncio.create_task(ctx.run(measure, 1))  # wrong
    task = asyncio.create_task(ctx.run(measure, "a"))
    len(await task)  # wrong


def outside(client: Client) -> None:
    assert_type(client.start(child, "a").result(), bool)
    assert_type(client.options(id="i").start(child, text="a").result(timeout=5), bool)
    assert_type(client.start(measure, "a").result(), int)
    assert_type(client.start(fetch, "a").result(), bytes)
    assert_type(client.start(save, "a").result(), float)
    client.start(child, 1)  # wrong
    client.start(child)  # wrong
    client.start(measure, 1)  # wrong
    client.options(colour="red")  # wrong
    len(client.start(child, "a").result())  # wrong


async def outside_and_awaited(client: AsyncClient) -> None:
    assert_type(await (await client.start(child, "a")).result(), bool)
    assert_type(await client.options(id="i").start(measure, "a"), AsyncHandle[int])
    assert_type(await client.start(fetch, "a"), AsyncHandle[bytes])
    assert_type(await client.start(save, "a"), AsyncHandle[float])
    assert_type(await client.start_many(measure, ["a"]), list[AsyncHandle[Any]])
    assert_type(await client.fork("i", from_step=2), AsyncHandle[Any])
    assert_type(await client.status(id="i"), Status)
    assert_type((await client.cancel_all(child, graceful=True)).matched, int)
    await client.start(child, 1)  # wrong
    await client.status(1)  # wrong
    await client.cancel("i", gently=True)  # wrong
    await client.cancel_all(gently=True)  # wrong
    client.options(colour="red")  # wrong
    client.cancel("i")  # wrong
