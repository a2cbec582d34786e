"""Finds the workflows that match a name, states and tags, in order of creation.

Indexes suggest ids, and the rows have the last word. With tags, each filter has an index of its
own, and the one with the fewest entries leads. So a rare tag is as cheap among a million completed
runs as a rare state is among a million runs with one tag.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from perdure.engine.core import Engine
from perdure.model.keys import INPUT_NUMBER
from perdure.model.records import RunInput, State, Workflow
from perdure.model.tags import Tags, has_tags
from perdure.operations.parameter_types import Order
from perdure.store.database import batches
from perdure.store.indexes import Listed
from perdure.store.shards import HOOK_TROUBLE

# The fewest entries of each index that one round compares.
_ROUND = 100


class Filters(NamedTuple):
    name: str | None = None
    states: Collection[str] | None = None
    tags: Tags | None = None


class Matches:
    """The matching rows after the `birth` in `after`, read as they are used.

    Filters that are common apart and rare together can use up an invocation. The rows then end
    early, and `stopped_at` is the position to go on from.
    """

    def __init__(
        self, engine: Engine, filters: Filters, after: str | None, order: Order, batch_size: int
    ) -> None:
        self._engine = engine
        self._filters = filters
        self._after = after
        self._descending = order == "desc"
        self._batch_size = batch_size
        self.stopped_at: str | None = None

    def __iter__(self) -> Iterator[Workflow]:
        name, states, tags = self._filters
        if tags:
            return self._tagged(tags)
        indexes, size = self._engine.store.indexes, self._batch_size
        return self._rows(indexes.workflows(name, states, self._after, self._descending, size))

    def _tagged(self, tags: Tags) -> Iterator[Workflow]:
        after, size = self._after, max(self._batch_size, _ROUND)
        while True:
            pages = [list(islice(each, size)) for each in self._indexes(tags, after, size)]
            candidates, after = _narrowest(pages, size, self._descending)
            rows = self._rows(candidates)
            yield from rows if len(pages) == 1 else self._having(tags, rows)
            if after is None:
                return
            if not self._engine.has_time():
                self.stopped_at = after
                return

    def _indexes(self, tags: Tags, after: str | None, size: int) -> Iterator[Iterator[Listed]]:
        indexes, (name, states, _) = self._engine.store.indexes, self._filters
        for key, value in tags.items():
            yield indexes.tagged(key, value, after, self._descending, size)
        if name is not None:
            yield indexes.workflows(name, None, after, self._descending, size)
        if states is not None and set(states) != set(State):
            yield indexes.workflows(None, states, after, self._descending, size)

    def _rows(self, listed: Iterable[Listed]) -> Iterator[Workflow]:
        name, states, _ = self._filters
        if states is not None and HOOK_TROUBLE in states:
            states = [State.FAILED, State.BLOCKED]
        last = None
        for batch in batches(listed, self._batch_size):
            births = {entry.birth for entry in batch}
            for row in self._engine.db.get_many(Workflow, [(entry.id,) for entry in batch]):
                # A row that is changing state can be in two partitions, and an id can be reused.
                is_listed = row.visible and row.birth in births and row.birth != last
                if is_listed and name in (None, row.name) and (not states or row.state in states):
                    last = row.birth
                    yield row

    def _having(self, tags: Tags, rows: Iterable[Workflow]) -> Iterator[Workflow]:
        for batch in batches(rows, self._batch_size):
            found = with_inputs(self._engine, batch)
            yield from (row for row, run_input in found if has_tags(run_input, tags))


def with_inputs(engine: Engine, rows: list[Workflow]) -> Iterator[tuple[Workflow, RunInput]]:
    """Each row with its run's input. One that has been deleted since it was read is left out."""
    inputs = engine.db.get_many(RunInput, [(row.run, INPUT_NUMBER) for row in rows])
    by_run = {run_input.run: run_input for run_input in inputs}
    for row in rows:
        if row.run in by_run:
            yield row, by_run[row.run]
        else:
            yield from _read_again(engine, row)


def _read_again(engine: Engine, stale: Workflow) -> list[tuple[Workflow, RunInput]]:
    """Its journal is gone: the workflow has been deleted, or has continued as new."""

    def attempt() -> list[tuple[Workflow, RunInput]]:
        row = engine.db.get(Workflow, stale.id)
        if row is None or not row.visible or row.birth != stale.birth:
            return []
        return [(row, engine.run_input(row))]

    return engine.retry_on_conflict(f"read workflow {stale.id}", attempt)


def _narrowest(
    pages: list[list[Listed]], size: int, descending: bool
) -> tuple[list[Listed], str | None]:
    """From a page of each index: the entries that may be in all, and where the next round starts.

    The page that reaches farthest leads. A short one is the end of its index, and of the rounds.
    """

    def covers(page: list[Listed], entry: Listed) -> bool:
        if len(page) < size:
            return True
        return entry.birth > page[-1].birth if descending else entry.birth < page[-1].birth

    leader = min(pages, key=len)
    if len(leader) == size:
        leader = (min if descending else max)(pages, key=lambda page: page[-1].birth)
    candidates = leader
    for page in pages:
        present = set(page)
        candidates = [each for each in candidates if each in present or not covers(page, each)]
    return candidates, leader[-1].birth if len(leader) == size else None
