"""The surprises that docs/convex.md warns of, in the order of its tables."""

import asyncio
from collections import Counter
from datetime import datetime

import pytest

from perdure import (
    App,
    Completion,
    Context,
    DefinitionError,
    EventNotFound,
    InvalidArguments,
    InvalidRequest,
    Retry,
    WorkflowFailed,
    WorkflowNotFound,
    WorkflowNotRunning,
    current_step,
)
from perdure.testing import LocalRuntime

app, ran, told = App(), Counter(), []


@app.action
def do(label: str) -> str:
    ran[label] += 1
    if label == "fails":
        raise KeyError(label)
    if label == "canceled midway":
        current_step().client.cancel(current_step().workflow_id)
    return label


@app.action(retry=False)
def never_twice() -> None:
    ran["never twice"] += 1
    raise KeyError


@app.action
def tell(done: Completion) -> None:
    told.append(done)


@app.workflow
async def race(ctx: Context) -> str:
    calls = [ctx.options(run_after=3600).run(do, "slow"), ctx.run(do, "quick")]
    (first,), _ = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    return first.result()


@app.workflow
async def fails_early(ctx: Context) -> None:
    await asyncio.gather(ctx.options(run_after=3600).run(do, "slow"), ctx.run(do, "fails"))


@app.workflow
async def wide(ctx: Context) -> None:
    await ctx.sleep(1)
    await ctx.options(inline=True, run_after=1).run(do, "inline")
    await asyncio.gather(*(ctx.run(do, "wide") for _ in range(30)))


@app.workflow
async def child(ctx: Context) -> list[str]:
    calls = [ctx.run(do, "fails"), ctx.run(never_twice)]
    return [type(each).__name__ for each in await asyncio.gather(*calls, return_exceptions=True)]


@app.workflow
async def parent(ctx: Context) -> list[str]:
    return await ctx.options(retry=Retry(max_attempts=3)).run_workflow(child)


@app.workflow
async def refuses(ctx: Context) -> None:
    raise ValueError


@app.workflow
async def by_id(ctx: Context) -> None:
    await ctx.wait_for_event("go", event_id=await ctx.create_event("go"))


@pytest.fixture
def runtime():
    ran.clear()
    told.clear()
    with LocalRuntime(app) as runtime:
        yield runtime


def test_a_race_ends_with_its_first_step(runtime):
    assert (runtime.client.start(race).result(), ran) == ("quick", {"quick": 1})


def test_an_error_that_ends_the_workflow_stops_the_steps_that_have_not_started(runtime):
    handle = runtime.client.start(fails_early)
    runtime.advance(7200)
    assert (handle.status().state, ran) == ("failed", {"fails": 1})


def test_a_time_needs_a_zone_and_a_name_is_unique(runtime):
    with pytest.raises(InvalidRequest, match="zone"):
        runtime.client.options(run_at=datetime(2030, 1, 1))  # noqa: DTZ001
    with pytest.raises(DefinitionError):
        app.action(name="do")(lambda: None)


def test_code_and_inline_steps_go_on_in_a_paused_pool_and_every_step_is_queued(runtime):
    client = runtime.client
    assert client.pools()[0].max_parallelism == 25
    client.configure(max_parallelism=0)
    runtime.deploy(app)
    handle = client.start(wide)
    runtime.advance(10)
    assert (ran, len(handle.status().in_progress)) == ({"inline": 1}, 30)
    lone = client.start(do, "lone").status()
    assert (lone.state, lone.in_progress[0].state) == ("running", "pending")
    assert client.cancel_all().counts == {"canceled": 2}


def test_a_batch_is_checked_first_and_safe_to_repeat(runtime):
    with pytest.raises(InvalidArguments):
        runtime.client.start_many(do, ["a", 1])
    for _ in range(2):
        runtime.client.options(id="batch").start_many(do, ["a", "b"])
    runtime.run_until_idle()
    assert ran == {"a": 1, "b": 1}


def test_a_contexts_retry_reaches_a_childs_actions_and_errors_keep_their_class(runtime):
    assert runtime.client.start(parent).result() == ["KeyError", "KeyError"]
    assert ran == {"fails": 3, "never twice": 1}
    assert [Retry().backoff(1, jitter) for jitter in (0, 1)] == [250, 500]


def test_a_first_turn_that_raises_is_stored_only_with_start_async(runtime):
    starter = runtime.client.options(on_complete=tell)
    with pytest.raises(WorkflowFailed):
        starter.start(refuses)
    runtime.run_until_idle()
    assert (told, runtime.client.list_workflows().items) == ([], [])
    handle = starter.options(start_async=True).start(refuses)
    runtime.run_until_idle()
    assert (handle.status().state, [each.state for each in told]) == ("failed", ["failed"])


def test_on_complete_runs_after_cancel_returns_and_a_second_cancel_raises(runtime):
    client = runtime.client
    id = client.options(on_complete=tell, run_after=3600).start(do, "late").id
    client.cancel(id)
    assert told == []
    runtime.run_until_idle()
    assert [each.state for each in told] == ["canceled"]
    with pytest.raises(WorkflowNotRunning):
        client.cancel(id)
    with pytest.raises(WorkflowNotRunning):
        client.send_event(id, "go")


def test_a_lone_step_that_is_canceled_while_it_runs_reports_both(runtime):
    runtime.client.options(on_complete=tell).start(do, "canceled midway")
    runtime.advance(60)
    facts = [(each.state, each.step_state, each.result) for each in told]
    assert facts == [("canceled", "completed", "canceled midway")]


def test_a_finished_lone_step_stays_unless_it_has_a_retention(runtime):
    client = runtime.client
    kept, gone = client.start(do, "kept"), client.options(retention=0).start(do, "gone")
    runtime.advance(7 * 86_400)
    assert client.status_many([kept.id, gone.id]) == {kept.id: kept.status()}
    assert (kept.status().result, ran["gone"]) == ("kept", 1)
    with pytest.raises(WorkflowNotFound):
        gone.status()


def test_a_send_by_name_does_not_fill_an_event_id(runtime):
    handle = runtime.client.start(by_id)
    runtime.run_until_idle()
    with pytest.raises(EventNotFound):
        runtime.client.send_event(handle.id, "go")
    assert runtime.client.send_event(event_id=handle.status().in_progress[0].event_id) is None
