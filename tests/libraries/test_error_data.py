"""`ErrorInfo.data`: an exception's attributes, for those who do not have its class."""

import json
from dataclasses import dataclass
from decimal import Decimal
from threading import Lock

import pytest

from perdure import Completion, Context, ErrorInfo, WorkflowFailed
from tests.behaviour.looking import failure, steps

DATA = {"code": 402, "owed": Decimal("1.10"), "raw": b"\xff", "card": {"last4": "4242"}}


@dataclass
class Card:
    last4: str


class Declined(Exception):
    def __init__(self):
        super().__init__("no funds")
        self.code, self.owed, self.raw, self.card = 402, Decimal("1.10"), b"\xff", Card("4242")
        self.lock = Lock()


@pytest.fixture
def checkout(app):
    @app.action
    def charge() -> None:
        raise Declined

    @app.workflow
    async def checkout(ctx: Context) -> None:
        await ctx.run(charge)

    return checkout


def test_every_view_of_a_failure_has_its_attributes(app, runtime, client, checkout):
    told = []

    @app.action
    def tell(completion: Completion) -> None:
        told.append(completion.error)

    handle = client.options(on_complete=tell).start(checkout)
    errors = [failure(handle), handle.status().error, steps(client, handle.id)[0].error]
    errors.append(client.list_workflows(state="failed").items[0].error)
    runtime.run_until_idle()
    client.resume(handle.id)
    errors += [told[0], client.history(handle.id)[0].error]
    assert [error.data for error in errors] == [DATA] * 6


def test_the_invoke_function_and_http_give_it_as_tagged_json(runtime, client, checkout):
    handle = client.start(checkout)
    failure(handle)
    invoked = runtime.invoke({"op": "status", "id": handle.id})["result"]
    path = f"/workflows/{handle.id}"
    context = {"stage": "$default", "http": {"method": "GET", "path": path}}
    event = {"version": "2.0", "rawPath": path, "headers": {}, "requestContext": context}
    fetched = json.loads(runtime.http(event)["body"])
    assert invoked["error"]["data"] == fetched["error"]["data"]
    assert fetched["error"]["data"]["owed"] == {"$perdure": "decimal", "value": "1.10"}


def test_an_error_can_be_caught_in_another_workflow_and_passed_on(app, client, checkout):
    failed = client.start(checkout)
    error = failure(failed)

    @app.action
    def relay() -> None:
        raise WorkflowFailed("it failed", error)

    @app.action
    def owed(error: ErrorInfo) -> str:
        return str(error.data["owed"])

    @app.workflow
    async def chase(ctx: Context) -> str:
        try:
            await ctx.run(relay)
        except WorkflowFailed as caught:
            return await ctx.run(owed, caught.error)
        return "paid"

    assert client.start(chase).result() == "1.10"


def test_errors_still_compare_and_hash_by_their_first_four_fields(client, checkout):
    error = failure(client.start(checkout))
    assert {error} == {ErrorInfo("Declined", "no funds", error.stack, 0)}


def test_huge_or_deep_attributes_do_not_keep_a_run_from_finishing(app, runtime, client):
    told = []

    @app.action
    def tell(completion: Completion) -> None:
        told.append(completion.error.data)

    @app.workflow
    async def hoard(ctx: Context) -> None:
        await ctx.sleep(1)
        error = ValueError("too much")
        error.page, error.nest, error.code = "x" * 2**21, [], 7
        for _ in range(99):
            error.nest = [error.nest]
        raise error

    failure(client.options(on_complete=tell).start(hoard))
    runtime.run_until_idle()
    assert told == [{"code": 7}]
