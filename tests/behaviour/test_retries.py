"""What decides whether, and when, a failed attempt gets another."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

import pytest

from perdure import (
    App,
    DefinitionError,
    InvalidRequest,
    NonRetryableError,
    Retry,
    RetryAfter,
    StepLost,
    current_step,
)
from perdure.engine.turn import retries
from tests.behaviour.looking import failure, logged, steps

EXACT = Retry(4, initial_backoff=10, jitter=False)


@pytest.fixture
def runtime_options():
    """A worker decides these with no help from a cache, so they need not run cold as well."""
    return {"record_calls": True}


@pytest.fixture
def failing(app, runtime):
    """Makes a step that raises each error in turn. Its `times` are seconds from its first start."""

    def make(*errors, decorator=app.action, **options):
        starts = []

        def step() -> int:
            starts.append(runtime.now())
            step.times.append((starts[-1] - starts[0]).total_seconds())
            if len(starts) <= len(errors):
                raise errors[len(starts) - 1]
            return len(starts)

        step.times = []
        return decorator(**options)(step)

    return make


def test_without_jitter_the_waits_are_exact_however_the_policy_is_given(client, failing):
    step = failing(*[OSError()] * 3)
    policy = Retry(4, initial_backoff=10, base=3, max_backoff=60, jitter=False)

    assert client.options(retry=policy).start(step).result() == 4
    assert step.times == [0, 10, 40, 100]


def test_retry_if_backs_off_waits_longer_or_gives_up(client, failing):
    answers = {"usual": True, "longer": timedelta(minutes=5), "shorter": timedelta(0), "no": False}
    errors = [KeyError(name) for name in answers]
    policy = Retry(9, initial_backoff=10, max_backoff=30, jitter=False)
    step = failing(*errors, retry=policy, retry_if=lambda error: answers[error.args[0]])

    assert failure(client.start(step)).message == "'no'"
    assert step.times == [0, 10, 310, 340]


def test_retry_if_is_asked_only_when_its_answer_matters(client, failing):
    asked = []
    errors = [RetryAfter(1), OSError("asked"), NonRetryableError(), *[OSError("last")] * 2]
    step = failing(*errors, retry=EXACT, retry_if=lambda error: not asked.append(str(error)))

    assert failure(client.start(step)).type == "NonRetryableError"
    assert failure(client.options(retry=Retry(2)).start(step)).message == "last"
    assert asked == ["asked", "last"]


def test_the_apps_retry_if_serves_actions_that_have_none(launch):
    app = App(retry=Retry(3), retry_if=lambda error: False)

    def fail() -> None:
        raise OSError(current_step().attempt)

    app.action(name="plain")(fail)
    app.action(name="own", retry_if=lambda error: True)(lambda: fail())
    client = launch(app).client

    assert [failure(client.start(name)).message for name in ("plain", "own")] == ["1", "3"]


@pytest.mark.faults
@pytest.mark.parametrize("answer", [True, False])
def test_retry_if_also_decides_after_a_worker_has_died(app, runtime, client, answer):
    asked = []

    def retry_if(error):
        asked.append(type(error))
        return answer

    @app.action(retry=EXACT, retry_if=retry_if, timeout=10)
    def charge() -> None:
        if current_step().attempt == 1:
            runtime.kill_worker()

    handle = client.start(charge)
    runtime.advance(timedelta(minutes=5))

    assert asked == [StepLost]
    assert [(step.state, step.attempts) for step in steps(client, handle.id)] == [
        ("completed", 2) if answer else ("failed", 1)
    ]


def never_answer(error):
    while True:
        pass


@pytest.mark.parametrize(
    ("retry_if", "problem"),
    [
        (lambda error: error.status_code == 429, "raised AttributeError"),
        (lambda error: None, "returned None"),
        (lambda error: 30, "returned a value of type int"),
        (never_answer, "gave no answer"),
    ],
)
def test_a_broken_retry_if_stops_the_retries_and_keeps_the_steps_error(
    runtime, client, failing, monkeypatch, retry_if, problem
):
    if retry_if is never_answer:
        monkeypatch.setattr(retries, "_SECONDS_TO_ANSWER", 0.05)
    handle = client.start(failing(OSError("down"), retry=EXACT, retry_if=retry_if))

    error = failure(handle)
    assert (error.type, error.message) == ("OSError", "down")
    assert f"step was not retried, because its retry_if {problem}" in error.stack
    assert len(logged(runtime, "retry_if failed")) == 1
    client.resume(handle.id)
    assert handle.result() == 2


def test_an_error_that_takes_no_note_is_still_recorded(client, failing):
    @dataclass(frozen=True)
    class Declined(Exception):
        code: int

    step = failing(Declined(7), retry=EXACT, retry_if=lambda error: None)
    assert failure(client.start(step)).data == {"code": 7}


async def later(error):
    return True


@pytest.mark.parametrize("retry_if", [OSError, (OSError,), True, later, lambda: True])
def test_a_retry_if_that_cannot_work_is_refused_where_it_is_declared(retry_if):
    with pytest.raises(DefinitionError, match="retry_if must"):
        App(retry_if=retry_if)
    with pytest.raises(DefinitionError, match="retry_if must"):
        App().action(retry_if=retry_if)(lambda: None)


@pytest.mark.parametrize("wait", [timedelta(seconds=90), timedelta(minutes=16), timedelta(days=3)])
def test_retry_after_waits_that_long_even_past_the_longest_delay_of_sqs(
    runtime, client, failing, wait
):
    step = failing(RetryAfter(wait), retry=Retry(2, max_backoff=1))
    handle, began = client.start(step), runtime.now()
    runtime.run_until_idle()

    (waiting,) = handle.status().in_progress
    assert (waiting.reason, waiting.until) == ("retry", began + wait)
    assert waiting.error.type == "RetryAfter"
    assert handle.result() == 2
    assert step.times == [0, wait.total_seconds()]


def test_retry_after_never_shortens_the_backoff(client, failing):
    step = failing(RetryAfter(-5), RetryAfter(1), retry=EXACT)
    client.start(step).result()
    assert step.times == [0, 10, 30]


@pytest.mark.parametrize(("retry", "attempts"), [(None, 1), (Retry(2), 2)])
def test_retry_after_adds_no_attempt_and_the_workflow_can_catch_it(
    app, client, failing, retry, attempts
):
    step = failing(*[RetryAfter(60)] * 2, retry=retry)

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.run(step)
        except RetryAfter as busy:
            return [
                busy.duration.total_seconds(),
                str(busy),
                "give it retry=" in busy.__cause__.stack,
            ]

    words = "The step asked to be retried after 60 s."
    assert client.start(flow).result() == [60, words, attempts == 1]
    assert len(step.times) == attempts


def test_a_query_can_ask_to_be_retried(app, client, failing):
    step = failing(RetryAfter(120), decorator=app.query)
    assert client.start(step).result() == 2
    assert step.times == [0, 120]


def test_retry_after_counts_from_inside_a_task_group(app, runtime, client):
    async def call() -> None:
        if current_step().attempt == 1:
            raise RetryAfter(300)

    @app.action(retry=True)
    async def several() -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(call())

    began = runtime.now()
    client.start(several).result()
    assert runtime.now() - began == timedelta(seconds=300)


@pytest.mark.parametrize(
    "make",
    [
        lambda: RetryAfter("7"),
        lambda: RetryAfter(None),
        lambda: RetryAfter(float("nan")),
        lambda: RetryAfter(float("inf")),
        lambda: RetryAfter(10**400),
        lambda: RetryAfter(7, pause_pool="llm"),
        lambda: Retry(jitter=0.5),
    ],
)
def test_bad_waits_are_refused(make):
    with pytest.raises(InvalidRequest):
        make()
