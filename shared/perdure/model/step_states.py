"""Decides what a step's row becomes. Values in, values out: nothing here reads or writes."""

from __future__ import annotations

from perdure.model.clock import Millis
from perdure.model.messages import MAX_DELAY, Delayed, Work
from perdure.model.policies import (
    AFTER_FAULTS,
    DEFAULT_POOL,
    DEFAULT_TIMEOUT,
    INLINE_POOL,
    ONCE,
    Retry,
)
from perdure.model.records import Payload, RunInput, Step, StepKind, StepState
from perdure.model.writes import Update, difference
from perdure.replay.commands import Call
from perdure.sdk.app import App, Definition


def rewrite(old: Step, new: Step, *, exclusive: bool = True) -> Update:
    """The write that makes `old` into `new`. If exclusive, only if nobody has written since."""
    changes = difference(old, new._replace(revision=old.revision))
    expect = {"born": old.born, "revision": old.revision} if exclusive else {}
    return Update(old, changes, add={"revision": 1}, expect=expect)


def retry_to_text(setting: Retry | bool | None, app: App) -> str | None:
    return None if setting is None else app.policy(setting).to_text()


def configured(
    step: Step, call: Call, run_input: RunInput, app: App, workflow: Definition | None
) -> Step:
    """A pool step under today's code: the call's settings, then its step's, then its workflow's."""
    own, target = call.options, call.definition
    assert target is not None and workflow is not None
    started = None if run_input.retry is None else Retry.from_text(run_input.retry)
    if workflow.kind is StepKind.WORKFLOW:
        policy = app.policy(own.retry, target.retry, started, workflow.retry)
        pools = [own.pool, target.pool, run_input.pool, workflow.pool]
    else:  # a lone step: what it was started with is the call's own setting
        policy, pools = app.policy(started, target.retry), [run_input.pool, target.pool]
    pool = next((each for each in pools if each in app.pools), None)
    # An on_complete with no pool of its own must run even while the default pool is paused.
    is_inline = own.inline or (step.hook and pool is None)
    return step._replace(
        function=None if target.name == step.name else target.name,
        pool=INLINE_POOL if is_inline else pool or DEFAULT_POOL,
        limit_key=own.limit_key or run_input.limit_key,
        retry=policy.to_text() if step.kind == StepKind.ACTION and policy != ONCE else None,
        timeout=own.timeout or target.timeout or DEFAULT_TIMEOUT,
    )


def policy_of(step: Step) -> Retry:
    if step.kind != StepKind.ACTION:
        return AFTER_FAULTS
    return ONCE if step.retry is None else Retry.from_text(step.retry)


def queued(step: Step, now: Millis) -> Step:
    """Pending, and owed a message unless its time is further off than SQS can delay."""
    sent_at = max(now, step.not_before) if step.not_before - now <= MAX_DELAY else None
    return step._replace(state=StepState.PENDING, token=None, held_by=None, sent_at=sent_at)


def work_for(step: Step, now: Millis) -> list[Delayed]:
    if step.state != StepState.PENDING or step.sent_at is None or step.pool is None:
        return []
    return [Delayed(Work(step.pool, step.run, step.number), step.sent_at - now)]


def claim(token: str, now: Millis) -> dict[str, object]:
    """The fields that a claim sets. It also counts an attempt."""
    running = {"state": StepState.RUNNING, "token": token, "claimed_at": now, "started_at": now}
    return {**running, "sent_at": None, "held_by": None}


def claimed(step: Step, token: str, now: Millis) -> Step:
    return step._replace(**claim(token, now), attempts=step.attempts + 1)  # type: ignore[arg-type]


def completed(step: Step, result: Payload | None, now: Millis) -> Step:
    return step._replace(
        state=StepState.COMPLETED, result=result, error=None, progress=None, completed_at=now
    )


def failed(step: Step, error: Payload | None, now: Millis) -> Step:
    return step._replace(state=StepState.FAILED, error=error, result=None, completed_at=now)


def after_failure(step: Step, error: Payload, now: Millis, jitter: float) -> Step:
    """Queued for another attempt, or failed if that was the last."""
    policy = policy_of(step)
    if step.attempts >= policy.max_attempts:
        return failed(step, error, now)._replace(token=None)
    not_before = now + policy.backoff(step.attempts, jitter)
    return queued(step._replace(error=error, not_before=not_before, progress=None), now)


def cleared(step: Step) -> Step:
    """As if it had never been attempted. Its idempotency key stays the same."""
    return step._replace(
        state=StepState.PENDING,
        attempts=0,
        token=None,
        sent_at=None,
        held_by=None,
        completed_at=None,
        progress=None,
        result=None,
        error=None,
        event_number=None,
        echo_rank=None,
        echo_at=0,
    )
