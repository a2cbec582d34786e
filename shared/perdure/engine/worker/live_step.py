"""What `current_step()` does for one attempt: progress, stream, cancel and log."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from perdure.engine.core import Engine
from perdure.engine.worker.cancellation import CancelWatch
from perdure.engine.worker.stream_buffer import StreamBuffer
from perdure.errors import Unavailable, ValueTooLarge
from perdure.model import step_states
from perdure.model.records import Step, Workflow
from perdure.sdk.current import CurrentStep
from perdure.sdk.logger import Logger
from perdure.store.patience import BRIEF, patience
from perdure.values import packing
from perdure.values.tagged import check_size, dumps, loads, tag, untag

MAX_PROGRESS_BYTES = 1024


class LiveStep:
    """`client` makes the client that `current_step()` hands out."""

    def __init__(
        self, engine: Engine, workflow: Workflow, step: Step, client: Callable[[], Any]
    ) -> None:
        self._engine = engine
        self._step = step
        ids = {
            "workflow_id": step.workflow_id,
            "step": step.number,
            "step_name": step.name,
            "attempt": step.attempts,
        }
        self._logger = Logger(engine.telemetry.log, ids)
        self._stream = StreamBuffer(engine, step, self._logger)
        self._cancel = CancelWatch(engine, step)
        self.current = CurrentStep(
            step.workflow_id,
            step.number,
            step.name,
            step.attempts,
            step.idempotency_key,
            workflow.name,
            workflow.traceparent,
            last_progress=step.progress and untag(loads(packing.expand(step.progress))),
            logger=self._logger,
            _make_client=client,
            _save_progress=self._save_progress,
            _stream=lambda value: self._stream.add(value),
            _is_canceled=self._cancel.is_canceled,
        )

    @property
    def saw_cancel(self) -> bool:
        return self._cancel.has_told

    def end_output(self) -> None:
        """Store what has been streamed. Readers see anything more as another attempt's."""
        self._stream.close()
        self._stream = StreamBuffer(self._engine, self._step, self._logger)

    def close(self) -> None:
        """The attempt has ended. What it streamed is stored before its outcome is."""
        self._cancel.close()
        self._stream.close()

    def abandon(self) -> None:
        """The process is ending, so nothing more is written."""
        self._stream.abandon()

    @patience(BRIEF)
    def _save_progress(self, value: object) -> None:
        try:
            data = dumps(tag(value, "The progress value"))
            check_size(len(data), MAX_PROGRESS_BYTES, "The progress value")
            self._engine.db.attempt(step_states.report_progress(self._step, packing.compress(data)))
        except (Unavailable, ValueTooLarge) as error:  # not worth failing the step for
            self._logger.warning("progress not saved", reason=str(error))
