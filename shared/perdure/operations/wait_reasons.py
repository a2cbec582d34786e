"""What an open step or an unfinished workflow waits for, and until when."""

from __future__ import annotations

from typing import NamedTuple

from perdure.engine.core import Engine
from perdure.errors import ErrorInfo
from perdure.model import keys, tries
from perdure.model.clock import Millis, to_datetime
from perdure.model.policies import INLINE_POOL
from perdure.model.records import FINISHED, POOL_KINDS, State, Step, StepKind, StepState, Workflow
from perdure.sdk.views import StepInfo, WaitReason

_STEPS_SHOWN = 3
_LIMITS: dict[str | None, WaitReason] = {
    keys.LIMIT_PER_KEY: WaitReason.KEY_LIMIT,
    keys.LIMIT_RATE: WaitReason.RATE_LIMIT,
}


class Wait(NamedTuple):
    """One wait, as programs and as people are told of it."""

    reason: WaitReason | None
    words: str | None
    until: Millis | None = None


NO_WAIT = Wait(None, None)


def of_step(engine: Engine, step: Step, now: Millis) -> Wait:
    if step.kind == StepKind.WORKFLOW:
        return Wait(WaitReason.CHILD, f"child workflow {step.child_id}")
    if step.kind == StepKind.SLEEP:
        return Wait(WaitReason.TIMER, "a timer", step.deadline)
    if step.kind not in POOL_KINDS:
        return Wait(WaitReason.EVENT, f'event "{step.name}"', step.deadline)
    if step.state == StepState.RUNNING:
        times_out = step.claimed_at + step.timeout
        return Wait(WaitReason.ATTEMPT, f"attempt {step.attempts} to finish", times_out)
    pause = engine.pools.paused_until(step.pool) if step.pool else None
    if step.not_before > now and step.not_before >= (pause or 0):
        return _delay(step)
    if step.pool is None or step.pool == INLINE_POOL:
        return Wait(WaitReason.WORKER, "a worker")
    if engine.pools.limit(step.pool) == 0:
        return Wait(WaitReason.POOL_PAUSED, f'pool "{step.pool}", which is paused')
    if pause is not None:
        words = f'pool "{step.pool}", which is paused by a RetryAfter'
        return Wait(WaitReason.POOL_PAUSED, words, pause)
    if (step.function or step.name) not in engine.outline.steps:
        return Wait(WaitReason.DEPLOY, "a deploy of code that has this step")
    reason = _LIMITS.get(step.held_by, WaitReason.POOL_SLOT)
    limit = f" ({step.held_by})" if step.held_by else ""
    cost = f", at a cost of {step.cost:,}" if step.cost > 1 else ""
    return Wait(reason, f'a slot in pool "{step.pool}"{limit}{cost}')


def of_workflow(
    workflow: Workflow, error: ErrorInfo | None, in_progress: list[StepInfo], now: Millis
) -> Wait:
    if workflow.state in FINISHED:
        return NO_WAIT
    if workflow.state == State.CREATED:
        return Wait(WaitReason.BEGIN, "begin()")
    if workflow.state == State.BLOCKED:
        return _blocked_by(error)
    if workflow.tries >= tries.MOST:
        words = "its next turn, which keeps failing: see the replay function's log"
        return Wait(WaitReason.NEXT_TURN, words)
    if workflow.began_at is None and workflow.start_at > now:
        start_time = to_datetime(workflow.start_at).isoformat()
        return Wait(WaitReason.START_TIME, f"its start time, {start_time}")
    if in_progress:
        return Wait(WaitReason.STEPS, _summary(in_progress))
    if workflow.due_at:
        return Wait(WaitReason.NEXT_TURN, "its next turn")
    return Wait(WaitReason.NOTHING_DURABLE, "nothing durable: only a cancel can end it")


def _blocked_by(error: ErrorInfo | None) -> Wait:
    match error and error.type:
        case "ResumeUnsafe":
            words = "an answer to its question: resume it with keep or rerun"
            return Wait(WaitReason.ANSWER, words)
        case "WorkflowStalled" | "InvalidValue":
            return Wait(WaitReason.DEPLOY, "a deploy, or a repair of what its error names")
    return Wait(WaitReason.DEPLOY, "a deploy of code that matches its journal")


def _delay(step: Step) -> Wait:
    """The wait of a step that may not start yet."""
    if step.attempts:
        return Wait(WaitReason.RETRY, f"attempt {step.attempts + 1}, a retry", step.not_before)
    if step.rounds:
        return Wait(WaitReason.POLL, f"round {step.rounds + 1} of a poll", step.not_before)
    return Wait(WaitReason.START_TIME, "its start time", step.not_before)


def _summary(in_progress: list[StepInfo]) -> str:
    waits = [
        f"step {step.number} ({step.name}): {step.waiting_for}"
        + (f" until {step.until.isoformat()}" if step.until else "")
        for step in in_progress[:_STEPS_SHOWN]
    ]
    return "; ".join(waits + ["and more"] * (len(in_progress) > _STEPS_SHOWN))
