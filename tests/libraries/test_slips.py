"""The likely slips get an error that names the line and the remedy, and repeat no effect."""

import asyncio
import functools
import inspect
import json
import pickle
import signal
import subprocess
import sys
import threading
import typing
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import anyio
import boto3
import httpx
import pytest

from perdure import App, DefinitionError, EventNotFound
from tests.behaviour.looking import failure

shop = App()


@shop.action
async def refund(cents: int, *, reason: str = "none") -> str:
    """Gives it back."""
    return f"{cents} for {reason}"


def line(function, offset):
    """Counted from the function's `def`."""
    source, first = inspect.getsourcelines(function)
    first += next(at for at, text in enumerate(source) if not text.lstrip().startswith("@"))
    return f"test_slips.py:{first + offset}"


def refusal(client, workflow, *args):
    error = failure(client.options(start_async=True).start(workflow, *args))
    assert error.type == "NotDeterministic"
    return error.message


def warnings_of(runtime):
    wanted = "workflow code is not deterministic"
    return [entry["reason"] for entry in runtime.logs if entry["message"] == wanted]


# A forgotten ctx.run


@pytest.fixture
def charges(app, ran):
    @app.action
    async def charge(cents: int) -> None:
        ran["charge"] += 1

    @app.action
    def charge_sync(cents: int) -> None:
        ran["charge"] += 1

    @app.mutation
    def spend(tx, cents: int) -> None:
        ran["charge"] += 1

    return charge, charge_sync, spend


def test_a_forgotten_ctx_run_names_its_line_and_charges_nothing(app, client, charges, ran):
    charge, charge_sync, spend = charges

    @app.workflow
    async def flow(ctx, way: int):
        [await charge(500) for _ in range(way == 1)]
        [charge_sync(500) for _ in range(way == 2)]
        [spend(None, 500) for _ in range(way == 3)]
        await asyncio.gather(charge(500))

    for way, name in enumerate(["charge", "charge_sync", "spend", "charge"], 1):
        message = refusal(client, flow, way)
        assert f"at {line(flow, way)} calls" in message
        assert f"await ctx.run({name}, ...)" in message
    assert not ran


def test_a_run_that_an_earlier_release_began_only_logs_it(app, runtime, client, charges, ran):
    @app.workflow
    async def child(ctx):
        await charges[0](500)

    @app.workflow
    async def flow(ctx):
        await charges[0](500)
        await ctx.run_workflow(child)

    handle = client.options(create_only=True).start(flow)
    dynamodb, table = runtime.account.client("dynamodb"), runtime.deployment.steps_table
    (stored,) = dynamodb.scan(TableName=table)["Items"]
    del stored["strict"]
    dynamodb.put_item(TableName=table, Item=stored)
    client.begin(handle.id)

    assert handle.result() is None
    assert line(flow, 1) in warnings_of(runtime)[0]


def test_a_query_called_directly_is_logged(app, runtime):
    @app.query
    def rate() -> int:
        return 3

    @app.workflow
    async def flow(ctx):
        return rate()

    assert runtime.client.start(flow).result() == 3
    assert ["ctx.run(rate" in reason for reason in warnings_of(runtime)] == [True]


def test_outside_workflow_code_a_step_is_the_function_that_it_was(app, client, charges, ran):
    @app.action
    async def both() -> None:
        await charges[0](1)
        charges[1](1)

    client.start(both).result()

    assert ran["charge"] == 2
    assert asyncio.run(refund(5, reason="late")) == "5 for late"
    assert inspect.iscoroutinefunction(refund)
    assert str(inspect.signature(refund)) == "(cents: int, *, reason: str = 'none') -> str"
    assert typing.get_type_hints(refund) == {"cents": int, "reason": str, "return": str}
    assert (refund.__name__, refund.__doc__) == ("refund", "Gives it back.")
    assert pickle.loads(pickle.dumps(refund)) is refund


def test_a_step_that_only_workflow_code_declares_is_refused(app, client):
    @app.workflow
    async def flow(ctx):
        await ctx.run(app.action(name="late")(lambda: None))

    assert "when the app's module is imported" in refusal(client, flow)


# Decorators


def with_wraps(function):
    @functools.wraps(function)
    def check(*args, **kwargs):
        if "mallory" in (*args, *kwargs.values()):
            raise PermissionError("Not allowed.")
        return function(*args, **kwargs)

    return check


def without_wraps(function):
    checked = with_wraps(function)
    return lambda *args, **kwargs: checked(*args, **kwargs)


class AsObject:
    def __init__(self, function):
        self.checked = with_wraps(function)

    def __call__(self, *args, **kwargs):
        return self.checked(*args, **kwargs)


@with_wraps
@shop.action
def export(user: str) -> str:
    return user


@pytest.mark.parametrize("permission", [with_wraps, without_wraps, AsObject])
def test_a_decorator_above_perdures_runs(app, client, permission):
    @permission
    @app.action
    def wipe(user: str) -> str:
        return user

    @permission
    @app.workflow
    async def admin(ctx, user: str) -> str:
        return user

    for name in ("wipe", "admin"):
        start = functools.partial(client.options(start_async=True).start, name)
        assert start("ada").result() == "ada"
        assert failure(start("mallory")).type == "PermissionError"


def test_it_runs_at_a_modules_level_and_for_steps_made_in_a_loop(app, launch):
    for name in "ab":

        @with_wraps
        @app.action(name=name)
        def step(user: str) -> None: ...

    assert failure(launch(shop).client.start(export, "mallory")).type == "PermissionError"
    client = launch(app).client
    assert {failure(client.start(name, "mallory")).type for name in "ab"} == {"PermissionError"}


def test_a_wrapper_that_a_worker_would_skip_is_refused(app, client, do, ran):
    @app.workflow
    async def flow(ctx):
        await ctx.run(with_wraps(do), "mallory")

    assert "below @app.action (fixtures.py" in refusal(client, flow)
    with pytest.raises(DefinitionError, match="wrapper around the action do"):
        client.start(with_wraps(do), "mallory")
    assert not ran


def test_a_method_is_refused_where_it_is_declared_and_the_remedy_works(app, client):
    with pytest.raises(DefinitionError, match=r"slips\.py:\d+.*app\.action\(instance\.charge\)"):

        class Careless:
            @app.action
            def charge(self, cents: int) -> int: ...

    @dataclass
    class Billing:
        fee: int

        async def charge(self, cents: int) -> int:
            return cents + self.fee

    billing = Billing(3)
    charge = app.action(billing.charge)

    assert client.start(charge, 5).result() == 8


# anyio, threads and connections


def test_an_anyio_task_group_runs_steps(app, client, do, ran):
    @app.workflow
    async def flow(ctx):
        async def one(label):
            await anyio.sleep(1)
            done.append(await ctx.run(do, label))

        done = []
        async with anyio.create_task_group() as group:
            for label in "abc":
                group.start_soon(one, label)
        return sorted(done)

    assert client.start(flow).result() == ["a", "b", "c"]
    assert ran == {"a": 1, "b": 1, "c": 1}


def test_tasks_that_anyio_cancels_clean_up_in_the_same_order_on_every_replay(app, client, do):
    @app.workflow
    async def flow(ctx):
        async def one(number):
            try:
                await anyio.sleep_forever()
            finally:
                order.append(number)
                with anyio.CancelScope(shield=True):
                    await ctx.run(do, str(number))

        order = []
        with anyio.move_on_after(0.1004):
            async with anyio.create_task_group() as group:
                for number in range(8):
                    group.start_soon(one, number)
        return order

    assert client.start(flow).result() == list(range(8))


def test_a_resume_gives_an_anyio_timeout_its_time_again(app, client):
    @app.workflow
    async def flow(ctx):
        with anyio.fail_after(60):
            return await ctx.wait_for_event("go")

    handle = client.start(flow)
    assert failure(handle).type == "TimeoutError"
    client.resume(handle.id)
    client.send_event(handle.id, "go", 1)

    assert handle.result() == 1


def test_a_thread_is_refused_before_it_does_anything(app, client, ran):
    def charge():
        ran["charge"] += 1

    with ThreadPoolExecutor() as pool:
        finished = pool.submit(int)

    @app.workflow
    async def flow(ctx, way: int):
        [await anyio.to_thread.run_sync(charge) for _ in range(way == 1)]
        [await asyncio.to_thread(charge) for _ in range(way == 2)]
        [threading.Thread(target=charge).start() for _ in range(way == 3)]
        [ThreadPoolExecutor().submit(charge).result() for _ in range(way == 4)]
        await asyncio.wrap_future(finished)

    for way in range(1, 6):
        assert f"at {line(flow, way)} uses threads" in refusal(client, flow, way)
    assert not ran


def test_a_blocking_request_is_logged_but_perdures_own_are_not(app, runtime, provider):
    @app.action
    def large(text: str) -> str:
        return text

    @app.workflow
    async def flow(ctx):
        await ctx.run(large, "".join(str(ctx.uuid4()) for _ in range(3000)))
        await ctx.sleep(1)
        httpx.get(provider.url, verify=False)
        s3.list_buckets()

    s3 = boto3.client("s3")
    runtime.client.start(flow).result()

    first, second = warnings_of(runtime)
    assert line(flow, 3) in first
    assert line(flow, 4) in second


# Logs and exits


class Unprintable:
    def __str__(self):
        raise ValueError


def test_whatever_is_logged_the_run_goes_on(app, runtime):
    id, circle = uuid.UUID(int=1), []
    circle.append(circle)

    @app.workflow
    async def flow(ctx):
        ctx.logger.info("odd", counts={id: 3, (1, 2): 4}, circle=circle, nan=float("nan"))
        ctx.logger.info("worse", extra={7: Unprintable()}, huge=10**5000, getMessage=1)
        ctx.logger.critical("%(who)s paid", {"who": "Ada"})
        ctx.logger.error("%(missing)s", {}, exc_info=KeyError("k"))
        ctx.logger.info(Unprintable())
        ctx.logger.info("[1.10]")

    runtime.client.start(flow).result()

    logged = {entry["message"]: entry for entry in runtime.logs}
    assert logged["odd"]["counts"] == {str(id): 3, "(1, 2)": 4}
    assert (logged["odd"]["circle"], logged["odd"]["nan"]) == (["..."], "nan")
    assert logged["worse"]["7"] == "<unprintable Unprintable>"
    assert "KeyError: 'k'" in logged["%(missing)s ({},)"]["exception"]
    assert {"Ada paid", "<unprintable Unprintable>", "[1.10]"} <= logged.keys()


def test_a_line_with_a_broken_character_can_be_printed(app, launch, capfd):
    @app.workflow
    async def flow(ctx):
        ctx.logger.info("name", file="caf\udce9")

    launch(app, echo=True).client.start(flow).result()

    printed = map(json.loads, capfd.readouterr().out.splitlines())
    assert [entry["file"] for entry in printed if "file" in entry] == ["caf\udce9"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_code_that_tries_to_exit_fails_only_its_run(app, client, do, error):
    def leave(*_):
        raise error

    async def leave_later():
        leave()

    @app.workflow
    async def flow(ctx, place: str):
        if place == "task":
            await asyncio.create_task(leave_later())
        elif place == "callback":
            asyncio.get_running_loop().call_soon(leave)
        await ctx.poll(do, until=leave, every=1)("a")

    for place in ("task", "callback", "condition"):
        assert failure(client.options(start_async=True).start(flow, place)).type == error.__name__


@pytest.mark.parametrize("in_task", [False, True])
def test_ctrl_c_in_workflow_code_ends_the_test_and_not_the_run(app, client, in_task):
    async def press():
        signal.raise_signal(signal.SIGINT)

    @app.workflow
    async def flow(ctx):
        await (asyncio.create_task(press()) if in_task else press())

    handle = client.options(start_async=True).start(flow)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job may ignore it
    try:
        with pytest.raises(KeyboardInterrupt):
            handle.result()
    finally:
        signal.signal(signal.SIGINT, previous)

    assert handle.status().state == "running"


def test_check_fails_for_an_app_that_exits_as_it_loads(tmp_path):
    (tmp_path / "leaves.py").write_text("import sys\nsys.exit()\n")
    command = [sys.executable, "-m", "perdure", "check", "leaves:app", "journal.json"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode != 0
    assert "leaves.py:2" in done.stderr


# What used to be accepted and ignored


def test_a_send_by_name_to_a_wait_by_id_says_why_it_cannot_work(app, runtime, client):
    @app.workflow
    async def flow(ctx):
        first = await ctx.wait_for_event(event_id=await ctx.create_event("approval"))
        await ctx.create_event("approval")
        return [first, await ctx.wait_for_event("approval")]

    handle = client.start(flow)
    runtime.run_until_idle()
    with pytest.raises(EventNotFound, match="Give the event_id"):
        client.send_event(handle.id, "approval", "lost")
    client.send_event(event_id=handle.status().in_progress[0].event_id, value="by id")
    client.send_event(handle.id, "approval", "by name")

    assert handle.result() == ["by id", "by name"]


def test_a_mutations_start_sets_the_limit_if_it_commits(app, client, do):
    @app.mutation
    def enqueue(tx, limit: int) -> None:
        tx.options(max_parallelism=limit).start(do, "a")
        assert limit == 3

    client.start(enqueue, 3).result()
    failure(client.start(enqueue, 4))

    assert {pool.name: pool.max_parallelism for pool in client.pools()}["default"] == 3
