"""What a client can wait for. A watch asks and never pauses, so that both clients share it."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from typing import Any

from perdure.client.polling import BACKING_OFF
from perdure.client.transport import ClientLike, parse
from perdure.errors import Unavailable, WaitTimeout, WorkflowCanceled, WorkflowFailed
from perdure.model.clock import Duration, span
from perdure.model.records import FINISHED, State
from perdure.sdk.app import Definition
from perdure.sdk.views import Chunk, Outcome, StreamPage
from perdure.values.codec import codec_for
from perdure.values.tagged import dumps, with_notes

# Seconds for which polls may keep failing. Past that, the cause is unlikely to pass by itself.
_LONGEST_OUTAGE = 120


class Watch(ABC):
    pace = BACKING_OFF
    is_live = False  # whether it has news before the workflow finishes

    def __init__(self, client: ClientLike, id: str, timeout: Duration | None) -> None:
        self.id = id
        self.timeout = None if timeout is None else span(timeout, "timeout")
        self._client = client
        self._failing_since: float | None = None

    def look(self) -> bool:
        """Ask once, and say whether the wait is over. A short outage is no error."""
        try:
            is_over = self._ask()
        except Unavailable as error:
            self._failing_since = self._failing_since or time.monotonic()
            if _is_lasting(error) or time.monotonic() > self._failing_since + _LONGEST_OUTAGE:
                raise
            return False
        self._failing_since = None
        return is_over

    def time_out(self) -> None:
        """Raise `WaitTimeout` with what the workflow waits for, unless it has just finished."""
        status = self._client.status(self.id)
        if status.state not in FINISHED or not self.look():
            reason = f" {status.error.message}" if status.error else ""
            raise WaitTimeout(
                f"Workflow {self.id} is {status.state}, and waits for {status.waiting_for}.{reason}"
            )

    @abstractmethod
    def _ask(self) -> bool: ...


class ResultWatch(Watch):
    _outcome: Outcome

    def _ask(self) -> bool:
        self._outcome = parse(Outcome, self._client.call("result", id=self.id))
        return self._outcome.state in FINISHED

    def value(self, started_as: Definition | None) -> Any:
        outcome = self._outcome
        if outcome.state == State.CANCELED:
            raise WorkflowCanceled(f"Workflow {self.id} was canceled.")
        if (error := outcome.error) is not None:
            where = "" if error.step is None else f" at step {error.step}"
            message = f"Workflow {self.id} failed{where}: {error.type}: {error.message}"
            raise WorkflowFailed(message, error)
        definition = self._client.definition(outcome.name) or started_as
        codec = codec_for(Any) if definition is None else definition.signature.result
        return codec.decode(with_notes(dumps(outcome.result).decode(), outcome.notes).encode())


class StreamWatch(Watch):
    """Its wait is over when there are chunks to take, or there will be no more."""

    is_live = True

    def __init__(
        self, client: ClientLike, id: str, after: str | None, timeout: Duration | None
    ) -> None:
        super().__init__(client, id, timeout)
        self.pace = client._stream_pace
        self._page = StreamPage([], after, has_more=True, finished=False)

    @property
    def has_ended(self) -> bool:
        return self._page.finished

    @property
    def chunks(self) -> list[Chunk]:
        return self._page.chunks

    def _ask(self) -> bool:
        page = self._client.call("stream", id=self.id, after=self._page.cursor)
        self._page = parse(StreamPage, page)
        return bool(self.chunks) or self._page.has_more or self.has_ended


def _is_lasting(error: Unavailable) -> bool:
    """Lambda refused the credentials or has no such function, or no dev server ever listened."""
    response = getattr(error.__cause__, "response", None) or {}
    is_denied = response.get("ResponseMetadata", {}).get("HTTPStatusCode") in (400, 401, 403, 404)
    return is_denied or isinstance(error.__cause__, ConnectionRefusedError)
