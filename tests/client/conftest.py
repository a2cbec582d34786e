import socket
from datetime import timedelta
from types import SimpleNamespace

import pytest

from perdure import App, Context
from perdure.local import async_runner
from perdure.testing import LocalRuntime


@pytest.fixture(autouse=True)
def nothing_is_left_to_chance(monkeypatch):
    for name in ("PERDURE_STACK", "PERDURE_URL"):
        monkeypatch.delenv(name, raising=False)
    # However slow the machine is, a wait outlasts the task that is about to send its event.
    monkeypatch.setattr(async_runner, "PATIENCE", 120)


@pytest.fixture
def shop():
    app = App()

    @app.action
    def double(number: int) -> int:
        if number < 0:
            raise ValueError("No refunds.")
        return number * 2

    @app.workflow
    async def order(ctx: Context, number: int, days: int = 0) -> tuple[int, int]:
        if days:
            await ctx.sleep(timedelta(days=days))
        return number, await ctx.run(double, number)

    @app.workflow
    async def approval(ctx: Context, days: int | None = None) -> str:
        return await ctx.wait_for_event("answer", str, timeout=days and timedelta(days=days))

    return SimpleNamespace(app=app, double=double, order=order, approval=approval)


@pytest.fixture
def runtime(shop):
    with LocalRuntime(shop.app) as runtime:
        yield runtime


@pytest.fixture
def deaf():
    """The URL of a port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
