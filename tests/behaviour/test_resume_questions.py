"""A resume that cannot be sure asks, before anything doubtful runs, and takes an answer."""

import asyncio
import random
from datetime import timedelta

import pytest

from perdure import (
    App,
    InvalidRequest,
    InvalidValue,
    ResumePlan,
    ResumeUnsafe,
    StepNotFound,
    WorkflowFailed,
    current_step,
)
from tests.behaviour.looking import failure, steps


def question(client, runtime, handle, **choices):
    """Resume an hour later, and return what is asked, whether at once or midway."""
    runtime.advance(timedelta(hours=1))
    with pytest.raises(ResumeUnsafe) as caught:
        client.resume(handle.id, **choices)
        runtime.run_until_idle()
        assert handle.status().error.type == "ResumeUnsafe"
        client.resume(handle.id, dry_run=True)
    return caught.value


MEMOS = {
    "time": lambda ctx, sent: ctx.now().strftime("%d %b %H:%M"),
    "counter": lambda ctx, sent: f"invoice {len(sent) + 1}",
}


@pytest.mark.parametrize("memo", MEMOS)
@pytest.mark.parametrize(("answer", "charges"), [("keep", 1), ("rerun", 2), ("force", 2)])
def test_a_charge_whose_memo_has_shifted_is_asked_about(
    app, runtime, client, do, ran, outage, memo, answer, charges
):
    @app.action
    def charge(item: str, memo: str) -> str:
        return do(item)

    @app.workflow
    async def flow(ctx):
        sent, errors = [], []
        for item in "abc":
            try:
                sent.append(await ctx.run(charge, item, MEMOS[memo](ctx, sent)))
            except ConnectionError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return sent

    handle = outage(flow, "a")
    asked = question(client, runtime, handle)

    assert (asked.steps, ran) == ([1, 2], {"a": 2, "b": 1, "c": 1})
    assert f"perdure resume {handle.id} --keep 1 --keep 2" in str(asked)
    client.resume(handle.id, **{answer: answer == "force" or asked.steps})
    assert handle.result() == list("abc")
    assert ran == {"a": 2, "b": charges, "c": charges}
    assert getattr(client.history(handle.id)[-1], answer) in (True, [1, 2])


def test_a_kept_sibling_whose_text_the_fix_has_edited_blocks(runtime, client, do, ran, outage):
    def version(text):
        app = App()

        @app.action
        def call(label: str, text: str = "") -> str:
            return do(label)

        @app.workflow
        async def flow(ctx):
            async def sibling():
                await ctx.sleep(5)
                return await ctx.run(call, "charge", text)

            results = await asyncio.gather(ctx.run(call, "a"), sibling(), return_exceptions=True)
            if isinstance(results[0], Exception):
                raise results[0]
            return results

        return app

    runtime.deploy(version("Thnaks"))
    handle = outage("flow", "a")
    runtime.deploy(version("Thanks"))
    client.resume(handle.id)
    runtime.run_until_idle()

    assert (handle.status().state, ran["charge"]) == ("blocked", 1)
    client.resume(handle.id, keep=[handle.status().error.step])
    assert (handle.result(), ran) == (["a", "charge"], {"a": 2, "charge": 1})


@pytest.mark.parametrize("draw", ["uuid4", "random"])
def test_the_rerun_item_gets_no_id_that_another_has_used(app, runtime, client, do, outage, draw):
    keys = []

    @app.action
    def charge(item: str, key: str) -> None:
        keys.append((item, key))

    @app.workflow
    async def flow(ctx):
        errors = []
        for item in "abc":
            try:
                await ctx.run(do, item)
                key = ctx.uuid4() if draw == "uuid4" else ctx.random.getrandbits(64)
                await ctx.run(charge, item, str(key))
            except ConnectionError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    handle = outage(flow, "a")
    client.resume(handle.id, keep=question(client, runtime, handle).steps)

    handle.result()
    assert ([item for item, _ in keys], len({key for _, key in keys})) == (list("bca"), 3)


def test_a_forgotten_steps_id_goes_to_no_other_call(app, client, do, ran, outage):
    @app.workflow
    async def flow(ctx):
        try:
            await ctx.run(do, "ship")
        finally:
            await ctx.run(do, str(ctx.uuid4()))

    handle = outage(flow, "ship")
    client.resume(handle.id, force=True)

    handle.result()
    assert sorted(ran.values()) == [1, 1, 2]


async def approve_and_pay(ctx, do, item, verdicts):
    verdicts[item] = await ctx.wait_for_event("approval")
    await ctx.run(do, item)


async def by_workers(ctx, do, verdicts, errors):
    queue = asyncio.Queue()
    for item in ["a1", "b1", "c1", "d1", "e1"]:
        queue.put_nowait(item)

    async def worker():
        while not queue.empty():
            try:
                await approve_and_pay(ctx, do, queue.get_nowait(), verdicts)
            except ConnectionError as error:
                errors.append(error)

    await asyncio.gather(worker(), worker())


async def in_an_inner_loop(ctx, do, verdicts, errors):
    for item in "abc":
        try:
            for part in "123":
                await approve_and_pay(ctx, do, item + part, verdicts)
        except ConnectionError as error:
            errors.append(error)


@pytest.mark.parametrize("shape", [by_workers, in_an_inner_loop])
def test_no_item_is_paid_on_anothers_approval(app, runtime, client, do, ran, broken, shape):
    @app.workflow
    async def flow(ctx):
        verdicts, errors = {}, []
        await shape(ctx, do, verdicts, errors)
        if errors:
            raise errors[0]
        return verdicts

    def approve(*items):
        for item in items:
            runtime.run_until_idle()
            client.send_event(handle.id, "approval", item)

    broken.add("a1")
    handle = client.start(flow)
    is_queue = shape is by_workers
    approve(*("a1 b1 c1 d1 e1" if is_queue else "a1 b1 b2 b3 c1 c2 c3").split())
    failure(handle)
    broken.clear()
    client.resume(handle.id)
    approve(*(() if is_queue else ("a2", "a3")))

    assert all(item == verdict for item, verdict in handle.result().items())
    assert [label for label, count in ran.items() if count > 1] == ["a1"]


def test_a_loop_with_nothing_to_tell_its_calls_apart_asks(app, runtime, client, do, ran, outage):
    @app.action
    def draw() -> int:
        do("draw" if ran else "first")
        return ran.total()

    @app.workflow
    async def flow(ctx):
        errors = []
        for _item in "ab":
            try:
                for _part in "12":
                    await ctx.run(draw)
            except ConnectionError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    assert question(client, runtime, outage(flow, "first")).steps == [1, 2]
    assert ran == {"first": 1, "draw": 3}


@pytest.mark.parametrize("shape", ["gather", "map", "loop", "nested"])
@pytest.mark.parametrize(("answer", "rebuilds"), [("keep", 1), ("rerun", 2)])
def test_an_index_that_was_built_without_the_failed_upload_is_asked_about(
    app, runtime, client, do, ran, outage, shape, answer, rebuilds
):
    @app.workflow
    async def flow(ctx):
        results = []
        for batch in ["abc", "def"] if shape == "nested" else ["abc"]:
            if shape == "gather":
                calls = (ctx.run(do, item) for item in batch)
                results += await asyncio.gather(*calls, return_exceptions=True)
            elif shape == "map":
                results += await ctx.map(do, batch, limit=1, return_exceptions=True)
            else:
                for item in batch:
                    try:
                        results.append(await ctx.run(do, item))
                    except ConnectionError as error:
                        results.append(error)
            if batch == "abc":
                await ctx.options(name="rebuild_index").run(do, "index")
        if errors := [each for each in results if isinstance(each, Exception)]:
            raise errors[0]

    handle = outage(flow, "a")
    with pytest.raises(ResumeUnsafe, match=r'3 "rebuild_index".*no other round') as caught:
        client.resume(handle.id)

    client.resume(handle.id, **{answer: caught.value.steps})
    handle.result()
    assert (ran["a"], ran["b"], ran["index"]) == (2, 1, rebuilds)


@pytest.mark.parametrize("items", ["a", "ab", "abc"])
def test_nothing_ships_after_a_refund_outside_any_handler(app, client, do, ran, outage, items):
    @app.workflow
    async def flow(ctx):
        errors = []
        for item in items:
            await ctx.run(do, f"charge {item}")
            (error,) = await asyncio.gather(ctx.run(do, f"ship {item}"), return_exceptions=True)
            if isinstance(error, Exception):
                errors.append(error)
                await ctx.run(do, f"refund {item}")
        raise errors[0]

    handle = outage(flow, "ship a")

    with pytest.raises(ResumeUnsafe) as caught:
        client.resume(handle.id)
    assert (caught.value.steps, handle.status().state, ran["ship a"]) == ([2], "failed", 1)


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("in_task", [False, True])
def test_a_refund_after_the_workflows_own_bug_is_asked_about(
    app, client, do, ran, broken, outage, is_fixed, in_task
):
    @app.workflow
    async def flow(ctx):
        async def refund():
            await ctx.run(do, "refund")

        await ctx.run(do, "charge")
        try:
            await ctx.run(do, {}["address"] if "code" in broken else "ship")
        except KeyError:
            await (asyncio.create_task(refund()) if in_task else refund())
            raise

    handle = outage(flow, "code")
    broken.update([] if is_fixed else ["code"])

    with pytest.raises(ResumeUnsafe, match="restart") as caught:
        client.resume(handle.id)
    assert caught.value.steps == [1]
    broken.clear()
    assert client.resume(handle.id, force=True).discard == [1]
    handle.result()
    assert ran == {"charge": 1, "refund": 1, "ship": 1}


def test_a_run_does_not_complete_as_if_a_paid_step_had_never_run(app, runtime, client, do, outage):
    @app.action
    def book(hotel: str) -> str:
        return do(hotel)

    @app.workflow
    async def flow(ctx):
        errors = []
        for hotel in "ab":
            try:
                await ctx.run(book, hotel)
                break
            except ConnectionError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    handle = outage(flow, "a")
    asked = question(client, runtime, handle)

    assert (asked.steps, "does not ask" in asked.questions[0].why) == ([1], True)
    client.resume(handle.id, keep=[1])
    assert handle.result() is None


def test_a_kept_step_that_the_fix_skips_does_not_strand_the_later_ones(
    app, runtime, client, do, ran, broken, outage
):
    skipped = set()

    @app.action
    def pay(item: str) -> None:
        do(f"pay {item}")

    @app.workflow
    async def flow(ctx):
        errors = []
        for item in "abc":
            try:
                if item not in skipped:
                    await ctx.run(do, item)
                await ctx.run(pay, item)
            except ConnectionError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    handle = outage(flow, "a")
    skipped.add("b")
    asked = question(client, runtime, handle)

    client.resume(handle.id, keep=asked.steps)
    handle.result()
    assert [label for label, count in ran.items() if count > 1] == ["a"]


@pytest.fixture
def counted(app, do):
    @app.workflow
    async def counted(ctx):
        results = await ctx.map(do, "abc", return_exceptions=True)
        if failed := sum(isinstance(each, Exception) or each == "junk" for each in results):
            raise RuntimeError(f"{failed} failed")
        return results

    return counted


def test_a_resume_that_would_rerun_nothing_warns_and_rerun_does_it(client, counted, ran, outage):
    handle = outage(counted, "b")

    (warning,) = client.resume(handle.id, dry_run=True).warnings
    assert "will raise RuntimeError" in warning and 'rerun="failed"' in warning
    plan = client.resume(handle.id, rerun="failed")
    assert (plan.rerun, plan.warnings) == ([1], [])
    assert (handle.result(), ran) == (list("abc"), {"a": 1, "b": 2, "c": 1})


def test_a_completed_step_is_rerun_under_a_new_key(app, client):
    keys = []

    @app.action
    def draft() -> str:
        keys.append(current_step().idempotency_key)
        return "junk" if len(keys) == 1 else "good"

    @app.workflow
    async def flow(ctx):
        assert await ctx.run(draft) == "good"

    handle = client.start(flow)
    failure(handle)

    assert client.resume(handle.id, rerun=[0]).rerun == [0]
    assert (handle.result(), len(set(keys))) == (None, 2)


@pytest.mark.parametrize("size", [1, 40_000])
def test_a_failed_step_can_be_given_its_result(app, client, do, ran, outage, size):
    @app.workflow
    async def flow(ctx):
        return [await ctx.run(do, "a"), await ctx.run(do, "b")]

    handle, value = outage(flow, "b"), random.Random(0).randbytes(size).hex()

    for choices, error in [
        ({"results": {1: 5}}, InvalidValue),
        ({"results": {0: "x"}}, InvalidRequest),
        ({"keep": [7]}, StepNotFound),
        ({"keep": [1], "rerun": [1]}, InvalidRequest),
    ]:
        with pytest.raises(error):
            client.resume(handle.id, **choices)
    assert client.resume(handle.id, results={1: value}).rerun == []
    assert (handle.result(), ran) == (["a", value], {"a": 1, "b": 1})
    assert client.history(handle.id)[0].results == [1]


@pytest.mark.parametrize("limit", [1, 3])
@pytest.mark.parametrize("collects", [False, True])
def test_only_the_item_whose_address_the_fix_corrects_runs(
    app, client, do, ran, broken, limit, collects
):
    addresses, keys = ["a", "bb", "c", "dd"], set()

    @app.action
    def mail(address: str) -> str:
        keys.add(current_step().idempotency_key)
        return do(address)

    @app.workflow
    async def flow(ctx):
        results = await ctx.map(mail, addresses, limit=limit, return_exceptions=collects)
        if errors := [each for each in results if isinstance(each, Exception)]:
            raise ExceptionGroup("not sent", errors)
        return results

    broken.update(["bb", "dd"])
    handle = client.start(flow)
    failure(handle)
    addresses[:] = "abcd"
    client.resume(handle.id)

    assert handle.result() == list("abcd")
    assert (set(ran.values()), len(keys)) == ({1}, len(ran))
    assert steps(client, handle.id)[1].args == {"address": "b"}


@pytest.mark.parametrize("is_fixed", [False, True])
def test_an_event_of_the_wrong_type_is_delivered_once_the_fix_takes_it(app, client, is_fixed):
    types = [int]

    @app.workflow
    async def flow(ctx):
        return await ctx.wait_for_event("amount", types[-1])

    handle = client.start(flow)
    client.send_event(handle.id, "amount", 1.5)
    failure(handle)
    types += [float] if is_fixed else []

    assert bool(client.resume(handle.id).warnings) != is_fixed
    client.send_event(handle.id, "amount", 2)
    assert handle.result() == (1.5 if is_fixed else 2)


def test_a_forced_resume_names_what_it_forgets_in_children(app, client, do, outage):
    @app.workflow
    async def child(ctx):
        try:
            await ctx.run(do, "ship")
        finally:
            await ctx.run(do, "release")

    @app.workflow
    async def flow(ctx):
        await ctx.run_workflow(child)

    handle = outage(flow, "ship")
    child_id = steps(client, handle.id)[0].child_id

    with pytest.raises(ResumeUnsafe) as caught:
        client.resume(handle.id)
    assert (caught.value.workflow_id, caught.value.steps) == (child_id, [1])
    (plan,) = client.resume(handle.id, force=True).children
    assert (plan.id, plan.rerun, plan.discard) == (child_id, [0], [1])


@pytest.mark.parametrize("rewind", ["restart", "fork"])
@pytest.mark.parametrize(("start", "again"), [("pay c", ["pay c"]), ("pay a", None)])
def test_restart_cuts_by_the_order_of_the_calls(app, client, do, ran, outage, rewind, start, again):
    @app.workflow
    async def flow(ctx):
        errors = []
        for item in "abc":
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
    (number,) = (step.number for step in steps(client, handle.id) if step.result == start)
    ran.clear()

    (getattr(client, rewind)(handle.id, number) or handle).result()
    assert list(ran) == (again or ["pay a", "b", "pay b", "c", "pay c"])


@pytest.mark.parametrize("start_async", [False, True])
def test_a_restart_that_would_stay_blocked_drops_nothing(
    app, runtime, client, do, broken, start_async
):
    @app.workflow
    async def flow(ctx):
        for label in ("a", "edited" if broken else "b", "c"):
            await ctx.run(do, label)
        await ctx.wait_for_event("go")

    handle = client.start(flow)
    runtime.run_until_idle()
    broken.add("code")
    runtime.deploy(app)
    client.send_event(handle.id, "go")
    runtime.run_until_idle()

    with pytest.raises(WorkflowFailed, match="step 1 was"):
        client.restart(handle.id, 2, start_async=start_async)
    assert (handle.status().state, len(steps(client, handle.id))) == ("blocked", 4)


def test_a_step_that_came_after_one_to_be_rerun_is_asked_about(app, client, do, ran):
    rates = [2, 0]

    @app.action
    def rate() -> int:
        return rates.pop()

    @app.workflow
    async def flow(ctx):
        divisor = await ctx.run(rate)
        await ctx.run(do, "mail")
        return 10 / divisor

    handle = client.start(flow)
    failure(handle)

    with pytest.raises(ResumeUnsafe, match='1 "do" ran after a step that is to run again'):
        client.resume(handle.id, rerun=[0])
    assert client.resume(handle.id, rerun=[0], keep=[1]) == ResumePlan([1], [0], [])
    assert (handle.result(), ran) == (5, {"mail": 1})


def test_a_wait_that_timed_out_can_be_given_a_result_of_its_type(app, client):
    @app.workflow
    async def flow(ctx):
        return await ctx.wait_for_event("amount", int, timeout=60)

    handle = client.start(flow)
    failure(handle)

    assert client.resume(handle.id, keep=[0], dry_run=True).warnings
    with pytest.raises(InvalidValue):
        client.resume(handle.id, results={0: "many"})
    client.resume(handle.id, results={0: 7})
    assert handle.result() == 7


def test_a_kept_step_goes_to_its_own_call_of_an_inner_loop(app, runtime, client, do, ran, outage):
    @app.action
    def mail(label: str, at: str) -> str:
        return do(label)

    @app.workflow
    async def flow(ctx):
        sent, errors = [], []
        for item in "ab":
            try:
                for part in "12":
                    sent.append(await ctx.run(mail, item + part, str(ctx.now())))
            except ConnectionError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return sent

    handle = outage(flow, "a1")
    client.resume(handle.id, keep=question(client, runtime, handle).steps)

    assert (handle.result(), ran.total()) == (["a1", "a2", "b1", "b2"], 5)


def test_a_mismatch_among_calls_that_were_made_together_blocks(app, runtime, client, do, broken):
    @app.workflow
    async def flow(ctx):
        await asyncio.gather(*(ctx.run(do, each) for each in ("a", "x" if broken else "b", "c")))
        await ctx.wait_for_event("go")

    handle = client.start(flow)
    runtime.run_until_idle()
    broken.add("code")
    runtime.deploy(app)
    client.send_event(handle.id, "go")
    runtime.run_until_idle()

    assert (handle.status().state, handle.status().error.step) == ("blocked", 1)


def test_a_task_that_passes_over_its_next_step_asks_before_it_waits_anew(
    app, runtime, client, do, broken
):
    @app.workflow
    async def flow(ctx):
        errors = []

        async def one(item):
            try:
                await ctx.run(do, item)
            except ConnectionError as error:
                errors.append(error)
                return
            if errors:
                await ctx.run(do, f"double-check {item}")
            assert await ctx.wait_for_event("approval") == item

        await asyncio.gather(one("a"), one("b"))
        if errors:
            raise RuntimeError("one failed") from errors[0]

    broken.add("a")
    handle = client.start(flow)
    client.send_event(handle.id, "approval", "b")
    failure(handle)
    broken.clear()

    client.resume(handle.id, keep=question(client, runtime, handle).steps)
    runtime.run_until_idle()
    client.send_event(handle.id, "approval", "a")
    assert handle.result() is None
