"""Loops whose arguments shift, resumed by an operator who keeps some steps and reruns others.

`MIXED_SEEDS=0:2000` tries more of them.
"""

import contextlib
import os
import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from perdure import App, Context
from perdure.testing import LocalRuntime
from tests.differential.operating import PAID, resume_to_the_end

ITEMS = ["apple", "berry", "cherry", "date", "elder"]
MEMOS = {
    "edited": lambda ctx, done, edition: f"our {edition} wording",
    "counter": lambda ctx, done, edition: f"invoice {len(done) + 1}",
    "time": lambda ctx, done, edition: ctx.now().strftime("%d %b %H:%M"),
    "history": lambda ctx, done, edition: list(done.values()),
    "transcript": lambda ctx, done, edition: " ".join(done.values()),
}
START = datetime(2027, 1, 31, 23, 30, tzinfo=UTC)
SEEDS = range(*map(int, os.environ.get("MIXED_SEEDS", "0:40").split(":")))
# Two passes, in which an item that the resume adds has a counter or a time of the next one's.
HARD = (75, 256, 322, 387, 1003, 1333)


class Batch:
    """Pays each item. The first pass, if there is one, leaves out the items that fail in it."""

    def __init__(self, rng):
        self.shape = rng.choice(["chain", "collect", "collect", "two passes", "two maps"])
        self.memo = rng.choice(list(MEMOS))
        self.is_scoped, self.is_checked = rng.random() < 0.3, rng.random() < 0.3
        self.unstable = rng.choice([False, False, ["memo"], True])
        self.down = set(rng.sample(ITEMS, rng.choice([1, 1, 2])))
        self.fails_in = "check" if "two" in self.shape or rng.random() < 0.3 else "pay"
        self.is_checked |= self.fails_in == "check"
        self.edition, self.paid = "old", Counter()

    def act(self, function, item):
        if function == self.fails_in and item in self.down:
            raise ConnectionError(item)

    def app(self):
        app = App()

        @app.action
        def check(item: str) -> str:
            self.act("check", item)
            return item

        @app.action(unstable_args=self.unstable)
        def pay(item: str, memo: str | list[str]) -> str:
            self.act("pay", item)
            self.paid[item] += 1
            return f"{item} {self.edition}"

        @app.action(unstable_args=bool(self.unstable))
        def write(prompt: str) -> str:
            return pay(prompt.split()[-1], "")

        async def in_turn(ctx, items, errors, is_checked):
            done = {}
            for item in items:
                with ctx.scope(item) if self.is_scoped else contextlib.nullcontext():
                    try:
                        if is_checked:
                            await ctx.run(check, item)
                        memo = MEMOS[self.memo](ctx, done, self.edition)
                        done[item] = await ctx.run(pay, item, memo)
                    except ConnectionError as error:
                        if self.shape == "chain":
                            raise
                        errors.append(error)
            return done

        @app.workflow
        async def batch(ctx: Context) -> dict[str, str]:
            items, errors = ITEMS, []
            if "two" in self.shape:
                with ctx.scope("check"):
                    checked = await ctx.map(check, ITEMS, return_exceptions=True)
                items = [each for each in checked if isinstance(each, str)]
                errors = [each for each in checked if not isinstance(each, str)]
            with ctx.scope("pay") if "two" in self.shape else contextlib.nullcontext():
                if self.shape == "two maps":
                    wording = self.edition if self.memo == "edited" else "same"
                    prompts = [f"{wording} wording for {item}" for item in items]
                    done = dict(zip(items, await ctx.map(write, prompts), strict=True))
                else:
                    is_checked = self.is_checked and "two" not in self.shape
                    done = await in_turn(ctx, items, errors, is_checked)
            if errors:
                raise ExceptionGroup("Some were not paid", errors)
            return done

        return app


@pytest.mark.parametrize("seed", sorted({*SEEDS, *HARD}))
def test_each_item_gets_its_own_receipt_and_is_paid_again_only_if_the_operator_says_so(seed):
    rng = random.Random(seed)
    batch = Batch(rng)
    with LocalRuntime(batch.app(), cold=seed % 2 == 1, start=START) as runtime:
        handle = runtime.client.start("batch")
        runtime.run_until_idle()
        assert handle.status().state == "failed"
        batch.down, batch.edition = set(), "new"
        runtime.advance(3600)
        runtime.deploy(batch.app())

        steps = runtime.client.list_steps(handle.id).items
        receipts = [step for step in steps if step.name in PAID and step.result]
        rerun = [rng.choice(receipts).number] if receipts and rng.random() < 0.3 else []
        again = resume_to_the_end(runtime, handle, rng, rerun)

        assert [receipt.split()[0] for receipt in handle.result().values()] == ITEMS, vars(batch)
        assert {item for item, count in batch.paid.items() if count > 1} <= again, vars(batch)
