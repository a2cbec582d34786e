"""Runs kept in memory between turns, bounded in bytes. Whatever leaves is discarded on purpose."""

from __future__ import annotations

import os
import threading
from typing import Generic, Protocol, TypeVar

from perdure.model.records import Workflow

# A third of the function's memory. Runs are weighed on the high side, so they take less.
MAX_BYTES = int(os.environ.get("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "1024")) * 2**20 // 3


class Cached(Protocol):
    """What the cache needs of a `RunState`."""

    workflow: Workflow

    @property
    def weight(self) -> int: ...

    def discard(self) -> None: ...


R = TypeVar("R", bound=Cached)


class Cache(Generic[R]):
    """A turn takes its run out, and puts it back only after its commit has succeeded."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self.max_bytes = max_bytes
        self.bytes = 0
        self._runs: dict[str, tuple[R, int]] = {}  # least recently used first
        self._lock = threading.RLock()

    def take(self, workflow: Workflow) -> R | None:
        run = self._remove(workflow.run)
        if run is None:
            return None
        if run.workflow.generation == workflow.generation and run.workflow.turn <= workflow.turn:
            return run
        run.discard()
        return None

    def put(self, run: R) -> None:
        with self._lock:
            self.drop(run.workflow.run)
            self._runs[run.workflow.run] = (run, run.weight)
            self.bytes += run.weight
            # The newest stays even if it alone is too big: it was in memory a moment ago.
            while self.bytes > self.max_bytes and len(self._runs) > 1:
                self.drop(next(iter(self._runs)))

    def drop(self, key: str) -> None:
        if (run := self._remove(key)) is not None:
            run.discard()

    def clear(self) -> None:
        for key in list(self._runs):
            self.drop(key)

    def _remove(self, key: str) -> R | None:
        with self._lock:
            run, weight = self._runs.pop(key, (None, 0))
            self.bytes -= weight
            return run
