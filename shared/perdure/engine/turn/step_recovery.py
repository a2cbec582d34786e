"""Repairs a run's open pool steps: expires dead claims, and resends messages that were lost.

A step is resent only once a marker queued after it has come out, so a backlog is never multiplied.
"""

from __future__ import annotations

import logging

from perdure.engine.core import Engine
from perdure.engine.turn.run_state import RunState
from perdure.errors import StepLost
from perdure.model import schedule, step_states
from perdure.model.clock import SECOND, Millis
from perdure.model.policies import DEFAULT_POOL, INLINE_POOL
from perdure.model.records import Step, StepState
from perdure.values import failures

_CLOCK_SKEW = 30 * SECOND
# A patrol reads every open step, so a wide run is patrolled less often.
_GAP_PER_STEP = 10


def repair(engine: Engine, run: RunState, now: Millis) -> Millis | None:
    """Returns when the next patrol is due."""
    if not run.working:
        return None
    checks = []
    for number in list(run.working):
        if not engine.has_time():
            return now
        step = run.rows[number]
        if not step.finished and (mended := _mend(engine, step, now)) != step:
            if engine.db.attempt(step_states.rewrite(step, mended)):
                run.learn(mended._replace(revision=step.revision + 1))
                engine.send(step_states.work_for(mended, now))
                if step.state == StepState.RUNNING or step.sent_at is not None:
                    fields = {"workflow_id": step.workflow_id, "step": number, "was": step.state}
                    engine.telemetry.log(logging.WARNING, "step recovered", **fields)
            else:
                run.refresh([number])
        if not (step := run.rows[number]).finished:
            checks.append(schedule.next_check(step, now))
    soonest = now + max(SECOND, min(_GAP_PER_STEP * len(checks), schedule.LONGEST_CHECK_GAP))
    return max(min(checks), soonest) if checks else None


def _mend(engine: Engine, step: Step, now: Millis) -> Step:
    if step.state == StepState.RUNNING:
        if step.lease_until > now:
            return step
        lost = StepLost(
            f"Attempt {step.attempts} of {step.name} never reported: its worker died or stalled."
        )
        error = engine.payloads.pack(failures.capture(lost), step.run, step.workflow_id)
        return step_states.after_failure(step, error, now, engine.entropy.random())
    pool = step.pool or DEFAULT_POOL
    if pool != INLINE_POOL and pool not in engine.app.pools:
        return step_states.queued(
            step._replace(pool=DEFAULT_POOL), now
        )  # a deploy removed its queue
    if step.sent_at is None or engine.pools.settings(pool).drained_to > step.sent_at + _CLOCK_SKEW:
        return step_states.queued(step, now)
    if now >= step.sent_at + schedule.PATIENCE:
        engine.send(engine.pools.ask_for_probe(pool, now))
    return step
