"""What DynamoDB does and moto never does.

A transaction can stay in flight, with some items showing and all of them locked. Its token makes
a repeat harmless. A key has only so much capacity. Indexes lag, pages come short, and
batches leave items unprocessed.
"""

from collections import Counter, deque
from functools import partial

from perdure.model import topology
from perdure.model.clock import MINUTE, SECOND
from tests.simulation.backend import TRANSACTION, Backend, cancellation, item_of, refusal
from tests.simulation.capacity import Capacity, units_of
from tests.simulation.faults import Fault

WRITES = frozenset({"PutItem", "UpdateItem", "DeleteItem", "BatchWriteItem", TRANSACTION})

_INDEX_LAG = 5 * SECOND
_TOKEN_LIFE = 10 * MINUTE


class Tables:
    """`on_commit(process, changes)` sees each write whole, as (table, item, whether deleted)."""

    def __init__(self, world, account, on_commit):
        self._world = world
        self._on_commit = on_commit
        self._backend = Backend(account)
        self._names, self._tables = self._backend.names, self._backend.tables
        self._locked = set()
        self._tokens = {}
        self._recent = deque()
        self._capacity = Capacity(world.scheduler)
        self.largest = 0  # the most units that a transaction which committed has taken of one key
        self.settles_at = 0  # when the transaction that was made last stops being in flight

    def is_in_flight(self, workflow_id):
        return (topology.WORKFLOWS.name, workflow_id) in self._locked

    def describe(self, request):
        if "TableName" not in request:
            return ""
        values = request.get("Key") or request.get("ExpressionAttributeValues", {})
        shown = " ".join(f"{_only(value)!s:.14}" for value in values.values())
        return f"{self._names[request['TableName']]} {request.get('IndexName', '')}{shown}"

    def call(self, process, operation, request):
        if operation == "Query":
            return self._query(process, request)
        if operation == TRANSACTION:
            return self._transact(process, request)
        if operation.startswith("Batch"):
            return self._batch(process, operation, request)
        if operation not in WRITES:
            return self._backend.read(operation, request)
        if self._address(request) in self._locked or self._strikes(Fault.CONFLICT, process):
            raise refusal(operation, "TransactionConflictException")
        if self._capacity.take(self._units([request])):
            raise refusal(operation, "ProvisionedThroughputExceededException")
        return self._write(process, operation, request)[0]

    def _units(self, requests, factor=1):
        """What these writes ask of each key. A write whose condition fails pays too."""
        wanted = Counter()
        for each in requests:
            stored = self._backend.stored(each["TableName"], each.get("Key") or each["Item"])
            wanted[self._address(each)[:2]] += factor * units_of(each, stored)
        return wanted

    def _strikes(self, fault, process):
        return self._world.weather.strikes(fault, process.name)

    def _address(self, request):
        name, fields = request["TableName"], request.get("Key") or request["Item"]
        keys = self._tables[name].table_key_attrs
        return (self._names[name], *(_only(fields[key]) for key in keys))

    def _write(self, process, operation, request):
        reply, changes = self._backend.write(operation, request)
        now = self._world.scheduler.now
        self._recent.extend((now, table, key, old) for table, key, old, _ in changes)
        items = [
            (self._names[table.name], item_of(old if new is None else new), new is None)
            for table, _, old, new in changes
        ]
        self._on_commit(process, items)
        return reply, changes

    def _transact(self, process, request):
        scheduler, rng = self._world.scheduler, self._world.rng
        token = request.get("ClientRequestToken")
        if (done_at := self._tokens.get(token)) and scheduler.now < done_at + _TOKEN_LIFE:
            if scheduler.now < done_at:
                raise refusal(TRANSACTION, "TransactionInProgressException")
            return {}
        addresses = [self._address(_only(action)) for action in request["TransactItems"]]
        busy = self._locked.intersection(addresses)
        if not busy and self._strikes(Fault.CONFLICT, process):
            busy = {rng.choice(addresses)}
        if busy:
            raise cancellation("TransactionConflict" if a in busy else "None" for a in addresses)
        units = self._units(map(_only, request["TransactItems"]), factor=2)
        if short := self._capacity.take(units):
            raise cancellation("ThrottlingError" if a[:2] in short else "None" for a in addresses)
        reply, changes = self._write(process, TRANSACTION, request)
        self.settles_at, self.largest = scheduler.now, max(self.largest, *units.values())
        if self._strikes(Fault.HALF_VISIBLE, process):
            duration = rng.choice([10, 40, 150])
            self.settles_at += duration + 1
            self._locked.update(addresses)
            for table, key, old, new in changes:
                self._backend.show(table, key, old)
                shows_at = scheduler.now + rng.choice([0, rng.randrange(duration), duration])
                scheduler.at(shows_at, partial(self._backend.show, table, key, new))
            scheduler.at(self.settles_at, partial(self._locked.difference_update, addresses))
        if token is not None:
            self._tokens[token] = self.settles_at
        return reply

    def _query(self, process, request):
        rng = self._world.rng
        if self._strikes(Fault.SHORT_PAGE, process):
            if "ExclusiveStartKey" in request and rng.random() < 0.3:
                return {"Items": [], "LastEvaluatedKey": request["ExclusiveStartKey"]}
            request = {**request, "Limit": min(rng.choice([1, 2, 5]), request.get("Limit", 5))}
        if "IndexName" not in request or not self._strikes(Fault.STALE_INDEX, process):
            return self._backend.read("Query", request)
        while self._recent and self._recent[0][0] < self._world.scheduler.now - _INDEX_LAG:
            self._recent.popleft()
        table, current = self._tables[request["TableName"]], {}
        for _, its_table, key, old in self._recent:
            if its_table is table and key not in current and rng.random() < 0.5:
                current[key] = self._backend.show(table, key, old)
        try:
            return self._backend.read("Query", request)
        finally:
            for key, item in current.items():
                self._backend.show(table, key, item)

    def _batch(self, process, operation, request):
        ((name, wanted),) = request["RequestItems"].items()
        is_read = operation == "BatchGetItem"
        entries = wanted["Keys"] if is_read else wanted
        share = 0.5 if self._strikes(Fault.UNPROCESSED, process) else 0
        now, later = [], []
        for entry in entries:
            write = None if is_read else {"TableName": name, **_only(entry)}
            is_left = self._world.rng.random() < share or (
                write
                and (
                    self._address(write) in self._locked
                    or self._capacity.take(self._units([write]))
                )
            )
            (later if is_left else now).append(entry)
        if not now:
            raise refusal(operation, "ProvisionedThroughputExceededException")

        def items(part):
            return {name: {**wanted, "Keys": part} if is_read else part} if part else {}

        if is_read:
            reply = self._backend.read(operation, {"RequestItems": items(now)})
            return {**reply, "UnprocessedKeys": items(later)}
        self._write(process, operation, {"RequestItems": items(now)})
        return {"UnprocessedItems": items(later)}


def _only(mapping):
    return next(iter(mapping.values()))
