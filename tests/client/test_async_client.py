"""`AsyncClient` does all that `Client` does, and never blocks its event loop."""

import asyncio
import inspect
import threading
from datetime import timedelta

import pytest

from perdure import (
    AsyncClient,
    AsyncHandle,
    Client,
    Handle,
    InvalidArguments,
    InvalidRequest,
    WaitTimeout,
    WorkflowFailed,
    WorkflowNotFound,
    current_step,
)
from perdure.client import runner
from perdure.client.async_client import AsyncStarter
from perdure.client.starter import Starter
from perdure.local import async_runner
from perdure.operations.registry import OPERATIONS
from perdure.testing import LocalRuntime

NOT_AWAITED = {"connect", "options", "handle"}
INTERNAL = {"definition", "remember"}


def methods(kind):
    found = inspect.getmembers(kind, inspect.isroutine)
    return {name: each for name, each in found if name[0] != "_" and name not in INTERNAL}


@pytest.mark.parametrize(
    ("blocking", "awaited"), [(Client, AsyncClient), (Starter, AsyncStarter), (Handle, AsyncHandle)]
)
def test_every_method_has_an_awaited_one_with_the_same_parameters(blocking, awaited):
    assert methods(awaited).keys() == methods(blocking).keys()
    for name, method in methods(awaited).items():
        original = getattr(blocking, name)
        assert inspect.signature(method).parameters == inspect.signature(original).parameters, name
        if name != "stream":
            assert inspect.iscoroutinefunction(method) == (name not in NOT_AWAITED), name


def test_every_operation_is_a_method():
    assert OPERATIONS.keys() <= methods(AsyncClient).keys() | methods(AsyncHandle).keys()


def test_a_client_that_it_cannot_await_is_refused(runtime):
    with pytest.raises(InvalidRequest, match=r"AsyncClient\.connect"):
        AsyncClient("Shop")
    with pytest.raises(InvalidRequest, match=r"runtime\.async_client"):
        AsyncClient(runtime.client)


def test_a_run_is_started_inspected_forked_and_resumed(shop, runtime):
    client = runtime.async_client

    async def main():
        handle = await client.options(id="o1").start(shop.order, 2, days=30)
        assert "a timer" in (await handle.status()).waiting_for
        assert await handle.result() == (2, 4)
        assert await (await client.fork("o1", shop.double)).result() == (2, 4)

        good, bad = await client.start_many(shop.order, [1, -1])
        assert await good.result() == (1, 2)
        with pytest.raises(WorkflowFailed, match="No refunds"):
            await bad.result()
        await client.resume(bad.id, results={0: 0})
        assert await client.handle(bad.id).result() == (-1, 0)

        with pytest.raises(InvalidArguments):
            await client.start(shop.order, "two")
        with pytest.raises(WorkflowNotFound):
            await client.handle("nobody").result()

    asyncio.run(main())


def test_a_wait_lets_another_task_send_its_event(shop, runtime):
    client = runtime.async_client

    async def main():
        handle = await client.start(shop.approval)
        waiting = asyncio.create_task(handle.result(timeout=600))
        assert await (await client.start(shop.order, 1)).result() == (1, 2)
        assert not (await asyncio.wait([waiting], timeout=0.2))[0]
        await client.send_event(handle.id, "answer", "yes")
        assert await waiting == "yes"

        # What is sent along with a wait arrives before the clock skips to the workflow's timeout.
        handle = await client.start(shop.approval, days=3)
        both = asyncio.gather(handle.result(), client.send_event(handle.id, "answer", "in time"))
        assert await both == ["in time", None]

    asyncio.run(main())


def test_waits_share_the_virtual_clock_and_keep_their_own_timeouts(shop, runtime):
    client, began = runtime.async_client, runtime.now()

    async def main():
        late, soon = [await client.start(shop.order, 1, days) for days in (9, 2)]
        waits = [late.result(), late.result(timedelta(days=5)), soon.result(timedelta(days=5))]
        return await asyncio.gather(*waits, return_exceptions=True)

    patient, impatient, in_time = asyncio.run(main())

    assert patient == in_time == (1, 2)
    assert isinstance(impatient, WaitTimeout)
    assert runtime.now() - began == timedelta(days=9)


def test_a_wait_that_nobody_will_end_says_what_it_waits_for(shop, runtime, monkeypatch):
    monkeypatch.setattr(async_runner, "PATIENCE", 0)
    id = runtime.client.start(shop.approval).id

    with pytest.raises(WaitTimeout, match="answer"):
        asyncio.run(runtime.async_client.handle(id).result())


@pytest.mark.parametrize("is_virtual", [True, False])
def test_a_canceled_wait_leaves_the_workflow_running(shop, runtime, is_virtual):
    client = runtime.async_client if is_virtual else AsyncClient(Client(runtime.invoke))

    async def main():
        handle = await client.start(shop.approval)
        with pytest.raises(TimeoutError) as raised:
            async with asyncio.timeout(0.05):
                await handle.result()
        assert not isinstance(raised.value, WaitTimeout)
        await client.send_event(handle.id, "answer", "yes")
        runtime.run_until_idle()
        assert await handle.result() == "yes"

    asyncio.run(main())


def test_on_the_real_clock_a_timeout_says_what_the_workflow_waits_for(shop, runtime):
    id = runtime.client.start(shop.approval).id

    with pytest.raises(WaitTimeout, match="answer"):
        asyncio.run(AsyncClient(Client(runtime.invoke)).handle(id).result(timeout=0.01))


def test_a_thousand_waits_hold_no_threads():
    asked, threads, is_finished = set(), set(), threading.Event()

    def transport(request):
        asked.add(request["id"])
        threads.add(threading.get_ident())
        if len(asked) == 1000:  # so every one of them has been waiting until now
            is_finished.set()
        state = "completed" if is_finished.is_set() else "running"
        return {"result": {"name": "order", "state": state, "result": request["id"], "error": None}}

    async def main(ids):
        handles = [AsyncClient(Client(transport)).handle(id) for id in ids]
        return await asyncio.gather(*(handle.result() for handle in handles))

    ids = [f"o{number}" for number in range(1000)]
    assert asyncio.run(main(ids)) == ids
    assert len(threads) <= runner.THREADS["results"]
    assert threading.get_ident() not in threads


def test_progress_is_reported_on_the_loop_and_may_await(shop, runtime):
    client, seen = runtime.async_client, []

    async def report(total):
        seen.append((total.matched, len((await client.list_workflows(state="canceled")).items)))

    async def main():
        for _ in range(3):
            await client.start(shop.approval)
        return await client.cancel_all(shop.approval, progress=report)

    assert asyncio.run(main()).matched == 3
    assert seen[-1] == (3, 3)


def test_a_canceled_mass_operation_sends_no_further_slice(runtime):
    slices, go_on = [], threading.Event()

    async def main():
        loop, began = asyncio.get_running_loop(), asyncio.Event()

        def transport(request):
            slices.append(request)
            loop.call_soon_threadsafe(began.set)
            go_on.wait()
            return {"result": {"matched": 1, "cursor": "more" if len(slices) < 5 else None}}

        # The runtime's runner has one thread, so the last call waits for the first to end.
        client = AsyncClient(Client(transport), runner=runtime._runner)
        work = asyncio.create_task(client.cleanup_all(state="failed"))
        await began.wait()
        work.cancel()
        await asyncio.wait([work])
        go_on.set()
        await runtime.async_client.pools()

    asyncio.run(main())

    assert len(slices) == 1


@pytest.mark.parametrize("workers", [1, 4])
def test_an_async_step_starts_workflows_and_awaits_them(shop, workers):
    @shop.app.action
    async def restock() -> list[int]:
        own = AsyncClient(current_step().client)
        started = await asyncio.gather(*(own.start(shop.order, each) for each in range(5)))
        waits = (runtime.async_client.handle(each.id).result() for each in started)
        return [doubled for _, doubled in await asyncio.gather(*waits)]

    async def main():
        return await (await runtime.async_client.start(restock)).result()

    with LocalRuntime(shop.app, workers=workers) as runtime:
        assert asyncio.run(main()) == runtime.client.start(restock).result() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("is_canceled", [False, True])
def test_a_step_that_outlives_its_wait_ends_before_the_mocks_do(shop, is_canceled):
    began, go_on, ended = threading.Event(), threading.Event(), []

    @shop.app.action
    def slow() -> None:
        began.set()
        go_on.wait()
        ended.append(current_step().client.status(current_step().workflow_id).state)

    async def main():
        with LocalRuntime(shop.app) as runtime:
            waiting = asyncio.create_task((await runtime.async_client.start(slow)).result())
            await asyncio.to_thread(began.wait)
            if is_canceled:
                waiting.cancel()
            threading.Timer(0.05, go_on.set).start()
        assert ended == ["running"]
        with pytest.raises(asyncio.CancelledError if is_canceled else InvalidRequest):
            await waiting
        with pytest.raises(InvalidRequest, match="inside `with"):
            await runtime.async_client.pools()

    asyncio.run(main())
