"""An attempt that raises once it has seen a cancel does not decide its step: a rewind runs it."""

import asyncio
import contextlib

import pytest

from perdure import Completion, NonRetryableError, Retry, current_step
from tests.behaviour.looking import failure, logged, summary


@pytest.fixture
def attempts():
    """The number and the idempotency key of each attempt."""
    return []


@pytest.fixture
def winding_down():
    """What happens after the step has seen the cancel, and before it raises."""
    return []


@pytest.fixture
def write(runtime, client, attempts, winding_down):
    """The body of a step whose first attempt is canceled."""

    def write(graceful=False, error=RuntimeError):
        step = current_step()
        attempts.append((step.attempt, step.idempotency_key))
        if len(attempts) > 1:
            return "whole answer"
        client.cancel("w", graceful)
        runtime.run_until_idle()
        assert step.is_canceled()
        for happen in winding_down:
            happen()
        raise error("Nobody is waiting for this reply.")

    return write


def start(app, client, step):
    @app.workflow
    async def reply(ctx):
        return await ctx.run(step)

    return client.options(id="w").start(reply)


@pytest.mark.parametrize("graceful", [False, True])
@pytest.mark.parametrize("rewind", ["resume", "restart"])
@pytest.mark.parametrize("raises", ["before the rewind", "before its turn", "after its turn"])
def test_a_rewind_runs_the_step_again(
    app, runtime, client, write, attempts, winding_down, graceful, rewind, raises
):
    @app.action
    def answer() -> str:
        return write(graceful)

    def go_on():
        client.resume("w") if rewind == "resume" else client.restart("w", start_async=True)

    if raises != "before the rewind":
        winding_down.append(go_on)
    if raises == "after its turn":
        winding_down.append(runtime.run_until_idle)
    handle = start(app, client, answer)
    runtime.run_until_idle()
    if raises == "before the rewind":
        go_on()
        runtime.run_until_idle()

    assert handle.status().state == "completed"  # with no time passed, so with no step recovery
    assert handle.result() == "whole answer"
    assert attempts == [(1, attempts[0][1])] * 2


def test_so_it_does_an_async_step_that_forbids_a_retry(app, runtime, client, write, winding_down):
    @app.action
    async def answer() -> str:
        return await asyncio.to_thread(write, error=NonRetryableError)

    winding_down += [lambda: client.resume("w"), runtime.run_until_idle]

    handle = start(app, client, answer)
    runtime.run_until_idle()

    assert handle.result() == "whole answer"


def test_so_does_a_fork(app, runtime, client, write):
    @app.action
    def answer() -> str:
        return write()

    start(app, client, answer)
    runtime.run_until_idle()

    assert client.fork("w").result() == "whole answer"


def test_a_step_that_the_code_has_yet_to_await_again(app, runtime, client, write, winding_down):
    @app.action
    def answer() -> str:
        return write()

    def resume_as_far_as_the_plan():
        client.resume("w")
        runtime.deploy(type(app)())  # it lacks the workflow, so the turn blocks
        runtime.run_until_idle()
        assert client.status("w").state == "blocked"
        runtime.deploy(app)

    winding_down.append(resume_as_far_as_the_plan)
    handle = start(app, client, answer)
    runtime.advance(120)

    assert handle.result() == "whole answer"


def test_a_resume_that_lands_while_the_failure_is_being_written(
    app, runtime, client, write, winding_down
):
    @app.action
    def answer() -> str:
        return write()

    def resume_first(call, proceed):
        if call.operation == "UpdateItem":
            runtime.account.interceptors.remove(resume_first)
            client.resume("w")
            runtime.run_until_idle()
        return proceed()

    winding_down.append(lambda: runtime.account.interceptors.append(resume_first))
    handle = start(app, client, answer)
    runtime.run_until_idle()

    assert handle.status().state == "completed"


@pytest.mark.parametrize("most", [1, 3])
def test_the_resume_gives_all_its_attempts_and_no_more(
    app, runtime, client, write, attempts, winding_down, most
):
    @app.action(retry=Retry(max_attempts=most))
    def answer() -> str:
        write()
        raise ConnectionError

    winding_down += [lambda: client.resume("w"), runtime.run_until_idle]
    handle = start(app, client, answer)
    runtime.advance(600)

    assert failure(handle).type == "ConnectionError"
    assert [number for number, _ in attempts] == [1, *range(1, most + 1)]


def test_an_attempt_that_never_saw_the_cancel_keeps_its_failure(app, runtime, client, ran):
    @app.action
    def charge() -> None:
        ran["charge"] += 1
        client.cancel("w")
        client.resume("w")
        runtime.run_until_idle()
        assert not current_step().is_canceled()
        raise ConnectionError

    handle = start(app, client, charge)
    runtime.advance(600)

    assert (failure(handle).type, ran) == ("ConnectionError", {"charge": 1})


def test_with_no_rewind_it_stays_canceled_and_on_complete_hears_its_error(
    app, runtime, client, write, attempts
):
    heard = []

    @app.action
    def answer() -> str:
        return write()

    @app.action
    def note(done: Completion) -> None:
        heard.append((done.step_state, done.error.type))

    client.options(id="w", on_complete=note).start(answer)
    runtime.run_until_idle()
    assert heard == [("failed", "RuntimeError")]
    runtime.advance(3600)

    (step,) = client.list_steps("w").items
    assert (step.state, step.error.type, len(attempts)) == ("canceled", "RuntimeError", 1)
    assert logged(runtime, "step stopped")[0]["error_type"] == "RuntimeError"


def test_a_second_cancel_takes_back_the_resume(app, runtime, client, write, attempts, winding_down):
    @app.action
    def answer() -> str:
        return write()

    winding_down += [lambda: client.resume("w"), runtime.run_until_idle, lambda: client.cancel("w")]
    start(app, client, answer)
    runtime.advance(600)

    (step,) = client.list_steps("w").items
    assert (step.state, step.error.type, len(attempts)) == ("canceled", "RuntimeError", 1)


def test_a_step_that_the_code_has_let_go_does_not_run_again(app, runtime, client, ran):
    @app.action(retry=Retry(max_attempts=3))
    def answer() -> None:
        ran["answer"] += 1
        runtime.advance(5)
        assert current_step().is_canceled()
        raise RuntimeError

    @app.workflow
    async def impatient(ctx):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ctx.run(answer), 1)
        await ctx.wait_for_event("more")

    client.options(id="w").start(impatient)
    runtime.advance(600)
    client.cancel("w")
    client.resume("w")
    runtime.advance(600)

    assert ran == {"answer": 1}
    assert ("answer", "canceled") in summary(client, "w")
