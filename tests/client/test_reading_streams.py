"""Both clients read a stream live, from any cursor, and ask less often when it is quiet."""

import asyncio
import threading
from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from perdure import (
    AsyncClient,
    Client,
    Context,
    InvalidRequest,
    Unavailable,
    WaitTimeout,
    WorkflowNotFound,
    current_step,
)
from perdure.client import loopback, polling


@pytest.fixture
def chat(shop):
    @shop.app.action
    def say(*words: str | date) -> None:
        for word in words:
            current_step().stream(word)

    @shop.app.workflow
    async def chat(ctx: Context) -> None:
        await ctx.run(say, "Refund", date(2030, 1, 2))
        if not await ctx.wait_for_event("approval", bool):
            raise ValueError("Refused.")
        await ctx.sleep(timedelta(days=2))
        await ctx.run(say, "Done")

    return chat


@pytest.fixture(params=["blocking", "async"])
def read(request, runtime):
    async def collect(id, **how):
        return [chunk.value async for chunk in runtime.async_client.stream(id, **how)]

    if request.param == "async":
        return lambda id, **how: asyncio.run(collect(id, **how))
    return lambda id, **how: [chunk.value for chunk in runtime.client.stream(id, **how)]


def test_a_reader_approves_midway_and_another_takes_over_from_its_cursor(chat, runtime, read):
    handle = runtime.client.start(chat)
    chunks = handle.stream()
    first = next(chunks)
    runtime.client.send_event(handle.id, "approval", True)

    assert read(handle.id, after=first.cursor) == [date(2030, 1, 2), "Done"]
    assert [first.value, *(chunk.value for chunk in chunks)] == read(handle.id)
    assert runtime.client.read_stream(handle.id, limit=1).chunks == [first]


def test_a_failure_ends_the_stream_and_silence_times_out(chat, runtime, read):
    id = runtime.client.start(chat).id
    with pytest.raises(WaitTimeout, match="approval"):
        read(id, timeout=0)

    runtime.client.send_event(id, "approval", False)
    assert read(id) == ["Refund", date(2030, 1, 2)]


def test_a_wrong_id_or_cursor_is_refused(chat, runtime, read):
    with pytest.raises(WorkflowNotFound):
        read("nobody")
    with pytest.raises(InvalidRequest, match="cursor"):
        read(runtime.client.start(chat).id, after="page 2")


def test_an_async_reader_gets_a_token_while_its_step_still_runs(shop, runtime):
    has_read = threading.Event()

    @shop.app.action
    def think() -> bool:
        current_step().stream("Hm")
        return has_read.wait(120)

    async def main():
        handle = await runtime.async_client.start(think)
        async for _ in handle.stream():
            has_read.set()
        return await handle.result()

    assert asyncio.run(main())


@pytest.mark.parametrize("is_async", [False, True])
def test_short_pages_and_an_outage_lose_and_repeat_nothing(chat, runtime, is_async):
    handle, requests = runtime.client.start(chat), []
    runtime.client.send_event(handle.id, "approval", True)
    handle.result()

    def transport(request):
        requests.append(request)
        if len(requests) == 2:
            raise Unavailable("The connection was reset.")
        return runtime.invoke({**request, "limit": 1})

    async def collect():
        return [chunk async for chunk in AsyncClient(Client(transport)).stream(handle.id)]

    chunks = asyncio.run(collect()) if is_async else list(Client(transport).stream(handle.id))
    assert [chunk.value for chunk in chunks] == ["Refund", date(2030, 1, 2), "Done"]


def test_the_dev_server_is_asked_often_for_an_hour_but_not_for_days(deaf, monkeypatch):
    now, pauses = 0.0, {}

    def sleep(seconds):
        nonlocal now
        pauses[now // 3600] = seconds
        now += max(seconds, 60)  # a sample each minute is enough

    def transport(request):
        page = {"chunks": [], "cursor": None, "has_more": False, "finished": now > 3 * 86400}
        return {"result": page}

    monkeypatch.setattr(polling, "time", SimpleNamespace(monotonic=lambda: now, sleep=sleep))
    monkeypatch.setattr(loopback, "connect", lambda url: transport)

    assert list(Client.connect(url=deaf).stream("c1")) == []
    assert pauses[0] < 0.2
    assert pauses[71] == 5
