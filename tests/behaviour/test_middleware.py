import asyncio
import sys
import threading
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass

import pytest

from perdure import App, DefinitionError, NonRetryableError, Pool, Retry, current_step
from tests.behaviour.looking import failure, logged
from tests.behaviour.test_mutations import Account

tenant = ContextVar("tenant", default=None)


@pytest.fixture
def runtime_options():
    return {"cold": True, "record_calls": True}


@pytest.fixture
def seen():
    """Each attempt that the outermost middleware has left: step, attempt and exception."""
    return []


@pytest.fixture
def app(seen):
    @contextmanager
    def watch(step):
        try:
            yield
        except BaseException as error:
            seen.append((step.name, step.attempt, type(error).__name__))
            raise
        seen.append((step.name, step.attempt, None))

    return App([Pool("wide", max_parallelism=4, per_worker=4)], middleware=[watch])


def test_it_is_entered_once_for_each_attempt_and_never_by_a_replay(app, client, seen, do):
    @app.action(retry=Retry(max_attempts=2))
    async def flaky():
        if current_step().attempt == 1:
            raise ConnectionError

    @app.mutation
    def notify(tx, completion): ...

    @app.workflow
    async def flow(ctx):
        await ctx.run(flaky)
        await ctx.sleep(60)
        await ctx.run(do, "last")

    client.options(on_complete=notify).start(flow).result()
    client.start(do, "later").result()

    assert seen[:3] == [("flaky", 1, "ConnectionError"), ("flaky", 2, None), ("do", 1, None)]
    assert sorted(seen[3:]) == [("do", 1, None), ("notify", 1, None)]


@pytest.mark.parametrize("pool", ["default", "wide"])
def test_the_first_is_outermost_and_the_step_sees_what_they_set(app, client, pool):
    def setting(name):
        @contextmanager
        def middleware(step):
            assert step is current_step()
            step.stream(f"in {name}, after {tenant.get()}")
            tenant.set(name)
            yield
            step.stream(f"out of {name}")

        return middleware

    app.middleware += [setting("a"), setting("b")]

    @app.action(pool=pool)
    async def ask():
        current_step().stream(f"{current_step().workflow} as {tenant.get()}")

    @app.workflow
    async def flow(ctx):
        await ctx.run(ask)
        await ctx.run(ask)

    each = ["in a, after None", "in b, after a", "flow as b", "out of b", "out of a"]
    assert [chunk.value for chunk in client.start(flow).stream()] == each * 2


def test_it_sees_each_way_of_failing(app, client, seen):
    @app.action(timeout=0.05)
    async def hangs():
        await asyncio.Event().wait()

    @app.action
    def unfit() -> int:
        return "seven"

    @app.action
    def exits():
        sys.exit(3)

    for step in (hangs, unfit, exits):
        failure(client.start(step))

    assert [type for _, _, type in seen] == ["StepLost", "InvalidValue", "SystemExit"]


def test_a_mutation_that_is_rerun_is_one_attempt_with_its_commit_inside(app, runtime, seen, ran):
    Account.create_table(billing_mode="PAY_PER_REQUEST")

    @app.mutation
    def withdraw(tx):
        ran["withdraw"] += 1
        tx.condition_check(Account, "a", condition=Account.balance >= 5)

    failure(runtime.client.start(withdraw))

    assert (seen, ran["withdraw"]) == ([("withdraw", 1, "ConditionFailed")], 5)


def test_a_swallowed_exception_still_fails_the_step(app, client, seen, do, broken):
    app.middleware.append(lambda step: suppress(Exception))
    broken.add("mail")

    assert failure(client.start(do, "mail")).message == "mail is down"
    assert seen == [("do", 1, "ConnectionError")]


def test_its_own_exception_decides_the_retry(app, client, do, ran, broken):
    @contextmanager
    def give_up(step):
        try:
            yield
        except ConnectionError as error:
            raise NonRetryableError("Not today.") from error

    app.middleware.append(give_up)
    broken.add("mail")

    error = failure(client.options(retry=True).start(do, "mail"))

    assert (error.type, ran["mail"]) == ("NonRetryableError", 1)
    assert "mail is down" in error.stack


def test_a_step_does_not_run_until_its_middleware_lets_it(app, client, do, ran):
    def closed_at_first(step):
        if step.attempt == 1:
            raise PermissionError
        return nullcontext()

    app.middleware.append(closed_at_first)

    assert client.options(retry=True).start(do, "mail").result() == "mail"
    assert ran["mail"] == 1


@pytest.mark.parametrize("is_interruptible", [True, False])
def test_entering_counts_against_the_timeout(app, client, ran, is_interruptible):
    def blocks(step):
        with suppress(*() if is_interruptible else [BaseException]):
            threading.Event().wait(30)
        return nullcontext()

    app.middleware.append(blocks)

    @app.action(timeout=0.05)
    def charge():
        ran["charge"] += 1

    assert failure(client.start(charge)).message == "charge timed out after 0.05 s."
    assert not ran


def test_failing_on_the_way_out_fails_an_action_but_no_committed_mutation(app, runtime, do):
    Account.create_table(billing_mode="PAY_PER_REQUEST")

    @contextmanager
    def breaks(step):
        yield
        raise OSError("could not commit")

    app.middleware.append(breaks)

    @app.mutation
    def open_account(tx):
        tx.save(Account("a"))
        return "opened"

    assert failure(runtime.client.start(do, "mail")).message == "could not commit"
    assert runtime.client.start(open_account).result() == "opened"
    assert Account.count("a") == len(logged(runtime, "middleware failed")) == 1


@dataclass(frozen=True)
class Declined(Exception):
    code: int


def test_a_frozen_exception_passes_through(app, client):
    @app.action
    def charge():
        raise Declined(51)

    error = failure(client.start(charge))

    assert (error.type, error.data) == ("Declined", {"code": 51})


@pytest.mark.faults
def test_a_workers_death_cannot_be_swallowed(app, runtime):
    app.middleware.append(lambda step: suppress(BaseException))

    @app.action(retry=True)
    def charge():
        if current_step().attempt == 1:
            runtime.kill_worker()
        return current_step().attempt

    assert runtime.client.start(charge).result() == 2
    assert not logged(runtime, "step completed")[0].get("error_type")


def test_one_that_returns_no_context_manager_is_named_and_not_retried(app, client, do, ran, seen):
    def forgetful(step): ...

    app.middleware.append(forgetful)

    error = failure(client.options(retry=True).start(do, "mail"))

    assert "must return a context manager, not None" in error.message
    assert "forgetful" in error.message
    assert (seen, ran) == ([("do", 1, "DefinitionError")], {})


def undecorated(step):
    yield


@asynccontextmanager
async def awaited(step):
    yield


@pytest.mark.parametrize(
    ("middleware", "message"),
    [
        (nullcontext, "must be a list"),
        ([undecorated], "Decorate it with @contextmanager"),
        ([awaited], "awaited is async"),
        ([contextmanager(undecorated)(None)], "uncalled"),
        (["sentry"], "'sentry' is not"),
        ([lambda step, call_next: None], "must take one argument"),
    ],
)
def test_a_mistake_is_refused_when_the_app_loads(middleware, message):
    with pytest.raises(DefinitionError, match=message):
        App(middleware=middleware)
