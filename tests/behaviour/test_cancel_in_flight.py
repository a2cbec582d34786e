"""A cancel does not stop an attempt that is running, and on_complete is told what came of it."""

from dataclasses import dataclass

import pytest

from perdure import Completion, Retry, Transaction, current_step
from tests.behaviour.looking import leftovers, summary


@dataclass
class Receipt:
    number: int


@pytest.fixture
def heard():
    return []


@pytest.fixture
def hooked(app, client, heard):
    @app.action
    def note(done: Completion) -> None:
        heard.append(done)

    return lambda **options: client.options(id="w", on_complete=note, **options)


@pytest.fixture
def meanwhile(runtime, client, heard):
    """Called in a step: the run is canceled, and all else goes on until it can go no further."""

    def meanwhile(graceful=False):
        client.cancel("w", graceful)
        runtime.run_until_idle()
        assert (client.status("w").state, heard) == ("canceled", [])

    return meanwhile


def told(heard):
    return [(d.state, d.step_state, d.result, d.error and d.error.type) for d in heard]


@pytest.mark.parametrize("graceful", [False, True])
def test_a_lone_step_that_succeeds_anyway(app, runtime, hooked, meanwhile, heard, graceful):
    @app.action
    def charge() -> Receipt:
        meanwhile(graceful)
        return Receipt(7)

    hooked(context="cart").start(charge)
    runtime.run_until_idle()

    assert told(heard) == [("canceled", "completed", Receipt(7), None)]
    assert heard[0].context == "cart"


def test_a_mutation_that_returns_nothing(app, runtime, hooked, meanwhile, heard):
    @app.mutation
    def credit(tx: Transaction) -> None:
        meanwhile()

    hooked().start(credit)
    runtime.run_until_idle()

    assert told(heard) == [("canceled", "completed", None, None)]


@pytest.mark.parametrize(
    ("retry", "outcome"),
    [(False, ("failed", None, "KeyError")), (Retry(3), ("canceled", None, None))],
)
def test_one_that_fails(app, runtime, hooked, meanwhile, heard, retry, outcome):
    @app.action(retry=retry)
    def charge() -> int:
        meanwhile()
        raise KeyError

    hooked().start(charge)
    runtime.advance(30)

    assert told(heard) == [("canceled", *outcome)]


@pytest.mark.faults
def test_one_whose_worker_dies_may_have_happened(app, runtime, hooked, meanwhile, heard):
    @app.action(timeout=60)
    def charge() -> int:
        meanwhile()
        runtime.kill_worker()

    hooked().start(charge)
    runtime.advance(120)

    assert told(heard) == [("canceled", "failed", None, "StepLost")]


@pytest.mark.parametrize("options", [{}, {"create_only": True}, {"run_after": 60}])
def test_one_that_never_started(runtime, client, hooked, heard, do, ran, options):
    hooked(**options).start(do, "charge")
    client.cancel("w")
    runtime.run_until_idle()

    assert (told(heard), ran) == ([("canceled", "canceled", None, None)], {})


def test_retention_waits_for_the_outcome(app, runtime, hooked, meanwhile, heard):
    @app.action
    def charge() -> int:
        meanwhile()
        return 7

    hooked(retention=0).start(charge)
    runtime.advance(120)

    assert (told(heard), leftovers(runtime)) == ([("canceled", "completed", 7, None)], [])


def test_a_cleanup_does_not_wait_and_the_hook_hears_of_the_doubt(
    app, runtime, client, hooked, meanwhile, heard
):
    @app.action
    def charge() -> int:
        meanwhile()
        assert client.cleanup("w")
        return 7

    hooked().start(charge)
    runtime.run_until_idle()

    assert (told(heard), leftovers(runtime)) == ([("canceled", "failed", None, "StepLost")], [])


def test_a_workflows_hook_finds_its_steps_settled(app, runtime, client, meanwhile, heard, do):
    @app.action
    def charge() -> int:
        meanwhile()
        return 7

    @app.workflow
    async def order(ctx):
        await ctx.run(charge)
        await ctx.run(do, "ship")

    @app.action
    def look(done: Completion) -> None:
        heard.append((done.step_state, summary(current_step().client, done.workflow_id)))

    client.options(id="w", on_complete=look).start(order)
    runtime.run_until_idle()

    assert heard == [(None, [("charge", "completed")])]


@pytest.mark.parametrize("retention", [None, 0])
@pytest.mark.parametrize(
    ("error", "outcome"),
    [(None, ("completed", 7, "WorkflowTimeout")), (KeyError, ("failed", None, "KeyError"))],
)
def test_a_runs_timeout_waits_as_a_cancel_does(
    app, runtime, client, hooked, heard, retention, error, outcome
):
    meanwhile = []

    @app.action
    def charge() -> int:
        runtime.advance(20)
        meanwhile.append((client.status("w").state, len(heard)))
        if error:
            raise error
        return 7

    hooked(timeout=10, retention=retention).start(charge)
    runtime.advance(120)

    assert (meanwhile, told(heard)) == ([("failed", 0)], [("failed", *outcome)])
    assert (leftovers(runtime) == []) == (retention == 0)


def test_one_that_timed_out_before_it_started(runtime, client, hooked, heard, do, ran):
    client.configure(max_parallelism=0)
    hooked(timeout=10).start(do, "charge")
    runtime.advance(10)

    assert (told(heard), ran) == ([("failed", "canceled", None, "WorkflowTimeout")], {})


def test_a_graceful_cancel_whose_cleanup_fails_is_still_a_cancel(
    app, runtime, client, hooked, heard
):
    meanwhile = []

    @app.action
    def charge() -> None:
        client.cancel("w", graceful=True)
        runtime.advance(5)
        meanwhile.append((client.status("w").state, len(heard), current_step().is_canceled()))

    @app.workflow
    async def order(ctx):
        try:
            await ctx.run(charge)
        finally:
            raise KeyError

    hooked().start(order)
    runtime.advance(20)

    assert (meanwhile, told(heard)) == ([("failed", 0, True)], [("failed", None, None, "KeyError")])


@pytest.mark.parametrize("graceful", [False, True])
def test_the_hook_waits_even_if_the_next_run_has_taken_the_id(
    app, runtime, client, hooked, heard, do, ran, graceful
):
    meanwhile = []

    @app.action
    def charge() -> None:
        client.cancel("w", graceful)
        client.options(id="w").send_or_start(session, "go", False)
        runtime.advance(30)
        meanwhile.append((client.status("w").state, len(heard), ran["child"]))

    @app.workflow
    async def child(ctx):
        await ctx.sleep(20)
        await ctx.run(do, "child")

    @app.workflow
    async def session(ctx):
        if await ctx.wait_for_event("go"):
            ctx.run_workflow(child)
            await ctx.sleep(1)
            await ctx.run(charge)

    hooked().send_or_start(session, "go", True)
    runtime.advance(60)

    assert (meanwhile, told(heard)) == ([("completed", 0, 0)], [("canceled", None, None, None)])
    client.cleanup("w")
    runtime.run_until_idle()
    assert leftovers(runtime) == []
