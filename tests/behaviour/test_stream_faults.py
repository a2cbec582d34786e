"""A stream stays whole and in order when steps race, workers die and DynamoDB fails."""

import contextlib
import threading

import pytest
from botocore.exceptions import ClientError, ReadTimeoutError

from perdure import Retry, WorkflowNotFound, current_step
from tests.behaviour.looking import leftovers, logged
from tests.behaviour.streaming import read, said, values

# Only a bound on a wait that a fault in the code would make endless.
PATIENCE = 120


@pytest.fixture
def runtime_options():
    return {"record_calls": True, "workers": 4}


def is_batch(call):
    return call.operation == "PutItem" and "values" in call.params["Item"]


def refusal(code):
    return ClientError({"Error": {"Code": code, "Message": "No."}}, "PutItem")


class HeldWrite:
    """Holds up the first write of a batch, after all its checks, until the block ends."""

    def __init__(self, runtime, then=lambda: None):
        self._reached, self._released, self._landed = (threading.Event() for _ in range(3))
        self._then = then
        runtime.account.interceptors.append(self._intercept)

    def _intercept(self, call, proceed):
        if not is_batch(call) or self._reached.is_set():
            return proceed()
        self._reached.set()
        assert self._released.wait(PATIENCE)
        try:
            return proceed()
        finally:
            self._landed.set()
            self._then()

    def __enter__(self):
        assert self._reached.wait(PATIENCE)

    def __exit__(self, *_):
        self._released.set()
        assert self._landed.wait(PATIENCE)


def test_tokens_that_come_during_a_write_share_the_next(app, runtime):
    held = HeldWrite(runtime)

    @app.action
    async def answer() -> None:
        current_step().stream(0)
        with held:
            for token in range(1, 1000):
                current_step().stream(token)

    handle = runtime.client.start(answer)
    handle.result()

    assert values(runtime.client, handle.id) == list(range(1000))
    assert len(list(filter(is_batch, runtime.calls))) == 2


def test_parallel_steps_that_want_the_same_place_take_turns(app, runtime):
    together, seen, cursor = threading.Barrier(3), [], None
    lock, writers = threading.Lock(), set()

    def collide_then_read(call, proceed):
        nonlocal cursor
        if not is_batch(call):
            return proceed()
        if (step := call.params["Item"]["step"]["N"]) not in writers:
            writers.add(step)
            together.wait(PATIENCE)
        try:
            return proceed()
        finally:
            with lock:
                found = runtime.client.read_stream("race", cursor)
                seen.extend((chunk.step, chunk.attempt, chunk.value) for chunk in found.chunks)
                cursor = found.cursor

    @app.action
    def count(_: int) -> None:
        for number in range(50):
            current_step().stream(number)

    @app.workflow
    async def race(ctx):
        await ctx.map(count, range(3))

    runtime.account.interceptors.append(collide_then_read)
    runtime.client.options(id="race").start(race).result()

    assert seen == said(runtime.client, "race")
    for number in range(3):
        assert [value for step, _, value in seen if step == number] == list(range(50))


def test_a_reader_stops_at_a_row_that_its_query_missed(app, runtime):
    held = HeldWrite(runtime)

    @app.action
    def answer() -> None:
        current_step().stream("first")
        with held:
            current_step().stream("second")

    def miss_the_first(call, proceed):
        reply = proceed()
        return {**reply, "Items": reply["Items"][1:]} if call.operation == "Query" else reply

    handle = runtime.client.start(answer)
    handle.result()
    runtime.account.interceptors.append(miss_the_first)

    assert runtime.client.read_stream(handle.id).chunks == []


def test_an_attempt_that_lost_its_claim_writes_nothing_after_its_successor(app, runtime):
    held, was_told = HeldWrite(runtime), []

    @app.action(retry=Retry(max_attempts=2))
    def answer() -> int:
        step = current_step()
        step.stream(f"from {step.attempt}")
        if step.attempt == 1:
            with held:
                runtime.advance(600)  # the lease ends, and the second attempt runs
            was_told.append(step.is_canceled())
            step.stream("and more")
        return step.attempt

    handle = runtime.client.start(answer)
    runtime.run_until_idle()

    assert handle.result() == 2
    assert said(runtime.client, handle.id) == [(0, 2, "from 2")]
    assert len(logged(runtime, "stale chunks dropped")) == 1
    assert was_told == [True]


@pytest.mark.parametrize("worker_dies", [False, pytest.param(True, marks=pytest.mark.faults)])
def test_a_write_that_lands_after_a_cleanup_leaves_nothing(app, runtime, worker_dies):
    held = HeldWrite(runtime, then=runtime.kill_worker if worker_dies else lambda: None)

    @app.action
    def answer() -> None:
        current_step().stream("private")
        with held:
            runtime.client.cleanup(current_step().workflow_id, force=True)

    runtime.client.start(answer)
    runtime.run_until_idle()
    if worker_dies:
        assert "private" in str(leftovers(runtime))
        runtime.advance(3700)

    assert leftovers(runtime) == []


def test_a_stream_that_is_deleted_as_it_is_read_does_not_seem_whole(app, runtime):
    @app.action
    def answer() -> None:
        current_step().stream("all")

    def delete_first(call, proceed):
        if call.operation == "Query":
            runtime.account.interceptors.remove(delete_first)
            runtime.client.cleanup(handle.id)
        return proceed()

    handle = runtime.client.start(answer)
    handle.result()
    runtime.account.interceptors.append(delete_first)

    with pytest.raises(WorkflowNotFound):
        runtime.client.read_stream(handle.id)


@pytest.mark.parametrize("failures", [1, 40])
def test_writes_that_happen_unanswered_are_not_repeated(app, runtime, failures):
    left = dict.fromkeys(["stream#attempt", "stream#batch"], failures)
    streamed = threading.Event()

    def lose_the_answer(call, proceed):
        slot = call.params.get("Item", {}).get("slot", {}).get("S", "").rpartition("#")[0]
        if not left.get(slot):
            return proceed()
        left[slot] -= 1
        with contextlib.suppress(ClientError):
            proceed()
        streamed.set()
        raise ReadTimeoutError(endpoint_url="dynamodb")

    @app.action
    def answer() -> None:
        current_step().stream("one")
        assert streamed.wait(PATIENCE)
        current_step().stream("two")

    runtime.account.interceptors.append(lose_the_answer)
    handle = runtime.client.start(answer)
    handle.result()

    assert said(runtime.client, handle.id) == [(0, 1, "one"), (0, 1, "two")]


@pytest.mark.parametrize("code", ["ThrottlingException", "AccessDeniedException"])
def test_a_stream_that_cannot_be_written_does_not_cost_the_result(app, runtime, code):
    def refuse(call, proceed):
        if is_batch(call):
            raise refusal(code)
        return proceed()

    @app.action(timeout=60)
    def answer() -> str:
        current_step().stream("lost")
        return "paid for"

    runtime.account.interceptors.append(refuse)

    handle = runtime.client.start(answer)

    assert handle.result() == "paid for"
    assert [line["level"] for line in logged(runtime, "stream not saved")] == ["ERROR"]
    (notice,) = handle.stream()
    assert (notice.step_name, notice.attempt, notice.value) == ("answer", 1, None)
    assert "could not be stored" in notice.dropped


def test_a_reader_is_told_once_and_in_place_that_a_tail_was_cut(app, runtime):
    client, is_down, stored = runtime.client, threading.Event(), threading.Event()

    def refuse(call, proceed):
        if not is_batch(call):
            return proceed()
        if is_down.is_set():
            raise refusal("AccessDeniedException")
        try:
            return proceed()
        finally:
            stored.set()

    @app.action
    def answer(head: str, tail: str | None = None) -> None:
        is_down.clear()
        stored.clear()
        current_step().stream(head)
        if tail is not None:
            assert stored.wait(PATIENCE)
            is_down.set()
            current_step().stream(tail)

    @app.workflow
    async def chat(ctx):
        await ctx.run(answer, "a", "lost")
        await ctx.run(answer, "b")
        await ctx.sleep(60)
        await ctx.run(answer, "c", "lost")

    runtime.account.interceptors.append(refuse)
    handle = client.start(chat)
    runtime.run_until_idle()

    so_far = [(0, 1, "a"), (0, 1, None), (1, 1, "b")]
    chunks = read(client, handle.id)
    assert said(client, handle.id) == so_far
    assert [said(client, handle.id, each.cursor) for each in chunks] == [so_far[1:], so_far[2:], []]

    rest = list(handle.stream(after=chunks[-1].cursor))
    assert [(each.step, each.value) for each in rest] == [(3, "c"), (3, None)]
    assert "earlier" not in rest[-1].dropped
    assert "earlier steps or attempts" in read(client, handle.id)[-1].dropped


def test_a_reader_is_told_of_a_cut_in_each_run_of_a_session(app, runtime):
    def refuse(call, proceed):
        if is_batch(call):
            raise refusal("AccessDeniedException")
        return proceed()

    @app.action
    def answer() -> None:
        current_step().stream("lost")

    @app.workflow
    async def session(ctx):
        await ctx.wait_for_event("say")
        await ctx.run(answer)

    runtime.account.interceptors.append(refuse)
    cursor = None
    for attempt in (1, 2):
        handle = runtime.client.options(id="ada").send_or_start(session, "say")
        (notice,) = handle.stream(after=cursor)
        assert (notice.attempt, notice.value) == (attempt, None)
        cursor = notice.cursor
