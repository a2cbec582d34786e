"""The rows of a workflow's stream. As in `records`, names and defaults are the stored format.

They are keyed by the workflow's inbox, so they outlast rewinds and `continue_as_new`, and are
deleted with its events. No turn reads them.
"""

import json
from typing import NamedTuple

from perdure.model.clock import Millis
from perdure.model.records import Payload, Workflow
from perdure.model.writes import Update, key


class StreamBatch(NamedTuple):
    """Events table. Values that one attempt streamed. Numbered from 0 with no gap; never changed.

    `dropped` says why something that came after these values is not in the stream.
    """

    inbox: str
    slot: str
    number: int
    step: int
    step_name: str
    attempt: int
    values: Payload  # a list
    dropped: str | None = None


class StreamCut(NamedTuple):
    """An attempt's last chunks are missing. They belonged before the batch `number`.

    It is kept on the workflow's row, since the stream's own table may be what refused them.
    """

    number: int
    step: int
    step_name: str
    attempt: int

    @classmethod
    def latest(cls, workflow: Workflow) -> "StreamCut | None":
        return None if workflow.stream_cut is None else cls(*json.loads(workflow.stream_cut))

    def record(self, workflow_id: str, run: str) -> Update:
        text = json.dumps(self, ensure_ascii=False)
        row = key(Workflow, workflow_id)
        return Update(row, {"stream_cut": text}, {"stream_cuts": 1}, {"run": run})


class StreamAttempt(NamedTuple):
    """Events table. The last `attempt` that a step has streamed under, so that none is reused."""

    inbox: str
    slot: str
    attempt: int
    writer: str


class OpenStream(NamedTuple):
    """Config table. An attempt is streaming, so a row may land after its workflow's deletion.

    The worker deletes it once it has looked for such rows. If the worker dies, `complete` does.
    """

    scope: str
    slot: str
    due_at: Millis
    inbox: str
    workflow_id: str
