"""A finish is published whatever befalls its worker, and a deletion lists S3 only if it must."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from botocore.exceptions import EndpointConnectionError

from perdure import WorkflowNotFound
from tests.behaviour.looking import die_at, leftovers, logged

LARGE = random.Random(0).randbytes(40_000).hex()


@pytest.fixture
def flow(app, do):
    @app.workflow
    async def flow(ctx) -> str:
        return await ctx.run(do, "a")

    return flow


def finishes(runtime):
    return [(each["Detail"]["state"], each["Detail"]["generation"]) for each in runtime.published]


def functions_that_call(runtime, operation):
    return [call.function for call in runtime.calls if call.operation == operation]


def is_publishing(call):
    return call.operation == "PutEvents"


def test_the_worker_publishes_the_same_event_as_the_outbox_would(app, flow, runtime, client):
    @app.workflow
    async def no_steps(ctx) -> None: ...

    for workflow in (flow, no_steps):
        handle = client.options(id=workflow.__name__).start(workflow)
        handle.result()
        runtime.run_until_idle()

    assert functions_that_call(runtime, "PutEvents") == ["step", "complete"]
    by_worker, by_outbox = (each["Detail"] for each in runtime.published)
    assert by_worker == {**by_outbox, "workflow_id": "flow", "name": "flow"}


@pytest.mark.faults
@pytest.mark.parametrize("retention", [None, timedelta(hours=1)])
def test_a_finish_whose_worker_died_is_published_and_the_run_is_kept(
    flow, runtime, client, retention
):
    die_at(runtime, is_publishing)
    handle = client.options(retention=retention).start(flow)
    assert (handle.result(), finishes(runtime)) == ("a", [])

    runtime.advance(timedelta(minutes=3))
    assert finishes(runtime) == [("completed", 0)]
    runtime.advance(timedelta(minutes=55))
    assert handle.result() == "a"
    runtime.advance(timedelta(minutes=5))
    assert bool(leftovers(runtime)) == (retention is None)


@pytest.mark.faults
def test_a_restart_does_not_lose_the_finish_before_it(flow, runtime, client):
    die_at(runtime, is_publishing)
    handle = client.start(flow)
    handle.result()

    client.restart(handle.id, from_step=0)
    runtime.advance(timedelta(minutes=3))

    assert sorted(finishes(runtime)) == [("completed", 0), ("completed", 1)]


@pytest.mark.faults
def test_a_cleanup_does_not_lose_the_finish(flow, runtime, client):
    die_at(runtime, is_publishing)
    handle = client.start(flow)
    handle.result()

    assert client.cleanup(handle.id)
    runtime.run_until_idle()

    assert (finishes(runtime), leftovers(runtime)) == ([("completed", 0)], [])
    with pytest.raises(WorkflowNotFound):
        handle.status()


def test_workers_with_no_route_to_eventbridge_leave_finishes_to_the_outbox(
    flow, runtime, client, runtime_options
):
    def no_route(call, proceed):
        if call.function == "step" and is_publishing(call):
            raise EndpointConnectionError(endpoint_url="events")
        return proceed()

    runtime.account.interceptors.append(no_route)
    for _ in range(3):
        client.start(flow)
        runtime.run_until_idle()

    assert finishes(runtime) == [("completed", 0)] * 3
    is_cold = runtime_options["cold"]  # a warm container remembers, and does not try again
    assert len(logged(runtime, "finish left to the outbox")) == (3 if is_cold else 1)


def test_a_run_that_stored_no_object_is_deleted_without_a_call_to_s3(flow, runtime, client):
    handle = client.start(flow)
    handle.result()

    assert client.cleanup(handle.id)

    assert [call for call in runtime.calls if call.service == "s3"] == []
    assert leftovers(runtime) == []


@pytest.fixture
def leaves_an_object(app):
    """Its first attempt's error goes to S3, and no row points to that after the second."""
    failures = [ConnectionError(LARGE[:8000], LARGE)]

    @app.action(retry=True)
    def work() -> None:
        if failures:
            raise failures.pop()

    return work


def test_an_object_that_no_row_points_to_goes_with_its_run(leaves_an_object, runtime, client):
    handle = client.start(leaves_an_object)
    handle.result()
    assert [each for each in leftovers(runtime) if "Key" in each]

    assert client.cleanup(handle.id)

    assert leftovers(runtime) == []


@pytest.mark.faults
def test_a_cleanup_deletes_at_once_the_values_of_a_worker_that_died(app, runtime, client):
    @app.action
    def work() -> str:
        return LARGE

    die_at(runtime, is_publishing)
    handle = client.start(work)
    assert handle.result() == LARGE

    assert client.cleanup(handle.id)

    assert [each for each in leftovers(runtime) if "Key" in each] == []
    runtime.advance(timedelta(minutes=62))
    assert leftovers(runtime) == []


def test_an_upload_that_is_settled_amid_a_deletion_is_deleted(leaves_an_object, runtime, client):
    held, raced = [], []

    def race(call, proceed):
        names = call.params.get("ExpressionAttributeNames", {}).values()
        if call.operation == "UpdateItem" and "inline_only" in names:
            held.append(proceed)
            client.cleanup("job", force=True)
            return raced[0].result()
        if held and call.operation == "BatchWriteItem":  # the deletion has chosen not to list
            with ThreadPoolExecutor() as thread:
                raced.append(thread.submit(held.pop()))
        return proceed()

    runtime.account.interceptors.append(race)
    client.options(id="job").start(leaves_an_object)
    runtime.run_until_idle()

    assert (len(raced), leftovers(runtime)) == (1, [])
