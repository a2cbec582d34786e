"""A DynamoDB request costs what it touches, not the size of its table, and fails whole.

A stored item is never changed: an update works on a copy. So the undo log only has to remember
the items that were replaced, and readers need no copies.
"""

from __future__ import annotations

import copy
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice, takewhile
from operator import itemgetter
from types import SimpleNamespace
from typing import Any, TypeAlias

from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.dynamodb import models, responses
from moto.dynamodb.exceptions import ItemSizeTooLarge, ItemSizeToUpdateTooLarge
from moto.dynamodb.models import table as tables
from moto.dynamodb.models.dynamo_type import DynamoType, Item, LimitedSizeDict
from moto.dynamodb.models.utilities import dynamo_to_dict

from perdure.local.moto_patches.patching import LOCK, Patches

MAX_ITEM_BYTES = 405_000  # moto's own figure

_Key: TypeAlias = tuple[Any, Any]
_Original: TypeAlias = Callable[..., Any]

_undo_logs: list[list[tuple[Any, _Key, Any]]] = []


class _Ordering:
    """The items of a table or an index, by partition and in order. It catches up when read."""

    def __init__(self, table: Any, schema: list[dict[str, str]]) -> None:
        self.table = table
        self.names = [key["AttributeName"] for key in sorted(schema, key=itemgetter("KeyType"))]
        self.types = {kind["AttributeName"]: kind["AttributeType"] for kind in table.attr}
        self.partitions: dict[Any, list[tuple[Any, ...]]] = {}
        self.places: dict[_Key, tuple[Any, tuple[Any, ...]]] = {}
        self.changed = {(item.hash_key, item.range_key) for item in table.all_items()}

    def position(self, attributes: Any) -> tuple[Any, ...]:
        names = (*self.names[1:], *self.table.table_key_attrs)
        return tuple(DynamoType(attributes[name]).cast_value for name in names)

    def refresh(self) -> None:
        while self.changed:
            key = self.changed.pop()
            if place := self.places.pop(key, None):
                entries = self.partitions[place[0]]
                del entries[bisect_left(entries, place[1], key=itemgetter(0))]
                if not entries:
                    del self.partitions[place[0]]
            item = _stored(self.table, key)
            if item and all(
                name in item.attrs and item.attrs[name].type == self.types[name]
                for name in self.names
            ):
                partition, position = (
                    item.attrs[self.names[0]].cast_value,
                    self.position(item.attrs),
                )
                self.places[key] = partition, position
                entries = self.partitions.setdefault(partition, [])
                insort(entries, (position, item), key=itemgetter(0))

    def matching(
        self, partition: Any, comparison: str | None, bounds: list[Any], start: Any, forward: bool
    ) -> Iterator[Any]:
        entries = self.partitions.get(partition, [])
        low, high = 0, len(entries)

        def sort_key(entry: Any) -> Any:
            return entry[0][0][: len(bounds[0])] if comparison == "BEGINS_WITH" else entry[0][0]

        if comparison in ("=", ">=", ">", "BETWEEN", "BEGINS_WITH"):
            seek = bisect_right if comparison == ">" else bisect_left
            low = seek(entries, bounds[0], key=sort_key)
        if comparison in ("=", "<=", "<", "BETWEEN", "BEGINS_WITH"):
            seek = bisect_left if comparison == "<" else bisect_right
            high = seek(entries, bounds[-1], key=sort_key)
        if start and forward:
            low = max(low, bisect_right(entries, self.position(start), key=itemgetter(0)))
        elif start:
            high = min(high, bisect_left(entries, self.position(start), key=itemgetter(0)))
        places = range(low, high)
        return (entries[place][1] for place in (places if forward else reversed(places)))


class _Notes:
    """What is kept beside one of moto's tables."""

    def __init__(self) -> None:
        self.orderings: dict[Any, _Ordering] = {}
        self.turnover = 0


_notes: dict[Any, _Notes] = {}


def _notes_on(table: Any) -> _Notes:
    return _notes.get(table) or _notes.setdefault(table, _Notes())


def _ordering(table: Any, index_name: str | None) -> _Ordering:
    # Keyed by the index itself, since one may be dropped and its name used again.
    index = table.get_index(index_name) if index_name else None
    orderings = _notes_on(table).orderings
    if index not in orderings:
        orderings[index] = _Ordering(table, (index or table).schema)
    orderings[index].refresh()
    return orderings[index]


class Rows:
    """A look into one table that costs no request."""

    def __init__(self, region: str, name: str) -> None:
        self._table = models.dynamodb_backends[DEFAULT_ACCOUNT_ID][region].get_table(name)

    @property
    def turnover(self) -> int:
        """Grows whenever a row is added or removed."""
        return _notes_on(self._table).turnover

    def first(
        self, index: str, skip: str, count: int | None = None, until: int | None = None
    ) -> list[tuple[int, tuple[Any, ...]]]:
        """The numeric sort key and the table key of the first rows in each partition but `skip`."""
        with LOCK:
            return [
                (int(position[0]), position[1:])
                for partition, entries in _ordering(self._table, index).partitions.items()
                if partition != skip
                for position, _ in takewhile(
                    lambda entry: until is None or entry[0][0] <= until, islice(entries, count)
                )
            ]

    def text(self, key: str, name: str) -> str | None:
        """An attribute of the row that has this partition key, in a table with no sort key."""
        with LOCK:
            item = self._table.get_item(DynamoType({"S": key}))
            return None if item is None or name not in item.attrs else str(item.attrs[name].value)

    def integers(self, names: tuple[str, ...]) -> list[int]:
        """Every row's values of these attributes."""
        with LOCK:
            return [
                int(item.attrs[name].value)
                for entries in _ordering(self._table, None).partitions.values()
                for _, item in entries
                for name in names
                if name in item.attrs
            ]


def table_names() -> list[tuple[str, str]]:
    """The region and name of every table."""
    with LOCK:
        backends = models.dynamodb_backends[DEFAULT_ACCOUNT_ID]
        return [(region, name) for region, backend in backends.items() for name in backend.tables]


def apply(patches: Patches) -> None:
    patches.callback(_notes.clear)
    sharing = SimpleNamespace(copy=copy.copy, deepcopy=_share)
    for module in (models, tables, responses):
        patches.set(module, "copy", sharing)
    patches.wrap(tables.Backup, "__init__", _with_real_copies)
    patches.wrap(tables.RestoredTable, "__init__", _with_real_copies)
    patches.wrap(tables.RestoredPITTable, "__init__", _with_real_copies)
    patches.wrap(tables.Table, "put_item", _put)
    patches.wrap(tables.Table, "delete_item", _delete)
    patches.wrap(tables.Table, "query", _query)
    patches.wrap(models.DynamoDBBackend, "update_item", _update)
    patches.wrap(models.DynamoDBBackend, "transact_write_items", _transact)
    # moto adds up an item's size again for each attribute that it sets.
    patches.set(LimitedSizeDict, "__setitem__", dict.__setitem__)
    patches.wrap(Item, "__init__", _new_item)
    patches.set(Item, "size", _size)
    patches.wrap(Item, "project", _project)
    patches.set(responses, "dynamo_to_dict", _plain)
    # moto would keep every version of every item alive, for its dashboard.
    patches.set(Item, "instances_tracked", deque(maxlen=0))


def _share(value: Any) -> Any:
    # The one item that is not yet stored for good is the copy that an update is working on.
    return copy.deepcopy(value) if getattr(value, "streamed", False) else value


def _with_real_copies(original: _Original, *args: Any, **kwargs: Any) -> None:
    with Patches() as patches:
        patches.set(tables, "copy", copy)
        original(*args, **kwargs)


def _stored(table: Any, key: _Key) -> Any:
    found = table.items.get(key[0])
    return found.get(key[1]) if found and table.has_range_key else found or None


def _store(table: Any, key: _Key, item: Any) -> None:
    holder, slot = (table.items[key[0]], key[1]) if table.has_range_key else (table.items, key[0])
    if item is None:
        holder.pop(slot, None)
    else:
        holder[slot] = item


def _key(table: Any, attributes: dict[str, Any]) -> _Key:
    parts = (attributes.get(table.hash_key_attr), attributes.get(table.range_key_attr))
    hash_key, range_key = (DynamoType(part) if part else None for part in parts)
    return hash_key, range_key


def _replaced(table: Any, key: _Key, old: Any, turnover: bool) -> None:
    notes = _notes_on(table)
    notes.turnover += turnover
    for ordering in notes.orderings.values():
        ordering.changed.add(key)
    for log in _undo_logs:
        log.append((table, key, old))


@contextmanager
def _all_or_nothing(backend: Any) -> Iterator[None]:
    streams = [table.stream_shard for table in backend.tables.values() if table.stream_shard]
    lengths = [len(stream.items) for stream in streams]
    _undo_logs.append([])
    try:
        yield
    except BaseException:
        for table, key, old in reversed(_undo_logs[-1]):
            _store(table, key, old)
        for stream, length in zip(streams, lengths, strict=True):
            del stream.items[length:]
        raise
    finally:
        _undo_logs.pop()


def _put(original: _Original, table: Any, attributes: Any, *args: Any, **kwargs: Any) -> Any:
    table._validate_item_types({name: attributes.get(name) for name in table.table_key_attrs})
    key = _key(table, attributes)
    old = _stored(table, key)
    item = original(table, attributes, *args, **kwargs)
    _replaced(table, key, old, turnover=old is None)
    return item


def _delete(original: _Original, table: Any, hash_key: Any, range_key: Any) -> Any:
    old = original(table, hash_key, range_key)
    if old is not None:
        _replaced(table, (hash_key, range_key), old, turnover=True)
    return old


def _update(original: _Original, backend: Any, name: str, key: Any, **kwargs: Any) -> Any:
    table = backend.get_table(name)
    place = _key(table, key)
    with _all_or_nothing(backend):
        if (old := _stored(table, place)) is not None:
            draft = copy.copy(old)
            draft.attrs = {
                name: copy.deepcopy(value) if isinstance(value.value, list | dict) else value
                for name, value in old.attrs.items()
            }
            draft.streamed = table.stream_shard is not None
            _store(table, place, draft)
            _replaced(table, place, old, turnover=False)
        item = original(backend, name, key, **kwargs)
        item.known_size, item.streamed = None, False
        if item.size() > MAX_ITEM_BYTES:
            raise ItemSizeToUpdateTooLarge
        return item


def _transact(original: _Original, backend: Any, actions: Any) -> None:
    with _all_or_nothing(backend):
        original(backend, actions)


def _query(
    original: _Original,
    table: Any,
    hash_key: Any,
    comparison: str | None,
    bounds: list[Any],
    limit: int | None,
    start: Any,
    forward: bool,
    projection: Any,
    index_name: str | None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Show moto a table of only the items that this page could hold."""
    view = table
    indexes = {index.name: index for index in table.all_indexes()}
    source = indexes.get(index_name) if index_name else table
    key_types = sorted(key["KeyType"] for key in source.schema) if source else None
    if hash_key and len(kwargs) == 2 and key_types in (["HASH"], ["HASH", "RANGE"]):
        ordering = _ordering(table, index_name)
        values = [bound.cast_value for bound in bounds]
        found = ordering.matching(hash_key.cast_value, comparison, values, start, forward)
        items = list(islice(found, limit))
        view = copy.copy(table)
        view.all_items = lambda: items if forward else items[::-1]
    arguments = hash_key, comparison, bounds, limit, start, forward, projection, index_name
    page, scanned, last_key = original(view, *arguments, *args, **kwargs)
    if view is not table and scanned and scanned == limit:
        # DynamoDB stops at the limit without looking further, so the next page may be empty.
        last_key = table._get_last_evaluated_key(items[-1], index_name)
    return page, scanned, last_key


def _new_item(original: _Original, item: Any, *args: Any, **kwargs: Any) -> None:
    original(item, *args, **kwargs)
    if item.size() > MAX_ITEM_BYTES:
        raise ItemSizeTooLarge


def _size(item: Any) -> Any:
    if getattr(item, "known_size", None) is None:
        item.known_size = sum(
            len(name) + len(value.value)
            if value.type == "S" and name.isascii() and value.value.isascii()
            else len(name.encode()) + value.size()
            for name, value in item.attrs.items()
        )
    return item.known_size


def _plain(value: Any) -> Any:
    """moto's conversion of a result, with a short way for what most of a page is made of."""
    if isinstance(value, dict):
        return {
            name: {part.type: part.value}
            if type(part) is DynamoType and part.type in ("S", "N", "BOOL")
            else _plain(part)
            for name, part in value.items()
        }
    if isinstance(value, list):
        return [_plain(part) for part in value]
    return value if isinstance(value, str | bytes) else dynamo_to_dict(value)


def _project(original: _Original, item: Any, paths: list[list[str]]) -> Any:
    if any(len(path) > 1 or "[" in path[0] for path in paths):
        return original(item, paths)
    part = copy.copy(item)
    part.attrs = {name: item.attrs[name] for (name,) in paths if name in item.attrs}
    part.known_size = None
    return part
