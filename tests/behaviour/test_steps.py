import asyncio
import itertools
import random
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from math import isnan
from typing import Any

import pytest

from perdure import (
    App,
    Context,
    DefinitionError,
    InvalidArguments,
    NonRetryableError,
    PerdureError,
    Retry,
    StepFailed,
    StepLost,
    ValueTooLarge,
    current_step,
)
from tests.behaviour.looking import failure, leftovers, logged, steps, summary


def noise(size):
    return random.Random(size).randbytes(size // 2).hex()


def test_steps_run_in_order_and_once(app, client, do, ran):
    @app.query
    async def shout(text: str) -> str:
        await asyncio.sleep(0)
        return text.upper()

    @app.workflow
    async def flow(ctx: Context, label: str) -> list[str]:
        return [await ctx.run(do, label), await ctx.run(shout, text=label)]

    handle = client.start(flow, "a")

    assert handle.result() == ["a", "A"]
    assert ran == {"a": 1}
    assert [(s.number, s.name, s.kind, s.args, s.result) for s in steps(client, handle.id)] == [
        (0, "do", "action", {"label": "a"}, "a"),
        (1, "shout", "query", {"text": "a"}, "A"),
    ]
    assert do("plain") == "plain"


def test_retries_back_off_with_jitter_and_keep_their_key(app, runtime):
    tries = []

    @app.action(retry=Retry(max_attempts=5, initial_backoff=100, base=10, max_backoff=20_000))
    def flaky() -> int:
        step = current_step()
        tries.append((step.attempt, runtime.now(), step.idempotency_key))
        if step.attempt < 5:
            raise OSError("not yet")
        return step.attempt

    assert runtime.client.start(flaky).result() == 5

    attempts, times, keys = zip(*tries, strict=True)
    waits = [(later - sooner).total_seconds() for sooner, later in itertools.pairwise(times)]
    assert attempts == (1, 2, 3, 4, 5)
    assert len(set(keys)) == 1
    for wait, nominal in zip(waits, [100, 1000, 10_000, 20_000], strict=True):
        assert nominal / 2 <= wait <= nominal + 1
    assert [line["attempt"] for line in logged(runtime, "step retry")] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("of_app", "of_workflow", "of_step", "of_call", "expected"),
    [
        (None, None, None, None, 1),
        (True, None, None, None, 5),
        (True, Retry(2), None, None, 2),
        (True, Retry(2), Retry(3), None, 3),
        (True, Retry(2), Retry(3), Retry(4), 4),
        (True, Retry(2), Retry(3), False, 1),
    ],
)
def test_the_most_specific_retry_setting_wins(
    launch, of_app, of_workflow, of_step, of_call, expected
):
    app, runs = App(retry=of_app), []

    @app.action(retry=of_step)
    def fail() -> None:
        runs.append(1)
        raise OSError

    @app.workflow(retry=of_workflow)
    async def flow(ctx):
        await ctx.options(retry=of_call).run(fail)

    failure(launch(app).client.start(flow))

    assert len(runs) == expected


@pytest.mark.parametrize(("kind", "error"), [("action", NonRetryableError), ("query", OSError)])
def test_some_failures_are_never_retried(app, client, ran, kind, error):
    @getattr(app, kind)
    def refuse() -> None:
        ran["refuse"] += 1
        raise error("no")

    assert failure(client.options(retry=True).start(refuse)).type == error.__name__
    assert ran["refuse"] == 1


def test_values_keep_their_types_across_a_replay(app, client):
    class Colour(Enum):
        RED = "red"

    @dataclass
    class Bag:
        pair: tuple[int, str]
        by_number: dict[int, str]
        price: Decimal
        ratio: float
        big: int
        colour: Colour

    @app.action
    def fill() -> Bag:
        return Bag((1, "a"), {1: "a"}, Decimal("1.10"), float("nan"), 10**40, Colour.RED)

    @app.workflow
    async def flow(ctx) -> Bag:
        bag = await ctx.run(fill)
        bag.by_number[len(bag.by_number) + 1] = "b"
        await ctx.sleep(60)
        return bag

    bag = client.start(flow).result()

    assert (bag.pair, bag.by_number, bag.big) == ((1, "a"), {1: "a", 2: "b"}, 10**40)
    assert (str(bag.price), bag.colour) == ("1.10", Colour.RED)
    assert isnan(bag.ratio)


def test_a_step_gains_a_parameter_while_its_message_is_queued(launch):
    def version(with_parameter):
        app = App()

        def old(when: datetime, price: Decimal) -> str:
            raise AssertionError

        def new(when: datetime, price: Decimal, note: str = "none") -> str:
            return f"{when.year} {price + 1} {note}"

        step = app.action(name="bill")(new if with_parameter else old)

        @app.workflow
        async def flow(ctx):
            return await ctx.run(step, datetime(2030, 1, 1, tzinfo=UTC), Decimal("1.10"))

        return app

    runtime = launch(version(False))
    handle = runtime.client.start("flow")
    runtime.deploy(version(True))

    assert handle.result() == "2030 2.10 none"


def test_a_result_that_cannot_be_stored_fails_once_and_names_its_path(app, client, ran):
    @app.action(retry=True)
    def grab() -> dict[str, Any]:
        ran["grab"] += 1
        return {"locks": [threading.Lock()]}

    error = failure(client.start(grab))

    assert ran["grab"] == 1
    assert "grab" in error.message
    assert "locks" in error.message


def test_an_exception_arrives_as_its_own_class_with_its_fields(app, client):
    class Declined(Exception):
        def __init__(self, *, code, reason):
            super().__init__(f"declined: {reason}")
            self.code, self.reason = code, reason

    @app.action
    def charge() -> None:
        raise Declined(code=402, reason="x")

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.run(charge)
        except Declined as error:
            cause = error.__cause__
            await ctx.sleep(1)
            assert isinstance(cause, StepFailed)
            return [error.code, error.reason, cause.number, cause.name, cause.attempts]

    handle = client.start(flow)

    assert handle.result() == [402, "x", 0, "charge", 1]
    error = steps(client, handle.id)[0].error
    assert (error.type, error.message) == ("Declined", "declined: x")
    assert "in charge" in error.stack


@pytest.mark.parametrize(
    "error", [StopIteration, SystemExit, KeyboardInterrupt, asyncio.CancelledError]
)
def test_what_cannot_be_raised_in_a_workflow_arrives_as_step_failed(app, client, error):
    @app.action
    def leave() -> None:
        raise error

    assert failure(client.start(leave)).type == "StepFailed"


@pytest.mark.parametrize("workers", [1, 2])
def test_an_attempt_that_overruns_is_stopped_and_retried(app, launch, ran, workers):
    @app.action(timeout=0.05, retry=Retry(2))
    def hang() -> None:
        ran["hang"] += 1
        while True:
            time.sleep(0.01)

    error = failure(launch(app, workers=workers).client.start(hang))

    assert (error.type, ran["hang"]) == ("StepLost", 2)
    assert "timed out after 0.05 s" in error.message


@pytest.mark.faults
def test_a_worker_that_dies_uses_up_an_attempt(app, runtime, ran):
    @app.action(retry=Retry(3))
    def doomed() -> None:
        ran["doomed"] += 1
        runtime.kill_worker()

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.run(doomed)
        except StepLost as error:
            return error.__cause__.attempts

    assert runtime.client.start(flow).result() == 3
    assert ran["doomed"] == 3


def test_an_attempt_that_reports_after_its_successor_is_dropped(app, runtime):
    @app.action(retry=Retry(3), timeout=60)
    def slow() -> int:
        attempt = current_step().attempt
        if attempt == 1:
            runtime.advance(timedelta(minutes=10))
        return attempt

    handle = runtime.client.start(slow)

    assert handle.result() == 2
    assert steps(runtime.client, handle.id)[0].result == 2
    assert len(logged(runtime, "stale result dropped")) == 1


@pytest.mark.parametrize("size", [500_000, 5_000_000])
def test_large_values_travel_everywhere_and_are_cleaned_up(app, runtime, ran, size):
    big, client = noise(size), runtime.client

    @app.action
    def echo(text: str) -> str:
        ran["echo"] += 1
        return text

    @app.action
    def complain(text: str) -> None:
        raise ValueError(text)

    @app.workflow
    async def child(ctx, text: str) -> str:
        return text

    @app.workflow
    async def flow(ctx, text: str) -> str:
        assert await ctx.run(echo, text) == await ctx.wait_for_event("more", str) == big
        try:
            await ctx.run(complain, text)
        except ValueError as error:
            return await ctx.run_workflow(child, str(error))

    handle = client.start(flow, big)
    client.send_event(handle.id, "more", big)

    assert handle.result() == big
    assert handle.status().args == {"text": big}
    assert ran["echo"] == 1
    assert client.cleanup(handle.id)
    runtime.run_until_idle()
    assert leftovers(runtime) == []


def test_fifty_large_calls_fit_in_one_turn(app, client):
    @app.action
    def measure(text: str) -> int:
        return len(text)

    @app.workflow
    async def flow(ctx):
        return sum(await asyncio.gather(*(ctx.run(measure, noise(100_000)) for _ in range(50))))

    assert client.start(flow).result() == 5_000_000


def test_values_past_the_limits_are_refused_with_their_size(app, client, do):
    @app.action(retry=True)
    def huge() -> str:
        return "x" * 40_000_000

    with pytest.raises(ValueTooLarge, match="S3"):
        client.start(do, "x" * 6_000_000)
    error = failure(client.start(huge))

    assert error.type == "ValueTooLarge"
    assert "huge" in error.message


def test_a_call_with_wrong_arguments_raises_in_the_workflow_on_every_replay(app, client, do):
    @app.workflow
    async def flow(ctx):
        with pytest.raises(InvalidArguments, match="label"):
            ctx.run(do, 7)
        await ctx.run(do, "a")
        return await ctx.run(do, "b")

    assert client.start(flow).result() == "b"


def test_options_chain_and_name_steps(app, runtime, do):
    @app.workflow
    async def flow(ctx):
        slow = ctx.options(pool="llm", run_after=timedelta(hours=2))
        await slow.options(name="first").run(do, "a")
        after = ctx.now()
        await slow.options(run_at=after + timedelta(seconds=30)).run(do, "b")
        return (ctx.now() - after).total_seconds()

    began = runtime.now()
    handle = runtime.client.start(flow)

    assert handle.result() == 30
    assert summary(runtime.client, handle.id) == [("first", "completed"), ("do", "completed")]
    assert {step.pool for step in steps(runtime.client, handle.id)} == {"llm"}
    assert steps(runtime.client, handle.id)[0].started_at == began + timedelta(hours=2)


def test_an_inline_step_runs_while_every_pool_is_paused(app, runtime, do):
    @app.workflow
    async def flow(ctx):
        return [await ctx.options(inline=True).run(do, label) for label in "abc"]

    runtime.client.configure(max_parallelism=0)

    assert runtime.client.start(flow).result() == ["a", "b", "c"]


def test_a_step_reports_progress_that_status_shows(app, client):
    seen = []

    @app.action
    def index() -> None:
        step = current_step()
        step.report_progress({"done": 3})
        step.report_progress("x" * 2000)  # too large to save, and no reason to fail
        seen.extend(step.client.status(step.workflow_id).in_progress)

    client.start(index).result()

    assert [(step.state, step.progress) for step in seen] == [("running", {"done": 3})]


def test_mistakes_in_definitions_are_refused_at_once(app, do):
    def plain() -> None: ...

    with pytest.raises(DefinitionError, match="twice"):
        app.query(name="do")(plain)
    with pytest.raises(DefinitionError, match="async def"):
        app.workflow(plain)
    with pytest.raises(DefinitionError, match="14 minutes"):
        app.action(timeout=timedelta(minutes=15))(plain)
    with pytest.raises(DefinitionError, match="no pool named 'gpu'"):
        app.action(pool="gpu")(plain)
    with pytest.raises(PerdureError, match="only in a step"):
        current_step()
