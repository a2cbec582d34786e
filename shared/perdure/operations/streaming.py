"""Reads a workflow's stream, a page at a time. It needs nothing of the app."""

from __future__ import annotations

from collections.abc import Iterator

from perdure.engine.core import Engine
from perdure.engine.lifecycle import streams
from perdure.errors import InvalidRequest, WorkflowNotFound
from perdure.model.records import FINISHED
from perdure.model.stream_rows import StreamBatch
from perdure.operations.parameters import MAX_PAGE, Limit, Name, cursor_at, position_of
from perdure.sdk.views import Chunk, StreamPage
from perdure.values import packing
from perdure.values.tagged import loads

# A page ends early once its batches add up to this much, so that any reply fits Lambda's.
_PAGE_BYTES = 512 * 1024


def stream(
    engine: Engine, id: Name, after: str | None = None, limit: Limit = MAX_PAGE
) -> StreamPage:
    """The chunks that a workflow's steps have streamed since a cursor. It does not wait."""
    # The row comes first: a step's chunks are stored before its outcome can finish the workflow.
    workflow = engine.workflow(id)
    first, skip = _position(id, workflow.inbox, after)
    chunks: list[Chunk] = []
    size = 0
    for batch in streams.batches_from(engine, workflow.inbox, first):
        data = packing.expand(batch.values)
        for chunk in _chunks(batch, data, skip):
            if len(chunks) == limit or size >= _PAGE_BYTES:
                return StreamPage(chunks, chunks[-1].cursor, has_more=True, finished=False)
            chunks.append(chunk)
        size, skip = size + len(data), 0
    finished = workflow.state in FINISHED
    if finished and not streams.exists(engine, id, workflow.inbox):
        raise WorkflowNotFound(f"Workflow {id!r} was deleted while its stream was being read.")
    return StreamPage(chunks, chunks[-1].cursor if chunks else after, False, finished)


def _chunks(batch: StreamBatch, data: bytes, skip: int) -> Iterator[Chunk]:
    """A cursor is the place of the next chunk, so a reader that is up to date reads no row."""
    entries = [(value, None) for value in loads(data)]
    notice = [] if batch.dropped is None else [(None, batch.dropped)]
    everything = [*entries, *notice]
    for count, (value, dropped) in enumerate(everything[skip:], skip + 1):
        place = f"{batch.number}.{count}" if count < len(everything) else f"{batch.number + 1}.0"
        cursor = cursor_at(place, "stream", batch.inbox)
        yield Chunk(cursor, batch.step, batch.attempt, value, batch.step_name, dropped)


def _position(id: str, inbox: str, cursor: str | None) -> tuple[int, int]:
    """A batch's number, and how many of its chunks have been read."""
    try:
        batch, count = (position_of(cursor, "stream", inbox) or "0.0").split(".")
        return int(batch), int(count)
    except (InvalidRequest, ValueError):
        raise InvalidRequest(
            f"The cursor {cursor!r:.80} is not from the stream of workflow {id!r}. Pass the cursor "
            "of one of its chunks, or none to read from the start."
        ) from None
