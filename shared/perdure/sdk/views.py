"""What clients get back. The same classes define the JSON of the invoke function and HTTP API.

A `Value` is tagged JSON on the wire, and plain Python data in a client: no class is needed to read
one, so a dataclass or model is a dict here. `Handle.result()` gives the typed value.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator

from perdure.errors import ErrorInfo
from perdure.model.records import State, StepKind, StepState
from perdure.values.tagged import untag

T = TypeVar("T")
Value = Annotated[Any, AfterValidator(untag)]
# A field's metadata: the JSON has the field only when it holds something.
OMIT_EMPTY = {"omit_empty": True}


class WaitReason(StrEnum):
    """Why a workflow or a step has not finished. Later releases may add reasons."""

    # Of a workflow.
    BEGIN = "begin"  # it was only created
    NEXT_TURN = "next_turn"  # it is due, and goes on by itself
    STEPS = "steps"  # each of `in_progress` has its own reason
    NOTHING_DURABLE = "nothing_durable"  # only a cancel can end it
    ANSWER = "answer"  # a resume has met a step in doubt, and needs `keep` or `rerun`
    # Of either.
    START_TIME = "start_time"
    DEPLOY = "deploy"  # of code that matches the workflow's journal, or that has the step
    # Of a step.
    CHILD = "child"
    TIMER = "timer"
    EVENT = "event"
    ATTEMPT = "attempt"  # one is running
    RETRY = "retry"
    POLL = "poll"  # its next round
    WORKER = "worker"  # it is ready, and belongs to no pool
    POOL_PAUSED = "pool_paused"
    POOL_SLOT = "pool_slot"
    KEY_LIMIT = "key_limit"  # the pool's `max_per_key`
    RATE_LIMIT = "rate_limit"  # the pool's `rate`

    UNKNOWN = "unknown"  # never sent: it stands for a reason that is newer than this client

    @classmethod
    def _missing_(cls, value: object) -> WaitReason | None:
        return cls.UNKNOWN if isinstance(value, str) else None


@dataclass(frozen=True)
class StepInfo:
    """`started_at` is of the latest attempt; `error` is the last attempt's while one is to come."""

    number: int
    name: str
    kind: StepKind
    state: StepState
    args: Value
    result: Value
    error: ErrorInfo | None
    attempts: int
    created_at: datetime
    started_at: datetime | None
    completed_at: datetime | None
    event_id: str | None
    child_id: str | None
    pool: str | None
    waiting_for: str | None
    until: datetime | None
    progress: Value
    reason: WaitReason | None = None
    # Values that could not be read, and so are None here: the field's name, and the cause.
    unreadable: dict[str, str] = field(default_factory=dict, metadata=OMIT_EMPTY)


@dataclass(frozen=True)
class Status:
    """`waiting_for` says in words why an unfinished workflow is not finished.

    `reason` says the same to a program. A deployment older than that field leaves it out.
    """

    id: str
    name: str
    state: State
    args: Value
    context: Value
    result: Value
    error: ErrorInfo | None
    generation: int
    in_progress: list[StepInfo]
    waiting_for: str | None
    steps: int
    created_at: datetime
    finished_at: datetime | None
    parent_id: str | None
    reason: WaitReason | None = None
    unreadable: dict[str, str] = field(default_factory=dict, metadata=OMIT_EMPTY)  # as a step's
    custom_status: Value = None  # what the code last gave `ctx.set_custom_status`
    unread_events: int = 0  # sent to it, and taken by no wait
    timeout_at: datetime | None = None
    # It is unfinished, and a graceful cancel has been asked for, or begun by its timeout.
    cancel_requested: bool = field(default=False, metadata=OMIT_EMPTY)
    forked_from: str | None = field(default=None, metadata=OMIT_EMPTY)
    # If this is the hidden run of an `on_complete`: the workflow that it is for.
    on_complete_for: str | None = field(default=None, metadata=OMIT_EMPTY)
    completion_failures: list[CompletionFailure] = field(default_factory=list, metadata=OMIT_EMPTY)
    tags: dict[str, str] = field(default_factory=dict, metadata=OMIT_EMPTY)


@dataclass(frozen=True)
class Outcome:
    """What `Handle.result()` polls for. `result` stays tagged, for the annotation to decode.

    `notes` is for Python's client, to rebuild the result as it was.
    """

    name: str
    state: State
    result: Any
    error: ErrorInfo | None
    notes: Any = field(default=None, metadata=OMIT_EMPTY)


@dataclass(frozen=True)
class Page(Generic[T]):
    """Pass `cursor` back for the next page. It is None at the end."""

    items: list[T]
    cursor: str | None

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)


@dataclass(frozen=True)
class Chunk:
    """One value that a step streamed. Read on from it by passing its `cursor` as `after`.

    When a step's `attempt` changes, its output starts afresh. A chunk with `dropped` has no value:
    it stands for output that was over a limit, and says which.
    """

    cursor: str
    step: int
    attempt: int
    value: Value
    step_name: str
    dropped: str | None = field(default=None, metadata=OMIT_EMPTY)


@dataclass(frozen=True)
class StreamPage:
    """Pass `cursor` as `after` for what follows, at once if `has_more`.

    `finished` means that the workflow has finished, and that this page is the last.
    """

    chunks: list[Chunk]
    cursor: str | None
    has_more: bool
    finished: bool


@dataclass(frozen=True)
class Started:
    id: str


@dataclass(frozen=True)
class ChildPlan:
    """What a resume does to a descendant that it resumes in turn."""

    id: str
    name: str
    keep: list[int]
    rerun: list[int]
    discard: list[int]


@dataclass(frozen=True)
class ResumePlan:
    """Step numbers: those that stand, those that run, and those that are forgotten."""

    keep: list[int]
    rerun: list[int]
    discard: list[int]
    warnings: list[str] = field(default_factory=list, compare=False, metadata=OMIT_EMPTY)
    children: list[ChildPlan] = field(default_factory=list, compare=False, metadata=OMIT_EMPTY)


@dataclass(frozen=True)
class HistoryEntry:
    """How a workflow stood when it was resumed or restarted, as `action` says.

    The last four are the operator's choices. `results` are the steps that were given one.
    """

    generation: int
    state: State
    error: ErrorInfo | None
    step_name: str | None
    finished_at: datetime | None
    action: str
    rewound_at: datetime
    force: bool = False
    keep: list[int] = field(default_factory=list)
    rerun: list[int] = field(default_factory=list)
    results: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Completion:
    """What `on_complete` is given. `result` has the type that the workflow declares.

    `step_state` is for a step that was started on its own. A cancel does not stop an attempt that
    is running, so the run can be canceled, or time out, and the step completed, with its `result`.
    """

    workflow_id: str
    state: State
    result: Any = None
    error: ErrorInfo | None = None
    context: Any = None
    workflow: str = ""
    generation: int = 0
    step_state: StepState | None = field(default=None, compare=False)
    tags: dict[str, str] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class CompletionFailure:
    """An `on_complete` that failed. `resume(id)` runs it again, and `cleanup(id)` dismisses it."""

    id: str
    workflow_id: str
    on_complete: str
    error: ErrorInfo | None
    failed_at: datetime | None


@dataclass(frozen=True)
class Refusal:
    id: str
    type: str
    message: str


@dataclass(frozen=True)
class BulkResult:
    """`counts` has one key for those that were done, and one for each type of refusal.

    `refused` lists the first hundred refusals. `cursor` is set while there are more to go.
    """

    matched: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    refused: list[Refusal] = field(default_factory=list)
    cursor: str | None = None


@dataclass(frozen=True)
class PoolStatus:
    """The counts are SQS's estimates, of messages: a step in a limiter's wait queue has none.

    `paused_until` is set during a pause that a step's `RetryAfter` asked for. `rate_used` is how
    much of the rate is taken now, and `rate_waiting` how many steps are in its wait queue.
    """

    name: str
    max_parallelism: int
    declared_parallelism: int
    max_per_key: int | None
    rate: tuple[int, float] | None
    log_level: str | None
    queued: int
    running: int
    delayed: int
    paused_until: datetime | None = None
    rate_used: int = 0
    rate_waiting: int = 0
    # While the limit is 0: the one that `configure` had set before, if it had.
    limit_before_pause: int | None = field(default=None, metadata=OMIT_EMPTY)


@dataclass(frozen=True)
class ScheduleStatus:
    """`next_at` is null during a pause, and in the past while a tick is overdue.

    `skipped` counts the ticks since the last run started, for which that run had not finished.
    """

    name: str
    workflow: str
    cron: str
    timezone: str
    overlap: str
    paused: bool
    next_at: datetime | None
    last_run_id: str | None
    last_run_at: datetime | None
    skipped: int


@dataclass(frozen=True)
class FunctionInfo:
    name: str
    kind: StepKind
    parameters: list[str]


@dataclass(frozen=True)
class ParameterInfo:
    """`schema` is JSON Schema. For `*args` and `**kwargs`, it and `type` are of each member.

    `default` is given only if it is a number, a bool, None or a choice: text may be a secret.
    """

    name: str
    type: str
    schema: Value
    required: bool
    default: str | None


@dataclass(frozen=True)
class EventWait:
    """An open `wait_for_event`. `id` is for `send_event`'s `wait`, and `schema` is JSON Schema."""

    id: str
    step: int
    name: str
    created_at: datetime
    type: str
    schema: Value


@dataclass(frozen=True)
class Problem:
    """A workflow that would block under the code that it was checked against."""

    id: str
    name: str
    error: ErrorInfo


@dataclass(frozen=True)
class CheckReport:
    checked: int
    problems: list[Problem]

    @property
    def ok(self) -> bool:
        return not self.problems
