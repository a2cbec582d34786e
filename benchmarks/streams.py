"""What streaming a model's answer costs, and how long a token takes to reach its reader."""

from __future__ import annotations

import asyncio
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.meter import Bill, Meter
from benchmarks.processes import ROOT
from perdure import App, Client, Context, current_step
from perdure.testing import LocalRuntime

_TOKENS = 1000
_SECONDS_APART = 0.02
_READS = ("GetItem", "BatchGetItem", "Query")

app = App()


@app.action
async def answer(tokens: int) -> None:
    began = time.monotonic()
    for number in range(tokens):
        await asyncio.sleep(began + number * _SECONDS_APART - time.monotonic())
        current_step().stream(f" word{number}")


@app.action
async def tell_the_time(tokens: int) -> None:
    for _ in range(tokens):
        await asyncio.sleep(_SECONDS_APART)
        current_step().stream(time.time())
    await asyncio.sleep(1)  # so that the step's end is not what writes the last token


@app.workflow
async def chorus(ctx: Context, steps: int) -> None:
    await ctx.map(tell_the_time, [250] * steps)


def _bill(tokens: int) -> Bill:
    with LocalRuntime(app) as runtime:
        meter = Meter(runtime.account.client("dynamodb"))
        runtime.account.interceptors.append(meter)
        runtime.client.start(answer, tokens).result()
        return meter.bill


def _writes(bill: Bill) -> int:
    return bill.calls_to("dynamodb") - sum(bill.calls["dynamodb", read] for read in _READS)


def _delays(*parallel: int) -> Iterator[list[float]]:
    command = [sys.executable, "-u", "-m", "perdure", "dev", f"{__name__}:app", "--port", "0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            addresses = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in server.stdout)
            client = Client.connect(url=next(filter(None, addresses))[0])
            for steps in parallel:
                chunks = client.start("chorus", steps).stream()
                yield [time.time() - chunk.value for chunk in chunks]
        finally:
            server.terminate()


def streams() -> Iterator[Figure]:
    """A token every 20 ms, on the real clock. Delays are from `perdure dev` to `client.stream`."""
    silent, streaming = _bill(0), _bill(_TOKENS)
    writes = _writes(streaming) - _writes(silent)
    dollars = streaming.dollars_per_million - silent.dollars_per_million
    yield Figure("Writes for 1,000 tokens over 20 s", writes, "{:,}", 100)
    yield Figure("Requests for a million such answers, unread", dollars, "${:.0f}")
    alone, together = _delays(1, 8)
    yield Figure("A token's delay: the median", statistics.median(alone), "{:.2f} s")
    yield Figure("A token's delay: the longest", max(alone), "{:.2f} s", 0.5)
    yield Figure("With 8 steps streaming: the median", statistics.median(together), "{:.2f} s")
    yield Figure("With 8 steps streaming: the longest", max(together), "{:.2f} s")
