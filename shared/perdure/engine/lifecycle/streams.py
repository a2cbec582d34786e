"""Reads a workflow's stream, and removes rows of it that a deletion has missed."""

from __future__ import annotations

from collections.abc import Iterator

from perdure.engine.core import Engine
from perdure.model.keys import ATTEMPT_PREFIX, BATCH_PREFIX, all_with, batch_slot
from perdure.model.records import Workflow
from perdure.model.stream_rows import OpenStream, StreamAttempt, StreamBatch
from perdure.model.writes import Delete

_BATCHES = all_with(BATCH_PREFIX)


def batches_from(engine: Engine, inbox: str, first: int) -> Iterator[StreamBatch]:
    """A query can miss a row that is written while it runs, and see the next. It ends there."""
    rows = engine.db.query(StreamBatch, inbox, (batch_slot(first), _BATCHES[1]))
    for number, batch in enumerate(rows, first):
        if batch.number != number:
            return
        yield batch


def length(engine: Engine, inbox: str) -> int:
    """How many batches the stream has, which is the number of the next."""
    last = next(engine.db.query(StreamBatch, inbox, _BATCHES, descending=True, limit=1), None)
    return 0 if last is None else last.number + 1


def exists(engine: Engine, workflow_id: str, inbox: str) -> bool:
    """False from the moment that the workflow's deletion begins, even if its id is used again."""
    workflow = engine.db.get(Workflow, workflow_id)
    return workflow is not None and workflow.visible and workflow.inbox == inbox


def settle(engine: Engine, opened: OpenStream) -> None:
    """The attempt writes no more. If its workflow has gone meanwhile, so does what it wrote."""
    if not exists(engine, opened.workflow_id, opened.inbox):
        engine.db.delete_all(engine.db.query(StreamBatch, opened.inbox, _BATCHES))
        engine.db.delete_all(engine.db.query(StreamAttempt, opened.inbox, all_with(ATTEMPT_PREFIX)))
    engine.db.write(Delete(opened))
