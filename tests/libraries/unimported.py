"""An app whose workflows catch classes that a fresh process does not have when it replays them."""

import functools
import os
import sys

import boto3
from pynamodb.attributes import UnicodeAttribute
from pynamodb.connection import Connection
from pynamodb.exceptions import PutError, TransactWriteError
from pynamodb.models import Model
from pynamodb.transactions import TransactWrite

from perdure import App, AttributeNotStored, Context

app = App()


@functools.cache
def aws(service):
    return boto3.Session().client(service)


class Seat(Model):
    class Meta:
        table_name = "seats"

    id = UnicodeAttribute(hash_key=True)


@app.action
def describe_table() -> None:
    aws("dynamodb").describe_table(TableName="absent")


@app.action
def book(together: bool) -> None:
    Seat("1A").save()
    if not together:
        Seat("1A").save(Seat.id.does_not_exist())
    with TransactWrite(connection=Connection()) as transaction:
        transaction.save(Seat("1A"), Seat.id.does_not_exist())


@app.action
def fetch() -> None:
    import httpx

    httpx.get(os.environ["PROVIDER_URL"], verify=False).raise_for_status()


@app.action
def ship() -> None:
    from tests.libraries.carrier import Lost

    raise Lost("p1")


@app.workflow
async def with_aws(ctx: Context) -> list[str]:
    seen = []
    try:
        await ctx.run(describe_table)
    except aws("events").exceptions.ResourceNotFoundException:
        seen.append("another service's class of that name")
    except aws("dynamodb").exceptions.ResourceNotFoundException as error:
        seen += [error.response["Error"]["Code"], error.operation_name]
    try:
        await ctx.run(book, False)
    except PutError as error:
        seen.append(error.cause_response_code)
    try:
        await ctx.run(book, True)
    except TransactWriteError as error:
        seen.append(error.cancellation_reasons[0].code)
    await ctx.wait_for_event("go")
    return seen


@app.workflow
async def with_imports_in_steps(ctx: Context) -> list[str]:
    seen = []
    try:
        await ctx.run(fetch)
    except Exception as e:
        response = e.response
        seen += [type(e).__name__, response.status_code, response.headers["Retry-After"]]
        seen += [response.json()["why"], e.request.method]
    try:
        await ctx.run(ship)
    except TimeoutError as error:  # its second base
        lost = error
    seen += [type(lost).__name__, isinstance(lost, LookupError), lost.parcel.id, lost.refundable]
    await ctx.wait_for_event("go")
    try:
        seen.append(lost.advice())
    except AttributeNotStored as refusal:
        seen.append(refusal)
    from tests.libraries.carrier import Lost

    return [str(each) for each in (*seen, isinstance(lost, Lost), lost.advice())]


def finish(runtime, *ids):
    for id in ids:
        runtime.client.send_event(id, "go")
    return [runtime.client.handle(id).result() for id in ids], "httpx" in sys.modules
