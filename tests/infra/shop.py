"""A small app to deploy, with pools: of the longest name, paused, of one, and with slots."""

import asyncio
import time

from perdure import App, Context, Pool

LONGEST = "p" * 30
app = App(
    pools=[
        Pool(LONGEST, 5),
        Pool("paused", 0),
        Pool("single", 1),
        Pool("couriers", 25, per_worker=10),
    ]
)
asking = set()  # in this container


@app.action(timeout=120)
def pack(note: str) -> str:
    return f"packed: {note}"


@app.action
def inflate(size: int) -> str:
    return "ab" * (size // 2)


@app.action(pool="couriers")
async def quote(courier: int) -> int:
    """Waits a while for company, and returns how many steps it then sees."""
    asking.add(courier)
    for _ in range(100):
        await asyncio.sleep(0.2)
        if (seen := len(asking)) > 1:
            break
    asking.remove(courier)
    return seen


@app.action(pool="couriers", timeout=1)
def hang() -> None:
    time.sleep(600)


@app.workflow
async def compare(ctx: Context, couriers: int) -> list[int]:
    return await ctx.map(quote, range(couriers))


@app.workflow
async def order(ctx: Context, note: str, quantity: int = 1, tags: list[str] | None = None) -> dict:
    packed = await ctx.run(pack, note)
    paid = await ctx.wait_for_event("paid")
    return {"packed": packed, "quantity": quantity, "tags": tags, "paid": paid}
