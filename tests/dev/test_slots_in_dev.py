"""`per_worker` on the dev server, whose two threads would else run two steps at a time."""

import signal

FLOWS = """
import asyncio, threading
from perdure import App, Pool, current_step

app = App([Pool("default", 20, per_worker=10)])
together = threading.Barrier(6, timeout=50)


@app.action
def blocks(_: int) -> int:
    together.wait()
    return current_step().number


@app.action
async def awaits(_: int) -> int:
    await asyncio.to_thread(together.wait)
    return current_step().number


@app.workflow
async def both(ctx) -> list[int]:
    return await asyncio.gather(*(ctx.run(step, 0) for step in [blocks, awaits] * 3))
"""


def test_plain_and_async_steps_run_side_by_side(tmp_path, launch):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "flows.py").write_text(FLOWS)
    server = launch().ready()

    assert server.client.start("both").result(60) == list(range(6))

    assert server.end(signal.SIGINT) == 0
    assert "Warning" not in "".join(server.said)
