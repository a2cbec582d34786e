"""The rows beside a workflow and its journal: its events, what it still owes, and pools' state.

As in `records`, the fields' names and defaults are the stored format, and never change.
"""

from typing import NamedTuple

from perdure.model.clock import Millis
from perdure.model.keys import PLAN_NUMBER
from perdure.model.records import Payload, State


class PlanRow(NamedTuple):
    """Steps table. A rewind's plan, from the write that starts it to the one that ends it."""

    run: str
    plan: Payload
    number: int = PLAN_NUMBER


class BufferedEvent(NamedTuple):
    """Events table. A sent event. The turn that delivers it moves it to the wait's row."""

    inbox: str
    slot: str
    number: int
    name: str
    sent_at: Millis
    writer: str
    value: Payload | None = None
    error: Payload | None = None
    event_id: str | None = None
    series: int = 0  # its workflow's, when it was sent
    start: Payload | None = None  # from `send_or_start`: what to start if it is left unread
    answers: str | None = None  # the one wait that may take it, as `inbox.identity_of` has it


class EventToken(NamedTuple):
    """Events table. An event id that was handed out; `number` is set once it has been sent."""

    inbox: str
    slot: str
    workflow_id: str
    name: str
    number: int | None = None
    series: int = 0  # its workflow's: a later run of the id does not honour it


class DedupKey(NamedTuple):
    """Events table. A `send_event` key that has been used. Kept until the workflow is deleted."""

    inbox: str
    slot: str


class ForkKey(NamedTuple):
    """Events table. A `fork` key that has been used. Kept until the original is deleted."""

    inbox: str
    slot: str
    fork_id: str
    from_step: str  # as JSON


class RewindRecord(NamedTuple):
    """Events table. How a workflow stood before a rewind. Kept until the workflow is deleted."""

    inbox: str
    slot: str
    generation: int
    state: str
    action: str
    rewound_at: Millis
    finished_at: Millis | None = None
    error: Payload | None = None
    step_name: str | None = None
    choices: Payload | None = None  # the operator's, as a JSON object with `HistoryEntry`'s names


class FinishOutbox(NamedTuple):
    """Config table. What a finish still owes. Written with it, deleted by `complete`."""

    scope: str
    slot: str
    due_at: Millis
    workflow_id: str
    name: str
    run: str
    generation: int
    state: str
    finished_at: Millis
    finishes: int = 0
    graceful: bool = False
    has_children: bool = False
    error_type: str | None = None
    error_step: int | None = None
    parent_id: str | None = None
    parent_run: str | None = None
    parent_step: int = 0
    outcome: Payload | None = None  # a copy for the parent, which outlives a cleanup

    def as_failure(self, error: Payload) -> "FinishOutbox":
        return self._replace(state=State.FAILED, outcome=error)


class RetiredRun(NamedTuple):
    """Config table. A journal that continue_as_new left behind, until `complete` deletes it."""

    scope: str
    slot: str
    due_at: Millis
    run: str
    issued: int = 0
    has_children: bool = False
    hook_id: str | None = None  # its steps stay while this `on_complete` waits for their attempts


class PendingUpload(NamedTuple):
    """Config table. An S3 object whose row may not have been written. Deleted once it is known."""

    scope: str
    slot: str
    due_at: Millis
    owner: str
    workflow_id: str


class PoolSettings(NamedTuple):
    """Config table. What `configure` set, and how far the pool's queue is known to have drained."""

    scope: str
    slot: str
    max_parallelism: int | None = None
    was_reset: bool = False  # the limit is the code's again, and the trigger may not be yet
    limit_before_pause: int | None = None  # `max_parallelism` before it was set to 0
    log_level: str | None = None
    marker_sent_at: Millis = 0  # when the latest `QueueProbe` was sent
    drained_to: Millis = 0  # all that was queued before this has come out
    paused_until: Millis = 0  # set by a step's `RetryAfter`
    revision: int = 0  # raised by each `configure`


class Limiter(NamedTuple):
    """Config table. The leases on one limit. Deleted when nobody holds or awaits one."""

    scope: str
    slot: str
    pool: str
    version: str = ""
    holds: str = "{}"  # the leases, as JSON: holder -> [until, count]
    waiting: int = 0
    served: str = ""  # the key that went last, so that keys take turns
    first: str = ""  # the `slot` of a waiter whose turn it is, but whose cost does not fit yet
    alarm_at: Millis = 0
    due_at: Millis | None = None


class Waiter(NamedTuple):
    """Config table. A step in a limiter's wait queue. Deleted by the write that lets it in."""

    scope: str
    slot: str
    run: str
    number: int
    limit_key: str = ""
    cost: int = 1
