"""Reads arguments that are stored as references, in a few requests however long their chain is.

A container remembers those that it has lately written or read. They are keyed by their checksum, so
what it remembers is never out of date.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TypeAlias

from perdure.errors import InvalidValue
from perdure.model import references
from perdure.model.keys import INPUT_NUMBER
from perdure.model.records import Payload, RunInput, Step
from perdure.model.references import Reference
from perdure.store.calling import PayloadMissing
from perdure.store.database import Database

ReadingAhead: TypeAlias = Callable[[Iterable[Payload | None]], AbstractContextManager[None]]

_REMEMBERED_BYTES = 16 * 2**20
# A chain is read backwards, this many times more rows each time, until a known link turns up.
_WIDENING = 16


class ReferredArguments:
    def __init__(
        self, database: Database, load: Callable[[Payload], bytes], reading_ahead: ReadingAhead
    ) -> None:
        self._db = database
        self._load = load
        self._reading_ahead = reading_ahead
        self._known: dict[str, bytes] = {}  # oldest first
        self._bytes = 0
        self._lock = threading.Lock()

    def remember(self, checksum: str, data: bytes) -> None:
        with self._lock:
            self._bytes += len(data) - len(self._known.pop(checksum, b""))
            self._known[checksum] = data
            while self._bytes > _REMEMBERED_BYTES and len(self._known) > 1:
                self._bytes -= len(self._known.pop(next(iter(self._known))))

    def load(self, reference: Reference, rows: dict[int, Step] | None = None) -> bytes:
        """`rows` are steps of its run that have been read already. It gains those read here."""
        if (data := self._known.get(reference.checksum)) is None:
            try:
                data = self._rebuild(reference, {} if rows is None else rows)
            except InvalidValue:
                data = self._read_afresh(reference)
            self.remember(reference.checksum, data)
        return data

    def _read_afresh(self, reference: Reference) -> bytes:
        """A rewind may have come since its row was read, and have stored them whole."""
        step = self._db.get(Step, reference.run, reference.number)
        if step is not None and references.parse(step.args) == reference:
            try:
                return self._rebuild(reference, {})
            except InvalidValue as error:
                step = self._db.get(Step, reference.run, reference.number)
                if step is not None and references.parse(step.args) == reference:
                    raise PayloadMissing(str(error)) from None
        if step is not None and references.parse(step.args) is None:
            data = self._load(step.args)
            if references.checksum_of(data) == reference.checksum:
                return data
        raise PayloadMissing(f"Step {reference.number} is gone, with its arguments.")

    def _rebuild(self, reference: Reference, rows: dict[int, Step]) -> bytes:
        run, width = reference.run, 1

        def args_of(number: int) -> Payload | None:
            nonlocal width
            if number not in rows:
                between = max(reference.root, number - width + 1), number
                rows.update((step.number, step) for step in self._db.query(Step, run, between))
                width *= _WIDENING
            return rows[number].args if number in rows else None

        chain = references.chain_of(reference, args_of, self._known)
        unread = sorted({*chain.results} - rows.keys() - {INPUT_NUMBER})
        rows.update((it.number, it) for it in self._db.get_many(Step, [(run, n) for n in unread]))
        results = {number: rows[number].result for number in chain.results if number in rows}
        if INPUT_NUMBER in chain.results and (row := self._db.get(RunInput, run, INPUT_NUMBER)):
            results[INPUT_NUMBER] = row.args
        in_order = (
            payload
            for link in chain.links
            for payload in (*map(results.get, link.results), link.pieces)
        )
        with self._reading_ahead([chain.start, *in_order]):
            return references.rebuild(chain, results, self._load)
