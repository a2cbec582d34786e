"""Reads of the indexes. Most lag, so they only suggest keys: the caller reads the rows itself."""

from __future__ import annotations

import heapq
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from perdure.model import tags, topology
from perdure.model.clock import Millis
from perdure.model.topology import Deployment, Index, Table
from perdure.store import shards
from perdure.store.database import Database
from perdure.store.models import Item


class Listed(NamedTuple):
    birth: str
    id: str


class Due(NamedTuple):
    """A row's key, its `due_at`, and where to go on from after it."""

    key: tuple[str, ...]
    due_at: int
    position: str


class Indexes:
    def __init__(self, deployment: Deployment, database: Database) -> None:
        self._deployment = deployment
        self._database = database

    @property
    def shards(self) -> int:
        return self._deployment.shards

    @property
    def due_shards(self) -> list[str]:
        return [str(shard) for shard in range(self._deployment.shards)]

    def due(
        self,
        table: Table,
        shard: str,
        until: Millis,
        after: str = "",
        page_size: int = 1000,
        since: Millis | None = None,
    ) -> Iterator[Due]:
        request = self._request(table, topology.DUE, shard, "<=", {"N": str(until)})
        if since is not None:
            request["KeyConditionExpression"] = (
                "#partition = :partition AND #sort BETWEEN :since AND :bound"
            )
            request["ExpressionAttributeValues"][":since"] = {"N": str(since)}
        request["Limit"] = page_size
        if after:
            request["ExclusiveStartKey"] = json.loads(after)
        keys = [key.name for key in (table.partition, table.sort) if key]
        for item in self._database.pages(request):
            key = tuple(item[name]["S"] for name in keys)
            yield Due(key, int(item["due_at"]["N"]), json.dumps(item))

    def blocked(self, most: int) -> list[Due]:
        return list(islice(self.due(topology.WORKFLOWS, shards.BLOCKED_SHARD, 0, "", most), most))

    def workflows(
        self,
        name: str | None,
        states: Iterable[str] | None,
        after: str | None,
        descending: bool,
        page_size: int,
    ) -> Iterator[Listed]:
        """Workflows in order of creation, merged from every shard."""
        every = range(self._deployment.shards)
        if states is not None:
            index = topology.BY_STATE
            partitions = [shards.partition(state, shard) for state in states for shard in every]
        elif name is not None:
            index, partitions = topology.BY_NAME, [shards.partition(name, shard) for shard in every]
        else:
            index, partitions = topology.BY_AGE, [str(shard) for shard in every]

        def read(partition: str) -> Iterator[Listed]:
            table = topology.WORKFLOWS
            for item in self._by_birth(table, index, partition, after, descending, page_size):
                if name is None or index is not topology.BY_STATE or item["name"]["S"] == name:
                    yield Listed(item["birth"]["S"], item["id"]["S"])

        return iter(heapq.merge(*map(read, partitions), reverse=descending))

    def tagged(
        self, key: str, value: str, after: str | None, descending: bool, page_size: int
    ) -> Iterator[Listed]:
        """The workflows with this tag, as `workflows` gives them. These entries do not lag."""

        def read(shard: int) -> Iterator[Listed]:
            scope = tags.scope_of(key, value, shard)
            for item in self._by_birth(topology.CONFIG, None, scope, after, descending, page_size):
                yield Listed(item["slot"]["S"], item["workflow_id"]["S"])

        return iter(heapq.merge(*map(read, range(self.shards)), reverse=descending))

    def _by_birth(
        self,
        table: Table,
        index: Index | None,
        partition: str,
        after: str | None,
        descending: bool,
        page_size: int,
    ) -> Iterator[Item]:
        bound = None if after is None else {"S": after}
        request = self._request(table, index, partition, "<" if descending else ">", bound)
        request.update(ScanIndexForward=not descending, Limit=page_size)
        return self._database.pages(request)

    def _request(
        self, table: Table, index: Index | None, partition: str, comparison: str, bound: Any
    ) -> dict[str, Any]:
        """A query of one partition of an index, or with no `index` of the table itself."""
        keys = index or table
        assert keys.sort is not None
        expression = "#partition = :partition"
        names = {"#partition": keys.partition.name}
        values: Item = {":partition": {"S": partition}}
        if bound is not None:
            expression += f" AND #sort {comparison} :bound"
            names["#sort"], values[":bound"] = keys.sort.name, bound
        return {
            "TableName": self._deployment.table_name(table),
            **({"IndexName": index.name} if index else {"ConsistentRead": True}),
            "KeyConditionExpression": expression,
            "ExpressionAttributeNames": names,
            "ExpressionAttributeValues": values,
        }
