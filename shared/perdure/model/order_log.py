"""The order log: which outcome the code saw, and when. A replay shows it the same again.

The newest entries are the `tail` of the workflow's row. Each full page moves to a row of its own.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from perdure.model.clock import Millis
from perdure.model.keys import page_number
from perdure.model.records import Workflow

Entry: TypeAlias = tuple[int, Millis]  # a step's number, and the time
CANCEL = -1  # in place of a step's number: a graceful cancel
PAGE_ENTRIES = 24
_ENTRY = struct.Struct("<iq")


def pack_entries(entries: Iterable[Entry]) -> bytes:
    return b"".join(_ENTRY.pack(*entry) for entry in entries)


def unpack_entries(data: bytes) -> list[Entry]:
    return list(_ENTRY.iter_unpack(data))


class LogPage(NamedTuple):
    """Steps table. A full page of the order log. Written by a turn, deleted like a step."""

    run: str
    number: int
    entries: bytes


def append(workflow: Workflow, new: list[Entry]) -> tuple[Workflow, list[LogPage]]:
    """The workflow's row with these entries added, and the pages that they have filled."""
    entries, pages = unpack_entries(workflow.tail) + new, list[LogPage]()
    while len(entries) >= PAGE_ENTRIES:
        full, entries = entries[:PAGE_ENTRIES], entries[PAGE_ENTRIES:]
        number = page_number(workflow.logged // PAGE_ENTRIES + len(pages))
        pages.append(LogPage(workflow.run, number, pack_entries(full)))
    return workflow._replace(logged=workflow.logged + len(new), tail=pack_entries(entries)), pages
