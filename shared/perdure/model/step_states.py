"""A step's phases, and every move between them. `workflow_states` has the rules that these serve.

Two marks leave the phase as it is. A step is *withdrawn* once the code no longer awaits it, and
*reusable* while a rewind has left it without a call. Either way its worker still reports to it.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from perdure.model.clock import Millis
from perdure.model.messages import MAX_DELAY, Delayed, Work
from perdure.model.policies import AFTER_FAULTS, ONCE, Retry
from perdure.model.records import ACTIVE, POOL_KINDS, Payload, Step, StepKind, StepState, Workflow
from perdure.model.state_machine import StateMachine
from perdure.model.writes import AtMost, Update, difference, key


class Phase(Enum):
    IDLE = auto()  # for a pool, with no message on its way: it is new, or not due for a long time
    QUEUED = auto()  # its message is in the pool's queue
    HELD = auto()  # in a limiter's wait queue
    CLAIMED = auto()  # a worker has it, until `lease_until`
    WAITING = auto()  # for no pool, but for a time, an event or a child
    COMPLETED = auto()
    FAILED = auto()


def phase(step: Step) -> Phase:
    if step.finished:
        return Phase[step.state.upper()]
    if step.kind not in POOL_KINDS:
        return Phase.WAITING
    if step.state == StepState.RUNNING:
        return Phase.CLAIMED
    if step.held_by is not None:
        return Phase.HELD
    return Phase.IDLE if step.sent_at is None else Phase.QUEUED


FRESH = {Phase.IDLE, Phase.WAITING}
SENT_OR_DEFERRED = {Phase.QUEUED, Phase.IDLE}
PENDING = {Phase.IDLE, Phase.QUEUED, Phase.HELD}
FINISHED = {Phase.COMPLETED, Phase.FAILED}
ANY = set(Phase)

MACHINE = StateMachine(phase, FRESH, groups={"Pending": PENDING, "Finished": FINISHED})
transition = MACHINE.transition


def rewrite(old: Step, new: Step, *, exclusive: bool = True) -> Update:
    """The write that makes `old` into `new`. If exclusive, only if nobody has written since."""
    changes = difference(old, new._replace(revision=old.revision))
    expect = {"born": old.born, "revision": old.revision} if exclusive else {}
    return Update(old, changes, add={"revision": 1}, expect=expect)


# On the way to a worker.


@transition(PENDING, to=SENT_OR_DEFERRED)
def queue(step: Step, now: Millis) -> Step:
    """It is owed a message, unless its time is further off than SQS can delay one."""
    sent_at = max(now, step.not_before) if step.not_before - now <= MAX_DELAY else None
    return step._replace(token=None, held_by=None, sent_at=sent_at)


def work_for(step: Step, now: Millis) -> list[Delayed]:
    """The message that the step is owed, if any."""
    if step.state != StepState.PENDING or step.sent_at is None or step.pool is None:
        return []
    return [Delayed(Work(step.pool, step.run, step.number), step.sent_at - now)]


@transition(PENDING, to={Phase.HELD})
def hold(step: Step, limit: str, until: Millis) -> Step:
    """Should its place in the wait queue be lost, step recovery resends it after `until`."""
    return step._replace(held_by=limit, sent_at=until)


def note_slot_offered(run: str, number: int, limit: str, now: Millis) -> Update:
    """A limiter keeps a slot for it and sends its message, which step recovery now watches."""
    expect = {"state": StepState.PENDING, "held_by": limit}
    return Update(key(Step, run, number), {"sent_at": now}, expect=expect)


# With a worker.


def _claim_fields(token: str, now: Millis) -> dict[str, Any]:
    running = {"state": StepState.RUNNING, "token": token, "claimed_at": now, "started_at": now}
    return {**running, "sent_at": None, "held_by": None}


@transition(PENDING, to={Phase.CLAIMED})
def claim(step: Step, token: str, now: Millis) -> Step:
    """The attempt is counted now, before its code starts, so a death cannot hide it."""
    return step._replace(**_claim_fields(token, now), attempts=step.attempts + 1)


def claim_unread(work: Work, token: str, now: Millis) -> Update:
    """`claim` as one write, with `is_claimable` as its condition. That saves reading the row."""
    pending = {"state": StepState.PENDING, "withdrawn": None}
    expect = {**pending, "pool": work.pool, "not_before": AtMost(now)}
    row = key(Step, work.run, work.number)
    return Update(row, _claim_fields(token, now), {"attempts": 1, "revision": 1}, expect)


def is_claimable(step: Step, pool: str, now: Millis) -> bool:
    is_wanted = step.state == StepState.PENDING and step.withdrawn is None
    return is_wanted and step.pool == pool and step.not_before <= now


def may_start(step: Step, workflow: Workflow) -> bool:
    """Rule 3. A cancel, a rewind or a deletion raises the generation; a finish ends the state."""
    is_current = (workflow.run, workflow.generation) == (step.run, step.generation)
    return is_current and workflow.state in ACTIVE


def claim_fence(step: Step) -> dict[str, Any]:
    """Holds until the claim is given back, expires, or has its outcome recorded."""
    return {"state": StepState.RUNNING, "token": step.token}


@transition({Phase.CLAIMED})
def report_progress(step: Step, progress: Payload) -> Update:
    return Update(step, {"progress": progress}, expect=claim_fence(step))


@transition({Phase.CLAIMED}, to=SENT_OR_DEFERRED)
def release(step: Step, resend_at: Millis | None) -> Update:
    """Give a claim back unused, with its attempt."""
    released = step._replace(
        state=StepState.PENDING,
        token=None,
        attempts=step.attempts - 1,
        started_at=step.started_at if step.attempts > 1 or step.generation > step.born else None,
        sent_at=resend_at,
    )
    return Update(step, difference(step, released), {"revision": 1}, claim_fence(step))


@transition({Phase.CLAIMED}, to={Phase.FAILED, *SENT_OR_DEFERRED})
def fail_attempt(
    step: Step, error: Payload, now: Millis, jitter: float, least_wait: Millis | None = 0
) -> Step:
    """Queued again after a backoff. Failed if it was the last attempt, or `least_wait` is None."""
    if least_wait is None or not has_attempts_left(step):
        return fail(step, error, now)._replace(token=None)
    not_before = now + max(_policy_of(step).backoff(step.attempts, jitter), least_wait)
    return queue(step._replace(state=StepState.PENDING, error=error, not_before=not_before), now)


def has_attempts_left(step: Step) -> bool:
    return step.attempts < _policy_of(step).max_attempts


def _policy_of(step: Step) -> Retry:
    if step.kind != StepKind.ACTION:
        return AFTER_FAULTS
    return ONCE if step.retry is None else Retry.from_text(step.retry)


def commit_attempt(claimed: Step, after: Step) -> Update:
    """Write what came of an attempt, unless its claim has been superseded."""
    changes = difference(claimed, after) | ({"progress": None} if after.finished else {})
    return Update(claimed, changes, {"revision": 1}, claim_fence(claimed))


# Outcomes.


@transition({Phase.CLAIMED, Phase.WAITING}, to={Phase.COMPLETED})
def complete(step: Step, result: Payload | None, now: Millis) -> Step:
    return step._replace(
        state=StepState.COMPLETED, result=result, error=None, progress=None, completed_at=now
    )


@transition(ANY - FINISHED, to={Phase.FAILED})
def fail(step: Step, error: Payload | None, now: Millis) -> Step:
    return step._replace(state=StepState.FAILED, error=error, result=None, completed_at=now)


@transition({Phase.COMPLETED}, to={Phase.IDLE})
def poll_again(step: Step, at: Millis, generation: int) -> Step:
    """A poll's result did not meet its condition, so the same row goes round again."""
    again = reopen(reset(step), generation)
    return again._replace(rounds=step.rounds + 1, not_before=min(at, step.deadline or at))


@transition({Phase.COMPLETED}, to={Phase.FAILED})
def time_out_poll(step: Step, error: Payload, now: Millis) -> Step:
    return step._replace(state=StepState.FAILED, error=error, result=None, completed_at=now)


@transition({Phase.WAITING})
def await_child(step: Step, child: Workflow, generation: int) -> Step:
    """Rule 5: it takes only the next finish of this child."""
    awaited: dict[str, Any] = {"child_id": child.id, "child_finishes": child.finishes}
    running = step._replace(state=StepState.RUNNING, attempts=1, force=False, **awaited)
    return reopen(running, generation)


# What the code and rewinds do to it.


@transition(ANY)
def withdraw(step: Step, position: int | None) -> Step:
    return step._replace(withdrawn=position)


@transition(ANY - FINISHED)
def reopen(step: Step, generation: int) -> Step:
    """The code of this generation awaits it, so it may start again."""
    return step._replace(withdrawn=None, generation=generation, is_rerun=False)


@transition(ANY)
def make_reusable(step: Step, cut: int) -> Step:
    return step._replace(ordinal=None, position=min(step.position, cut))


@transition(FINISHED)
def redeliver(step: Step, rank: int, at: Millis) -> Step:
    """A rewind has cut its outcome from the order log. The code will see it again as it was."""
    return step._replace(echo_rank=rank, echo_at=at)


@transition(FINISHED, to={Phase.COMPLETED})
def supply_result(step: Step, result: Payload, now: Millis) -> Step:
    """A resume gives it a result in place of its failure. The code sees that as a new outcome."""
    outcome: dict[str, Any] = {"result": result, "error": None, "echo_rank": None, "echo_at": 0}
    return step._replace(state=StepState.COMPLETED, completed_at=now, refused=False, **outcome)


def rerun(step: Step) -> Step:
    """Reset by a rewind. Until it is reopened, today's code may give it other arguments."""
    return reset(step)._replace(not_before=0, is_rerun=True)


def reset(step: Step) -> Step:
    """As if it had never been attempted. Its idempotency key stays the same."""
    if step.finished:
        return forget_outcome(step)
    return forget_attempts(step) if step.kind in POOL_KINDS else _fresh(step)


@transition(FINISHED, to=FRESH)
def forget_outcome(step: Step) -> Step:
    return _fresh(step)


@transition({*PENDING, Phase.CLAIMED}, to={Phase.IDLE})
def forget_attempts(step: Step) -> Step:
    return _fresh(step)


def _fresh(step: Step) -> Step:
    attempt = ("attempts", "token", "sent_at", "held_by", "progress", "echo_rank", "echo_at")
    outcome = ("completed_at", "result", "error", "event_number", "accepted", "refused")
    defaults = {name: Step._field_defaults[name] for name in (*attempt, *outcome)}
    return step._replace(state=StepState.PENDING, **defaults)
