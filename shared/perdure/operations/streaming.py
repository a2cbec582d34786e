"""Reads a workflow's stream, a page at a time. It needs nothing of the app."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perdure.engine.core import Engine
from perdure.engine.lifecycle import streams
from perdure.errors import InvalidRequest, WorkflowNotFound
from perdure.model.records import FINISHED, Workflow
from perdure.model.stream_rows import StreamBatch, StreamCut
from perdure.operations.cursors import cursor_at, position_of
from perdure.operations.parameter_types import MAX_PAGE, Limit, Name
from perdure.sdk.views import Chunk, StreamPage
from perdure.values import packing
from perdure.values.tagged import loads

# A page ends early once its batches add up to this much, so that any reply fits Lambda's.
_PAGE_BYTES = 512 * 1024

_CUT = "The rest of this attempt's output could not be stored in time."
_OTHER_CUTS = " The output of earlier steps or attempts was cut short too."


def stream(
    engine: Engine, id: Name, after: str | None = None, limit: Limit = MAX_PAGE
) -> StreamPage:
    """The chunks that a workflow's steps have streamed since a cursor. It does not wait."""
    # The row comes first: a step's chunks are stored before its outcome can finish the workflow.
    workflow = engine.workflow(id)
    start = _position(id, workflow.inbox, after)
    chunks: list[Chunk] = []
    size = 0
    for group, stored_bytes in _groups(engine, workflow, start):
        for chunk in group:
            if len(chunks) == limit or size >= _PAGE_BYTES:
                return StreamPage(chunks, chunks[-1].cursor, has_more=True, finished=False)
            chunks.append(chunk)
        size += stored_bytes
    finished = workflow.state in FINISHED
    if finished and not streams.exists(engine, id, workflow.inbox):
        raise WorkflowNotFound(f"Workflow {id!r} was deleted while its stream was being read.")
    return StreamPage(chunks, chunks[-1].cursor if chunks else after, False, finished)


class _Position(NamedTuple):
    """The place of the next chunk, so a reader that is up to date reads no row."""

    batch: int
    read: int  # of that batch's chunks
    cuts: int = 0  # how many of the workflow's `stream_cuts` the reader has been told of

    def cursor(self, inbox: str) -> str:
        return cursor_at(".".join(map(str, self if self.cuts else self[:2])), "stream", inbox)


def _groups(
    engine: Engine, workflow: Workflow, at: _Position
) -> Iterator[tuple[Iterable[Chunk], int]]:
    """Each batch's chunks with their size, and in its place the notice of a cut that is news."""
    cut = StreamCut.latest(workflow) if at.cuts < workflow.stream_cuts else None
    batches = streams.batches_from(engine, workflow.inbox, at.batch)
    for batch in itertools.chain(batches, [None]):
        if cut is not None and (batch is None or batch.number >= cut.number):
            reason = _CUT + (_OTHER_CUTS if workflow.stream_cuts > at.cuts + 1 else "")
            at = at._replace(cuts=workflow.stream_cuts)
            cursor = at.cursor(workflow.inbox)
            yield [Chunk(cursor, cut.step, cut.attempt, None, cut.step_name, reason)], 0
            cut = None
        if batch is not None:
            data = packing.expand(batch.values)
            yield _chunks(batch, data, at), len(data)
            at = _Position(batch.number + 1, 0, at.cuts)


def _chunks(batch: StreamBatch, data: bytes, at: _Position) -> Iterator[Chunk]:
    entries = [(value, None) for value in loads(data)]
    notice = [] if batch.dropped is None else [(None, batch.dropped)]
    everything = [*entries, *notice]
    for count, (value, dropped) in enumerate(everything[at.read :], at.read + 1):
        place = (batch.number, count) if count < len(everything) else (batch.number + 1, 0)
        cursor = _Position(*place, at.cuts).cursor(batch.inbox)
        yield Chunk(cursor, batch.step, batch.attempt, value, batch.step_name, dropped)


def _position(id: str, inbox: str, cursor: str | None) -> _Position:
    try:
        return _Position(*map(int, (position_of(cursor, "stream", inbox) or "0.0").split(".")))
    except (InvalidRequest, TypeError, ValueError):
        raise InvalidRequest(
            f"The cursor {cursor!r:.80} is not from the stream of workflow {id!r}. Pass the cursor "
            "of one of its chunks, or none to read from the start."
        ) from None
