"""What must stay small: the row that every turn rewrites, the cache, and a cold start."""

import asyncio
import gc
import subprocess
import sys
import tracemalloc

import pytest
from pydantic import BaseModel

from benchmarks.capacity import WRITE_UNIT_BYTES
from benchmarks.imports import HANDLER
from benchmarks.rig import rig
from perdure import App, Context
from perdure.engine.cache import Cache
from perdure.model.clock import HOUR
from perdure.testing import LocalRuntime


def test_a_busy_workflows_row_is_one_write_unit():
    app = App()

    @app.action
    def work() -> None: ...

    @app.workflow(name="c" * 48)
    async def child(ctx: Context) -> None:
        await ctx.run(work)

    @app.workflow(name="p" * 48)
    async def parent(ctx: Context) -> None:
        async with asyncio.timeout(600):
            await asyncio.gather(ctx.wait_for_event("go"), ctx.run_workflow(child))
            for _ in range(50):
                await ctx.run(work)

    with rig(app) as bench:
        handle = bench.client.options(id="i" * 64, retention=86400).start(parent)
        bench.client.send_event(handle.id, "go")
        bench.drain()
        bench.idle(HOUR // 4)
        assert handle.status().state == "completed"
        largest = bench.take_usage().bill.largest[bench.account.deployment.workflows_table]
    assert 0 < largest <= WRITE_UNIT_BYTES


class Line(BaseModel):
    count: int


@pytest.mark.parametrize(
    ("kind", "value"),
    [(str, "text " * 20_000), (list[float], [0.5] * 4000), (list[Line], [Line(count=1)] * 600)],
    ids=["text", "numbers", "models"],
)
def test_the_cache_keeps_to_its_bytes_whatever_workflows_hold(kind, value, monkeypatch):
    limit = 2**20
    monkeypatch.setattr(Cache.__init__, "__defaults__", (limit,))
    app = App()

    @app.workflow
    async def hold(ctx: Context, held: kind) -> int:
        await ctx.wait_for_event("go")
        return len(held)

    with LocalRuntime(app) as runtime:
        tracemalloc.start()
        try:
            handles = [runtime.client.start(hold, value) for _ in range(15)]
            full = _bytes_in_use()
            runtime.deploy(app)  # drops the cache
            cached = full - _bytes_in_use()
        finally:
            tracemalloc.stop()
        assert limit / 10 < cached <= limit
        runtime.client.send_event(handles[0].id, "go")
        assert handles[0].result() == len(value)


def _bytes_in_use():
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def test_the_step_handler_does_not_import_what_few_steps_need():
    listing = f"{HANDLER}\nimport gc, sys\nassert gc.isenabled()\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert "perdure.engine.worker.worker" in loaded
    assert not {
        "perdure.client",
        "perdure.operations",
        "aws_lambda_powertools.utilities.parser",
    }.intersection(loaded)
