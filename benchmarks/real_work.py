"""The work that is priced all in: short runs, real payloads, an agent, and steps under limits."""

import base64
import random
import time

from perdure import App, Context, Pool

PAYLOAD_BYTES = 2048
MODEL_SECONDS = 20

app = App([Pool("rated", rate=(1000, 60)), Pool("keyed", max_per_key=5)])

# How a step waits. The rig puts its virtual clock here.
sleep = time.sleep


def text(seed: object, size: int = PAYLOAD_BYTES) -> str:
    """Text that no other seed gives, and that compresses to three quarters."""
    return base64.b64encode(random.Random(str(seed)).randbytes(size * 3 // 4)).decode()


@app.action
def increment(number: int) -> int:
    return number + 1


@app.action(pool="rated")
def increment_at_a_rate(number: int) -> int:
    return number + 1


@app.action(pool="keyed")
def increment_for_a_key(number: int) -> int:
    return number + 1


@app.action
def rewrite(document: str) -> str:
    return text(document)


@app.action
def ask_model(history: list[dict[str, str]]) -> dict[str, str]:
    sleep(MODEL_SECONDS)
    return {"role": "assistant", "content": text(history[-1], PAYLOAD_BYTES // 2)}


@app.action
def use_tool(query: str) -> dict[str, str]:
    return {"role": "tool", "content": text(query, PAYLOAD_BYTES // 2)}


@app.workflow
async def chain(ctx: Context, steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await ctx.run(increment, number)
    return number


@app.workflow
async def rated_chain(ctx: Context, steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await ctx.run(increment_at_a_rate, number)
    return number


@app.workflow
async def keyed_chain(ctx: Context, steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await ctx.options(limit_key="acme").run(increment_for_a_key, number)
    return number


@app.workflow
async def window(ctx: Context, steps: int) -> int:
    results = await ctx.map(increment, range(steps))
    return sum(result == number + 1 for number, result in enumerate(results))


@app.workflow
async def pipeline(ctx: Context, document: str, steps: int) -> str:
    for _ in range(steps):
        document = await ctx.run(rewrite, document)
    return document


@app.workflow
async def agent(ctx: Context, turns: int) -> int:
    history = [{"role": "user", "content": "Why was my order late?"}]
    for _ in range(turns):
        history.append(await ctx.run(ask_model, history))
        history.append(await ctx.run(use_tool, history[-1]["content"][:40]))
    return len(history) // 2


@app.workflow
async def approval(ctx: Context) -> int:
    return await ctx.run(increment, await ctx.wait_for_event("approved", int))


@app.workflow
async def nap(ctx: Context, seconds: int) -> int:
    await ctx.sleep(seconds)
    return seconds
