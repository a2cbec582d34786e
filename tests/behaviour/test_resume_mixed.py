"""Rerunning some steps, or giving them results, must not cost the others theirs."""

import asyncio

import pytest

from perdure import App, InvalidRequest, StepNotFound
from tests.behaviour.looking import failure


def test_a_kept_payment_does_not_move_up_to_the_one_that_is_rerun(
    app, client, runtime, do, ran, outage
):
    @app.action
    def pay(payee: str, memo: str) -> str:
        return do(payee)

    @app.workflow
    async def flow(ctx):
        paid, errors = [], []
        for payee in "abcd":
            try:
                paid.append(await ctx.run(pay, payee, f"invoice {len(paid) + 1}"))
            except ConnectionError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return paid

    handle = outage(flow, "a")
    client.resume(handle.id)
    runtime.run_until_idle()
    assert handle.status().error.type == "ResumeUnsafe"
    client.resume(handle.id, keep=[1, 3], rerun=[2])

    assert handle.result() == list("abcd")
    assert ran == {"a": 2, "b": 1, "c": 2, "d": 1}


@pytest.mark.parametrize("shape", [list, " ".join])
def test_kept_turns_of_a_history_stay_in_their_places(app, client, runtime, do, ran, outage, shape):
    edition = ["old"]

    @app.action
    def ask(history: list[str] | str) -> str:
        turn = str(history).count("turn")
        return f"{edition[0]} {do(f'turn{turn}')}"

    @app.workflow
    async def flow(ctx):
        history = []
        for _ in range(6):
            history.append(await ctx.run(ask, shape(history)))
        return history

    handle = outage(flow, "turn4")
    edition[0] = "new"
    ran.clear()
    client.resume(handle.id, rerun=[1])
    runtime.run_until_idle()
    client.resume(handle.id, keep=[2, 3])

    editions = ["old", "new", "old", "old", "new", "new"]
    assert handle.result() == [f"{each} turn{n}" for n, each in enumerate(editions)]
    assert ran == {"turn1": 1, "turn4": 1, "turn5": 1}


def test_a_failed_child_is_resumed_beside_a_sibling_that_is_rerun(app, client, do, ran, outage):
    @app.workflow
    async def order(ctx, item: str):
        await ctx.run(do, f"charge {item}")
        await ctx.run(do, "ship")

    @app.workflow
    async def flow(ctx):
        await asyncio.gather(ctx.run(do, "report"), ctx.run_workflow(order, "a"))

    handle = outage(flow, "ship")
    client.resume(handle.id, rerun=[0])

    handle.result()
    assert ran == {"report": 2, "charge a": 1, "ship": 2}


@pytest.mark.parametrize(("rerun", "runs"), [("failed", 1), ([0, 1], 2)])
def test_a_handled_result_that_now_fits_is_paid_for_again_only_by_number(
    client, runtime, do, ran, rerun, runs
):
    def release(kind):
        app = App()

        @app.action
        def rate(document: str) -> kind:
            do(document)
            return 4.5

        @app.workflow
        async def flow(ctx):
            ratings = await ctx.map(rate, "ab", return_exceptions=True)
            if any(isinstance(each, Exception) for each in ratings):
                raise RuntimeError("Some were not rated.")
            return ratings

        return app

    runtime.deploy(release(int))
    handle = client.start("flow")
    failure(handle)
    runtime.deploy(release(float))
    plan = client.resume(handle.id, rerun=rerun)

    assert handle.result() == [4.5, 4.5]
    assert ran == {"a": runs, "b": runs}
    assert any("now fit" in warning for warning in plan.warnings) == (runs == 1)


def test_a_restart_from_a_number_that_is_gone_drops_no_earlier_call(app, client, do, ran, outage):
    @app.workflow
    async def flow(ctx):
        errors = []
        for item in "abc":
            with ctx.scope(item):
                try:
                    await ctx.run(do, item)
                    await ctx.run(do, f"pay {item}")
                except ConnectionError as error:
                    errors.append(error)
        if errors:
            raise errors[0]

    handle = outage(flow, "a")
    client.resume(handle.id)
    handle.result()
    client.restart(handle.id, 4)
    handle.result()

    with pytest.raises(StepNotFound, match="no longer has step 4"):
        client.restart(handle.id, 4)
    assert [ran[f"pay {item}"] for item in "abc"] == [1, 1, 2]


def test_a_result_for_a_poll_must_meet_its_condition(app, client, runtime):
    @app.query
    def state() -> str:
        return "pending"

    @app.workflow
    async def flow(ctx):
        return await ctx.poll(state, until=lambda it: it == "ready", every=1, timeout=3)()

    handle = client.start(flow)
    failure(handle)

    with pytest.raises(InvalidRequest, match="does not meet its `until`"):
        client.resume(handle.id, results={0: "done by hand"})
    client.resume(handle.id, results={0: "ready"})
    assert handle.result() == "ready"
