"""Makes up for lost messages and dead workers, whenever a turn finds its `patrol_at` has come.

It expires dead claims, and resends steps. A step is resent only once a `QueueProbe` that was sent
after it has found the same queue drained, so a backlog is never multiplied.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence

from perdure.engine.core import Engine
from perdure.engine.turn import retries
from perdure.engine.turn.run_state import RunState
from perdure.errors import StepLost
from perdure.model import due_times, step_states
from perdure.model.clock import MINUTE, SECOND, Millis
from perdure.model.messages import Wake
from perdure.model.policies import DEFAULT_POOL, INLINE_POOL
from perdure.model.records import State, Step, StepState
from perdure.store.calling import Throttled, WriteConflict
from perdure.values import failures

_CLOCK_SKEW = 30 * SECOND
# A check reads every open step, so a wide run is checked less often.
_GAP_PER_STEP = 10
# Up to this many children are simply all read, when one is known to have answered.
_FEW_CHILDREN = 25
# A worker that AWS has been refusing needs this long to get its result in, once AWS relents.
_AFTER_TROUBLE = 15 * SECOND
_LONGEST_REPRIEVE = 5 * MINUTE


def refresh(run: RunState, wakes: Sequence[Wake], now: Millis) -> None:
    """Read the steps that these wakes name, and any whose own wake may have been lost."""
    steps, is_due = run.steps, _is_due(run, now)
    named = [wake.step for wake in wakes if wake.step is not None]
    run.refresh([*named, *steps.working] if is_due else named)
    if steps.answers < run.workflow.answers and (is_due or len(steps.unanswered) <= _FEW_CHILDREN):
        run.refresh(steps.unanswered)


def recover_if_due(engine: Engine, run: RunState, now: Millis) -> Millis | None:
    """Returns when the next check is due."""
    if _is_due(run, now) or run.workflow.state == State.BLOCKED:
        return _recover(engine, run, now)
    return run.workflow.patrol_at


def _is_due(run: RunState, now: Millis) -> bool:
    return run.workflow.patrol_at is not None and run.workflow.patrol_at <= now


def _recover(engine: Engine, run: RunState, now: Millis) -> Millis | None:
    if not run.steps.working:
        return None
    checks = []
    for number in list(run.steps.working):
        if not engine.has_time():
            return now
        step = run.steps[number]
        if not step.finished and (mended := _mend(engine, step, now)) != step:
            if _write(engine, step, mended):
                run.steps.learn(mended._replace(revision=step.revision + 1))
                engine.send(step_states.work_for(mended, now))
                if step.state == StepState.RUNNING or step.sent_at is not None:
                    fields = {"workflow_id": step.workflow_id, "step": number, "was": step.state}
                    engine.telemetry.log(logging.WARNING, "step recovered", **fields)
            else:
                run.refresh([number])
        if not (step := run.steps[number]).finished:
            reprieve = _reprieve(engine, step) if step.state == StepState.RUNNING else 0
            checks.append(max(due_times.next_check(step, now), reprieve))
    soonest = now + max(SECOND, min(_GAP_PER_STEP * len(checks), due_times.LONGEST_CHECK_GAP))
    return max(min(checks), soonest) if checks else None


def _reprieve(engine: Engine, step: Step) -> Millis:
    """While this turn has trouble with AWS, so may a worker that is trying to record its result."""
    troubled_until = engine.store.caller.troubled_at + _AFTER_TROUBLE
    return min(troubled_until, step.lease_until + _LONGEST_REPRIEVE)


def _write(engine: Engine, step: Step, mended: Step) -> bool:
    try:
        engine.db.write(step_states.rewrite(step, mended), stale_after=0)
    except (WriteConflict, Throttled):
        return False
    return True


def _mend(engine: Engine, step: Step, now: Millis) -> Step:
    if step.state == StepState.RUNNING:
        if max(step.lease_until, _reprieve(engine, step)) > now:
            return step
        lost = StepLost(
            f"Attempt {step.attempts} of {step.name} never reported: its worker died or stalled."
        )
        wait = retries.least_wait(engine, step, lost)
        error = engine.payloads.pack(failures.capture(lost), step.run, step.workflow_id)
        return step_states.fail_attempt(step, error, now, engine.entropy.random(), wait)
    pool = step.pool or DEFAULT_POOL
    if pool != INLINE_POOL and pool not in engine.outline.pools:
        return step_states.queue(
            step._replace(pool=DEFAULT_POOL), now
        )  # a deploy removed its queue
    if step.sent_at is None or engine.pools.settings(pool).drained_to > step.sent_at + _CLOCK_SKEW:
        return step_states.queue(step, now)
    if now >= step.sent_at + due_times.PATIENCE:
        engine.send(engine.pools.ask_for_probe(pool, now))
    return step
