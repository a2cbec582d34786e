"""Writes as values, each with its condition. The store makes DynamoDB's requests of them.

`expect` maps a field to the value that it must have, to a set of such values, or to `AtMost`.
A write that expects anything also expects the row to exist, so nothing stale recreates one.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

MAX_TRANSACTION_ITEMS = 100

Fields: TypeAlias = Mapping[str, Any]

_NOTHING: Fields = MappingProxyType({})


class RowKey(NamedTuple):
    kind: type[Any]
    values: tuple[Any, ...]


def key(kind: type[Any], *values: object) -> RowKey:
    return RowKey(kind, values)


def difference(old: Any, new: Any) -> dict[str, Any]:
    """The fields in which a record has changed, with their new values."""
    return {name: now for name, was, now in zip(old._fields, old, new, strict=True) if was != now}


class AtMost(NamedTuple):
    value: int


class Create(NamedTuple):
    """Put a row that must not exist."""

    row: Any


class Put(NamedTuple):
    """Put a row. With no `expect`, its condition is another write of the same transaction."""

    row: Any
    expect: Fields | None = None


class Update(NamedTuple):
    """Set some of a row's fields and add to others. `row` is the row as read, or only its key."""

    row: Any
    set: Fields = _NOTHING
    add: Mapping[str, int] = _NOTHING
    expect: Fields = _NOTHING
    may_create: bool = False

    @property
    def after(self) -> Any:
        """The row once this is written, if nobody else has changed it since it was read."""
        sums = {name: getattr(self.row, name) + amount for name, amount in self.add.items()}
        return self.row._replace(**self.set, **sums)


class Delete(NamedTuple):
    row: tuple[Any, ...]
    expect: Fields | None = None


class Check(NamedTuple):
    """Write nothing, but fail the transaction unless the row is as expected."""

    row: tuple[Any, ...]
    expect: Fields


class Foreign(NamedTuple):
    """A write to one of the user's tables, as PynamoDB prepared it for a transaction."""

    action: str
    request: dict[str, Any]


Write: TypeAlias = Create | Put | Update | Delete | Check | Foreign
