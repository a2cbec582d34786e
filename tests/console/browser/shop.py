"""The app that the console is shown: a shop whose services can be made to fail."""

import asyncio
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

from perdure import App, Completion, Context, Pool, Retry, RetryAfter, current_step

MARKUP = '<img src=x onerror="alert(1)"></div>&amp; #/?%'

app = App(pools=[Pool("carrier", max_parallelism=5)])
outages = set()


@dataclass
class Receipt:
    charge: str
    amount: Decimal


def spend(seconds):
    """Steps take no time on a virtual clock. Replace this to let some pass."""


def use(service):
    spend(1)
    if service in outages:
        raise ConnectionError(f"The {service} service answered 503 Service Unavailable.")


@app.query
def load_cart(customer: str) -> list[str]:
    use("cart")
    return ["kettle", "teapot", "cups"]


@app.action
def reserve(item: str) -> bool:
    use("stock")
    return True


@app.action
def charge(customer: str, amount: Decimal) -> Receipt:
    use("card")
    return Receipt("ch_81", amount)


@app.action
def refund(customer: str) -> None:
    use("card")


@app.action(pool="carrier", retry=Retry(max_attempts=3, initial_backoff=2))
def book_courier(customer: str, items: list[str]) -> str:
    use("carrier")
    return "TRACK-1"


@app.action
def notify(completion: Completion) -> None:
    use("mail")


@app.action
def transcode() -> None:
    current_step().report_progress({"percent": 40})
    spend(60)


@app.action(retry=Retry(max_attempts=2))
def write_reply(words: list) -> None:
    step = current_step()
    step.stream(words[0])
    if step.attempt == 1:
        raise ConnectionError("The model hung up.")
    spend(5)
    for word in words[1:]:
        step.stream(word)


@app.workflow
async def reply(ctx: Context, words: list) -> None:
    await ctx.run(write_reply, words)
    ctx.set_custom_status({"draft": words[0]})
    await ctx.wait_for_event("approval")


@app.workflow
async def fraud_check(ctx: Context, customer: str) -> bool:
    await ctx.sleep(3, name="score")
    return True


@app.workflow
async def order(ctx: Context, customer: str) -> str:
    items = await ctx.run(load_cart, customer)
    await asyncio.gather(
        ctx.run_workflow(fraud_check, customer),
        *(ctx.run(reserve, item) for item in items),
    )
    await ctx.run(charge, customer, Decimal("84.50"))
    await ctx.sleep(2, name="settle")
    return await ctx.run(book_courier, customer, items)


@app.workflow
async def refunding(ctx: Context, customer: str) -> str:
    await ctx.run(charge, customer, Decimal(5))
    try:
        return await ctx.options(retry=False).run(book_courier, customer, [])
    except ConnectionError:
        await ctx.run(refund, customer)
        raise


@app.workflow
async def approval(ctx: Context) -> int:
    try:
        return await ctx.wait_for_event("amount", int, timeout=timedelta(days=3))
    except asyncio.CancelledError:
        await ctx.run(refund, "ada")
        raise


@app.workflow
async def link(ctx: Context) -> bool:
    return await ctx.wait_for_event(type=bool, event_id=await ctx.create_event("click"))


@app.workflow
async def rounds(ctx: Context) -> None:
    await ctx.run(reserve, await ctx.wait_for_event("item", str))
    await ctx.wait_for_event("again")
    await ctx.continue_as_new()


@app.workflow
async def inventory(ctx: Context, size: int) -> None:
    await asyncio.gather(*(ctx.sleep(0, name=f"shelf-{number}") for number in range(size - 1)))
    await ctx.wait_for_event("counted")
    await ctx.run(reserve, "last")


@app.action(name=f"step {MARKUP}")
def shout(value: dict[str, str]) -> None:
    raise ValueError(MARKUP)


@app.workflow(name=f"workflow {MARKUP}")
async def marked_up(ctx: Context, value: dict[str, str]) -> None:
    await ctx.run(shout, value)


@app.workflow
async def keep(
    ctx: Context,
    big: list[int],
    odd: dict[int, tuple[Decimal, float, bytes, timedelta]],
    long: list[str],
) -> None:
    pass


@dataclass
class Verdict:
    approved: bool
    note: str | None = None


@app.workflow
async def review(ctx: Context) -> list[bool]:
    return [(await ctx.wait_for_event("verdict", Verdict)).approved for _ in range(2)]


@app.workflow
async def supervise(ctx: Context) -> None:
    try:
        await ctx.run_workflow(review)
    finally:
        await ctx.wait_for_event("tidied")


@app.workflow
async def delegate(ctx: Context) -> str:
    return await ctx.start_workflow(review)


@app.workflow
async def invoice(
    ctx: Context,
    customer: str,
    account: int,
    amount: Decimal,
    verdict: Verdict,
    due: datetime | None,
    currency: Literal["EUR", "USD"] = "EUR",
    urgent: bool = False,
    rate: float = 0.2,
    *notes: str,
    **extras: int,
) -> str:
    return repr((customer, account, amount, verdict, due, currency, urgent, rate, notes, extras))


@app.workflow
async def growing(ctx: Context) -> None:
    await asyncio.gather(*(ctx.sleep(0) for _ in range(200)))
    await ctx.wait_for_event("ready")
    await ctx.wait_for_event("more")
    await asyncio.gather(*(ctx.sleep(0) for _ in range(200)))


@app.action(pool="carrier", retry=Retry(max_attempts=2))
def throttled() -> None:
    raise RetryAfter(600, pause_pool=True)
