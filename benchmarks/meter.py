"""Counts what AWS would bill for each call. A call that it has no rule for is an error, not free.

moto's own capacity figures are wrong, so the meter keeps a copy of each item, and compares it with
the item after a write. It must therefore see every write to the tables, from when they are empty.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from benchmarks import capacity
from benchmarks.capacity import Item
from benchmarks.prices import Charge
from perdure.local.account import Call, Reply

# SQS and EventBridge bill each started 64 KB of a payload as one request.
_CHUNK_BYTES = 64 * 1024
_WRITES = ("PutItem", "UpdateItem", "DeleteItem", "BatchWriteItem", "TransactWriteItems")
_FLAT = {
    "PutObject": Charge.S3_WRITE,
    "ListObjectsV2": Charge.S3_WRITE,
    "GetObject": Charge.S3_READ,
    "DeleteObjects": None,
    "ListEventSourceMappings": None,
    "UpdateEventSourceMapping": None,
}


class Unpriced(BaseException):
    """Not an `Exception`, which a handler would report as one failed message and get over."""


@dataclass
class Bill:
    """`calls` are the handlers' own, by service and operation. `largest` is an item, by table.

    `table_bytes` and `bucket_bytes` are how much more is stored than before.
    """

    units: defaultdict[Charge, float] = field(default_factory=lambda: defaultdict(float))
    calls: Counter[tuple[str, str]] = field(default_factory=Counter)
    largest: Counter[str] = field(default_factory=Counter)
    table_bytes: int = 0
    bucket_bytes: int = 0

    @property
    def dollars_per_million(self) -> float:
        """What a million of these bills come to."""
        return sum(charge.per_million * count for charge, count in self.units.items())

    def calls_to(self, service: str) -> int:
        return sum(count for (called, _), count in self.calls.items() if called == service)


class _Table(NamedTuple):
    keys: tuple[str, ...]
    indexes: list[capacity.Index]


class Meter:
    """An interceptor for a local account. `dynamodb` is a client whose calls are not metered."""

    def __init__(self, dynamodb: Any) -> None:
        self.bill = Bill()
        self._dynamodb = dynamodb
        self._tables: dict[str, _Table] = {}
        self._items: dict[tuple[str, str], Item | None] = {}
        self._objects: dict[str, int] = {}

    def __call__(self, call: Call, proceed: Callable[[], Reply]) -> Reply:
        self.bill.calls[call.service, call.operation] += 1
        if call.operation in _WRITES:
            return self._write(call, proceed)
        self._weigh_objects(call)  # first, since botocore wraps the body in a stream
        reply = proceed()
        if call.service == "dynamodb":
            self.bill.units[Charge.READ] += sum(self._read_units(call, reply))
        elif call.operation == "SendMessageBatch":
            bodies = [entry["MessageBody"] for entry in call.params["Entries"]]
            self.bill.units[_queue_charge(call.params["QueueUrl"])] += _chunks(bodies)
        elif call.operation in ("GetQueueAttributes", "ReceiveMessage", "DeleteMessage"):
            self.bill.units[_queue_charge(call.params["QueueUrl"])] += 1
        elif call.operation == "PutEvents":
            for entry in call.params["Entries"]:
                parts = (entry["Source"], entry["DetailType"], entry["Detail"])
                self.bill.units[Charge.EVENT] += _chunks(parts)
        elif call.operation not in _FLAT:
            raise Unpriced(f"The meter has no rule for {call.service} {call.operation}.")
        elif (charge := _FLAT[call.operation]) is not None:
            self.bill.units[charge] += 1
        return reply

    def invoked(self, event: Any) -> None:
        """One run of a Lambda function. A trigger's batch also takes a receive and a delete."""
        self.bill.units[Charge.LAMBDA] += 1
        if records := event.get("Records"):
            receive = _chunks(record["body"] for record in records)
            self.bill.units[_queue_charge(records[0]["eventSourceARN"])] += receive + 1

    def _write(self, call: Call, proceed: Callable[[], Reply]) -> Reply:
        factor = 2 if call.operation == "TransactWriteItems" else 1
        try:
            reply = proceed()
        except ClientError:
            # A failed condition pays as the write would have, but changes no index.
            for table, request in _targets(call):
                old = self._items.get((table, repr(self._key(table, request))))
                units = capacity.write_units(old, request.get("Item"))
                self.bill.units[Charge.WRITE] += factor * units
            raise
        for table, request in _targets(call):
            key = self._key(table, request)
            old = self._items.get((table, repr(key)))
            new = self._items[table, repr(key)] = request.get("Item") or self._stored(table, key)
            self.bill.units[Charge.WRITE] += factor * capacity.write_units(old, new)
            # Indexes follow after the commit, so a transaction does not double their share.
            indexes = self._table(table).indexes
            self.bill.units[Charge.INDEX_WRITE] += capacity.index_units(indexes, old, new)
            self.bill.table_bytes += capacity.stored_size(indexes, new)
            self.bill.table_bytes -= capacity.stored_size(indexes, old)
            self.bill.largest[table] = max(self.bill.largest[table], capacity.item_size(new))
        return reply

    def _weigh_objects(self, call: Call) -> None:
        if call.operation == "PutObject":
            self._objects[call.params["Key"]] = len(call.params["Body"])
            self.bill.bucket_bytes += len(call.params["Body"])
        elif call.operation == "DeleteObjects":
            for entry in call.params["Delete"]["Objects"]:
                self.bill.bucket_bytes -= self._objects.pop(entry["Key"], 0)

    def _read_units(self, call: Call, reply: Reply) -> Iterator[float]:
        request = call.params
        if call.operation == "GetItem":
            yield _units_of([reply.get("Item")], request)
        elif call.operation == "BatchGetItem":
            for table, part in request["RequestItems"].items():
                found = reply["Responses"].get(table, [])
                for item in [*found, *[None] * (len(part["Keys"]) - len(found))]:
                    yield _units_of([item], part)
        elif call.operation == "Query":
            if "FilterExpression" in request:
                # What the filter drops is paid for too, so ask again with one that drops nothing.
                test = request["FilterExpression"]
                unfiltered = {**request, "FilterExpression": f"{test} OR NOT {test}"}
                reply = self._dynamodb.query(**unfiltered)
            yield _units_of(reply["Items"], request)
        else:
            raise Unpriced(f"The meter has no rule for dynamodb {call.operation}.")

    def _key(self, table: str, request: dict[str, Any]) -> Item:
        attributes = request.get("Key") or request["Item"]
        return {name: attributes[name] for name in self._table(table).keys}

    def _stored(self, table: str, key: Item) -> Item | None:
        item: Item | None = self._dynamodb.get_item(TableName=table, Key=key).get("Item")
        return item

    def _table(self, name: str) -> _Table:
        if name not in self._tables:
            described = self._dynamodb.describe_table(TableName=name)["Table"]
            keys = _keys(described)
            indexes = [_index(each, keys) for each in described.get("GlobalSecondaryIndexes", ())]
            self._tables[name] = _Table(keys, indexes)
        return self._tables[name]


def _targets(call: Call) -> Iterator[tuple[str, dict[str, Any]]]:
    """The table and the request of each item that a write names."""
    if call.operation == "BatchWriteItem":
        for table, entries in call.params["RequestItems"].items():
            yield from ((table, request) for entry in entries for request in entry.values())
    else:
        for entry in call.params.get("TransactItems", [{call.operation: call.params}]):
            yield from ((request["TableName"], request) for request in entry.values())


def _units_of(items: Iterable[Item | None], request: dict[str, Any]) -> float:
    if "ProjectionExpression" in request:
        raise Unpriced("A projection hides the size of the items that are paid for.")
    size = sum(map(capacity.item_size, items))
    return capacity.read_units(size, consistent=request.get("ConsistentRead", False))


def _keys(described: dict[str, Any]) -> tuple[str, ...]:
    return tuple(key["AttributeName"] for key in described["KeySchema"])


def _index(described: dict[str, Any], table_keys: tuple[str, ...]) -> capacity.Index:
    keys, projection = _keys(described), described["Projection"]
    held = frozenset({*keys, *table_keys, *projection.get("NonKeyAttributes", ())})
    return capacity.Index(keys, None if projection["ProjectionType"] == "ALL" else held)


def _queue_charge(url_or_arn: str) -> Charge:
    return Charge.SQS_FIFO if url_or_arn.endswith(".fifo") else Charge.SQS


def _chunks(texts: Iterable[str]) -> int:
    return max(1, math.ceil(sum(len(text.encode()) for text in texts) / _CHUNK_BYTES))
