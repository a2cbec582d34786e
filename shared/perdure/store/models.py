"""The PynamoDB model of each record, and the conversion of records to items and back.

A model's attributes are derived from its record's fields, so the two cannot drift apart. Models
serve to write items and build expressions. Items are read straight into records.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from types import UnionType
from typing import Any, Generic, TypeAlias, TypeVar

from pynamodb.attributes import (
    Attribute,
    BinaryAttribute,
    BooleanAttribute,
    ListAttribute,
    NumberAttribute,
    UnicodeAttribute,
)
from pynamodb.models import Model

from perdure.errors import PerdureError
from perdure.model import formats, keys, order_log, records, side_records, stream_rows, topology
from perdure.model.schedule_states import ScheduleRow
from perdure.model.tags import TagEntry
from perdure.model.writes import Fields

R = TypeVar("R", bound=tuple[Any, ...])
Item: TypeAlias = dict[str, dict[str, Any]]

_FORMAT_ATTRIBUTE = "format"

# For each type of field: its attribute, and DynamoDB's name for that type.
_TYPES: dict[object, tuple[Callable[..., Attribute[Any]], str]] = {
    str: (UnicodeAttribute, "S"),
    int: (NumberAttribute, "N"),
    bool: (BooleanAttribute, "BOOL"),
    bytes: (partial(BinaryAttribute, legacy_encoding=False), "B"),
    tuple[int, ...]: (partial(ListAttribute, of=NumberAttribute), "L"),
}


class Shape(Generic[R]):
    """How one type of record is laid out in its table."""

    def __init__(self, record: Any, table: topology.Table) -> None:
        self.record = record
        self.table = table
        self.key_names = [key.name for key in (table.partition, table.sort) if key]
        self.defaults: dict[str, Any] = self.record._field_defaults
        self._types = {}
        for name, annotation in record.__annotations__.items():
            is_optional = isinstance(annotation, UnionType)
            self._types[name] = _TYPES[annotation.__args__[0] if is_optional else annotation]

    @cached_property
    def model(self) -> type[Model]:
        members: dict[str, Any] = {
            name: make(
                hash_key=name == self.key_names[0],
                range_key=name in self.key_names[1:],
                null=name in self.defaults and name not in self.key_names,
            )
            for name, (make, _) in self._types.items()
        }
        members[_FORMAT_ATTRIBUTE] = NumberAttribute(null=True)
        for index in self.table.indexes:
            members[index.partition.name] = UnicodeAttribute(null=True)
        return type(f"{self.record.__name__}Model", (Model,), members)

    @cached_property
    def attributes(self) -> dict[str, Attribute[Any]]:
        return self.model.get_attributes()

    def stored(self, name: str, value: object) -> bool:
        """A field at its default is left out of the item."""
        return name in self.key_names or value != self.defaults.get(name)

    def serialize(self, name: str, value: object) -> dict[str, Any]:
        attribute = self.attributes[name]
        return {attribute.attr_type: attribute.serialize(value)}

    def key(self, values: tuple[Any, ...]) -> Item:
        pairs = zip(self.key_names, values, strict=True)
        return {name: self.serialize(name, value) for name, value in pairs}

    def to_item(self, fields: dict[str, Any]) -> Item:
        item = {
            name: self.serialize(name, value)
            for name, value in fields.items()
            if self.stored(name, value)
        }
        return {**item, _FORMAT_ATTRIBUTE: {"N": str(formats.of_new(self.record))}}

    def with_format(self, changes: Fields, additions: Fields) -> Fields:
        """The fields that an update sets, and the row's new format if it calls for one."""
        is_upgrade = formats.is_upgrade(self.record, {**changes, **additions})
        return {**changes, _FORMAT_ATTRIBUTE: formats.FORMAT} if is_upgrade else changes

    def from_item(self, item: Item) -> R:
        stored = int(item[_FORMAT_ATTRIBUTE]["N"]) if _FORMAT_ATTRIBUTE in item else 1
        if stored not in formats.READABLE:
            raise PerdureError(
                f"A row in the {self.table.name} table has format {stored}, and this release of "
                f"Perdure reads formats up to {formats.FORMAT}. Upgrade Perdure."
            )
        fields = {
            name: _read(item[name], tag) if name in item else self.defaults.get(name)
            for name, (_, tag) in self._types.items()
        }
        return self.record(**fields)  # type: ignore[no-any-return]


def _read(value: dict[str, Any], tag: str) -> object:
    """An attribute's value. Every stored number is an integer, and every list is of numbers."""
    match tag:
        case "N":
            return int(value["N"])
        case "L":
            return tuple(int(each["N"]) for each in value["L"])
        case _:
            return value[tag]


_PLACES: dict[topology.Table, tuple[type[tuple[Any, ...]], ...]] = {
    topology.WORKFLOWS: (records.Workflow,),
    topology.STEPS: (records.Step, records.RunInput, order_log.LogPage, side_records.PlanRow),
    topology.EVENTS: (
        side_records.BufferedEvent,
        side_records.EventToken,
        side_records.DedupKey,
        side_records.ForkKey,
        side_records.RewindRecord,
        stream_rows.StreamBatch,
        stream_rows.StreamAttempt,
    ),
    topology.CONFIG: (
        side_records.FinishOutbox,
        side_records.RetiredRun,
        side_records.PendingUpload,
        side_records.PoolSettings,
        side_records.Limiter,
        side_records.Waiter,
        stream_rows.OpenStream,
        TagEntry,
        ScheduleRow,
    ),
}
SHAPES: dict[type[Any], Shape[Any]] = {
    record: Shape(record, table) for table, members in _PLACES.items() for record in members
}


def journal_row(
    item: Item,
) -> records.Step | records.RunInput | order_log.LogPage | side_records.PlanRow:
    """An item of the steps table, whose number says what it is."""
    kind: type[Any]
    match int(item["number"]["N"]):
        case keys.INPUT_NUMBER:
            kind = records.RunInput
        case keys.PLAN_NUMBER:
            kind = side_records.PlanRow
        case number:
            kind = order_log.LogPage if number < 0 else records.Step
    return SHAPES[kind].from_item(item)  # type: ignore[no-any-return]
