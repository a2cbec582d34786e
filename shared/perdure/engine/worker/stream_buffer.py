"""Holds what an attempt streams, and writes it in batches from a thread of its own.

The step never waits for a write, and never fails for one: its result is worth more than its stream.
"""

from __future__ import annotations

import contextvars
import threading
import time
from collections import deque

from perdure.engine.core import Engine
from perdure.engine.worker.stream_log import ClaimLost, StreamLog
from perdure.errors import Unavailable, ValueTooLarge
from perdure.model.clock import SECOND
from perdure.model.records import Payload, Step
from perdure.sdk.logger import Logger
from perdure.store.calling import LostRace
from perdure.store.patience import BRIEF, patience
from perdure.values import packing
from perdure.values.tagged import dumps, tag

# Of JSON. A full batch and one more value still fit in DynamoDB's 400 KB.
MAX_VALUE_BYTES = 256 * 1024
MAX_ATTEMPT_BYTES = 8 * 2**20
_FULL_BATCH_BYTES = 64 * 1024

_SECONDS_BETWEEN_WRITES = 0.3
# How long after the step's timeout its outcome may still wait for its stream.
_OVERTIME = 5 * SECOND


class _Batch:
    def __init__(self) -> None:
        self.values: list[bytes] = []
        self.dropped: str | None = None
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size >= _FULL_BATCH_BYTES or self.dropped is not None

    def fill_from(self, waiting: deque[bytes | str]) -> tuple[Payload, str | None]:
        while waiting and not self.is_full:
            if isinstance(entry := waiting.popleft(), str):
                self.dropped = entry
            else:
                self.values.append(entry)
                self._size += len(entry) + 1
        return packing.compress(b"[%s]" % b",".join(self.values)), self.dropped


class StreamBuffer:
    def __init__(self, engine: Engine, step: Step, logger: Logger) -> None:
        self._engine = engine
        self._step = step
        self._logger = logger
        self._log = StreamLog(engine, step)
        self._context = contextvars.copy_context()
        self._waiting: deque[bytes | str] = deque()  # a value's JSON, or why one was dropped
        self._batch = _Batch()  # the next to be written
        self._lock = threading.Lock()  # a step may stream from several threads
        self._size = 0
        self._is_accepting = True
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._failure: BaseException | None = None

    def add(self, value: object) -> None:
        entry = _encoded(value)
        with self._lock:
            if not self._is_accepting:
                return
            # A notice takes a write of its own, so it counts as the largest value.
            self._size += MAX_VALUE_BYTES if isinstance(entry, str) else len(entry) + 1
            if self._size > MAX_ATTEMPT_BYTES:
                self._is_accepting = False
                entry = f"The attempt streamed more than {MAX_ATTEMPT_BYTES // 2**20} MB."
            self._waiting.append(entry)
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="perdure-stream", daemon=True)
                self._thread = thread
                thread.start()

    def abandon(self) -> None:
        self._stop()
        self._thread = None

    def close(self) -> None:
        """Write the rest, for as long as the outcome can afford to wait."""
        self._stop()
        if self._thread is None:
            return
        is_cut = False
        try:
            if self._failure is not None:
                raise self._failure
            self._flush()
        except ClaimLost:
            self._logger.warning("stale chunks dropped")
        except Exception as error:  # whatever it is, the outcome must still be recorded
            self._logger.error("stream not saved", reason=str(error))
            is_cut = True
        try:
            with patience(BRIEF):
                if is_cut:
                    self._log.record_cut()
                self._log.close()
        except Exception as error:  # the sweeper finds its row
            self._logger.warning("stream not closed", reason=str(error))

    def _stop(self) -> None:
        """No thread may outlive the attempt, since Lambda would freeze it."""
        with self._lock:
            self._is_accepting = False
        self._stopping.set()
        if self._thread is not None and self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        try:
            self._context.run(self._write_until_stopped)
        except BaseException as error:  # `close` deals with it, in the worker's thread
            self._failure = error
            self._is_accepting = False

    @patience(BRIEF)
    def _write_until_stopped(self) -> None:
        rest = 0.0
        while not self._stopping.wait(rest):
            began, is_behind = time.monotonic(), False
            try:
                is_behind = self._has_unwritten() and self._write_batch().is_full
            except Unavailable as error:
                self._logger.warning("stream delayed", reason=str(error))
            # A slow write means that many steps are appending, so each leaves the others room.
            took = time.monotonic() - began
            rest = 0 if is_behind else max(_SECONDS_BETWEEN_WRITES - took, took)

    def _flush(self) -> None:
        clock, step = self._engine.clock, self._step
        until = max(step.claimed_at + step.timeout + _OVERTIME, clock.now() + BRIEF)
        while self._has_unwritten():
            if (left := until - clock.now()) <= 0:
                raise Unavailable("The step's time ran out before its stream was written.")
            try:
                with patience(left):
                    self._write_batch()
            except Unavailable as error:
                if not isinstance(error.__cause__, LostRace):  # or the others are getting through
                    raise

    def _has_unwritten(self) -> bool:
        return bool(self._waiting or self._batch.values or self._batch.dropped)

    def _write_batch(self) -> _Batch:
        batch = self._batch
        self._log.append(lambda: batch.fill_from(self._waiting))
        self._batch = _Batch()
        if batch.dropped is not None:
            self._logger.warning("chunk dropped", reason=batch.dropped)
        return batch


def _encoded(value: object) -> bytes | str:
    """The value's JSON, or why it is dropped."""
    try:
        data = dumps(tag(value, "The streamed value"))
    except ValueTooLarge as error:
        return str(error)
    if len(data) > MAX_VALUE_BYTES:
        return f"A value of {len(data):,} bytes was over the limit of {MAX_VALUE_BYTES // 1024} KB."
    return data
