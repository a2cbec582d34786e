"""Every message on a queue. Each holds only ids and is a hint: losing one changes no result."""

import json
from typing import NamedTuple, TypeAlias

from perdure.model import formats, keys
from perdure.model.clock import MINUTE, Millis

MAX_DELAY = 15 * MINUTE  # the longest that SQS delays a message
# What is further off than MAX_DELAY is picked up by the sweeper this long before its time.
LOOK_AHEAD = MAX_DELAY - MINUTE


class Wake(NamedTuple):
    """Replay queue: take a turn. `step` has an outcome, or the alarm set for `alarm` rang."""

    workflow_id: str
    step: int | None = None
    alarm: Millis | None = None


class Work(NamedTuple):
    """A pool's queue: claim and run a step.

    `called` is set when the step comes from a limiter's wait queue: to its `limit_key`, or "".
    """

    pool: str
    run: str
    number: int
    called: str | None = None


class QueueProbe(NamedTuple):
    """A pool's queue: finds out when all that was queued before `sent_at` has come out.

    One that is sent round again has the `backlog` that it last saw, and counts its `laps`.
    """

    pool: str
    sent_at: Millis
    backlog: int | None = None
    laps: int | None = None


class Alarm(NamedTuple):
    """Completion queue: wake a workflow at `at`. SQS delays whole seconds; the handler the rest."""

    workflow_id: str
    at: Millis


class OutboxTask(NamedTuple):
    """Completion queue: do what the row with this key in the config table still owes."""

    scope: str
    slot: str


class Purge(NamedTuple):
    """Completion queue: go on deleting a workflow."""

    workflow_id: str


class Sweep(NamedTuple):
    """Completion queue: go on sweeping one shard of a due index, past the key `after` (JSON)."""

    table: str
    shard: str
    until: Millis
    after: str
    since: Millis | None = None  # if set, rows that were due before this are left out


Message: TypeAlias = Wake | Work | QueueProbe | Alarm | OutboxTask | Purge | Sweep

_KINDS: dict[str, type[Message]] = {
    keys.WAKE: Wake,
    keys.WORK: Work,
    keys.QUEUE_PROBE: QueueProbe,
    keys.ALARM: Alarm,
    keys.OUTBOX_TASK: OutboxTask,
    keys.PURGE: Purge,
    keys.SWEEP: Sweep,
}
_KIND_OF = {message: kind for kind, message in _KINDS.items()}


class Delayed(NamedTuple):
    message: Message
    delay: Millis


class UnreadableMessage(Exception):
    """The body is not a message of this release. It is left for the dead-letter queue."""


def encode(message: Message) -> str:
    fields = {name: value for name, value in message._asdict().items() if value is not None}
    # A worker of format 1 would claim the step, and only then find that it cannot read it.
    version = formats.FORMAT if isinstance(message, Work) else 1
    body = {"format": version, "kind": _KIND_OF[type(message)], **fields}
    return json.dumps(body, separators=(",", ":"))


def decode(body: str) -> Message:
    try:
        fields = json.loads(body)
        if (version := fields.pop("format")) not in formats.READABLE:
            raise ValueError(f"format {version!r}")
        kind = _KINDS[fields.pop("kind")]
        for name, value in fields.items():
            if isinstance(value, bool) or not isinstance(value, kind.__annotations__[name]):
                raise TypeError(f"field {name}")
        return kind(**fields)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UnreadableMessage(f"Not a Perdure message: {error!r:.200}") from error
