"""Every name that is part of a stored key or message. Deployments hold them, so none may change.

Some are older words for a class that has since been renamed: a `letter#` row is a `BufferedEvent`.
"""

from __future__ import annotations

# The workflows table: the id of the hidden workflow that runs another's `on_complete`.
HOOK_PREFIX = "on_complete:"

# The steps table. Numbers from 0 are steps, and a run's other rows are below them.
LAST_NUMBER = 2**31 - 1
INPUT_NUMBER = -1
PLAN_NUMBER = -2
FIRST_PAGE_NUMBER = -10
PATCH_PREFIX = "patched:"  # of the name of the step that `ctx.patched` leaves

# The events table: the start of each kind of row's `slot`.
EVENT_PREFIX = "letter#"
TOKEN_PREFIX = "id#"
DEDUP_PREFIX = "key#"
FORK_PREFIX = "fork#"
REWIND_PREFIX = "setback#"
BATCH_PREFIX = "stream#batch#"
ATTEMPT_PREFIX = "stream#attempt#"

# The config table: the start of each kind of row's `scope`.
POOLS_SCOPE = "pools"
SCHEDULES_SCOPE = "schedules"
FINISH_SCOPE = "finish#"
RETIRED_SCOPE = "retired#"
UPLOAD_SCOPE = "spill#"
STREAM_SCOPE = "stream#"
LIMITER_SCOPE = "gate#"
TAG_SCOPE = "tag#"
ONLY_SLOT = "-"  # of a row that has its scope to itself
WAITER_PREFIX = "line#"  # of the `slot` of each step in a limiter's wait queue

# The kinds of limiter, in its scope and in the `held_by` of a step that waits for it.
LIMIT_ALL = "max_parallelism"
LIMIT_PER_KEY = "max_per_key"
LIMIT_RATE = "rate"

# S3.
PAYLOAD_PREFIX = "payloads/"

# The `kind` of each message.
WAKE = "Wake"
WORK = "Work"
QUEUE_PROBE = "Marker"
ALARM = "Alarm"
OUTBOX_TASK = "Chore"
PURGE = "Purge"
SWEEP = "Sweep"


def page_number(page: int) -> int:
    """The `number` of a page of the order log."""
    return FIRST_PAGE_NUMBER - page


def birth_key(time: int) -> str:
    """Sorts before the `birth` of every workflow created at `time` or later."""
    return f"{time:012x}"


def event_slot(number: int) -> str:
    return f"{EVENT_PREFIX}{number:015d}"


def rewind_slot(generation: int) -> str:
    return f"{REWIND_PREFIX}{generation:010d}"


def batch_slot(number: int) -> str:
    return f"{BATCH_PREFIX}{number:015d}"


def all_with(prefix: str) -> tuple[str, str]:
    """The range of slots that are this prefix and digits."""
    return prefix, f"{prefix}~"
