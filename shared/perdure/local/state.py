"""An account's stored state as one JSON document, taken at one instant. Loading one runs no code.

Rows are in DynamoDB's own JSON, and bytes in base64.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterator
from typing import Any, Final, Literal

from pydantic import BaseModel, ValidationError

from perdure.errors import InvalidRequest
from perdure.local import moto_patches
from perdure.local.account import Account
from perdure.local.triggers import Triggers
from perdure.model import topology
from perdure.model.clock import SECOND, Millis
from perdure.model.messages import MAX_DELAY

VERSION: Final = 1

Row = dict[str, dict[str, Any]]

_INDEX_KINDS = ("GlobalSecondaryIndexes", "LocalSecondaryIndexes")


class UserTable(BaseModel, extra="forbid"):
    """`definition` is what `CreateTable` takes."""

    region: str
    definition: dict[str, Any]
    rows: list[Row]


class Message(BaseModel, extra="forbid"):
    """One that was in flight is kept as one that waits."""

    body: str
    group: str | None
    not_before: Millis


class State(BaseModel, extra="forbid"):
    """`rows` and `queues` are by their names in the topology, and `payloads` by their keys."""

    perdure_state: Literal[1]
    saved_at: Millis
    rows: dict[str, list[Row]]
    payloads: dict[str, str]
    queues: dict[str, list[Message]]
    user_tables: list[UserTable]


def parse(data: bytes) -> State:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"It is not JSON: {error}.") from None
    if not isinstance(document, dict) or "perdure_state" not in document:
        raise InvalidRequest("It is not a file of Perdure's.")
    if (version := document["perdure_state"]) != VERSION:
        raise InvalidRequest(f"It has version {version!r:.20}, and this Perdure reads {VERSION}.")
    try:
        return State.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InvalidRequest(f"It is damaged at {place!r:.80}: {first['msg']}.") from None


def capture(account: Account, triggers: Triggers, now: Millis) -> State:
    own = {account.deployment.table_name(table): table.name for table in topology.TABLES}
    rows, user_tables = {}, []
    with moto_patches.LOCK:
        for region, name in moto_patches.table_names():
            dynamodb = account.client("dynamodb", region)
            pages = dynamodb.get_paginator("scan").paginate(TableName=name)
            items = [_converted(item, _to_text) for page in pages for item in page["Items"]]
            if name in own:
                rows[own[name]] = items
            else:
                definition = _definition(dynamodb.describe_table(TableName=name)["Table"])
                user_tables.append(UserTable(region=region, definition=definition, rows=items))
        payloads = dict(_payloads(account))
        queues = {
            name: [
                Message(body=body, group=group, not_before=at)
                for body, group, at in backlog.entries()
            ]
            for name, backlog in _backlogs(triggers).items()
        }
    return State.model_construct(
        perdure_state=VERSION,
        saved_at=now,
        rows=rows,
        payloads=payloads,
        queues=queues,
        user_tables=user_tables,
    )


def restore(state: State, account: Account, triggers: Triggers, now: Millis) -> None:
    deployment = account.deployment

    def put(region: str, name: str, rows: list[Row]) -> None:
        for row in rows:
            item = _converted(row, _to_bytes)
            account.client("dynamodb", region).put_item(TableName=name, Item=item)

    for table in topology.TABLES:
        put(account.region, deployment.table_name(table), state.rows[table.name])
    for each in state.user_tables:
        place = each.region, each.definition["TableName"]
        if place not in moto_patches.table_names():
            account.client("dynamodb", each.region).create_table(**each.definition)
        put(*place, each.rows)
    for key, text in state.payloads.items():
        account.client("s3").put_object(Bucket=deployment.bucket, Key=key, Body=_to_bytes(text))
    # A pool that the app has lost has no queue. Step recovery finds its steps, and moves them.
    for name in _backlogs(triggers):
        for number, message in enumerate(state.queues.get(name, ())):
            wait = min(max(message.not_before - now, 0), MAX_DELAY)
            fifo = {"MessageGroupId": message.group, "MessageDeduplicationId": str(number)}
            account.client("sqs").send_message(
                QueueUrl=deployment.queue_url_prefix + name,
                MessageBody=message.body,
                **(fifo if message.group else {"DelaySeconds": -(-wait // SECOND)}),
            )


def _backlogs(triggers: Triggers) -> dict[str, moto_patches.Backlog]:
    live = {trigger.queue.name: trigger.backlog for trigger in triggers}
    return live | {trigger.queue.dead_letter_name: trigger.dead_letters for trigger in triggers}


def _payloads(account: Account) -> Iterator[tuple[str, str]]:
    s3, bucket = account.client("s3"), account.deployment.bucket
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket):
        for key in (entry["Key"] for entry in page.get("Contents", ())):
            if not key.startswith(topology.REPLY_PREFIX):
                yield key, _to_text(s3.get_object(Bucket=bucket, Key=key)["Body"].read())


def _definition(described: dict[str, Any]) -> dict[str, Any]:
    def only(source: dict[str, Any], *names: str) -> dict[str, Any]:
        return {name: source[name] for name in names}

    indexes = {
        kind: [only(index, "IndexName", "KeySchema", "Projection") for index in described[kind]]
        for kind in _INDEX_KINDS
        if described.get(kind)
    }
    keys = only(described, "TableName", "KeySchema", "AttributeDefinitions")
    return {**keys, **indexes, "BillingMode": "PAY_PER_REQUEST"}


def _converted(row: Row, convert: Callable[[Any], Any]) -> Row:
    """The row with `convert` applied to each binary value in it."""

    def value(typed: dict[str, Any]) -> dict[str, Any]:
        match typed:
            case {"B": data}:
                return {"B": convert(data)}
            case {"BS": members}:
                return {"BS": [convert(member) for member in members]}
            case {"L": members}:
                return {"L": [value(member) for member in members]}
            case {"M": members}:
                return {"M": _converted(members, convert)}
        return typed

    return {name: value(typed) for name, typed in row.items()}


def _to_text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _to_bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)
