"""DynamoDB's rules for turning items into read and write units. Values in, values out."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

Item: TypeAlias = dict[str, dict[str, Any]]

WRITE_UNIT_BYTES = 1024
READ_UNIT_BYTES = 4096
_STORAGE_OVERHEAD_BYTES = 100


class Index(NamedTuple):
    """A global index. `projected` has every attribute that it holds, or is None for all."""

    keys: tuple[str, ...]
    projected: frozenset[str] | None

    def entry(self, item: Item | None) -> Item | None:
        """An item that lacks one of the index's keys is not in the index."""
        if item is None or not all(key in item for key in self.keys):
            return None
        held = item.keys() if self.projected is None else self.projected & item.keys()
        return {name: item[name] for name in held}


def item_size(item: Item | None) -> int:
    return sum(len(name.encode()) + _value_size(value) for name, value in (item or {}).items())


def read_units(size: int, *, consistent: bool) -> float:
    """Of one read: an item, or a whole page of a Query. Finding nothing costs a unit too."""
    return max(1, math.ceil(size / READ_UNIT_BYTES)) * (1 if consistent else 0.5)


def write_units(old: Item | None, new: Item | None) -> int:
    """A write pays for the larger of the item before and after, however little it changes."""
    return max(1, math.ceil(max(item_size(old), item_size(new)) / WRITE_UNIT_BYTES))


def index_units(indexes: Iterable[Index], old: Item | None, new: Item | None) -> int:
    units = 0
    for index in indexes:
        before, after = index.entry(old), index.entry(new)
        if before == after:
            continue
        if before and after and any(before[key] != after[key] for key in index.keys):
            units += write_units(before, None) + write_units(None, after)
        else:
            units += write_units(before, after)
    return units


def stored_size(indexes: Iterable[Index], item: Item | None) -> int:
    """What an item adds to the bill for storage, with its entries in the indexes."""
    copies = [item, *(index.entry(item) for index in indexes)]
    return sum(item_size(copy) + _STORAGE_OVERHEAD_BYTES for copy in copies if copy is not None)


def _value_size(value: dict[str, Any]) -> int:
    [(kind, content)] = value.items()
    match kind:
        case "S":
            return len(content.encode())
        case "B":
            return len(content)
        case "N":
            digits = content.upper().partition("E")[0].replace(".", "").lstrip("+-").strip("0")
            return 1 + math.ceil(len(digits) / 2)
        case "BOOL" | "NULL":
            return 1
        case "L":
            return 3 + sum(1 + _value_size(part) for part in content)
        case "M":
            return 3 + len(content) + item_size(content)
        case "SS" | "NS" | "BS":
            return sum(_value_size({kind[0]: member}) for member in content)
    raise ValueError(f"DynamoDB has no type {kind!r}.")
