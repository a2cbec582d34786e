"""`Handle`: one workflow, as a client sees it."""

from __future__ import annotations

import time
from typing import Any, Generic, TypeVar

from perdure.client import session
from perdure.errors import Unavailable, WaitTimeout, WorkflowCanceled, WorkflowFailed
from perdure.model.clock import Duration, span
from perdure.model.records import FINISHED, State
from perdure.sdk.app import Definition
from perdure.sdk.views import Outcome, Status
from perdure.values.codec import codec_for
from perdure.values.tagged import dumps, with_notes

R = TypeVar("R", covariant=True)

# Seconds for which polls may keep failing. Past that, the cause is unlikely to pass by itself.
_LONGEST_OUTAGE = 120


class Handle(Generic[R]):
    def __init__(
        self, client: session.Session, id: str, definition: Definition | None = None
    ) -> None:
        self.id = id
        self._client = client
        self._definition = definition

    def __repr__(self) -> str:
        return f"Handle({self.id!r})"

    def status(self) -> Status:
        return self._client.status(self.id)

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the value, or raise `WorkflowFailed`, `WorkflowCanceled` or `WaitTimeout`."""
        client = self._client
        seen: list[Outcome] = []
        answered_at = time.monotonic()

        def finished() -> bool:
            nonlocal answered_at
            try:
                seen[:] = [session.parse(Outcome, client.call("result", id=self.id))]
            except Unavailable as error:
                if _is_denied(error) or time.monotonic() > answered_at + _LONGEST_OUTAGE:
                    raise
                return False
            answered_at = time.monotonic()
            return seen[0].state in FINISHED

        if not client.wait(finished, None if timeout is None else span(timeout, "timeout")):
            status = self.status()
            if status.state not in FINISHED or not finished():
                reason = f" {status.error.message}" if status.error else ""
                raise WaitTimeout(
                    f"Workflow {self.id} is {status.state}, and waits for "
                    f"{status.waiting_for}.{reason}"
                )
        return self._value(seen[0])  # type: ignore[no-any-return]

    def _value(self, outcome: Outcome) -> Any:
        if outcome.state == State.CANCELED:
            raise WorkflowCanceled(f"Workflow {self.id} was canceled.")
        if (error := outcome.error) is not None:
            where = "" if error.step is None else f" at step {error.step}"
            message = f"Workflow {self.id} failed{where}: {error.type}: {error.message}"
            raise WorkflowFailed(message, error)
        definition = self._client.definition(outcome.name) or self._definition
        codec = codec_for(Any) if definition is None else definition.signature.result
        return codec.decode(with_notes(dumps(outcome.result).decode(), outcome.notes).encode())


def _is_denied(error: Unavailable) -> bool:
    """Lambda has refused the credentials, or has no such function. Waiting will not help."""
    response = getattr(error.__cause__, "response", None) or {}
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode") in (400, 401, 403, 404)
