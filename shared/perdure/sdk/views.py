"""What clients get back. The same classes define the JSON of the invoke function and HTTP API.

A `Value` is tagged JSON on the wire, and plain Python data in a client: no class is needed to read
one, so a dataclass or model is a dict here. `Handle.result()` gives the typed value.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator

from perdure.errors import ErrorInfo
from perdure.model.records import State, StepKind, StepState
from perdure.values.tagged import untag

T = TypeVar("T")
Value = Annotated[Any, AfterValidator(untag)]

NEXT_TURN = "its next turn"  # the `waiting_for` of a workflow that is due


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


@dataclass(frozen=True)
class Status:
    """`waiting_for` says in words why an unfinished workflow is not finished."""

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


@dataclass(frozen=True)
class Outcome:
    """What `Handle.result()` polls for. `result` stays tagged, for the annotation to decode."""

    name: str
    state: State
    result: Any
    error: ErrorInfo | None


@dataclass(frozen=True)
class Page(Generic[T]):
    """Pass `cursor` back for the next page. It is None at the end."""

    items: list[T]
    cursor: str | None

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)


@dataclass(frozen=True)
class Started:
    id: str


@dataclass(frozen=True)
class ResumePlan:
    keep: list[int]
    rerun: list[int]
    discard: list[int]


@dataclass(frozen=True)
class HistoryEntry:
    """How a workflow stood when it was resumed or restarted, as `action` says."""

    generation: int
    state: State
    error: ErrorInfo | None
    step_name: str | None
    finished_at: datetime | None
    action: str
    rewound_at: datetime


@dataclass(frozen=True)
class Completion:
    """What `on_complete` is given. `result` has the type that the workflow declares."""

    workflow_id: str
    state: State
    result: Any = None
    error: ErrorInfo | None = None
    context: Any = None
    workflow: str = ""
    generation: int = 0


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
    """The counts are SQS's estimates, of messages: steps in line at a limit hold none."""

    name: str
    max_parallelism: int
    declared_parallelism: int
    max_per_key: int | None
    rate: tuple[int, float] | None
    log_level: str | None
    queued: int
    running: int
    delayed: int


@dataclass(frozen=True)
class FunctionInfo:
    name: str
    kind: StepKind
    parameters: list[str]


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
