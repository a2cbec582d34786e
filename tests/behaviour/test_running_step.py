"""What a step can learn while it runs: a cancel, and how far an earlier attempt got."""

import asyncio
import contextlib
from datetime import date

import pytest

from perdure import PerdureError, Retry, current_step
from tests.behaviour.looking import failure, logged


@pytest.fixture
def runtime_options():
    return {"record_calls": True, "workers": 2}


@pytest.fixture
def answers():
    return []


@pytest.fixture
def meanwhile():
    """What happens to the run while `generate` is at work."""
    return []


@pytest.fixture
def generate(app, runtime, answers, meanwhile):
    @app.action
    def generate() -> None:
        step = current_step()
        before = step.is_canceled()
        for happen in meanwhile:
            happen(step.workflow_id)
        meanwhile.clear()
        runtime.advance(5)
        answers.append((before, step.is_canceled()))

    return generate


@pytest.mark.parametrize("how", ["cancel", "graceful", "cleanup"])
def test_a_step_sees_that_its_run_has_been_stopped(runtime, generate, meanwhile, answers, how):
    client = runtime.client
    ways = {
        "cancel": client.cancel,
        "graceful": lambda id: client.cancel(id, graceful=True),
        "cleanup": lambda id: client.cleanup(id, force=True),
    }
    meanwhile.append(ways[how])

    client.start(generate)
    runtime.run_until_idle()

    assert answers == [(False, True)]


def test_a_step_sees_that_the_code_has_stopped_waiting_for_it(app, runtime, generate, answers):
    @app.workflow
    async def impatient(ctx):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ctx.run(generate), 1)
        await ctx.wait_for_event("more")

    runtime.client.start(impatient)
    runtime.run_until_idle()

    assert answers == [(False, True)]


def test_the_cleanup_of_a_graceful_cancel_is_not_canceled(app, runtime, generate, answers):
    @app.workflow
    async def tidy(ctx):
        try:
            await ctx.wait_for_event("never")
        finally:
            await ctx.run(generate)

    runtime.client.cancel(runtime.client.start(tidy).id, graceful=True)
    runtime.run_until_idle()

    assert answers == [(False, False)]


def test_a_step_goes_on_when_its_run_fails_since_a_resume_wants_it(app, runtime, generate, answers):
    @app.workflow
    async def unlucky(ctx):
        async def fail_soon():
            await ctx.sleep(1)
            raise ValueError

        await asyncio.gather(ctx.run(generate), fail_soon())

    handle = runtime.client.start(unlucky)
    runtime.run_until_idle()

    assert failure(handle).type == "ValueError"
    assert answers == [(False, False)]


def test_asking_for_each_token_reads_next_to_nothing(app, runtime):
    @app.action
    def generate() -> int:
        before = len(runtime.calls)
        assert not any(current_step().is_canceled() for _ in range(20_000))
        return len(runtime.calls) - before

    assert 2 <= runtime.client.start(generate).result() < 1000


@pytest.mark.parametrize("ending", ["raises", pytest.param("dies", marks=pytest.mark.faults)])
def test_long_work_goes_on_from_the_last_progress(app, runtime, ending):
    seen = []

    @app.action(retry=Retry(max_attempts=3))
    def index() -> None:
        step = current_step()
        seen.append(step.last_progress)
        if step.attempt == 1:
            step.report_progress({"up_to": date(2030, 1, 1)})
            step.report_progress({"up_to": date(2030, 1, 2)})
        if step.attempt < 3:
            raise ConnectionError if ending == "raises" else runtime.kill_worker()

    handle = runtime.client.start(index)
    handle.result()

    assert seen == [None, *[{"up_to": date(2030, 1, 2)}] * 2]
    assert runtime.client.list_steps(handle.id).items[0].progress is None


@pytest.mark.parametrize("size", [2000, 40_000_000])
def test_progress_that_is_too_large_is_logged_and_the_step_goes_on(app, runtime, size):
    @app.action
    def index() -> str:
        current_step().report_progress("x" * size)
        return "done"

    assert runtime.client.start(index).result() == "done"
    assert "The progress value" in logged(runtime, "progress not saved")[0]["reason"]


def test_a_steps_log_lines_have_its_ids(app, runtime):
    @app.action
    def index() -> None:
        current_step().logger.info("read %d pages", 3, source="wiki")

    handle = runtime.client.start(index)
    handle.result()

    (line,) = logged(runtime, "read 3 pages")
    ids = {"workflow_id": handle.id, "step": 0, "step_name": "index", "attempt": 1}
    assert line.items() >= {**ids, "source": "wiki", "level": "INFO"}.items()


def test_work_that_outlives_its_attempt_is_canceled_and_cannot_stream(app, client):
    kept = []

    @app.action
    def careless() -> None:
        kept.append(current_step())

    client.start(careless).result()

    assert kept[0].is_canceled()
    with pytest.raises(PerdureError, match="has ended"):
        kept[0].stream("late")
