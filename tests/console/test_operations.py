"""What the console relies on the operations for, so that each dialog does what it says."""

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from perdure import App, Completion, Context, EventError, Pool
from perdure.engine.lifecycle.events import EventBatch
from perdure.errors import (
    EventClosed,
    EventNotFound,
    InvalidValue,
    WorkflowConflict,
    WorkflowNotRunning,
)
from perdure.testing import LocalRuntime

app = App(pools=[Pool("mail", max_parallelism=10)])


@dataclass
class Verdict:
    approved: bool
    note: str = "a secret"


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


class Tree(BaseModel):
    branches: list["Tree"] = []


@app.workflow
async def review(ctx: Context) -> list[bool]:
    return [(await ctx.wait_for_event("verdict", Verdict, timeout=60)).approved for _ in range(2)]


@app.workflow
async def asks_again(ctx: Context) -> bool:
    with contextlib.suppress(TimeoutError):
        await ctx.wait_for_event("verdict", Verdict, timeout=60)
    return (await ctx.wait_for_event("verdict", Verdict)).approved


@app.workflow
async def endless(ctx: Context) -> None:
    await ctx.wait_for_event("next")
    await ctx.continue_as_new()


@app.workflow
async def pair(ctx: Context) -> list[int]:
    return list(await asyncio.gather(*(ctx.wait_for_event("vote", int) for _ in range(2))))


@app.workflow
async def forgiving(ctx: Context) -> int:
    try:
        return await ctx.wait_for_event("amount", int)
    except EventError:
        return await ctx.wait_for_event("amount", int)


@app.workflow
async def parent(ctx: Context) -> None:
    try:
        await ctx.run_workflow(pair)
    finally:
        await ctx.wait_for_event("cleaned")


@app.action
def nothing() -> None:
    pass


@app.workflow
async def refusing(ctx: Context) -> None:
    await ctx.run(nothing)
    raise ValueError("no")


@app.action
def notify(completion: Completion) -> None:
    raise ConnectionError("The mail is down.")


@app.action
def many(
    plain,
    amount: Annotated[Decimal, Field(gt=0)],
    tree: Tree,
    when: datetime | None = None,
    size: Size = Size.SMALL,
    mode: Literal["a.b", "c"] = "c",
    token: str = "a secret",
    *rest: tuple[int, ...],
    **more: dict[str, Verdict],
) -> None:
    pass


@pytest.fixture
def runtime():
    with LocalRuntime(app) as runtime:
        yield runtime


@pytest.fixture
def client(runtime):
    return runtime.client


@pytest.fixture
def run(runtime):
    def run(workflow, **options):
        handle = runtime.client.options(id="w", **options).start(workflow)
        runtime.run_until_idle()
        return handle

    return run


YES, NO = {"approved": True}, {"approved": False}


@pytest.mark.parametrize("is_seen", [False, True], ids=["buffered", "consumed"])
def test_a_second_answer_to_one_wait_is_not_taken_for_the_next(runtime, client, run, is_seen):
    handle = run(review)
    (wait,) = client.waits("w")
    assert (wait.step, wait.name, wait.type) == (0, "verdict", "Verdict")
    client.send_event("w", "verdict", YES, wait=wait.id, key="ada")
    if is_seen:
        runtime.run_until_idle()
    with pytest.raises(EventClosed, match="has been answered"):
        client.send_event("w", "verdict", YES, wait=wait.id)
    client.send_event("w", "verdict", YES, wait=wait.id, key="ada")  # her reply was lost
    runtime.run_until_idle()
    client.send_event("w", "verdict", NO, wait=client.waits("w")[0].id)
    assert handle.result() == [True, False]


def test_an_answer_that_is_overtaken_just_before_its_write_is_refused(runtime, client, run):
    run(review)
    (wait,) = client.waits("w")
    rivals = [lambda: client.send_event("w", "verdict", NO)]

    def overtake(call, proceed):
        reply = proceed()
        if call.operation == "Query" and rivals:  # the journal has been read
            rivals.pop()()
        return reply

    runtime.account.interceptors.append(overtake)
    with pytest.raises(EventClosed):
        client.send_event("w", "verdict", YES, wait=wait.id)
    runtime.run_until_idle()
    assert [step.result for step in client.list_steps("w")] == [NO, None]


def test_an_answer_whose_wait_ends_as_it_is_stored_goes_to_no_later_wait(
    runtime, client, run, monkeypatch
):
    handle = run(asks_again)
    (wait,) = client.waits("w")
    add = EventBatch.add

    def add_late(batch, sending):
        runtime._parts.clock.move_to(runtime._parts.clock.now() + 61_000)
        return add(batch, sending)

    monkeypatch.setattr(EventBatch, "add", add_late)
    client.send_event("w", "verdict", YES, wait=wait.id)
    runtime.run_until_idle()

    assert [step.state for step in client.list_steps("w")] == ["failed", "pending"]
    assert handle.status().unread_events == 0
    client.send_event("w", "verdict", NO)
    assert handle.result() is False


def test_a_wait_of_an_earlier_run_or_generation_is_over(runtime, client, run):
    run(endless)
    for move_on in (
        lambda: client.send_event("w", "next"),
        lambda: (client.cancel("w"), client.restart("w", from_step=0)),
    ):
        (wait,) = client.waits("w")
        move_on()
        runtime.run_until_idle()
        assert client.waits("w")[0].step == wait.step
        with pytest.raises(EventClosed):
            client.send_event("w", "next", wait=wait.id)


def test_a_wait_that_has_timed_out_or_is_being_canceled_is_over(runtime, client, run):
    run(review)
    (wait,) = client.waits("w")
    runtime.advance(61)
    with pytest.raises(EventClosed):
        client.send_event("w", "verdict", YES, wait=wait.id)
    client.resume("w")
    runtime.run_until_idle()
    assert len(client.waits("w")) == 1
    client.cancel("w", graceful=True)
    assert client.waits("w") == []


@pytest.mark.parametrize("value", [None, "yes", {"approve": True}])
def test_an_answer_of_the_wrong_type_is_not_sent(runtime, client, run, value):
    run(review)
    (wait,) = client.waits("w")
    with pytest.raises(InvalidValue, match="wrong type, so it was not sent"):
        client.send_event("w", "verdict", value, wait=wait.id)
    with pytest.raises(EventNotFound, match="'verdict', not 'verdikt'"):
        client.send_event("w", "verdikt", YES, wait=wait.id)
    runtime.run_until_idle()
    assert client.waits("w") == [wait]


def test_waits_of_one_name_are_answered_in_order(client, run):
    handle = run(pair)
    first, second = client.waits("w")
    with pytest.raises(EventNotFound, match="Step 0 waits for 'vote' too"):
        client.send_event("w", "vote", 2, wait=second.id)
    client.send_event("w", "vote", 1, wait=first.id)
    client.send_event("w", "vote", 2, wait=second.id)
    assert handle.result() == [1, 2]


def test_code_that_does_not_match_cannot_say_what_is_awaited(runtime, client, run):
    run(pair)
    runtime.deploy(App())
    with pytest.raises(WorkflowNotRunning, match="does not match"):
        client.waits("w")


@pytest.mark.parametrize(("workflow", "name"), [(forgiving, "amount"), (review, "verdict")])
def test_a_wait_that_got_the_wrong_type_shows_as_failed(runtime, client, run, workflow, name):
    run(workflow)
    client.send_event("w", name, "many")
    runtime.run_until_idle()
    step = client.list_steps("w").items[0]
    assert (step.state, step.error.type, step.result) == ("failed", "EventError", "many")


def test_a_wait_is_completed_once_a_fix_has_made_its_event_fit(runtime, client, run):
    handle = run(review)
    client.send_event("w", "verdict", "many")
    runtime.run_until_idle()
    fixed = App()

    @fixed.workflow(name="review")
    async def lenient(ctx: Context) -> None:
        await ctx.wait_for_event("verdict", str, timeout=60)

    runtime.deploy(fixed)
    client.resume("w")
    runtime.run_until_idle()
    assert (handle.status().state, client.list_steps("w").items[0].state) == ("completed",) * 2


def test_a_graceful_cancel_shows_and_its_children_are_canceled_not_failed(runtime, client, run):
    handle = run(parent)
    assert not handle.status().cancel_requested
    client.cancel("w", graceful=True)
    runtime.run_until_idle()
    assert handle.status().cancel_requested
    child = client.list_steps("w").items[0]
    assert (child.state, child.error) == ("canceled", None)
    client.send_event("w", "cleaned")
    runtime.run_until_idle()
    assert (handle.status().state, handle.status().cancel_requested) == ("canceled", False)


def test_a_large_integer_that_came_with_no_tag_goes_out_with_one(runtime, client):
    big = 1234567890123456789
    tagged = {"$perdure": "int", "value": str(big)}
    client.call("start", workflow="pair", options={"id": "w", "context": {"ids": [big, 1.0]}})
    client.call("send_event", id="w", name="vote", value=big)
    runtime.run_until_idle()
    assert client.call("list_steps", id="w")["items"][0]["result"] == tagged
    assert repr(client.call("status", id="w")["context"]) == repr({"ids": [tagged, 1.0]})


def test_a_paused_pool_remembers_its_limit(client):
    def after(*limits):
        for limit in limits:
            client.configure("mail", limit, reset=limit is None)
        return next(each for each in client.pools() if each.name == "mail").limit_before_pause

    assert [after(2, 0), after(0), after(3), after(None, 0)] == [2, 2, None, None]


def test_a_key_makes_one_fork_which_names_its_source(runtime, client, run):
    run(refusing)
    fork = client.fork("w", 0, start_async=True, key="k")
    client.resume("w")  # the original could not be forked now
    assert client.fork("w", 0, start_async=True, key="k").id == fork.id
    with pytest.raises(WorkflowConflict, match="another step"):
        client.fork("w", 1, key="k")
    runtime.run_until_idle()
    again = client.fork(fork.id, 0, start_async=True, key="k")
    sources = {each.id: each.forked_from for each in client.list_workflows()}
    assert sources == {"w": None, fork.id: "w", again.id: fork.id}


def test_two_forks_that_race_with_one_key_make_one_run(runtime, client, run):
    run(refusing)
    forked = []
    rivals = [lambda: forked.append(client.fork("w", 0, start_async=True, key="k").id)]

    def overtake(call, proceed):
        if call.operation == "TransactWriteItems" and rivals:
            rivals.pop()()
        return proceed()

    runtime.account.interceptors.append(overtake)
    assert [client.fork("w", 0, start_async=True, key="k").id] == forked
    assert len(client.list_workflows().items) == 2


def test_a_status_shows_each_on_complete_that_failed_until_it_is_dismissed(runtime, client, run):
    handle = run(refusing, on_complete=notify)
    client.resume("w")
    runtime.run_until_idle()
    first, second = handle.status().completion_failures
    assert [first, second] == client.list_completion_failures().items
    assert (first.on_complete, first.error.type) == ("notify", "ConnectionError")
    assert client.status(first.id).on_complete_for == "w"
    client.cleanup(first.id)
    assert handle.status().completion_failures == [second]


def test_parameters_are_described_with_no_default_that_could_be_a_secret(client):
    described = client.parameters(many)
    assert [(each.name, each.type, each.required, each.default) for each in described] == [
        ("plain", "Any", True, None),
        ("amount", "Decimal", True, None),
        ("tree", "Tree", True, None),
        ("when", "datetime | None", False, "None"),
        ("size", "Size", False, "'s'"),
        ("mode", "'a.b' | 'c'", False, "'c'"),
        ("token", "str", False, None),
        ("*rest", "tuple[int, ...]", False, None),
        ("**more", "dict[str, Verdict]", False, None),
    ]
    assert described[4].schema["enum"] == ["s", "l"]
    assert "secret" not in repr(described)
