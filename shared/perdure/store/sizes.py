"""Keeps transactions small in write units, and not only in items.

A run's steps share one key, which takes 1,000 units a second. A transaction costs two for each KB
of each row, so one of 100 large rows would need more than the key ever has to give at once.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from perdure.model.writes import MAX_TRANSACTION_ITEMS, Foreign, Update, Write

MOST_UNITS = 400
# While DynamoDB throttles, a transaction this small gets its turn among the steps' own writes.
UNITS_WHEN_THROTTLED = 50

_OTHER_FIELDS = 600  # bytes, beside the payloads


def units_of_row(row: Iterable[Any]) -> int:
    """About what writing the row in a transaction costs."""
    size = _OTHER_FIELDS + sum(len(value) for value in row if isinstance(value, bytes))
    return 2 * -(-size // 1024)


def units_of(write: Write) -> int:
    """An update costs the whole row, as it was or as it will be."""
    if isinstance(write, Foreign):
        return units_of_row(())
    changed = units_of_row(write.set.values()) if isinstance(write, Update) else 0
    return max(units_of_row(write.row), changed)


def transactions(writes: Iterable[Write]) -> Iterator[list[Write]]:
    """Split writes that need not happen together. Each part leaves room for a fence."""
    part: list[Write] = []
    units = 0
    for write in writes:
        part.append(write)
        units += units_of(write)
        if len(part) == MAX_TRANSACTION_ITEMS - 1 or units >= MOST_UNITS:
            yield part
            part, units = [], 0
    if part:
        yield part
