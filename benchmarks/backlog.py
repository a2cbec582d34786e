"""The step function's time for a backlog of steps that wait, with one slot and with ten.

Threads wait side by side only on the real clock, so each step really sleeps, though for less time
than a model takes. The emulator's time is counted too. Both make the saving look smaller.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from benchmarks.figures import Figure
from perdure import App, Client, Context, Handle, Pool, State
from perdure.model.topology import FunctionName
from perdure.testing import LocalRuntime

STEPS = 60
LIMIT = 20
WAIT_SECONDS = 4
TARGET = 1 / 5
_CHAIN = 3
_TENANTS = "abcd"

_Start = Callable[[Client], list[Handle[Any]]]


def backlog() -> Iterator[Figure]:
    """Lambda time of 60 steps that each wait 4 s, under a limit of 20, with per_worker=10."""
    shapes: dict[str, _Start] = {
        "lone jobs, plain": lambda client: client.start_many("blocks", range(STEPS)),
        "one map, async": lambda client: [client.start("fan_out")],
        "4 keys, and a rate": lambda client: client.start_many("tenant", list(_TENANTS)),
        "chains of 3, async": lambda client: client.start_many("chain", range(STEPS // _CHAIN)),
    }
    for shape, start in shapes.items():
        alone, shared = (_lambda_seconds(per_worker, start) for per_worker in (1, 10))
        note = f"{shared:.1f} s, against {alone:.1f} s"
        yield Figure(
            f"Share of per_worker=1's time: {shape}", shared / alone, "{:.0%}", TARGET, note
        )


def _lambda_seconds(per_worker: int, start: _Start) -> float:
    durations: list[float] = []
    with LocalRuntime(_app(per_worker), workers=LIMIT + 4) as runtime:
        invoke = runtime.functions.invoke

        def timed(function: FunctionName, *rest: Any) -> Any:
            began = time.monotonic()
            response = invoke(function, *rest)
            if function == "step":
                durations.append(time.monotonic() - began)
            return response

        handles = start(runtime.client)
        with mock.patch.object(runtime.functions, "invoke", timed):
            runtime.run_until_idle()
        if (states := {handle.status().state for handle in handles}) != {State.COMPLETED}:
            raise AssertionError(f"The backlog's workflows are {states}.")
    return sum(durations)


def _app(per_worker: int) -> App:
    leased = Pool("leased", LIMIT, LIMIT // len(_TENANTS), (1000, 60), per_worker)
    app = App([Pool("default", LIMIT, per_worker=per_worker), leased])

    @app.action
    def blocks(_: int) -> None:
        time.sleep(WAIT_SECONDS)

    @app.action
    async def awaits(_: int) -> None:
        await asyncio.sleep(WAIT_SECONDS)

    @app.workflow
    async def fan_out(ctx: Context) -> None:
        await ctx.map(awaits, range(STEPS))

    @app.workflow
    async def tenant(ctx: Context, key: str) -> None:
        await ctx.options(pool="leased", limit_key=key).map(awaits, range(STEPS // len(_TENANTS)))

    @app.workflow
    async def chain(ctx: Context, _: int) -> None:
        for number in range(_CHAIN):
            await ctx.run(awaits, number)

    return app
