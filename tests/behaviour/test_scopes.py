"""With `ctx.scope`, a resume knows whose kept steps are whose, and has nothing to ask."""

import asyncio
import itertools
from datetime import timedelta

import pytest

from perdure import ResumeUnsafe
from perdure.testing import replay
from tests.behaviour.looking import failure


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("down", [["a 0"], ["a 1", "c 0"]])
def test_times_ids_and_numbers_stay_with_their_items(
    app, runtime, client, do, ran, outage, workers, down
):
    numbers, paid = itertools.count(), {}

    @app.action
    def number() -> int:
        return next(numbers)

    @app.action
    def pay(label: str, *marks: str) -> None:
        paid[do(label)] = marks

    @app.workflow
    async def flow(ctx):
        items, errors, seen = list("abcd"), [], {}

        async def worker():
            while items:
                with ctx.scope(item := items.pop(0)):
                    try:
                        for part in range(2):
                            began = ctx.now()
                            drawn = await ctx.run(number), ctx.uuid4(), ctx.random.random()
                            seen[label := f"{item} {part}"] = [*map(str, (began, *drawn))]
                            await ctx.run(pay, label, *seen[label])
                            await ctx.sleep(3)
                    except ConnectionError as error:
                        errors.append(error)

        await asyncio.gather(*(worker() for _ in range(workers)))
        if errors:
            raise ExceptionGroup("unpaid", errors)
        return seen

    handle = outage(flow, *down)
    runtime.advance(timedelta(hours=1))
    client.resume(handle.id)

    assert handle.result() == {label: list(marks) for label, marks in paid.items()}
    assert sorted(label for label, count in ran.items() if count > 1) == down
    assert len({mark for marks in paid.values() for mark in marks[1:]}) == 3 * 8
    assert next(numbers) == 8
    replay(app, client.export(handle.id))


def test_what_follows_the_scopes_is_still_asked_about(app, client, do, outage):
    @app.workflow
    async def flow(ctx):
        errors = []
        for item in "ab":
            with ctx.scope(item):
                errors += await asyncio.gather(ctx.run(do, item), return_exceptions=True)
        await ctx.run(do, "index")
        raise errors[0]

    with pytest.raises(ResumeUnsafe) as caught:
        client.resume(outage(flow, "a").id)
    assert caught.value.steps == [2]


def test_other_arguments_in_a_kept_scope_block(app, runtime, client, do, ran, outage):
    @app.action
    def pay(item: str, invoice: int) -> None:
        do(item)

    @app.workflow
    async def flow(ctx):
        errors, sent = [], 0
        for item in "ab":
            try:
                with ctx.scope(item):
                    await ctx.run(pay, item, sent)
                sent += 1
            except ConnectionError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    handle = outage(flow, "a")
    client.resume(handle.id)
    runtime.run_until_idle()

    assert (handle.status().state, ran["b"]) == ("blocked", 1)


def test_scopes_nest_and_tasks_inherit_them(app, client):
    @app.workflow
    async def flow(ctx):
        async def draw():
            with ctx.scope(0):
                return str(ctx.uuid4())

        ids = []
        for key in ("0", 0):
            with ctx.scope(key):
                ids.append(await asyncio.create_task(draw()))
        return ids

    assert len(set(client.start(flow).result())) == 2


@pytest.mark.parametrize(
    ("keys", "says"),
    [(["a", "a"], "used here before"), ([1.5], "text or an integer"), ([""], "non-empty")],
)
def test_a_bad_key_is_refused(app, client, keys, says):
    @app.workflow
    async def flow(ctx):
        for key in keys:
            with ctx.scope(key):
                pass

    error = failure(client.options(start_async=True).start(flow))
    assert (error.type, says in error.message) == ("InvalidRequest", True)


@pytest.mark.parametrize(("unstable", "state"), [(True, "completed"), (["prompt"], "blocked")])
def test_a_decorator_can_declare_arguments_unstable(app, runtime, client, unstable, state):
    given = {"prompt": "Be brief.", "user": "ada"}

    @app.action(unstable_args=unstable)
    def ask(prompt: str, user: str) -> None: ...

    @app.workflow
    async def flow(ctx):
        await ctx.run(ask, **given)
        await ctx.wait_for_event("first")
        await ctx.wait_for_event("second")

    handle = client.start(flow)
    for change, event in [({"prompt": "Be kind."}, "first"), ({"user": "bob"}, "second")]:
        runtime.run_until_idle()
        assert handle.status().state == "running"
        given.update(change)
        runtime.deploy(app)
        client.send_event(handle.id, event)
    runtime.run_until_idle()
    assert handle.status().state == state
