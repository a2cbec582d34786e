"""A workflow, its input and its steps, as they are stored. Each says who writes and who deletes it.

The field names are the attribute names in DynamoDB, and a field at its default is left out, so
neither a name nor a default may ever change. A `Payload` is a packed value or a pointer to one.
"""

from enum import StrEnum
from typing import NamedTuple, TypeAlias

from perdure.model.clock import SECOND, Millis
from perdure.model.keys import INPUT_NUMBER, PATCH_PREFIX
from perdure.model.policies import DEFAULT_TIMEOUT

Payload: TypeAlias = bytes


class State(StrEnum):
    CREATED = "created"
    RUNNING = "running"
    BLOCKED = "blocked"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELED = "canceled"


# Two more states that users never see: a fork still being copied, and a deletion under way.
DRAFT = "draft"
DELETING = "deleting"


class StepState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELED = "canceled"  # only shown, never stored: see Step.withdrawn


class StepKind(StrEnum):
    ACTION = "action"
    QUERY = "query"
    MUTATION = "mutation"
    SLEEP = "sleep"
    EVENT = "event"
    WORKFLOW = "workflow"
    MARKER = "marker"  # what ctx.patched, ctx.create_event and ctx.start_workflow leave


class Evidence(StrEnum):
    """Why a resume has kept a step that came after the failure."""

    INDEPENDENT = "independent"  # the code makes the call with the failure withheld
    SCOPE = "scope"  # it is in another scope than the failure
    ROUND = "round"  # it is in another round of a loop
    LIKELY_ROUND = "likely"  # by its site alone, so its call is looked at again when it comes
    OPERATOR = "operator"  # who has said to keep it
    ANY_ARGS = "any_args"  # and that, when its arguments were in question


FINISHED = frozenset({State.COMPLETED, State.FAILED, State.CANCELED})
ACTIVE = frozenset({State.RUNNING, State.BLOCKED})
POOL_KINDS = frozenset({StepKind.ACTION, StepKind.QUERY, StepKind.MUTATION})

LEASE_GRACE = 30 * SECOND


class Workflow(NamedTuple):
    """Workflows table. Written by turns and operations, and deleted last of all. Under 1 KB."""

    id: str
    name: str
    state: str
    run: str  # keys the journal; new at each creation and continue_as_new
    inbox: str  # keys events and history; new at each creation
    origin: str  # a hash of the name and first arguments, which makes `start` idempotent
    birth: str  # the sort key of listings
    created_at: Millis
    generation: int = 0  # raised by a cancel, a rewind or a deletion
    turn: int = 0  # raised by each commit
    writer: str = ""  # tells the author of a commit that raised whether it happened
    start_at: Millis = 0
    began_at: Millis | None = None  # ctx.now() before any outcome; unset until code has run
    steps: int = 0  # the next step's number
    issued: int = 0  # calls that have a row
    # The last outcome may have led to calls with no row yet. A `ctx.patched` there counts as new.
    frontier: bool = False
    logged: int = 0  # entries in the order log
    tail: bytes = b""  # those that fill no page yet
    open_steps: int = 0  # pool steps that the code still awaits
    oldest_open: int = 0  # no step below this number is awaited
    waits_by_name: bool = False  # it awaits events, and none by id, so a sender need not check
    has_children: bool = False
    events_sent: int = 0
    events_taken: int = 0
    starts_sent: int = 0  # those of the events that came by `send_or_start`
    starts_taken: int = 0
    series: int = 0  # how many runs have had this id before: see `model.succession`
    answers: int = 0  # children's results recorded in this generation
    wakes: int = 0  # raised by whatever gives it something new to do
    # When the sweeper wakes it. Below 0, it is blocked, and the sweeper compares releases instead.
    due_at: Millis | None = None
    patrol_at: Millis | None = None  # when a turn next looks for lost steps
    alarm_at: Millis | None = None  # the time that a delayed message has been sent for
    tries: int = 0  # overdue turns that were begun since the last commit: see `model.tries`
    tried_at: Millis = 0
    cancel_requested: bool = False
    events_at_cancel: int = 0  # `events_sent` when it was last asked to cancel
    timeout: Millis | None = None
    timeout_at: Millis | None = None
    timed_out: bool = False  # the last cancel that its code was given came from its timeout
    rewinding: bool = False
    finishes: int = 0  # how often it has been rewound after finishing
    finished_at: Millis | None = None
    result: Payload | None = None
    error: Payload | None = None
    fatal: Payload | None = None  # the numbers of the steps that the error leads to
    unwanted: Payload | None = None  # the numbers of the children withdrawn as it failed
    custom_status: Payload | None = None
    custom_digest: bytes | None = None  # tells whether it has changed, with no read of S3
    stream_cuts: int = 0  # attempts whose last chunks could not be stored
    stream_cut: str | None = None  # the latest of them, as a `StreamCut`
    unpublished: bool = False  # its worker has yet to publish the finish, which has no outbox row
    inline_only: bool = False  # S3 has no object of it that only a listing would find
    retention: Millis | None = None
    expired: bool = False  # its deletion was not forced, so its children may clean up first
    parent_id: str | None = None
    parent_run: str | None = None
    parent_step: int = 0
    resumed_at: int | None = None  # outcomes past which random values may be another call's
    traceparent: str | None = None  # the span that its attempts are under: see `sdk.tracing`
    hook_of: str | None = None  # set on the hidden workflow that runs another's on_complete

    @property
    def visible(self) -> bool:
        return self.state not in (DRAFT, DELETING)


class RunInput(NamedTuple):
    """Steps table. What a run was started with, kept off the row that every turn rewrites."""

    run: str
    args: Payload
    seeds: str  # JSON pairs: after this many calls, randomness starts from this seed
    context: Payload | None = None
    on_complete: str | None = None
    on_complete_states: str | None = None  # joined by commas; unset for every outcome
    tags: str | None = None  # a JSON object
    tag_shard: int = 0
    retry: str | None = None
    pool: str | None = None
    limit_key: str | None = None
    depth: int = 0
    root_run: str | None = None  # the run whose `descendants` counts this one's children
    descendants: int = 0
    continuations: int = 0
    starts_mark: int = 0  # `succession.mark` as the run was created
    lineage: str | None = None  # JSON pairs of id and inbox: a fork's, then its originals'
    strict: bool = False  # its code may not call a step's function without `ctx.run`
    number: int = INPUT_NUMBER


COPIED = -1  # the generation of the steps that a fork has from its original


class Step(NamedTuple):
    """Steps table. Created by a turn, run by a worker, deleted by a rewind or with its workflow."""

    run: str
    number: int
    workflow_id: str
    kind: str
    name: str
    state: str
    args: Payload
    created_at: Millis
    # Which call of the code this is. A rewind unsets it, which makes the step reusable: the same
    # call can take it again, outcome and all. Numbers themselves never move.
    ordinal: int | None = None
    position: int = 0  # outcomes that the code had seen at the call; if reusable, at the cut
    follows: int | None = None  # the call before it in its task, unless that is `number - 1`
    task: str = ""  # which task made the call, if not the one that made `follows`
    site: int = 0  # a checksum of the lines that made the call. It is a hint, and never a mismatch.
    origin: int = 0  # the same, of the lines that started its task
    scope: str = ""  # the path of its `ctx.scope`
    scope_index: int = 0  # which call of that scope it is
    times: tuple[int, ...] = ()  # what `ctx.now()` gave in that scope, before the call
    salt: tuple[int, ...] = ()  # set if the random values before the call were new to a resume
    reseeds: int = 0  # from its outcome on, its scopes' random values are salted with this
    evidence: str | None = None  # an `Evidence`
    is_rerun: bool = False  # a resume has reset it, and the code has yet to reopen it
    digest: bytes | None = None  # of arguments too long to compare as stored
    handling: tuple[int, ...] = ()  # steps whose exceptions were being handled at the call
    born: int = 0  # the generation that created it: part of the idempotency key
    generation: int = 0  # the only generation that may start it
    revision: int = 0  # raised by every write but those of progress and of an offered slot
    withdrawn: int | None = None  # the position at which the code stopped awaiting it
    function: str | None = None  # its registered name, where the call gave the step another
    pool: str | None = None
    limit_key: str | None = None
    cost: int = 1  # what each attempt counts against its pool's rate
    retry: str | None = None
    timeout: Millis = DEFAULT_TIMEOUT
    hook: bool = False  # its argument is a Completion
    not_before: Millis = 0
    sent_at: Millis | None = None  # when its message is due out of the queue; unset if none is
    held_by: str | None = None  # the limiter in whose wait queue it is
    attempts: int = 0
    rounds: int = 0  # of a poll
    token: str | None = None
    claimed_at: Millis = 0
    started_at: Millis | None = None
    completed_at: Millis | None = None
    progress: Payload | None = None
    result: Payload | None = None
    error: Payload | None = None  # also the last attempt's, while a retry is pending
    deadline: Millis | None = None
    event_id: str | None = None
    event_number: int | None = None
    accepted: bool = False  # its event had the right type, so no replay validates it again
    refused: bool = False  # its event had the wrong type. Only views read this.
    child_id: str | None = None
    child_finishes: int = 0
    force: bool = False  # resume its child even if that is unsafe
    # For a redelivery: in which order, and when, the code saw this outcome before a rewind.
    echo_rank: int | None = None
    echo_at: Millis = 0

    @property
    def finished(self) -> bool:
        return self.state in (StepState.COMPLETED, StepState.FAILED)

    @property
    def place(self) -> tuple[int, str]:
        return self.number - 1 if self.follows is None else self.follows, self.task

    def placed(self, follows: int, task: str) -> "Step":
        return self._replace(follows=None if follows == self.number - 1 else follows, task=task)

    @property
    def is_patch(self) -> bool:
        return self.kind == StepKind.MARKER and self.name.startswith(PATCH_PREFIX)

    @property
    def may_have_acted(self) -> bool:
        if self.kind == StepKind.EVENT:
            return self.event_number is not None
        return self.started_at is not None and self.kind != StepKind.SLEEP and not self.is_patch

    @property
    def takes_new_args(self) -> bool:
        return self.is_rerun and self.kind != StepKind.WORKFLOW  # a child has its own journal

    @property
    def is_kept_by_operator(self) -> bool:
        return self.evidence in (Evidence.OPERATOR, Evidence.ANY_ARGS)

    @property
    def lease_until(self) -> Millis:
        return self.claimed_at + self.timeout + LEASE_GRACE

    @property
    def idempotency_key(self) -> str:
        return f"{self.run}-{self.number}-{self.born}-{self.rounds}"
