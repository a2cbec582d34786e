"""Batches whose list of items has lost, gained or moved some by the time of the resume.

`LIST_SEEDS=0:2000` tries more of them.
"""

import asyncio
import contextlib
import os
import random
from collections import Counter

import pytest

from perdure import App, Context
from perdure.testing import LocalRuntime
from tests.differential.operating import resume_to_the_end

ITEMS = ["apple", "berry", "cherry", "date", "elder"]
SEEDS = range(*map(int, os.environ.get("LIST_SEEDS", "0:40").split(":")))
# Items that have changed places, and steps that an answer has waived or has had run again.
HARD = (49, 76, 117, 133, 139, 179, 268, 281, 326, 380, 718, 1018)


class Batch:
    def __init__(self, rng):
        self.shape = rng.choice(["loop", "gather", "map"])
        self.is_scoped, self.is_checked = rng.random() < 0.3, rng.random() < 0.4
        self.has_ids = self.shape != "map" and rng.random() < 0.5
        self.unstable = rng.choice(["", "", "decorator", "options"])
        self.items, self.down = ITEMS.copy(), rng.choice(ITEMS[:4])
        self.paid, self.users = Counter(), {}

    def change(self, rng):
        for how in rng.sample(["remove", "insert", "swap", "nothing"], rng.choice([1, 1, 2])):
            items = self.items
            if how == "remove":
                items.remove(self.down)
            elif how == "insert":
                items.insert(rng.randrange(len(items)), "fig")
            elif how == "swap":
                first, second = rng.sample(range(len(items)), 2)
                items[first], items[second] = items[second], items[first]
        self.down = None

    def app(self):
        app = App()

        @app.query
        def load() -> list[str]:
            return self.items

        @app.action
        def check(item: str) -> None:
            if item == self.down:
                raise ConnectionError(item)

        @app.action(unstable_args=self.unstable == "decorator")
        def pay(item: str, id: str = "") -> str:
            check(item)
            self.paid[item] += 1
            if id:
                self.users.setdefault(id, set()).add(item)
            return f"{item} receipt"

        async def handle(ctx, item):
            with ctx.scope(item) if self.is_scoped else contextlib.nullcontext():
                id = str(ctx.uuid4()) if self.has_ids else ""
                try:
                    if self.is_checked:
                        await ctx.run(check, item)
                    return await paying(ctx).run(pay, item, id)
                except ConnectionError as error:
                    return error

        def paying(ctx):
            return ctx.options(unstable_args=self.unstable == "options")

        @app.workflow
        async def batch(ctx: Context) -> list[str]:
            items = await ctx.run(load)
            if self.shape == "map":
                done = await paying(ctx).map(pay, items, return_exceptions=True)
            elif self.shape == "gather":
                done = await asyncio.gather(*(handle(ctx, item) for item in items))
            else:
                done = [await handle(ctx, item) for item in items]
            for error in (each for each in done if isinstance(each, Exception)):
                raise error
            return done

        return app


@pytest.mark.parametrize("seed", sorted({*SEEDS, *HARD}))
def test_no_item_gets_anothers_receipt_or_id_or_is_paid_again_unasked(seed):
    rng = random.Random(seed)
    batch = Batch(rng)
    with LocalRuntime(batch.app(), cold=seed % 2 == 1) as runtime:
        handle = runtime.client.start("batch")
        runtime.run_until_idle()
        assert handle.status().state == "failed"
        batch.change(rng)

        again = resume_to_the_end(runtime, handle, rng, rerun=[0])

        assert [receipt.split()[0] for receipt in handle.result()] == batch.items, vars(batch)
        assert {item for item, count in batch.paid.items() if count > 1} <= again, vars(batch)
        assert all(len(items) == 1 for items in batch.users.values()), vars(batch)
