"""The app that the API's tests call."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from perdure import App, Context, Pool

app = App(pools=[Pool("mail", 2)])


@app.action
def charge(amount: int) -> int:
    if amount < 0:
        raise ValueError("The amount is negative.")
    return amount


@app.action
def filler(size: int, character: str = "x") -> str:
    return character * size


@app.workflow
async def order(ctx: Context, amount: int) -> Any:
    await ctx.run(charge, amount)
    return await ctx.wait_for_event("approval")


@app.workflow
async def echo(ctx: Context, value: Any = None) -> Any:
    return value


@app.workflow
async def invoice(ctx: Context, due: datetime, total: Decimal) -> tuple[datetime, Decimal]:
    return due, total * 2


@app.workflow
async def collect(ctx: Context) -> list[Any]:
    return [await ctx.wait_for_event("part"), await ctx.wait_for_event("part")]


@app.workflow
async def broken(ctx: Context, message: str) -> None:
    raise KeyError(message)


app.schedule(order, "@yearly", args=[1])
