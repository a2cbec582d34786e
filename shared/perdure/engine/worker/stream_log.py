"""Appends one attempt's batches to its workflow's stream, each exactly once and in order.

A batch is created under the next free number, so parallel steps take turns and leave no gap. The
claim is checked after that number is read. So once a later attempt has written, an earlier one
finds either its claim gone or its number taken. That takes one plain write, where a transaction
would also pay for the step's whole row.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeAlias

from perdure.engine.core import Engine
from perdure.engine.lifecycle import streams
from perdure.errors import Unavailable
from perdure.model.clock import HOUR
from perdure.model.keys import ATTEMPT_PREFIX, ONLY_SLOT, STREAM_SCOPE, batch_slot
from perdure.model.records import Payload, Step, Workflow
from perdure.model.step_states import claim_fence
from perdure.model.stream_rows import OpenStream, StreamAttempt, StreamBatch, StreamCut
from perdure.model.writes import Create, Put
from perdure.store.calling import LostRace, PermanentAwsError

# Gives a batch's `values` and `dropped`.
Content: TypeAlias = Callable[[], tuple[Payload, str | None]]


class ClaimLost(Exception):
    """The step has been given to another attempt, or deleted."""


class StreamLog:
    def __init__(self, engine: Engine, step: Step) -> None:
        self._engine = engine
        self._step = step
        self._opened: OpenStream | None = None
        self._attempt: int | None = None
        self._in_doubt: StreamBatch | None = None  # it was sent, and may or may not be stored

    def append(self, content: Content) -> None:
        """`content` is asked before each try, but not while an earlier one may have been stored."""
        what = f"append to the stream of workflow {self._step.workflow_id}"
        self._engine.retry_on_conflict(what, lambda: self._append(content))

    def record_cut(self) -> None:
        """Tell readers that the rest of this attempt's output will not come."""
        engine, step = self._engine, self._step
        number = 0 if self._in_doubt is None else self._in_doubt.number
        if self._opened is not None:
            with contextlib.suppress(Unavailable, PermanentAwsError):  # the notice comes early
                number = streams.length(engine, self._opened.inbox)
        cut = StreamCut(number, step.number, step.name, self._attempt or step.attempts)
        engine.db.attempt(cut.record(step.workflow_id, step.run))

    def close(self) -> None:
        # A write that got no answer may yet land, so the sweeper has to look later.
        if self._opened is not None and not self._engine.store.caller.unanswered:
            streams.settle(self._engine, self._opened)

    def _append(self, content: Content) -> None:
        db, step = self._engine.db, self._step
        if self._in_doubt is None:
            opened = self._opened = self._opened or self._open()
            self._attempt = self._attempt or self._take_attempt(opened)
            number = streams.length(self._engine, opened.inbox)
            self._check_claim()
            author = (step.number, step.name, self._attempt)
            slot = batch_slot(number)
            self._in_doubt = StreamBatch(opened.inbox, slot, number, *author, *content())
        batch = self._in_doubt
        is_stored = db.attempt(Create(batch)) or db.get(StreamBatch, *batch[:2]) == batch
        self._in_doubt = None
        if not is_stored:
            raise LostRace("Another step has appended to the stream.")

    def _open(self) -> OpenStream:
        engine, step = self._engine, self._step
        workflow = engine.db.get(Workflow, step.workflow_id)
        if workflow is None or workflow.run != step.run:
            raise ClaimLost
        due_at = engine.clock.now() + HOUR  # by when this worker is surely gone
        scope = STREAM_SCOPE + engine.token()
        opened = OpenStream(scope, ONLY_SLOT, due_at, workflow.inbox, workflow.id)
        engine.db.write(Put(opened))
        return opened

    def _take_attempt(self, opened: OpenStream) -> int:
        """A step counts from 1 again after a resume, but readers must see the attempt change."""
        db, key = self._engine.db, (opened.inbox, f"{ATTEMPT_PREFIX}{self._step.number}")
        last = db.get(StreamAttempt, *key)
        if last is not None and last.writer == opened.scope:  # a try that got no answer
            return last.attempt
        self._check_claim()
        attempt = max(self._step.attempts, 1 if last is None else last.attempt + 1)
        taken = StreamAttempt(*key, attempt, opened.scope)
        db.write(Create(taken) if last is None else Put(taken, {"writer": last.writer}))
        return attempt

    def _check_claim(self) -> None:
        stored = self._engine.db.get(Step, self._step.run, self._step.number)
        if stored is None or claim_fence(stored) != claim_fence(self._step):
            raise ClaimLost
