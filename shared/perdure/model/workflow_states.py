"""The protocol's rules, a workflow's phases, and every move between them.

DynamoDB is the truth. A message is only a hint to look there, and is sent after the write that it
tells of. Any process may die or stall at any point, so each write says what must still hold: its
fence. Ten rules make that safe. `make guards` removes each in turn, and shows a run that fails.

1. A turn commits only on the run, generation and turn that it read.
2. Whatever wakes a workflow makes it due, and a turn that missed the wake leaves it due.
3. After its claim, a worker starts a step only if the workflow still runs that generation.
4. The counts on the workflow's row are trusted: a journal that reads short is read again.
5. A parent's step takes an outcome only from the child, and the finish, that it awaits.
6. Events are numbered by the workflow's row, and each goes to one open wait, in order.
7. What a finish still owes is fenced by its generation, so it cannot undo a resume.
8. Each batch of a rewind is fenced, so one that comes late cannot touch the new generation.
9. A deletion marks the workflow first, for good, and removes its row last.
10. No wake is swallowed: each has its own deduplication id, and a lost commit is tried again.

A function here returns an `Update`, which holds its own fence, or else the new row. A turn passes
its row through several of the second kind, and `commit_turn` then fences the whole difference.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from perdure.model.clock import MINUTE, Millis
from perdure.model.due_times import LONGEST_CHECK_GAP, AlarmPlan, earliest
from perdure.model.records import ACTIVE, DELETING, DRAFT, Payload, State, Workflow
from perdure.model.state_machine import StateMachine
from perdure.model.writes import Update, difference

# A fork that is still a draft after this long has lost its maker, and is deleted.
_DRAFT_LIFE = 20 * MINUTE


class Phase(Enum):
    DRAFT = auto()  # a fork that is still being copied; users do not see it
    CREATED = auto()  # with `create_only`: it waits for `begin`
    STARTING = auto()  # its code has yet to run, perhaps because it has a start time
    RUNNING = auto()
    BLOCKED = auto()  # the deployed code does not match its journal
    REWINDING = auto()  # a resume or a restart is changing its journal; no code runs
    COMPLETED = auto()
    FAILED = auto()
    CANCELED = auto()
    DELETING = auto()  # users do not see it, and it never comes back


def phase(workflow: Workflow) -> Phase:
    if workflow.state != State.RUNNING:
        return Phase[workflow.state.upper()]
    if workflow.rewinding:
        return Phase.REWINDING
    return Phase.STARTING if workflow.began_at is None else Phase.RUNNING


IN_TURNS = {Phase.STARTING, Phase.RUNNING, Phase.BLOCKED}  # those in which a turn runs its code
UNFINISHED = IN_TURNS | {Phase.CREATED, Phase.REWINDING}
FINISHED = {Phase.COMPLETED, Phase.FAILED, Phase.CANCELED}

MACHINE = StateMachine(
    phase, {Phase.STARTING}, groups={"Unfinished": UNFINISHED, "Finished": FINISHED}
)
transition = MACHINE.transition


def generation_fence(workflow: Workflow) -> dict[str, Any]:
    """Holds until the workflow is canceled, rewound, continued as new or deleted."""
    return {"run": workflow.run, "generation": workflow.generation}


def state_fence(workflow: Workflow) -> dict[str, Any]:
    """As `generation_fence`, and only until it blocks or finishes."""
    return {**generation_fence(workflow), "state": workflow.state}


def turn_fence(workflow: Workflow) -> dict[str, Any]:
    """As `generation_fence`, and only until the next turn commits."""
    return {**generation_fence(workflow), "turn": workflow.turn}


def inbox_fence(workflow: Workflow) -> dict[str, Any]:
    """Holds for as long as the workflow takes events."""
    return {"inbox": workflow.inbox, "series": workflow.series, "state": ACTIVE | {State.CREATED}}


def timeout_from(workflow: Workflow, now: Millis) -> Millis | None:
    """Its `timeout_at`, if it is started or rewound now."""
    return workflow.timeout and max(now, workflow.start_at) + workflow.timeout


# Before the code runs.


def new(id: str, name: str, run: str, inbox: str, origin: str, birth: str, now: Millis) -> Workflow:
    return Workflow(id, name, State.RUNNING, run, inbox, origin, birth, created_at=now, due_at=now)


@transition({Phase.STARTING}, to={Phase.CREATED})
def create_only(workflow: Workflow) -> Workflow:
    return workflow._replace(state=State.CREATED, due_at=None, timeout_at=None)


@transition({Phase.CREATED}, to={Phase.STARTING})
def begin(workflow: Workflow, now: Millis) -> Update:
    changes = {"state": State.RUNNING, "due_at": now, "timeout_at": timeout_from(workflow, now)}
    return Update(workflow, changes, expect=state_fence(workflow))


@transition({Phase.CREATED})
def ignore_wake(workflow: Workflow) -> Update:
    """An event has come early. It stays in the inbox, and nothing is due until `begin`."""
    expect = {"inbox": workflow.inbox, "state": State.CREATED}
    return Update(workflow, {"due_at": None}, expect=expect)


@transition({Phase.STARTING}, to={Phase.DRAFT})
def draft_fork(workflow: Workflow) -> Workflow:
    return workflow._replace(state=DRAFT, due_at=workflow.created_at + _DRAFT_LIFE)


@transition({Phase.DRAFT}, to={Phase.STARTING, Phase.RUNNING})
def publish_fork(draft: Workflow, original: Workflow) -> Workflow:
    """The copy is whole, so the fork stands where the rewound original does."""
    counts = ("began_at", "steps", "issued", "frontier", "logged", "tail")
    copied = {name: getattr(original, name) for name in (*counts, *_TIMEOUT)}
    return draft._replace(state=State.RUNNING, due_at=draft.created_at, **copied)


# Wakes. Each makes the workflow due and raises `wakes`, which a turn under way will notice.


def _wake(workflow: Workflow, now: Millis, flags: dict[str, Any], **counts: int) -> Update:
    changes = {**flags, "due_at": now}
    return Update(workflow, changes, {"wakes": 1, **counts}, state_fence(workflow))


@transition(UNFINISHED)
def receive_events(workflow: Workflow, counts: dict[str, int], now: Millis) -> Update:
    """The events have taken the next numbers, so no other sender may have."""
    expect = {**inbox_fence(workflow), "events_sent": workflow.events_sent}
    return _wake(workflow, now, {}, **counts)._replace(expect=expect)


@transition(UNFINISHED - {Phase.CREATED})
def receive_answer(workflow: Workflow, now: Millis) -> Update:
    """A child's outcome is recorded on its step, in the same transaction."""
    return _wake(workflow, now, {}, answers=1)


@transition({Phase.RUNNING, Phase.REWINDING})
def request_cancel(workflow: Workflow, now: Millis) -> Update:
    """A graceful cancel: the next turn raises `CancelledError` in the code."""
    flags = {"cancel_requested": True, "events_at_cancel": workflow.events_sent}
    return _wake(workflow, now, flags)


@transition({Phase.RUNNING, Phase.REWINDING})
def orphan(workflow: Workflow, now: Millis) -> Update:
    """Its parent's journal is going: it is canceled gracefully, and deleted once it finishes."""
    # A new turn number, since a turn that is under way would finish it with no retention.
    return _wake(workflow, now, {"cancel_requested": True, "retention": 0}, turn=1)


# Within a turn.


@transition(IN_TURNS, to={Phase.RUNNING})
def run_code(workflow: Workflow, now: Millis) -> Workflow:
    """The code has run and matched its journal, which also ends a block."""
    return workflow._replace(state=State.RUNNING, error=None, began_at=workflow.began_at or now)


@transition({Phase.STARTING, Phase.RUNNING})
def wait(workflow: Workflow, alarm: AlarmPlan, check_at: Millis | None = None) -> Workflow:
    """Nothing is left to do until its next timer, or the next check for lost steps."""
    due_at = earliest([check_at, alarm.due_at])
    return workflow._replace(patrol_at=check_at, alarm_at=alarm.alarm_at, due_at=due_at)


@transition({Phase.RUNNING})
def stay_due(workflow: Workflow, now: Millis, check_at: Millis | None) -> Workflow:
    """The turn needs another commit. Should it die first, the sweeper wakes the workflow."""
    due_at = workflow.due_at if 0 < (workflow.due_at or 0) <= now else now
    return workflow._replace(patrol_at=check_at, due_at=due_at)


@transition({Phase.RUNNING})
def adopt_child(workflow: Workflow, answers: int) -> Update:
    """After a rewind, a step awaits its child again. `answers` is 1 if it has the outcome now."""
    counts = {"answers": answers, "turn": int(not workflow.has_children)}  # no rival may miss it
    return Update(workflow, {"has_children": True}, counts, turn_fence(workflow))


@transition(IN_TURNS, to={Phase.BLOCKED})
def block(workflow: Workflow, error: Payload, release_stamp: int) -> Workflow:
    """It waits for another release, not for a time: see `due_times.release_stamp`."""
    return workflow._replace(state=State.BLOCKED, error=error, due_at=release_stamp)


@transition({Phase.RUNNING}, to={Phase.STARTING})
def continue_as_new(workflow: Workflow, run: str, now: Millis) -> Workflow:
    journal = ("began_at", "steps", "issued", "frontier", "logged", "tail", "has_children")
    return _reset(workflow, *journal, *_OPEN_WORK)._replace(run=run, due_at=now)


def commit_turn(before: Workflow, after: Workflow, writer: str) -> Update:
    """Write what a turn has made of the row, unless another turn or a wake has come since."""
    changes = difference(before, after._replace(turn=before.turn + 1, writer=writer))
    if after.run != before.run:
        changes["answers"] = 0  # one may have come since the read
    fence = {**turn_fence(before), "cancel_requested": before.cancel_requested}
    if after.state in (State.COMPLETED, State.CANCELED):  # a start event must get the next run
        fence["starts_sent"] = before.starts_sent
    return Update(before, changes, expect={**fence, "wakes": before.wakes})


def despite_wake(commit: Update) -> Update:
    """The same commit, past a wake. The waker's `due_at` stands, for the turn that it causes."""
    changes = {**commit.set, "due_at": commit.after.due_at}
    if commit.after.state in ACTIVE:
        del changes["due_at"]
    fence = {name: value for name, value in commit.expect.items() if name != "wakes"}
    return Update(commit.row, changes, expect=fence)


# The end.


def _finish(workflow: Workflow, state: State, now: Millis, **outcome: Any) -> Workflow:
    idle = _reset(workflow, "result", "error", "fatal", "patrol_at", "alarm_at")
    return idle._replace(state=state, finished_at=now, due_at=_expiry(workflow, now), **outcome)


def _expiry(workflow: Workflow, finished_at: Millis) -> Millis | None:
    return None if workflow.retention is None else finished_at + workflow.retention


@transition({Phase.RUNNING}, to={Phase.COMPLETED})
def complete(workflow: Workflow, result: Payload, now: Millis) -> Workflow:
    return _finish(workflow, State.COMPLETED, now, result=result)


@transition({Phase.COMPLETED})
def await_publication(workflow: Workflow, was_due: Millis | None, now: Millis) -> Workflow:
    """Its worker will publish the finish. Moving `due_at` would cost two index writes."""
    is_soon = was_due is not None and 0 < was_due <= now + LONGEST_CHECK_GAP
    return workflow._replace(unpublished=True, due_at=was_due if is_soon else now + MINUTE)


@transition({Phase.COMPLETED})
def clear_unpublished(workflow: Workflow) -> Update:
    """The finish is published, or else it gets its outbox row in the same transaction."""
    changes = {"unpublished": False, "due_at": _expiry(workflow, workflow.finished_at or 0)}
    return Update(workflow, changes, expect={**generation_fence(workflow), "unpublished": True})


@transition({Phase.RUNNING}, to={Phase.FAILED})
def fail(workflow: Workflow, error: Payload, fatal: Payload, now: Millis) -> Workflow:
    return _finish(workflow, State.FAILED, now, error=error, fatal=fatal)


@transition(UNFINISHED, to={Phase.CANCELED})
def cancel(workflow: Workflow, now: Millis) -> Workflow:
    """The new generation is what stops its steps: none of their rows is written."""
    return _finish(workflow, State.CANCELED, now, generation=workflow.generation + 1)


def commit_cancel(before: Workflow, after: Workflow, graceful: bool) -> Update:
    """Write a cancel from outside any turn. It does not wait for the turns to pause."""
    racing = {"due_at": after.due_at, "patrol_at": None, "alarm_at": None}  # a turn may set these
    relied_on = ["has_children", "retention", *(["began_at"] if graceful else [])]
    expect = {**state_fence(before), **{name: getattr(before, name) for name in relied_on}}
    return Update(before, {**difference(before, after), **racing}, expect=expect)


@transition({Phase.COMPLETED, Phase.CANCELED}, to={Phase.STARTING, Phase.CREATED})
def replace(ended: Workflow, new: Workflow) -> Workflow:
    """A new run takes the id, with its inbox. Each finish of an id has its own generation."""
    kept = {name: getattr(ended, name) for name in _OF_THE_ID}
    return new._replace(**kept, series=ended.series + 1, generation=ended.generation + 1)


def commit_replacement(ended: Workflow, new: Workflow) -> Update:
    changes = {**difference(ended, new), "due_at": new.due_at, "turn": ended.turn + 1}
    return Update(ended, changes, expect={**turn_fence(ended), "state": ended.state})


@transition(UNFINISHED | FINISHED | {Phase.DRAFT}, to={Phase.DELETING})
def mark_deleting(workflow: Workflow, retry_at: Millis, expired: bool = False) -> Update:
    """The row stays due, so a deletion that dies is taken up again at `retry_at`."""
    changes = {"state": DELETING, "generation": workflow.generation + 1, "expired": expired}
    return Update(workflow, {**changes, "due_at": retry_at}, expect=state_fence(workflow))


# Rewinds.


@transition(FINISHED | {Phase.BLOCKED}, to={Phase.REWINDING})
def rewind(workflow: Workflow, now: Millis, **journal: Any) -> Update:
    """Start a resume or a restart. `journal` holds the counts of the journal as it is cut."""
    ending = ("cancel_requested", "finished_at", "result", "error", "fatal", "unwanted")
    after = _reset(workflow, *ending, *_OPEN_WORK, "alarm_at")._replace(
        state=State.RUNNING,
        rewinding=True,
        generation=workflow.generation + 1,
        turn=workflow.turn + 1,
        finishes=workflow.finishes + (workflow.finished_at is not None),
        timeout_at=timeout_from(workflow, now),
        **journal,
    )
    # A child's answer, a cancel request or any other wake may have set these since the read.
    racing = {"answers": 0, "cancel_requested": False, "due_at": now}
    return Update(workflow, {**difference(workflow, after), **racing}, expect=turn_fence(workflow))


@transition({Phase.REWINDING}, to={Phase.STARTING, Phase.RUNNING})
def finish_rewind(workflow: Workflow) -> Update:
    return _plan_carried_out(workflow)


@transition({Phase.CANCELED})
def finish_canceled_rewind(workflow: Workflow) -> Update:
    """A cancel came in the middle of a rewind, which the next rewind has to finish first."""
    return _plan_carried_out(workflow)


def _plan_carried_out(workflow: Workflow) -> Update:
    changes = {"rewinding": False, "turn": workflow.turn + 1}
    return Update(workflow, changes, expect=turn_fence(workflow))


_OPEN_WORK = ("open_steps", "oldest_open", "waits_by_name", "answers", "patrol_at")
_TIMEOUT = ("timeout", "timeout_at", "timed_out")
_OF_THE_ID = (
    *("inbox", "events_sent", "events_taken", "starts_sent", "starts_taken", "inline_only"),
    *("turn", "writer", "wakes", "stream_cuts", "stream_cut"),
)


def _reset(workflow: Workflow, *fields: str) -> Workflow:
    return workflow._replace(**{name: Workflow._field_defaults[name] for name in fields})
