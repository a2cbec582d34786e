"""AWS throttles, times out and loses things. No paid work is lost, and no run is silently stuck."""

import asyncio
import random
import threading
from datetime import UTC, datetime, timedelta

import boto3
import pytest
from botocore.exceptions import ClientError

from perdure import App, Client, Context, InvalidValue, Unavailable, WaitTimeout
from tests.behaviour.looking import failure, logged, steps

THROTTLED = "ProvisionedThroughputExceededException"


@pytest.fixture
def runtime_options():
    return {"cold": True, "record_calls": True}


def text(size, seed=0):
    """It compresses to a little over half of its size."""
    return random.Random(seed).randbytes(size // 2).hex()


def error(code, status=400, reasons=()):
    listed = {"CancellationReasons": [{"Code": each} for each in reasons]} if reasons else {}
    response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return ClientError({**response, **listed}, "")


def refuse(runtime, matches, times, refusal):
    """Fail the first calls that match. Returns those that were failed."""
    refused = []

    def intercept(call, proceed):
        if len(refused) < times and matches(call):
            refused.append(call)
            raise refusal
        return proceed()

    runtime.account.interceptors.append(intercept)
    return refused


def made_by(function, operation):
    return lambda call: (call.function, call.operation) == (function, operation)


def writes_a_result(call):
    return call.operation == "UpdateItem" and "result" in str(
        call.params["ExpressionAttributeNames"]
    )


def count(runtime, operation):
    return sum(call.operation == operation for call in runtime.calls)


def lose_objects(runtime):
    """Delete every object, as a lifecycle rule might. Returns a function that restores them."""
    s3, bucket = boto3.client("s3"), runtime.deployment.bucket
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket)["Contents"]]
    bodies = {key: s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}
    for key in keys:
        s3.delete_object(Bucket=bucket, Key=key)
    return lambda: [s3.put_object(Bucket=bucket, Key=key, Body=bodies[key]) for key in keys]


@pytest.fixture
def fetch(app, ran):
    @app.action
    def fetch(size: int, seed: int = 0) -> str:
        ran[seed] += 1
        return text(size, seed)

    return fetch


@pytest.mark.parametrize(
    ("matches", "times", "refusal"),
    [
        (made_by("step", "Query"), 100, error(THROTTLED)),
        (made_by("step", "UpdateItem"), 100, error(THROTTLED)),
        (made_by("step", "GetItem"), 100, error(THROTTLED)),
        (writes_a_result, 150, error(THROTTLED)),
        (writes_a_result, 150, error("ServiceUnavailable", 503)),
        (made_by("step", "PutObject"), 1, error("RequestTimeout")),
        (made_by("step", "PutObject"), 100, error("SlowDown", 503)),
        (made_by("step", "PutItem"), 1, error("RequestThrottledException")),
        (made_by("step", "UpdateItem"), 80, error("TransactionConflictException")),
        (lambda call: call.operation == "PutEvents", 50, error("ThrottlingException")),
    ],
)
def test_a_step_runs_once_and_is_recorded_however_long_aws_refuses(
    fetch, runtime, client, ran, matches, times, refusal
):
    refused, began = refuse(runtime, matches, times, refusal), runtime.now()
    assert client.start(fetch, 60_000).result() == text(60_000)
    assert (len(refused), ran, len(runtime.published)) == (times, {0: 1}, 1)
    assert runtime.now() == began  # nothing was left to the sweeper


def test_a_turn_is_committed_however_often_its_transaction_is_canceled(app, fetch, runtime, client):
    @app.workflow
    async def flow(ctx):
        return await ctx.run(fetch, 10) + await ctx.run(fetch, 10, 1)

    conflict, began = error("", reasons=["TransactionConflict"]), runtime.now()
    refused = refuse(runtime, made_by("step", "TransactWriteItems"), 80, conflict)
    assert client.start(flow).result() == text(10) + text(10, 1)
    assert (len(refused), runtime.now()) == (80, began)


@pytest.mark.parametrize("delay", [20, 200])
@pytest.mark.parametrize("slow", ["Query", "GetItem"])
def test_an_attempt_that_could_not_start_in_time_is_given_back(app, launch, ran, slow, delay):
    @app.action(timeout=840)
    def train() -> None:
        ran[runtime.now()] += 1

    def dawdle(call, proceed):
        if made_by("step", slow)(call) and runtime.now() == began:
            runtime._parts.clock.move_to(runtime._parts.clock.now() + delay * 1000)
        return proceed()

    runtime = launch(app)
    began = runtime.now()
    runtime.account.interceptors.append(dawdle)
    handle = runtime.client.start(train)
    handle.result()
    assert (ran.total(), steps(runtime.client, handle.id)[0].attempts) == (1, 1)
    claims = [call for call in runtime.calls if "attempts" in str(call.params)]
    # Twenty seconds before the claim leave it time. Otherwise it is given back, and made again.
    assert len([call for call in claims if call.function == "step"]) == (
        1 if (slow, delay) == ("Query", 20) else 3
    )


def test_a_parent_goes_on_after_a_long_run_of_conflicts(app, runtime, client):
    @app.workflow
    async def child(ctx: Context, label: str) -> str:
        await ctx.sleep(1)
        return label

    @app.workflow
    async def parent(ctx: Context) -> list[str]:
        return await asyncio.gather(ctx.run_workflow(child, "a"), ctx.run_workflow(child, "b"))

    conflict = error("TransactionCanceledException", reasons=["TransactionConflict", "None"])
    refused = refuse(runtime, made_by("replay", "TransactWriteItems"), 60, conflict)
    began = runtime.now()
    assert client.start(parent).result() == ["a", "b"]
    assert (len(refused), runtime.now()) == (60, began + timedelta(seconds=1))


def test_a_fan_out_that_is_throttled_goes_on_in_smaller_transactions(app, do, launch, ran):
    @app.workflow
    async def spread(ctx: Context) -> int:
        return len(await asyncio.gather(*(ctx.run(do, text(9000, n)) for n in range(40))))

    def is_large(call):
        return len(call.params.get("TransactItems", ())) > 10

    runtime = launch(app)
    throttled = error("TransactionCanceledException", reasons=["None", "ThrottlingError"])
    refused = refuse(runtime, is_large, 10_000, throttled)
    assert runtime.client.start(spread).result() == 40
    assert set(ran.values()) == {1}
    assert 0 < len(refused) < 15


def test_result_keeps_waiting_when_a_poll_fails(do, runtime):
    failures = [Unavailable("The connection was reset.")] * 2

    def transport(request):
        if request["op"] == "result" and failures:
            raise failures.pop()
        runtime.run_until_idle()
        return runtime.invoke(request)

    assert Client(transport, app=runtime.app).start(do, "a").result() == "a"
    assert not failures


def test_result_says_so_if_its_polls_fail_until_the_timeout(do, runtime):
    def transport(request):
        if request["op"] != "start":
            raise Unavailable("The connection was reset.")
        return runtime.invoke(request)

    with pytest.raises(Unavailable, match="reset"):
        Client(transport, app=runtime.app).start(do, "a").result(timeout=0)


def test_result_does_not_wait_for_credentials_that_have_expired(do, runtime):
    polls = []

    def transport(request):
        if request["op"] == "start":
            return runtime.invoke(request)
        polls.append(request)
        raise Unavailable("The token has expired.") from error("ExpiredTokenException", 403)

    with pytest.raises(Unavailable, match="expired"):
        Client(transport, app=runtime.app).start(do, "a").result(timeout=1)
    assert len(polls) == 1


def test_a_missing_object_hides_nothing_else(fetch, runtime, client):
    large, small = client.start(fetch, 60_000), client.start(fetch, 10)
    runtime.run_until_idle()
    lose_objects(runtime)

    listed = {status.id: status for status in client.list_workflows().items}
    assert (listed[small.id].result, listed[small.id].unreadable) == (text(10), {})
    for view in (listed[large.id], large.status(), steps(client, large.id)[0]):
        assert (view.state, view.args["size"], view.result) == ("completed", 60_000, None)
        assert "is missing from the bucket" in view.unreadable["result"]
    for read in (large.result, lambda: client.export(large.id)):
        with pytest.raises(InvalidValue, match=r"payloads/.* is missing.*lifecycle rule"):
            read()


@pytest.fixture
def research(app, fetch):
    @app.workflow
    async def research(ctx: Context, pages: int = 1) -> int:
        found = await ctx.map(fetch, [60_000] * pages)
        await ctx.wait_for_event("go")
        return sum(map(len, found))

    return research


def test_a_run_that_needs_a_missing_object_blocks_until_it_is_back(research, runtime, client):
    handle = client.start(research)
    runtime.run_until_idle()
    restore = lose_objects(runtime)
    client.send_event(handle.id, "go")
    with pytest.raises(WaitTimeout, match=r"blocked.*is missing from the bucket"):
        handle.result(timeout=1)

    restore()
    runtime.advance(timedelta(hours=1))
    runtime.deploy(runtime.app)
    assert handle.result() == 60_000


def test_a_parent_is_told_if_its_childs_outcome_is_lost(app, fetch, runtime, client):
    @app.workflow
    async def child(ctx: Context) -> str:
        return text(60_000)

    @app.workflow
    async def parent(ctx: Context) -> int:
        return len(await ctx.run_workflow(child))

    def is_the_copy(call):
        return call.operation == "GetObject" and "finish#" in call.params["Key"]

    refuse(runtime, is_the_copy, 100, error("NoSuchKey", 404))
    handle = client.start(parent)
    assert "is missing from the bucket" in failure(handle).message
    client.resume(handle.id)
    assert handle.result() == 60_000


def test_a_replay_fetches_large_results_side_by_side_and_once_each(research, runtime, client):
    handle = client.start(research, 8)
    runtime.run_until_idle()
    everyone = threading.Barrier(8, timeout=30)

    def meet(call, proceed):
        if call.operation == "GetObject":
            everyone.wait()
        return proceed()

    before = count(runtime, "GetObject")
    runtime.account.interceptors.append(meet)
    client.send_event(handle.id, "go")
    assert handle.result() == 8 * 60_000
    assert count(runtime, "GetObject") - before == 8


@pytest.mark.faults
@pytest.mark.parametrize("trouble", ["death", "denial"])
def test_a_run_whose_turn_always_fails_says_so_and_goes_on_after_a_deploy(
    research, runtime, client, trouble
):
    def fail(call, proceed):
        if call.function == "replay" and call.operation == "GetObject":
            tried.append(runtime.now())
            if trouble == "death":
                runtime.kill_worker()
            raise error("AccessDenied", 403)
        return proceed()

    handle, tried = client.start(research), []
    runtime.run_until_idle()
    runtime.account.interceptors.append(fail)
    client.send_event(handle.id, "go")
    runtime.advance(timedelta(minutes=13))
    status = handle.status()
    assert (status.state, status.error.type) == ("blocked", "WorkflowStalled")
    assert {"death": "memory_size", "denial": "AccessDenied"}[trouble] in status.error.message
    assert len(logged(runtime, "workflow blocked")) == 1

    # A deploy that does not help is tried once, and not at every sweep.
    tried.clear()
    runtime.deploy(runtime.app)
    runtime.advance(timedelta(minutes=10))
    assert (handle.status().state, len(set(tried))) == ("blocked", 1)

    runtime.account.interceptors.remove(fail)
    runtime.deploy(runtime.app)
    assert handle.result() == 60_000


@pytest.mark.faults
def test_an_outage_is_not_held_against_a_run(research, runtime, client):
    handle = client.start(research)
    runtime.run_until_idle()
    ends = runtime.now() + timedelta(minutes=16)

    def is_down(call):
        return call.function == "replay" and call.operation == "GetObject" and runtime.now() < ends

    refuse(runtime, is_down, 10**6, error("ServiceUnavailable", 503))
    client.send_event(handle.id, "go")
    assert handle.result(timeout=timedelta(minutes=20)) == 60_000
    assert not logged(runtime, "workflow blocked")


def test_runs_with_large_results_share_a_container_without_replays(app, launch, runtime_options):
    @app.action
    def download() -> str:
        return text(50_000) + "x" * 1_000_000

    @app.workflow
    async def gather(ctx: Context) -> int:
        kept = []
        for _ in range(30):
            kept.append(await ctx.run(download))
            await ctx.sleep(1)
        return len(kept)

    runtime_options["cold"] = False
    runtime = launch(app)
    handles = [runtime.client.start(gather) for _ in range(2)]
    assert [handle.result() for handle in handles] == [30, 30]
    assert count(runtime, "GetObject") == 2 * 60  # each result, by each of two functions


def test_a_sweep_reads_few_blocked_runs_and_a_deploy_wakes_them_all(launch, monkeypatch):
    monkeypatch.setattr("perdure.engine.background.sweeper._SLICE", 4)

    def release(name):
        app = App()

        @app.workflow
        async def nap(ctx: Context) -> None:
            await ctx.sleep(1, name=name)

        return app

    def read_by_a_sweep():
        rows = []

        def watch(call, proceed):
            rows.extend((reply := proceed()).get("Items", ()))
            return reply

        runtime.account.interceptors.append(watch)
        runtime.sweep()
        runtime.run_until_idle()
        runtime.account.interceptors.remove(watch)
        return len(rows)

    runtime = launch(release("nap"), start=datetime(2030, 1, 1, 0, 10, tzinfo=UTC))
    handles = [runtime.client.start("nap") for _ in range(10)]
    runtime.deploy(release("doze"))
    runtime.advance(5)
    assert {handle.status().state for handle in handles} == {"blocked"}
    assert read_by_a_sweep() == 4

    for name in ("rest", "snooze", "nap"):  # a release's stamp may be above or below the last
        runtime.deploy(release(name))
        runtime.run_until_idle()
        assert all(name == "nap" or name in each.status().error.message for each in handles)
    assert {handle.status().state for handle in handles} == {"completed"}


@pytest.mark.parametrize("pool", ["single", "llm"])
@pytest.mark.parametrize("reads", [1, 2, 3])
def test_a_pause_that_comes_between_a_workers_reads_lifts_no_limit(
    do, runtime, client, ran, pool, reads
):
    def meddle(call, proceed):
        reply = proceed()
        if made_by("step", "Query")(call) and len(seen) < reads:
            seen.append(call)  # any change makes the worker read the settings again
            client.configure(pool if len(seen) == reads else "metered", 0)
        return reply

    seen = []
    runtime.account.interceptors.append(meddle)
    handle = client.options(pool=pool).start(do, "a")
    runtime.run_until_idle()
    assert not ran
    client.configure(pool, reset=True)
    assert (handle.result(timeout=15), ran) == ("a", {"a": 1})
