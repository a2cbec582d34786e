"""A status and a step tell a program why they wait."""

import asyncio

import pytest

from perdure import App, Client, Context, Pool, Retry
from perdure.console import wsgi
from perdure.sdk.views import WaitReason
from perdure.testing import LocalRuntime
from tests.cli import terminal

POOLS = [Pool("paused", 0), Pool("keyed", 5, max_per_key=1), Pool("metered", 5, rate=(1, 3600))]
app = App(pools=POOLS)
callbacks = []


@app.action
def work() -> int:
    while callbacks:
        callbacks.pop()()
    return 0


@app.action(retry=Retry(max_attempts=2, initial_backoff=3600))
def flaky() -> None:
    raise ConnectionError


CALLS = {
    "timer": lambda ctx: ctx.sleep(60),
    "event": lambda ctx: ctx.wait_for_event("go"),
    "child": lambda ctx: ctx.run_workflow(waits, "event"),
    "retry": lambda ctx: ctx.run(flaky),
    "poll": lambda ctx: ctx.poll(work, until=bool, every=60)(),
    "start_time": lambda ctx: ctx.options(run_after=60).run(work),
    "pool_paused": lambda ctx: ctx.options(pool="paused").run(work),
    "inline": lambda ctx: ctx.options(inline=True).run(work),
    "work": lambda ctx: ctx.run(work),
    "metered": lambda ctx: ctx.options(pool="metered").run(work),
    "keyed": lambda ctx: ctx.options(pool="keyed", limit_key="tenant").run(work),
    "nothing": lambda ctx: asyncio.Event().wait(),
}


@app.workflow
async def waits(ctx: Context, call: str) -> None:
    await CALLS[call](ctx)


@pytest.fixture
def runtime():
    callbacks.clear()
    with LocalRuntime(app) as runtime:
        yield runtime


def settled(runtime, call, **options):
    handle = runtime.client.options(**options).start(waits, call)
    runtime.run_until_idle()
    return handle


def step_reason(handle):
    status = handle.status()
    assert status.reason is WaitReason.STEPS
    [step] = status.in_progress
    return step.reason


@pytest.mark.parametrize(
    "reason", ["timer", "event", "child", "retry", "poll", "start_time", "pool_paused"]
)
def test_a_step_says_why_it_waits(runtime, http, reason):
    handle = settled(runtime, reason, id="w")
    assert step_reason(handle) is WaitReason[reason.upper()]
    assert http("GET /workflows/w").json["in_progress"][0]["reason"] == reason


def test_a_workflow_with_no_open_step_says_why_it_waits(runtime):
    assert settled(runtime, "work", create_only=True).status().reason is WaitReason.BEGIN
    assert settled(runtime, "work", run_after=60).status().reason is WaitReason.START_TIME
    assert settled(runtime, "nothing").status().reason is WaitReason.NOTHING_DURABLE
    enqueued = runtime.client.options(start_async=True).start(waits, "work")
    assert enqueued.status().reason is WaitReason.NEXT_TURN


def test_a_step_waits_for_a_slot_then_for_its_attempt_and_then_for_nothing(runtime):
    handle = runtime.client.start(waits, "work")
    seen = [step_reason(handle)]
    callbacks.append(lambda: seen.append(step_reason(handle)))
    handle.result()
    assert seen == [WaitReason.POOL_SLOT, WaitReason.ATTEMPT]
    [step] = runtime.client.list_steps(handle.id)
    assert (handle.status().reason, step.reason) == (None, None)


def test_an_inline_step_waits_for_a_worker(runtime):
    assert step_reason(runtime.client.start(waits, "inline")) is WaitReason.WORKER


def test_a_step_over_the_rate_says_so(runtime):
    settled(runtime, "metered")
    assert step_reason(settled(runtime, "metered")) is WaitReason.RATE_LIMIT


def test_a_step_over_its_keys_limit_says_so(runtime):
    callbacks.append(runtime.kill_worker)  # its lease outlives it
    settled(runtime, "keyed")
    assert step_reason(settled(runtime, "keyed")) is WaitReason.KEY_LIMIT


def test_a_step_and_a_workflow_wait_for_the_code_that_a_deploy_removed(runtime):
    sleeping = settled(runtime, "timer")
    queued = runtime.client.start(waits, "work")
    runtime.deploy(App(pools=POOLS))
    assert step_reason(queued) is WaitReason.DEPLOY
    runtime.advance(60)
    assert (sleeping.status().state, sleeping.status().reason) == ("blocked", WaitReason.DEPLOY)


def another_release(runtime, reason):
    """A client of a deployment that gives this reason for everything, or has no such field."""

    def rewritten(value):
        if isinstance(value, list):
            return [rewritten(each) for each in value]
        if not isinstance(value, dict):
            return value
        rest = {key: rewritten(each) for key, each in value.items() if key != "reason"}
        return {**rest, "reason": reason} if reason and "reason" in value else rest

    return Client(lambda request: rewritten(runtime.client.transport(request)))


@pytest.mark.parametrize(("sent", "read"), [(None, None), ("eclipse", WaitReason.UNKNOWN)])
def test_an_older_or_a_newer_deployment_is_understood(runtime, sent, read):
    handle = settled(runtime, "event")
    client = another_release(runtime, sent)
    status = client.status(handle.id)
    assert (status.reason, status.in_progress[0].reason) == (read, read)
    with terminal.serving(wsgi(client)) as url:
        watched = terminal.run("watch", handle.id, "--timeout", "0.1", "--url", url)
    assert watched.out.count('waits for event "go"') == 1
    assert "is still running" in watched.err
