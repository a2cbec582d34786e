"""Reads and writes of DynamoDB. Every read of a table is consistent, and nothing is scanned."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice
from operator import and_
from typing import Any, NamedTuple, TypeVar

from perdure.errors import Unavailable
from perdure.model.clock import Millis
from perdure.model.order_log import LogPage
from perdure.model.records import RunInput, Step
from perdure.model.side_records import PlanRow
from perdure.model.topology import Deployment
from perdure.model.writes import Check, Fields, Foreign, RowKey, Update, Write
from perdure.store import expressions
from perdure.store.calling import Caller, WriteConflict
from perdure.store.models import SHAPES, Item, journal_row

R = TypeVar("R", bound=tuple[Any, ...])
T = TypeVar("T")

_BATCH_GET = 100
_BATCH_WRITE = 25
_SINGLE = {"Put": "put_item", "Update": "update_item", "Delete": "delete_item"}


class Slot(NamedTuple):
    """A row of any type: its key, and those of its values that may be payloads."""

    key: RowKey
    values: list[bytes]


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


class Database:
    def __init__(self, deployment: Deployment, caller: Caller) -> None:
        self._deployment = deployment
        self._caller = caller

    def get(self, kind: type[R], *key: object) -> R | None:
        shape = SHAPES[kind]
        found = self._call("get_item", **self._reading(kind), Key=shape.key(key)).get("Item")
        return None if found is None else shape.from_item(found)

    def get_many(self, kind: type[R], keys: Sequence[tuple[Any, ...]]) -> list[R]:
        """The rows that exist, in the order of their keys."""
        if len(keys) == 1:
            return [row for row in [self.get(kind, *keys[0])] if row is not None]
        shape, table = SHAPES[kind], self._table(kind)
        found: dict[tuple[Any, ...], R] = {}
        for batch in batches(dict.fromkeys(keys), _BATCH_GET):
            request = {table: {"Keys": [shape.key(key) for key in batch], "ConsistentRead": True}}
            for response in self._until_processed("batch_get_item", request, "UnprocessedKeys"):
                for item in response["Responses"].get(table, ()):
                    row = shape.from_item(item)
                    found[expressions.key_of(row).values] = row
        return [found[key] for key in keys if key in found]

    def query(
        self,
        kind: type[R],
        partition: str,
        between: tuple[Any, Any] | None = None,
        *,
        descending: bool = False,
        limit: int | None = None,
        where: Fields | None = None,
    ) -> Iterator[R]:
        """Rows in key order, read page by page as they are used. `between` includes its ends."""
        items = self._items(kind, partition, between, descending, limit, where)
        return map(SHAPES[kind].from_item, items)

    def journal(self, run: str) -> Iterator[Step | RunInput | LogPage | PlanRow]:
        return map(journal_row, self._items(Step, run))

    def slots(self, kind: type[Any], partition: str) -> Iterator[Slot]:
        """Every row in a partition of the events or config table, whatever its type."""
        for item in self._items(kind, partition):
            values = [each["B"] for each in item.values() if "B" in each]
            yield Slot(RowKey(kind, (partition, item["slot"]["S"])), values)

    def write(self, *changes: Write, stale_after: Millis | None = None) -> None:
        """Make all the changes or none. Raises `WriteConflict` if a condition fails.

        With `stale_after`, it raises `Throttled` once DynamoDB has refused them for that long.
        """
        rendered = [expressions.render(change, self._deployment) for change in changes]
        if len(changes) == 1 and not isinstance(changes[0], Check | Foreign):
            action, request = rendered[0]
            self._call(_SINGLE[action], stale_after, **request)
        elif changes:
            self._call(
                "transact_write_items",
                stale_after,
                TransactItems=[{action: request} for action, request in rendered],
                ClientRequestToken=f"{self._caller.entropy.getrandbits(128):032x}",
            )

    def attempt(self, *changes: Write) -> bool:
        """As `write`, but say whether the conditions held."""
        try:
            self.write(*changes)
        except WriteConflict:
            return False
        return True

    def update(self, kind: type[R], change: Update, stale_after: Millis | None = None) -> R:
        """Make one update, and return the whole row."""
        _, request = expressions.render(change, self._deployment)
        item = self._call("update_item", stale_after, **request, ReturnValues="ALL_NEW")[
            "Attributes"
        ]
        return SHAPES[kind].from_item(item)  # type: ignore[no-any-return]

    def delete_all(self, rows: Iterable[tuple[Any, ...]]) -> None:
        """Delete with no condition: only for rows under a key that will never be used again."""
        for batch in batches(map(expressions.key_of, rows), _BATCH_WRITE):
            kind = batch[0].kind
            deletions = [{"DeleteRequest": {"Key": SHAPES[kind].key(key.values)}} for key in batch]
            request = {self._table(kind): deletions}
            self._until_processed("batch_write_item", request, "UnprocessedItems")

    def pages(self, request: dict[str, Any]) -> Iterator[Item]:
        # A page can be empty without being the last.
        while True:
            response = self._call("query", **request)
            yield from response["Items"]
            if "LastEvaluatedKey" not in response:
                return
            request = {**request, "ExclusiveStartKey": response["LastEvaluatedKey"]}

    def _items(
        self,
        kind: type[Any],
        partition: str,
        between: tuple[Any, Any] | None = None,
        descending: bool = False,
        limit: int | None = None,
        where: Fields | None = None,
    ) -> Iterator[Item]:
        shape = SHAPES[kind]
        partition_key, sort_key = (shape.attributes[name] for name in shape.key_names)
        selection: Any = partition_key == partition
        if between is not None:
            if between[0] > between[1]:
                return iter(())
            selection &= sort_key.between(*between)
        names: dict[str, str] = {}
        values: dict[str, Any] = {}
        request = self._reading(kind)
        request["KeyConditionExpression"] = selection.serialize(names, values)
        request["ScanIndexForward"] = not descending
        if where:
            wanted = reduce(and_, expressions.conditions(shape, where))
            request["FilterExpression"] = wanted.serialize(names, values)
        elif limit is not None:
            request["Limit"] = limit
        return islice(self.pages(expressions.with_placeholders(request, names, values)), limit)

    def _until_processed(self, operation: str, request: Any, leftover: str) -> list[Any]:
        responses = []
        tries = self._caller.tries()
        while request:
            if next(tries, None) is None:
                raise Unavailable(f"DynamoDB kept leaving the items of {operation} unprocessed.")
            responses.append(self._call(operation, RequestItems=request))
            if (remaining := responses[-1].get(leftover)) != request:
                tries = self._caller.tries()  # progress renews the patience
                next(tries)
            request = remaining
        return responses

    def _table(self, kind: type[Any]) -> str:
        return self._deployment.table_name(SHAPES[kind].table)

    def _reading(self, kind: type[Any]) -> dict[str, Any]:
        return {"TableName": self._table(kind), "ConsistentRead": True}

    def _call(self, operation: str, stale_after: Millis | None = None, /, **request: Any) -> Any:
        act = partial(getattr(self._caller.aws.client("dynamodb"), operation), **request)
        return self._caller.retrying(act, f"dynamodb {operation}", stale_after)
