"""What the code would do if nothing failed decides which later steps a resume asks about."""

import asyncio
import contextlib

import pytest

from perdure import ResumeUnsafe
from tests.behaviour.looking import failure, steps


async def attempt(call, errors):
    try:
        return await call
    except ConnectionError as error:
        errors.append(error)


async def a_second_card(ctx, do, errors):
    for card in ("ship", "refund"):
        if await attempt(ctx.run(do, card), errors):
            break


async def a_scope_of_its_own(ctx, do, errors):
    with ctx.scope("ship"):
        await attempt(ctx.run(do, "ship"), errors)
    if errors:
        with ctx.scope("undo"):
            await ctx.run(do, "refund")


async def a_watchful_sibling(ctx, do, errors):
    shipping = asyncio.create_task(attempt(ctx.run(do, "ship"), errors))
    await ctx.sleep(60)
    if not (shipping.done() and shipping.result()):
        await ctx.run(do, "refund")
    await shipping


@pytest.mark.parametrize("story", [a_second_card, a_scope_of_its_own, a_watchful_sibling])
def test_a_step_that_only_the_failure_leads_to_is_asked_about_first(
    app, client, do, ran, outage, story
):
    @app.workflow
    async def flow(ctx):
        await story(ctx, do, errors := [])
        if errors:
            raise errors[0]

    handle = outage(flow, "ship")

    with pytest.raises(ResumeUnsafe) as caught:
        client.resume(handle.id)
    (number,) = caught.value.steps
    assert (steps(client, handle.id)[number].result, ran["ship"]) == ("refund", 1)


def answer_keep(client, runtime, handle):
    for _ in range(4):
        with contextlib.suppress(ResumeUnsafe):
            client.resume(handle.id)
        runtime.run_until_idle()
        if handle.status().state not in ("failed", "blocked"):
            return
        with pytest.raises(ResumeUnsafe) as caught:
            client.resume(handle.id, dry_run=True)
        client.resume(handle.id, keep=caught.value.steps)
        runtime.run_until_idle()
        if handle.status().state != "blocked":
            return


@pytest.mark.parametrize("second_pass", ["approvals", "map"])
def test_kept_steps_of_a_second_pass_stay_with_their_items(
    app, runtime, client, do, ran, broken, second_pass
):
    @app.workflow
    async def flow(ctx):
        results = await ctx.map(do, "abc", return_exceptions=True)
        passing, got = [each for each in results if isinstance(each, str)], []
        if second_pass == "map":
            got = await ctx.options(unstable_args=True).map(do, [f"for {it}" for it in passing])
        for item in passing if second_pass == "approvals" else ():
            got.append(await ctx.wait_for_event("approval"))
            await ctx.run(do, f"for {item}")
        if len(passing) < 3:
            raise results[0]
        return got

    broken.add("a")
    handle = client.start(flow)
    for item in "bc":
        client.send_event(handle.id, "approval", f"for {item}")
    failure(handle)
    broken.clear()
    answer_keep(client, runtime, handle)
    if second_pass == "approvals":
        client.send_event(handle.id, "approval", "for a")

    assert handle.result() == ["for a", "for b", "for c"]
    assert [label for label, count in ran.items() if count > 1] == ["a"]


@pytest.mark.parametrize("has_paid", [False, True])
def test_a_child_whose_argument_the_fix_corrects_starts_afresh(
    app, client, do, ran, broken, has_paid
):
    addresses = ["a", "bb", "c"]

    @app.workflow
    async def mail(ctx, address: str):
        if has_paid:
            await ctx.run(do, f"draft for {address}")
        return await ctx.run(do, address)

    @app.workflow
    async def flow(ctx):
        return await ctx.map(mail, addresses)

    broken.add("bb")
    handle = client.start(flow)
    failure(handle)
    addresses[1] = "b"
    if has_paid:
        with pytest.raises(ResumeUnsafe, match="arguments have changed"):
            client.resume(handle.id)
    client.resume(handle.id, rerun=[1] if has_paid else [])

    assert (handle.result(), set(ran.values())) == (list("abc"), {1})


@pytest.mark.parametrize("resumed_first", [False, True])
def test_a_restart_gives_no_item_the_id_of_another(app, runtime, client, do, outage, resumed_first):
    owners = {}

    @app.action
    def charge(item: str, key: str) -> None:
        assert owners.setdefault(key, item) == item

    @app.workflow
    async def flow(ctx):
        errors = []
        for item in "abc":
            if await attempt(ctx.run(do, item), errors):
                await ctx.run(charge, item, str(ctx.uuid4()))
        if errors:
            raise errors[0]

    handle = outage(flow, "a")
    if resumed_first:
        answer_keep(client, runtime, handle)
    client.restart(handle.id, 0)

    handle.result()
    assert set(owners.values()) == set("abc")


def test_a_scopes_ids_stay_the_same_through_several_resumes(app, client, do, broken):
    given = {}

    @app.action
    def charge(item: str, key: str) -> None:
        do(f"charge {item}")
        given[item] = key

    @app.workflow
    async def flow(ctx):
        async def one(item):
            with ctx.scope(item):
                await ctx.run(do, item)
                await ctx.run(charge, item, key := str(ctx.uuid4()))
                await ctx.run(do, f"ship {item}")
                return key, ctx.uuid4()

        results = await asyncio.gather(*map(one, "abc"), return_exceptions=True)
        if errors := [each for each in results if isinstance(each, Exception)]:
            raise errors[0]
        return [key for key, _ in results]

    broken.update(["a", "ship a", "b"])
    handle = client.start(flow)
    for mended in ("a", "ship a", "b"):
        failure(handle)
        broken.remove(mended)
        client.resume(handle.id)

    assert handle.result() == [given[item] for item in "abc"]
