"""Steps that came after the failure: each is kept for its own call, and none is paid for twice."""

import asyncio

import pytest

from perdure import App, ResumePlan, ResumeUnsafe
from tests.behaviour.looking import failure

ITEMS = ["a", "b", "c"]


def payroll(do, stamp, receipts=True, unstable=False):
    """Pays each item in turn, and raises the failures only at the end."""
    app = App()

    @app.action
    def pay(item: str, reference: str) -> None:
        do(item)

    @app.action
    def receipt(item: str, reference: str) -> None:
        do(f"receipt {item}")

    @app.workflow
    async def flow(ctx):
        errors = []
        for item in ITEMS:
            try:
                await ctx.options(unstable_args=unstable).run(pay, item, str(stamp(ctx)))
            except ConnectionError as error:
                errors.append(error)
            else:
                if receipts:
                    await ctx.run(receipt, item, receipts(ctx) if callable(receipts) else "")
        if errors:
            raise ExceptionGroup("unpaid", errors)

    return app


def test_later_rounds_of_a_loop_are_kept_with_their_ids(client, runtime, do, ran, outage):
    runtime.deploy(payroll(do, lambda ctx: ctx.uuid4()))
    handle = outage("flow", "a")

    assert client.resume(handle.id) == ResumePlan([1, 2, 3, 4], [0], [])
    handle.result()
    assert ran == {"a": 2, "b": 1, "c": 1, "receipt a": 1, "receipt b": 1, "receipt c": 1}


DRIFTS = {
    "now": (lambda ctx: ctx.now(), False),
    "uuid4": (lambda ctx: ctx.uuid4(), lambda ctx: str(ctx.uuid4())),
    "random": (lambda ctx: ctx.random.choice(range(10**9)), lambda ctx: str(ctx.random.random())),
}


@pytest.mark.parametrize("drift", DRIFTS)
def test_a_kept_payment_whose_arguments_drift_blocks_the_run(
    client, runtime, do, ran, outage, drift
):
    runtime.deploy(payroll(do, *DRIFTS[drift]))
    handle = outage("flow", "a")
    runtime.advance(60)
    client.resume(handle.id)
    runtime.run_until_idle()

    status = handle.status()
    assert status.state == "blocked"
    assert '"item":"b"' in status.error.message
    assert "unstable_args" in status.error.message
    assert (ran["b"], ran["c"]) == (1, 1)


def test_unstable_args_lets_the_blocked_run_take_its_kept_payments(
    client, runtime, do, ran, outage
):
    runtime.deploy(payroll(do, *DRIFTS["now"]))
    handle = outage("flow", "a")
    runtime.advance(60)
    client.resume(handle.id)
    runtime.run_until_idle()
    runtime.deploy(payroll(do, *DRIFTS["now"], unstable=True))

    handle.result()
    assert ran == {"a": 2, "b": 1, "c": 1}


def test_drift_is_seen_past_a_step_that_only_the_failure_led_to(
    app, client, runtime, do, ran, outage
):
    @app.action
    def pay(item: str, at: str) -> None:
        do(item)

    @app.workflow
    async def flow(ctx):
        errors = []
        for item in ITEMS:
            (outcome,) = await asyncio.gather(
                ctx.run(pay, item, ctx.now().isoformat()), return_exceptions=True
            )
            if outcome is not None:
                errors.append(outcome)
                await ctx.run(do, "alert")
        if errors:
            raise errors[0]

    handle = outage(flow, "a")
    runtime.advance(60)
    with pytest.raises(ResumeUnsafe, match='Step 1 "do"'):
        client.resume(handle.id)
    client.resume(handle.id, keep=[1])
    runtime.run_until_idle()

    assert (handle.status().state, ran["b"]) == ("blocked", 1)


def test_a_call_that_depends_on_the_rerun_step_runs_with_its_new_arguments(
    app, client, do, ran, outage
):
    @app.workflow
    async def flow(ctx):
        results = await ctx.map(do, ITEMS, return_exceptions=True)
        errors = [each for each in results if isinstance(each, Exception)]
        await ctx.run(do, f"{len(errors)} failed")
        if errors:
            raise errors[0]

    handle = outage(flow, "b")
    with pytest.raises(ResumeUnsafe, match='Step 3 "do"'):
        client.resume(handle.id)
    client.resume(handle.id, rerun=[3])

    handle.result()
    assert ran == {"a": 1, "b": 2, "c": 1, "1 failed": 1, "0 failed": 1}


def test_an_approval_stays_with_the_item_that_it_was_given_for(app, client, runtime, do, broken):
    @app.workflow
    async def flow(ctx):
        errors, verdicts = [], {}
        for item in ITEMS:
            try:
                await ctx.run(do, item)
            except ConnectionError as error:
                errors.append(error)
            else:
                verdicts[item] = await ctx.wait_for_event("verdict")
        if errors:
            raise errors[0]
        return verdicts

    broken.add("a")
    handle = client.start(flow)
    for item in "bc":
        client.send_event(handle.id, "verdict", f"for {item}")
    failure(handle)
    broken.clear()
    client.resume(handle.id)
    runtime.run_until_idle()
    client.send_event(handle.id, "verdict", "for a")

    assert handle.result() == {item: f"for {item}" for item in ITEMS}


def test_a_reading_stays_where_it_was_taken(app, client, do, ran, outage):
    @app.query
    def total() -> int:
        return ran.total()

    @app.workflow
    async def flow(ctx):
        errors, totals = [], []
        for item in ITEMS:
            try:
                await ctx.run(do, item)
            except ConnectionError as error:
                errors.append(error)
            else:
                totals.append(await ctx.run(total))
        if errors:
            raise errors[0]
        return totals

    handle = outage(flow, "a")
    client.resume(handle.id)

    assert handle.result() == [4, 2, 3]


@pytest.mark.parametrize("shape", ["sibling", "loop"])
def test_a_patch_is_false_where_a_kept_step_passed_before_it_existed(
    client, runtime, do, ran, outage, shape
):
    def version(has_patch):
        app = App()

        @app.action
        def call(label: str) -> str:
            return do(label)

        @app.workflow
        async def flow(ctx):
            async def pay():
                await ctx.sleep(5)
                await ctx.run(call, "new" if has_patch and ctx.patched("pay") else "old")

            flaky = asyncio.gather(ctx.run(call, "flaky"), return_exceptions=True)
            if shape == "loop":
                await flaky
            await pay()
            if isinstance(error := (await flaky)[0], Exception):
                raise error
            return has_patch and ctx.patched("end")

        return app

    runtime.deploy(version(False))
    handle = outage("flow", "flaky")
    runtime.deploy(version(True))
    client.resume(handle.id, keep=[2] if shape == "loop" else [])

    assert handle.result() is True
    assert ran == {"flaky": 2, "old": 1}


def test_a_report_of_the_failure_neither_blocks_nor_hides_a_later_patch(
    app, client, runtime, do, outage
):
    @app.action
    def report(outcome: str, at: str) -> None: ...

    @app.workflow
    async def flow(ctx):
        (error,) = await asyncio.gather(ctx.run(do, "a"), return_exceptions=True)
        if isinstance(error, Exception):
            await ctx.run(report, "failed", str(ctx.now()))
            raise error
        await ctx.run(report, "done", str(ctx.now()))
        await ctx.sleep(60)
        return ctx.patched("later")

    handle = outage(flow, "a")
    client.resume(handle.id, rerun=[1])

    assert handle.result() is True
