"""`current_step()`: what a running step can know about itself."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from perdure.errors import PerdureError

if TYPE_CHECKING:
    from perdure.client.client import Client


@dataclass(frozen=True)
class CurrentStep:
    """`idempotency_key` is the same across retries and `resume`, and is never another step's."""

    workflow_id: str
    number: int
    name: str
    attempt: int
    idempotency_key: str
    _make_client: Callable[[], Client] = field(repr=False)
    _save_progress: Callable[[object], None] = field(repr=False)

    @property
    def client(self) -> Client:
        """A client for the deployment that this step runs in."""
        return self._make_client()

    def report_progress(self, value: object) -> None:
        """Show a value of up to 1 KB in the workflow's status. Each call is one write."""
        self._save_progress(value)


running_step: ContextVar[CurrentStep] = ContextVar("perdure_step")


def current_step() -> CurrentStep:
    if (step := running_step.get(None)) is None:
        raise PerdureError("current_step() works only in a step that a workflow is running.")
    return step
