"""A replay takes the same `except` branch, wherever the class is by then."""

import importlib
import sys
from threading import Lock

import pytest

from perdure import App, AttributeNotStored, Context
from perdure.testing import LocalRuntime
from tests.behaviour.looking import failure
from tests.libraries import unimported
from tests.libraries.fresh_process import carry_on

FROM_AWS = [
    "ResourceNotFoundException",
    "DescribeTable",
    "ConditionalCheckFailedException",
    "ConditionalCheckFailed",
]
FROM_STEPS = ["HTTPStatusError", "429", "7", "busy", "GET", "Lost", "True", "p1", "True"]
DECLINED = "class Declined(Exception): ..."


def start_both(runtime, provider):
    provider.answer({"why": "busy"}, status=429, headers={"retry-after": "7"})
    runtime.create_tables(unimported.Seat)
    workflows = (unimported.with_aws, unimported.with_imports_in_steps)
    ids = [runtime.client.start(workflow).id for workflow in workflows]
    runtime.run_until_idle()
    return ids


@pytest.fixture(autouse=True)
def new_clients():
    unimported.aws.cache_clear()


def test_classes_made_at_run_time_or_imported_in_a_step(launch, provider):
    runtime = launch(unimported.app)
    (from_aws, from_steps), _ = unimported.finish(runtime, *start_both(runtime, provider))
    assert from_aws == FROM_AWS
    assert from_steps == [*FROM_STEPS, "send p1 again", "True", "send p1 again"]


def test_a_fresh_process_takes_the_same_branches_and_imports_nothing(provider):
    with LocalRuntime(unimported.app) as runtime:
        ids = start_both(runtime, provider)
        (from_aws, from_steps), has_httpx = carry_on(runtime, unimported.finish, *ids)
    assert (from_aws, has_httpx) == (FROM_AWS, False)
    *facts, refusal, is_instance, advice = from_steps
    assert (facts, is_instance, advice) == (FROM_STEPS, "True", "send p1 again")
    assert "Import Lost from tests.libraries.carrier" in refusal


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Replaces the source of the package `store`, of which nothing is imported afterwards."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (package := tmp_path / "store").mkdir()

    def write(**modules):
        for name in [name for name in sys.modules if name.partition(".")[0] == "store"]:
            # A deploy starts new processes, which never had the earlier classes.
            for kind in vars(sys.modules.pop(name)).values():
                if isinstance(kind, type) and kind.__module__ == name:
                    kind.__qualname__ = "Gone"
        for file in package.iterdir():
            file.unlink()
        for name, source in {"__init__": "", **modules}.items():
            (package / f"{name}.py").write_text(source)
        importlib.invalidate_caches()

    yield write
    write()


def load(name):
    module, _, attribute = f"store.{name}".rpartition(".")
    return getattr(importlib.import_module(module), attribute)


def shop(raises, *catches):
    """An app whose workflow says which of `catches` caught the step's exception."""
    app, kinds = App(), {name: load(name) for name in catches}

    @app.action
    def charge() -> None:
        raise load(raises)("no funds")

    @app.workflow
    async def order(ctx: Context) -> list[str]:
        try:
            await ctx.run(charge)
        except Exception as error:
            caught = [name for name, kind in kinds.items() if issubclass(type(error), kind)]
        await ctx.wait_for_event("go")
        return caught

    return app


def across_a_deploy(launch, before, deploy):
    runtime = launch(before)
    handle = runtime.client.start("order")
    runtime.run_until_idle()
    runtime.deploy(deploy())
    runtime.client.send_event(handle.id, "go")
    runtime.run_until_idle()
    return runtime, handle


@pytest.mark.parametrize("left_behind", [{}, {"billing": "RATE = 2"}], ids=["gone", "unimported"])
def test_a_class_that_moved_is_told_from_another_of_its_name(launch, release, left_behind):
    def deploy():
        release(payments=DECLINED, shipping=DECLINED, **left_behind)
        return shop("payments.Declined", "payments.Declined", "shipping.Declined")

    release(billing=DECLINED, shipping=DECLINED)
    before = shop("billing.Declined", "billing.Declined", "shipping.Declined")
    assert across_a_deploy(launch, before, deploy)[1].result() == ["payments.Declined"]


def test_a_class_that_is_only_not_imported_is_not_taken_for_another(launch, release):
    def deploy():
        release(billing=DECLINED, shipping=DECLINED)
        return shop("billing.Declined", "shipping.Declined")

    release(billing=DECLINED)
    assert across_a_deploy(launch, shop("billing.Declined"), deploy)[1].result() == []


def test_a_run_blocks_until_it_is_clear_where_a_class_went(launch, release):
    def deploy(**more):
        release(cards=DECLINED, loans=DECLINED, **more)
        return shop("cards.Declined", "cards.Declined", "loans.Declined")

    release(billing=DECLINED)
    runtime, handle = across_a_deploy(launch, shop("billing.Declined"), deploy)
    assert handle.status().state == "blocked"
    assert "store.cards or store.loans" in handle.status().error.message

    mended = deploy(billing="from store.cards import Declined")
    load("billing.Declined")
    runtime.deploy(mended)
    runtime.sweep()
    assert handle.result() == ["cards.Declined"]


def test_two_classes_that_one_function_made_stay_apart(launch, release):
    source = "def make():\n class Error(Exception): ...\n return Error\nA, B = make(), make()"
    release(errors=source)
    app = shop("errors.A", "errors.A", "errors.B")
    assert across_a_deploy(launch, app, lambda: app)[1].result() == ["errors.A"]


def test_a_class_that_its_package_exports_lazily_is_found(launch, release):
    lazy = "def __getattr__(name):\n from store._errors import Declined\n return Declined"
    app = App()

    @app.action
    def charge() -> None:
        raise sys.modules["store"].Declined("no funds")

    @app.workflow
    async def order(ctx: Context) -> str:
        try:
            await ctx.run(charge)
        except sys.modules["store"].Declined:
            await ctx.wait_for_event("go")
        return "declined"

    def deploy():
        release(__init__=lazy, _errors=DECLINED)
        importlib.import_module("store")
        return app

    assert across_a_deploy(launch, deploy(), deploy)[1].result() == "declined"


@pytest.mark.parametrize(
    "use",
    [lambda lock: lock.locked(), bool, lambda lock: lock == 1, lambda lock: getattr(lock, "a", 1)],
    ids=["attribute", "truth", "equality", "default"],
)
def test_what_was_not_stored_says_so_and_takes_no_branch(app, client, use):
    @app.action
    def enter() -> None:
        error = RuntimeError("busy")
        error.holder = {"name": "cron", "lock": Lock()}
        raise error

    @app.workflow
    async def wait_in_line(ctx: Context) -> None:
        try:
            await ctx.run(enter)
        except RuntimeError as error:
            assert error.holder["name"] == "cron"
            assert isinstance(error.holder["lock"], type(Lock()))
            use(error.holder["lock"])

    error = failure(client.start(wait_in_line))
    assert error.type == AttributeNotStored.__name__
    assert error.message.startswith("RuntimeError.holder.lock was not stored")
