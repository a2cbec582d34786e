"""Async steps share one event loop, so what a module keeps works from one step to the next."""

import asyncio
import contextvars
import sys
import threading
import time

import anthropic
import anyio
import httpx
import openai
import pytest

from perdure import PerdureError, Retry, current_step
from perdure.sdk import step_tasks
from perdure.testing import LocalRuntime
from tests.behaviour.looking import failure

HI = [{"role": "user", "content": "hi"}]


def add_steps(app, provider):
    """A step for each kind of client, each made once. `chat` calls the one named, four times."""
    gpt, async_gpt = openai.OpenAI(**provider.openai), openai.AsyncOpenAI(**provider.openai)
    claude = anthropic.Anthropic(**provider.anthropic)
    async_claude = anthropic.AsyncAnthropic(**provider.anthropic)
    http, async_http = httpx.Client(verify=False), httpx.AsyncClient(verify=False)

    @app.action
    def ask_gpt() -> str:
        return gpt.chat.completions.create(model="m", messages=HI).choices[0].message.content

    @app.action
    async def ask_async_gpt() -> str:
        reply = await async_gpt.chat.completions.create(model="m", messages=HI)
        return reply.choices[0].message.content

    @app.action
    def ask_claude() -> str:
        return claude.messages.create(model="m", max_tokens=9, messages=HI).content[0].text

    @app.action
    async def ask_async_claude() -> str:
        reply = await async_claude.messages.create(model="m", max_tokens=9, messages=HI)
        return reply.content[0].text

    @app.action
    def fetch() -> str:
        return http.get(provider.url).json()["text"]

    @app.action
    async def async_fetch() -> str:
        return (await async_http.get(provider.url)).json()["text"]

    @app.action
    async def close() -> None:
        for each in (gpt, claude, http):
            each.close()
        await asyncio.gather(async_gpt.close(), async_claude.close(), async_http.aclose())

    @app.workflow
    async def chat(ctx, step: str) -> list[str]:
        return [await ctx.run(step) for _ in range(4)]


def test_each_step_sends_one_request_over_the_connection_that_its_client_keeps(
    app, client, provider
):
    add_steps(app, provider)
    for step in [name for name in app.steps if name != "close"]:
        provider.requests.clear()
        assert client.start("chat", step).result() == ["Hello."] * 4
        assert [each.port for each in provider.requests] == [provider.requests[0].port] * 4
    client.start("close").result()


def test_a_client_lasts_through_runtimes_threads_and_async_callers(app, provider):
    add_steps(app, provider)

    def chat(chats, **options):
        with LocalRuntime(app, **options) as runtime:
            handles = [runtime.client.start("chat", "ask_async_gpt") for _ in range(chats)]
            assert [each.result() for each in handles] == [["Hello."] * 4] * chats

    async def chat_from_async_code():
        chat(1)

    chat(1)
    asyncio.run(chat_from_async_code())
    chat(3, workers=4)

    assert len(provider.requests) == 20
    with LocalRuntime(app) as runtime:
        runtime.client.start("close").result()


def test_steps_on_several_threads_overlap_and_share_asyncio_objects(app, launch):
    all_here, lock = asyncio.Barrier(3), asyncio.Lock()

    @app.action(timeout=30)
    async def meet(number: int) -> int:
        await all_here.wait()
        async with lock:
            await anyio.to_thread.run_sync(time.sleep, 0)
        return current_step().number

    @app.workflow
    async def flow(ctx):
        return await ctx.map(meet, range(3))

    assert launch(app, workers=3).client.start(flow).result() == [0, 1, 2]


def test_a_request_that_times_out_leaves_the_client_usable(app, client, provider):
    http = httpx.AsyncClient(verify=False)

    @app.action
    async def fetch() -> str:
        return (await http.get(provider.url)).json()["text"]

    @app.action
    async def close() -> None:
        await http.aclose()

    client.start(fetch).result()
    provider.hang()

    @app.workflow
    async def impatient(ctx):
        await ctx.options(timeout=0.2).run(fetch)

    error = failure(client.start(impatient))

    assert error.type == "StepLost"
    assert client.start(fetch).result() == "Hello."
    client.start(close).result()


async def waits():
    await asyncio.Event().wait()


async def blocks():
    threading.Event().wait()


async def ignores_cancellation():
    while True:
        try:
            await asyncio.sleep(0.01)
        except BaseException:
            continue


async def raises():
    raise ConnectionError


async def exits_in_a_task():
    async def leave():
        sys.exit(3)

    await asyncio.wait([asyncio.create_task(leave())])


@pytest.mark.parametrize(
    ("trouble", "error_type"),
    [
        (waits, "StepLost"),
        (blocks, "StepLost"),
        (ignores_cancellation, "StepLost"),
        (raises, "ConnectionError"),
        (exits_in_a_task, "StepFailed"),
    ],
)
def test_a_failed_attempt_leaves_nothing_running(app, monkeypatch, trouble, error_type):
    monkeypatch.setattr(step_tasks, "_GRACE", 0.2)
    lock, tasks = asyncio.Lock(), []

    async def hold_lock():
        async with lock:
            await waits()

    @app.action(timeout=0.1)
    async def work() -> None:
        tasks.extend([asyncio.current_task(), asyncio.create_task(hold_lock())])
        await asyncio.sleep(0)
        await trouble()

    with LocalRuntime(app) as runtime:
        error = failure(runtime.client.start(work))

    assert error.type == error_type
    assert [task.done() for task in tasks] == [True, True]
    assert not lock.locked()
    if trouble in (waits, blocks):
        assert f"in {trouble.__name__}" in error.stack


def test_one_steps_timeout_spares_the_steps_beside_it(app, launch):
    started, gave_up = asyncio.Event(), asyncio.Event()

    @app.action(timeout=30)
    async def patient() -> str:
        started.set()
        await gave_up.wait()
        return "done"

    @app.action(timeout=0.3)
    async def spin() -> None:
        try:
            await started.wait()
            while True:
                time.sleep(0.01)
        finally:
            gave_up.set()

    client = launch(app, workers=2).client
    first, second = client.start(patient), client.start(spin)

    assert (first.result(), failure(second).type) == ("done", "StepLost")


@pytest.mark.parametrize("outcome", ["succeeds", "fails"])
def test_a_pools_task_serves_later_steps_but_is_not_taken_for_one(app, client, outcome):
    jobs, pool = asyncio.Queue(), []

    async def serve():
        with pytest.raises(PerdureError):
            await jobs.get()
            current_step()
        return "served"

    @app.action(retry=Retry(2))
    async def open_pool() -> None:
        if not pool and outcome == "fails":
            pool.append(asyncio.create_task(serve(), context=contextvars.Context()))
            raise ConnectionError
        if not pool:
            pool.append(asyncio.create_task(serve()))

    @app.action(timeout=30)
    async def use_pool() -> str:
        jobs.put_nowait("job")
        return await pool[0]

    client.start(open_pool).result()

    assert client.start(use_pool).result() == "served"


@pytest.mark.parametrize("workers", [1, 2])
def test_an_async_step_can_wait_for_another_workflow(app, launch, workers):
    @app.action
    async def inner() -> int:
        return 1

    @app.action(timeout=30)
    async def outer() -> int:
        return client.start(inner).result() + 1

    client = launch(app, workers=workers).client

    assert client.start(outer).result() == 2


def test_a_step_that_blocks_a_worker_thread_past_its_time_gives_up_the_loop(app, monkeypatch):
    monkeypatch.setattr(step_tasks, "_GRACE", 0.1)
    blocking, released = threading.Event(), threading.Event()

    @app.action(timeout=0.3)
    async def block() -> None:
        blocking.set()
        assert released.wait(30)

    @app.action
    def await_block() -> None:
        blocking.wait(30)

    @app.action(timeout=20)
    async def release() -> None:
        released.set()

    @app.workflow
    async def rescue(ctx):
        await ctx.run(await_block)
        await ctx.run(release)

    with LocalRuntime(app, workers=2) as runtime:
        blocked = runtime.client.start(block)
        runtime.client.start(rescue).result()
        assert failure(blocked).type == "StepLost"
