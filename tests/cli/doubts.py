"""An app whose resumes have questions, for the tests of each way to answer them."""

import asyncio
from collections import Counter
from decimal import Decimal

from perdure import App, Context

app = App()
down = set()
ran = Counter()


@app.action
def do(label: str, memo: str = "") -> str:
    ran[label] += 1
    if label in down:
        raise ConnectionError(f"{label} is down")
    return label


@app.action
def quote() -> Decimal:
    raise ConnectionError("The rates are down")


@app.workflow
async def publish(ctx: Context) -> None:
    """Steps 2 and 3 follow the failure of step 1."""
    done = await asyncio.gather(ctx.run(do, "a"), ctx.run(do, "b"), return_exceptions=True)
    await ctx.options(name="index").run(do, "index")
    await ctx.options(name="notify").run(do, "notify")
    for each in done:
        if isinstance(each, Exception):
            raise each


@app.workflow
async def site(ctx: Context) -> None:
    await ctx.run_workflow(publish)


@app.workflow
async def invoices(ctx: Context) -> None:
    """Once b succeeds, c's memo is no longer what it was."""
    sent, errors = [], []
    for customer in "bc":
        try:
            sent.append(await ctx.run(do, customer, f"invoice {len(sent) + 1}"))
        except ConnectionError as error:
            errors.append(error)
    if errors:
        raise errors[0]


@app.workflow
async def announce(ctx: Context) -> None:
    if any(isinstance(each, Exception) for each in await ctx.map(do, "ab", return_exceptions=True)):
        raise RuntimeError("Not everyone was told")


@app.workflow
async def price(ctx: Context) -> Decimal:
    return await ctx.run(quote) * await ctx.wait_for_event("quantity", int)


def fail(runtime, workflow, id="w"):
    """Run it while b is down. Afterwards, `ran` counts only what a resume runs."""
    down.add("b")
    handle = runtime.client.options(id=id).start(workflow)
    runtime.run_until_idle()
    assert handle.status().state == "failed"
    down.clear()
    ran.clear()
    return handle
