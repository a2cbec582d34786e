"""The local runtime's clock, workers and containers, through the public API."""

import asyncio
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest

from examples import support
from perdure import App, Context, Pool, Retry, WaitTimeout
from perdure.testing import LocalRuntime

START = datetime(2030, 1, 1, tzinfo=UTC)
app = App()


@app.action
def double(number: int) -> int:
    return 2 * number


@app.workflow
async def nap(ctx: Context, seconds: float) -> datetime:
    await ctx.sleep(seconds)
    return ctx.now()


@app.workflow
async def impatient(ctx: Context, days: int) -> str:
    try:
        await asyncio.wait_for(ctx.run(double, 1), timedelta(days=days).total_seconds())
    except TimeoutError:
        return "gave up"
    return "ran"


@pytest.mark.parametrize("seconds", [0.25, 90.001, 365 * 24 * 3600])
def test_time_stands_still_and_then_jumps_exactly(seconds):
    with LocalRuntime(app, start=START) as runtime:
        handle = runtime.client.start(nap, seconds)
        runtime.run_until_idle()
        assert runtime.now() == datetime.now(UTC) == START
        assert handle.result() == runtime.now() == START + timedelta(seconds=seconds)
        assert [entry["Detail"] != {} for entry in runtime.published] == [True]


def test_a_paused_pool_ends_the_wait_but_its_far_timeout_still_fires():
    with LocalRuntime(app) as runtime:
        runtime.client.configure(max_parallelism=0)
        stuck = runtime.client.start(double, 2)
        with pytest.raises(WaitTimeout):
            stuck.result()
        assert runtime.client.start(impatient, 30).result() == "gave up"
        runtime.client.configure(max_parallelism=2)
        assert stuck.result() == 4


def test_workers_reach_a_pools_limit_and_never_pass_it():
    app = App(pools=[Pool("three", 3)])
    together, running, peaks = threading.Barrier(3, timeout=10), set(), []

    @app.action(pool="three")
    def meet(number: int) -> None:
        running.add(number)
        together.wait()
        peaks.append(len(running))
        together.wait()
        running.remove(number)

    with LocalRuntime(app, workers=8) as runtime:
        runtime.client.start_many(meet, list(range(9)))
        runtime.run_until_idle()
    assert peaks == [3] * 9


def test_a_step_can_stall_and_its_worker_can_die():
    app, runs = App(), []

    @app.action(retry=Retry(max_attempts=3))
    def unlucky() -> int:
        runs.append(attempt := len(runs) + 1)
        if attempt == 1:
            runtime.advance(timedelta(hours=3))
        if attempt == 2:
            runtime.kill_worker()
        return attempt

    with LocalRuntime(app) as runtime:
        assert runtime.client.start(unlucky).result() == 3


def test_a_seeded_run_repeats():
    def calls():
        with LocalRuntime(app, start=START, seed=1, record_calls=True) as runtime:
            runtime.client.start(impatient, 1).result()
            return [
                (call.function, call.operation, call.params.get("Key")) for call in runtime.calls
            ]

    assert calls() == calls() != []


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['moto'] = None; import perdure.testing"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "perdure[local]" in run.stderr.splitlines()[-1]


def test_a_users_tables_are_created_once_and_keep_their_rows():
    with LocalRuntime(support.app) as runtime:
        runtime.create_tables(support.Thread)
        runtime.client.start(support.create_thread, "u1").result()
        runtime.create_tables(support.Thread)
        assert [thread.user for thread in support.Thread.scan()] == ["u1"]


@pytest.mark.parametrize("is_async", [False, True])
def test_ctrl_c_in_a_step_ends_the_test_and_is_not_the_steps_failure(is_async):
    app = App()

    def plain() -> None:
        signal.raise_signal(signal.SIGINT)

    async def awaited() -> None:
        plain()

    app.action(name="work")(awaited if is_async else plain)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job may ignore it
    try:
        with LocalRuntime(app) as runtime:
            handle = runtime.client.start("work")
            with pytest.raises(KeyboardInterrupt):
                handle.result()
            assert handle.status().state == "running"
    finally:
        signal.signal(signal.SIGINT, previous)
