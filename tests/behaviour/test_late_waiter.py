"""DynamoDB can show a limiter's count of waiters before the waiter that was written with it."""

import asyncio
from datetime import timedelta

from perdure import App, Pool
from perdure.engine.worker import limits


def test_a_waiter_that_is_seen_late_does_not_wait_for_the_sweeper(launch, monkeypatch):
    app, missed, next_waiter = App([Pool("api", 10, max_per_key=1)]), [], limits._next_waiter

    def miss_once(engine, view):
        if missed:
            return next_waiter(engine, view)
        missed.append(view.row.waiting)
        return None

    @app.action(pool="api")
    def call(number: int) -> int:
        runtime.run_until_idle()  # so that the other step finds the limiter full
        return number

    @app.workflow
    async def flow(ctx):
        tenant = ctx.options(limit_key="tenant")
        return await asyncio.gather(tenant.run(call, 0), tenant.run(call, 1))

    monkeypatch.setattr(limits, "_next_waiter", miss_once)
    runtime = launch(app)
    began = runtime.now()

    assert list(runtime.client.start(flow).result()) == [0, 1]
    assert missed == [1]
    assert runtime.now() - began < timedelta(seconds=10)
