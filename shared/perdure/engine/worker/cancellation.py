"""Tells a running step whether its result is still wanted, at a cost that suits a token loop.

An attempt that fails once it has been told so is recorded here too: see `model.stopped_attempts`.
"""

from __future__ import annotations

import contextlib
import contextvars
import logging
import threading
import time

from perdure.engine.core import Engine
from perdure.engine.lifecycle.held_hook import was_cut_off
from perdure.errors import Unavailable
from perdure.model import step_states, stopped_attempts
from perdure.model.clock import SECOND, Millis
from perdure.model.messages import Wake
from perdure.model.records import ACTIVE, Payload, State, Step, Workflow
from perdure.model.step_states import claim_fence
from perdure.store.patience import BRIEF, patience

# An answer this old is renewed in the background. One older than the second is not given at all.
_RENEW_AFTER = SECOND
_TOO_OLD = 3 * SECOND
# A failed workflow's resume takes the results of the steps that were running.
_WANTS_RESULTS = ACTIVE | {State.FAILED}


def is_wanted(claimed: Step, stored: Step | None, workflow: Workflow | None) -> bool:
    """A graceful cancel counts once it has withdrawn the step, so cleanup steps are wanted."""
    if stored is None or workflow is None or claim_fence(stored) != claim_fence(claimed):
        return False
    is_current = workflow.run == claimed.run and workflow.state in _WANTS_RESULTS
    return is_current and stored.withdrawn is None and not was_cut_off(workflow)


def record_stop(engine: Engine, claimed: Step, error: Payload) -> Step | None:
    """The step's new row, or None if the claim was superseded."""
    tried: Step | None = None

    def attempt() -> Step | None:
        nonlocal tried
        stored = engine.db.get(Step, claimed.run, claimed.number)
        if stored is None or claim_fence(stored) != claim_fence(claimed):
            return stored if stored == tried else None  # a write may have happened, unanswered
        workflow = engine.db.get(Workflow, claimed.workflow_id)
        stopped = stopped_attempts.stop(stored, workflow, error, engine.clock.now())
        # Exclusive, as is the write that reopens a step, so whichever comes second queues it.
        update = step_states.rewrite(stored, stopped)
        tried = stopped._replace(revision=stored.revision + 1)
        engine.db.write(update)
        return tried

    recorded = engine.retry_on_conflict("record a stopped attempt", attempt)
    if recorded is None:
        ids = {"workflow_id": claimed.workflow_id, "step": claimed.number}
        engine.telemetry.log(logging.WARNING, "stale result dropped", **ids)
    else:
        engine.send([Wake(claimed.workflow_id)])  # an `on_complete` may be waiting for this attempt
    return recorded


class CancelWatch:
    """Reads nothing unless asked. A step that keeps asking waits only for the first answer."""

    def __init__(self, engine: Engine, step: Step) -> None:
        self._engine = engine
        self._step = step
        self._context = contextvars.copy_context()
        self.has_told = False  # a background read may know of a cancel that the step does not
        self._is_canceled = False
        self._asked_at: tuple[Millis, float] | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def is_canceled(self) -> bool:
        if answer := self._answer():
            self.has_told = True
        return answer

    def _answer(self) -> bool:
        with self._lock:
            age = self._age()
            is_reading = self._thread is not None and self._thread.is_alive()
            if self._is_canceled or is_reading or age < _RENEW_AFTER:
                return self._is_canceled
            if age < _TOO_OLD:
                self._thread = threading.Thread(
                    target=self._context.run, args=(self._read,), name="perdure-cancel", daemon=True
                )
                self._thread.start()
            else:
                self._read()
            return self._is_canceled

    def close(self) -> None:
        if self._thread is not None and self._thread.is_alive():
            self._thread.join()

    def _age(self) -> float:
        """By both clocks, because the local runtime's either stands still or jumps."""
        if self._asked_at is None:
            return _TOO_OLD
        at, ticks = self._asked_at
        return max(self._engine.clock.now() - at, (time.monotonic() - ticks) * SECOND)

    @patience(BRIEF)
    def _read(self) -> None:
        db, step = self._engine.db, self._step
        with contextlib.suppress(Unavailable):  # the last answer stands
            stored = db.get(Step, step.run, step.number)
            self._is_canceled = not is_wanted(step, stored, db.get(Workflow, step.workflow_id))
        self._asked_at = self._engine.clock.now(), time.monotonic()
