"""Tags follow a run through its whole life, select it from an index, and go with it."""

import asyncio
import random
from datetime import timedelta

import pytest

from perdure import Completion, Context, InvalidRequest, Transaction, WorkflowFailed
from perdure.testing import replay
from tests.behaviour.looking import die_at, failure, leftovers

ACME = {"customer": "acme"}
TEN = {f"key {n}": str(n) for n in range(10)}
once = pytest.mark.parametrize("runtime_options", [{"record_calls": True}], ids=["warm"])


@pytest.fixture
def order(app, do):
    @app.workflow
    async def order(ctx: Context, label: str = "ship") -> str:
        return await ctx.run(do, label)

    return order


@pytest.fixture
def waiting(app):
    @app.workflow
    async def waiting(ctx: Context) -> None:
        await ctx.wait_for_event("go")

    return waiting


def ids(client, **filters):
    page = client.list_workflows(**filters)
    found = [each.id for each in page]
    while page.cursor is not None:
        page = client.list_workflows(**filters, cursor=page.cursor)
        found += [each.id for each in page]
    return found


def test_runs_are_listed_by_their_tags_with_name_and_state(runtime, client, order, waiting, broken):
    broken.add("bad")
    acme = client.options(tags=ACME)
    acme.options(id="done", tags={"plan": "pro"}).start(order)
    acme.options(id="failed", start_async=True).start(order, "bad")
    acme.options(id="waits").start(waiting)
    client.options(id="other", tags={"customer": "zeta", "plan": "pro"}).start(order)
    client.options(id="plain").start(order)
    runtime.run_until_idle()
    assert client.status("done").tags == {"customer": "acme", "plan": "pro"}
    assert client.status("plain").tags == {}
    assert [each.tags for each in client.list_workflows(state="failed")] == [ACME]
    assert ids(client, tags=ACME) == ["done", "failed", "waits"]
    assert ids(client, tags=ACME, order="desc", limit=1) == ["waits", "failed", "done"]
    assert ids(client, tags=ACME, name=order) == ["done", "failed"]
    assert ids(client, tags=ACME, name=order, state="completed") == ["done"]
    assert ids(client, tags={"plan": "pro"}) == ["done", "other"]
    assert ids(client, tags={"plan": "pro", **ACME}) == ["done"]
    assert ids(client, tags={"customer": "Acme"}) == []
    cursor = client.list_workflows(tags=ACME, limit=1).cursor
    with pytest.raises(InvalidRequest, match="not from this listing"):
        client.list_workflows(tags={"plan": "pro"}, cursor=cursor)


@once
def test_any_text_is_only_itself(client, waiting):
    pairs = [("a=b", "c"), ("a", "b=c"), ("a#0", "b"), ("a", ""), ("$perdure", "bytes")]
    pairs += [("名" * 128, "🙂" * 256), ('"', "\n\x00\\")]
    started = [client.options(tags=dict([pair])).start(waiting).id for pair in pairs]
    for pair, id in zip(pairs, started, strict=True):
        listed = client.list_workflows(tags=dict([pair]))
        assert [(each.id, each.tags) for each in listed] == [(id, dict([pair]))]


@once
def test_bad_tags_are_refused_and_nothing_is_stored(runtime, client, order):
    for tags, message in [
        ({**TEN, "one": "more"}, "11 tags; the limit is 10"),
        ({"customer": 7}, "'customer' must be a string, not 7"),
        ({"customer": None}, "must be a string, not None"),
        ({1: "a"}, "key must be a string"),
        ({"": "a"}, "cannot be empty"),
        ({"k" * 129: "a"}, "the limit is 128"),
        ({"k": "v" * 257}, "the limit is 256"),
        ({"k": "\ud800"}, "not valid Unicode"),
        (["acme"], "tags is a mapping"),
    ]:
        with pytest.raises(InvalidRequest, match=message):
            client.options(tags=tags).start(order)
        with pytest.raises(InvalidRequest, match=message):
            client.cleanup_all(tags=tags)
        with pytest.raises(InvalidRequest, match="tags"):
            unchecked = tags if tags != {1: "a"} else "a"  # JSON has no such key
            client.call("start", workflow="order", options={"tags": unchecked})
    assert leftovers(runtime) == []


@once
def test_empty_tags_do_not_delete_everything(client, order):
    client.start(order).result()
    with pytest.raises(InvalidRequest, match="every workflow would match"):
        client.cleanup_all(tags={})
    assert len(ids(client, tags={})) == 1


def test_one_customers_runs_are_resumed_canceled_and_deleted(
    runtime, client, order, waiting, broken
):
    broken.add("ship")
    for customer in ("acme", "zeta"):
        starter = client.options(tags={"customer": customer})
        starter.options(id=f"{customer} order").start(order)
        starter.options(id=f"{customer} waits").start(waiting)
    runtime.run_until_idle()
    broken.clear()
    assert client.resume_all(tags=ACME).counts == {"resumed": 1}
    runtime.run_until_idle()
    assert client.cancel_all(tags=ACME).counts == {"canceled": 1}
    states = [each.state for each in client.list_workflows()]
    assert states == ["completed", "canceled", "failed", "running"]
    assert client.cleanup_all(tags=ACME, dry_run=True).matched == 2
    assert client.cleanup_all(order, tags=ACME).counts == {"deleted": 1}
    assert client.cleanup_all(tags=ACME).counts == {"deleted": 1}
    assert ids(client) == ["zeta order", "zeta waits"]
    client.cleanup_all(tags={"customer": "zeta"}, force=True)
    runtime.run_until_idle()
    assert leftovers(runtime) == []


def test_children_inherit_tags_and_can_get_more(app, runtime, client, order):
    @app.workflow
    async def bill(ctx: Context) -> str:
        return await ctx.run_workflow(order)

    @app.workflow
    async def nightly(ctx: Context) -> None:
        for customer in ("acme", "zeta"):
            await ctx.options(tags={"customer": customer}).run_workflow(bill)

    client.options(tags={"job": "nightly", "customer": "all"}).start(nightly).result()
    theirs = client.list_workflows(tags=ACME).items
    assert [each.name for each in theirs] == ["bill", "order"]
    assert theirs[1].tags == {"customer": "acme", "job": "nightly"}
    # The parent lacks the tag, so the child is taken by itself, and its own child goes with it.
    assert client.cleanup_all(tags=ACME).counts == {"deleted": 1}
    assert [each.tags["customer"] for each in client.list_workflows()] == ["all", "zeta", "zeta"]
    assert client.cleanup_all(tags={"job": "nightly"}).counts == {"deleted": 1}
    runtime.run_until_idle()
    assert leftovers(runtime) == []


def test_a_child_with_too_many_tags_is_refused_in_its_parent(app, client, order, do):
    @app.workflow
    async def parent(ctx: Context) -> str:
        await ctx.run(do, "first")
        try:
            return await ctx.options(tags=ACME).run_workflow(order)
        except InvalidRequest as error:
            return await ctx.run(do, str(error))

    handle = client.options(tags=TEN).start(parent)
    assert "there are 11; the limit is 10" in handle.result()
    replay(app, client.export(handle.id))


@once
@pytest.mark.parametrize("inherited", [{}, TEN], ids=["own", "inherited"])
def test_children_with_ten_tags_fit_their_transactions(app, client, inherited):
    @app.workflow
    async def leaf(ctx: Context) -> None: ...

    @app.workflow
    async def wide(ctx: Context) -> None:
        for _ in range(89):  # so that the first child meets a commit that is nearly full
            ctx.wait_for_event("never")
        await asyncio.gather(*(ctx.options(tags=TEN).run_workflow(leaf) for _ in range(9)))

    client.options(tags=inherited).start(wide).result()
    assert len(ids(client, tags=TEN, name=leaf)) == 9


def test_tags_outlast_continue_as_new_and_expire_with_the_run(app, runtime, client):
    @app.workflow
    async def rounds(ctx: Context, left: int) -> None:
        await ctx.sleep(1)
        if left:
            ctx.continue_as_new(left - 1)

    handle = client.options(tags=ACME, retention=timedelta(hours=1)).start(rounds, 2)
    handle.result()
    runtime.run_until_idle()
    assert (handle.status().tags, ids(client, tags=ACME)) == (ACME, [handle.id])
    runtime.advance(timedelta(hours=2))
    assert leftovers(runtime) == []


def test_a_restart_keeps_the_tags_and_a_fork_has_its_own_copy(runtime, client, order):
    handle = client.options(tags=ACME).start(order)
    handle.result()
    client.restart(handle.id, 0)
    handle.result()
    fork = client.fork(handle.id, 0)
    fork.result()
    assert ids(client, tags=ACME) == [handle.id, fork.id]
    client.cleanup(handle.id)
    assert (fork.status().tags, ids(client, tags=ACME)) == (ACME, [fork.id])
    client.cleanup(fork.id)
    runtime.run_until_idle()
    assert leftovers(runtime) == []


def test_a_repeated_start_keeps_the_tags_and_a_reused_id_does_not(client, order):
    client.options(id="o", tags=ACME).start(order).result()
    assert client.options(id="o", tags={"customer": "zeta"}).start(order).status().tags == ACME
    assert ids(client, tags={"customer": "zeta"}) == []
    client.cleanup("o")
    client.options(id="o", tags={"customer": "zeta"}).start(order)
    assert (ids(client, tags=ACME), ids(client, tags={"customer": "zeta"})) == ([], ["o"])


def test_every_way_to_start_takes_tags(app, runtime, client, do, order):
    @app.mutation
    def sign_up(tx: Transaction) -> str:
        return tx.options(tags=ACME).start(order)

    acme = client.options(tags=ACME)
    started = [
        client.start(sign_up).result(),
        acme.start(do, "alone").id,
        acme.options(create_only=True).start(order).id,
        *(each.id for each in acme.start_many(do, ["a", "b"])),
    ]
    assert ids(client, tags=ACME) == started


def test_a_start_that_fails_leaves_no_tag(app, runtime, client):
    @app.workflow
    async def refuses(ctx: Context) -> None:
        raise ValueError("no")

    with pytest.raises(WorkflowFailed):
        client.options(tags=ACME).start(refuses)
    assert leftovers(runtime) == []


def test_on_complete_sees_the_tags_and_is_not_listed(app, runtime, client, order, broken):
    seen = []

    @app.action
    def tell(done: Completion) -> None:
        seen.append(done.tags)
        raise ConnectionError

    broken.add("ship")
    handle = client.options(tags=ACME, on_complete=tell).start(order)
    failure(handle)
    runtime.run_until_idle()
    assert (seen, ids(client, tags=ACME)) == ([ACME], [handle.id])


@once
@pytest.mark.faults
@pytest.mark.parametrize("operation", ["TransactWriteItems", "BatchWriteItem"])
def test_a_deletion_that_dies_is_finished_later(runtime, client, order, operation):
    client.options(tags=TEN, retention=60).start(order).result()
    runtime.run_until_idle()
    seen = die_at(runtime, lambda call: call.operation == operation)
    runtime.advance(timedelta(hours=1))
    assert (len(seen) > 1, leftovers(runtime)) == (True, [])


@once
def test_the_rarest_filter_decides_how_many_runs_are_read(runtime, client, waiting, monkeypatch):
    monkeypatch.setattr("perdure.operations.selecting._ROUND", 4)
    for n in range(40):
        tags = {"env": "prod", **(ACME if n in (3, 30) else {})}
        client.options(id=f"w{n}", tags=tags, create_only=True).start(waiting)
    client.begin("w30")

    def listed_and_read(**filters):
        runtime.calls.clear()
        listed = ids(client, **filters, limit=3)
        assert "Scan" not in {call.operation for call in runtime.calls}
        reads = str([call.params for call in runtime.calls if "GetItem" in call.operation])
        return listed, sum(f"'w{n}'" in reads for n in range(40))

    assert listed_and_read(tags=ACME) == (["w3", "w30"], 2)
    assert listed_and_read(tags={"env": "prod", **ACME}) == (["w3", "w30"], 2)
    assert listed_and_read(tags={"env": "prod"}, state="running") == (["w30"], 1)
    assert listed_and_read(tags=ACME, state="created") == (["w3"], 2)


@once
def test_every_mix_of_filters_pages_to_the_same_runs_as_a_plain_filter(
    app, client, waiting, order, monkeypatch
):
    """With small rounds and no time to spare, so that pages end early and go on by their cursor."""
    rng = random.Random(1)
    for n in range(30):
        tags = {key: rng.choice("xxy") for key in "ab"} | {"half": str(n // 15)}
        starter = client.options(tags=tags, create_only=rng.random() < 0.6)
        starter.start(waiting) if n % 3 else starter.options(create_only=True).start(order)
    every = client.list_workflows().items
    monkeypatch.setattr("perdure.operations.selecting._ROUND", 2)
    monkeypatch.setattr("perdure.operations.bulk._SLICE", 3)
    monkeypatch.setattr("perdure.engine.core.Engine.has_time", lambda *_: False)
    for _ in range(12):
        tags = dict(rng.sample(sorted(rng.choice(every).tags.items()), rng.randint(1, 3)))
        name, state = rng.choice([None, "waiting"]), rng.choice([None, "created", "running"])
        expected = [
            each.id
            for each in every
            if tags.items() <= each.tags.items()
            and name in (None, each.name)
            and state in (None, each.state)
        ]
        filters = {"tags": tags, "name": name, "state": state}
        assert ids(client, **filters, limit=2) == expected
        assert ids(client, **filters, limit=3, order="desc") == expected[::-1]
        assert client.cancel_all(**filters, dry_run=True).matched == len(expected)


@once
@pytest.mark.parametrize("operation", ["resume_all", "cancel_all", "cleanup_all"])
def test_a_mass_operation_spares_a_run_that_has_taken_a_selected_id(
    runtime, client, order, waiting, operation
):
    def start(tags):
        starter = client.options(id="o", tags=tags)
        if operation == "cancel_all":
            starter.start(waiting)
        else:
            client.cancel(starter.options(run_after=3600).start(order).id)

    def take_the_id_once_selected(call, proceed):
        reply = proceed()
        if pending and call.operation == "GetItem" and "run" in call.params["Key"]:
            pending.clear()
            client.cleanup("o", force=True)
            start({"customer": "zeta"})
        return reply

    start(ACME)
    state, pending = client.status("o").state, [True]
    runtime.account.interceptors.append(take_the_id_once_selected)
    assert getattr(client, operation)(state=state, tags=ACME).counts == {"WorkflowNotFound": 1}
    assert (client.status("o").state, client.status("o").tags) == (state, {"customer": "zeta"})


def test_runs_that_follow_one_another_under_an_id_can_have_the_same_tags(runtime, client, waiting):
    for _ in range(2):
        client.options(id="chat", tags=TEN).send_or_start(waiting, "go").result()
        assert ids(client, tags=TEN) == ["chat"]
    assert client.cleanup_all(tags=TEN).counts == {"deleted": 1}
    runtime.run_until_idle()
    assert leftovers(runtime) == []
