"""`current_step()`: what a running step can know about itself."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from perdure.errors import PerdureError
from perdure.sdk.logger import Logger

if TYPE_CHECKING:
    from perdure.client.client import Client


@dataclass(frozen=True)
class CurrentStep:
    """`idempotency_key` is the same across retries and `resume`, and is never another step's.

    `last_progress` is what an earlier attempt last reported, or None. `logger` adds the step's ids.
    `workflow` is the workflow's name. `traceparent` names the span that a traced run is under.
    """

    workflow_id: str
    number: int
    name: str
    attempt: int
    idempotency_key: str
    workflow: str
    traceparent: str | None = field(repr=False)
    last_progress: Any = field(repr=False, compare=False)
    logger: Logger = field(repr=False, compare=False)
    _make_client: Callable[[], Client] = field(repr=False)
    _save_progress: Callable[[object], None] = field(repr=False)
    _stream: Callable[[object], None] = field(repr=False)
    _is_canceled: Callable[[], bool] = field(repr=False)
    _ended: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)

    @property
    def client(self) -> Client:
        """A client for the deployment that this step runs in."""
        return self._make_client()

    def report_progress(self, value: object) -> None:
        """Show a value of up to 1 KB in the workflow's status. Each call is one write.

        A larger value is not saved, and the log says so.
        """
        self._check_running()
        self._save_progress(value)

    def stream(self, value: object) -> None:
        """Append a value to the workflow's stream. It returns at once: call it for each token."""
        self._check_running()
        self._stream(value)

    def is_canceled(self) -> bool:
        """Whether the step's result is no longer wanted. Cheap enough to ask for each token."""
        return self._ended.is_set() or self._is_canceled()

    def _check_running(self) -> None:
        # A task that serves later steps must not be handed this one's idempotency key.
        if self._ended.is_set():
            raise PerdureError(
                f"The attempt of {self.name} that started this task or thread has ended. "
                "Await or cancel such work before the step returns."
            )


_running: ContextVar[CurrentStep] = ContextVar("perdure_step")


def running(step: CurrentStep) -> ExitStack:
    """Make this the current step, for a `with` block and for the tasks that it starts."""
    # Not a `@contextmanager`, which assigns to an exception, and a frozen dataclass refuses that.
    stack = ExitStack()
    stack.callback(_running.reset, _running.set(step))
    stack.callback(step._ended.set)
    return stack


def current_step() -> CurrentStep:
    if (step := _running.get(None)) is None:
        raise PerdureError("current_step() works only in a step that a workflow is running.")
    step._check_running()
    return step
