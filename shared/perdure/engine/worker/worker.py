"""A worker: claims a step, runs it, and goes on to the workflow's next one where it may.

Rule 3: no step's code runs until its claim is written and the workflow is seen running after that.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from perdure.engine.core import Engine
from perdure.engine.turn import turn
from perdure.engine.turn.turn import Claim, Handover
from perdure.engine.worker import limits
from perdure.engine.worker.attempt import Attempt, ClaimExpired
from perdure.engine.worker.leases import Leases
from perdure.engine.worker.shares import TimeSlice
from perdure.engine.worker.user_code import UserCode
from perdure.errors import Unavailable
from perdure.model import step_states
from perdure.model.clock import SECOND, Millis
from perdure.model.messages import Delayed, Wake, Work
from perdure.model.policies import INLINE_POOL
from perdure.model.records import LEASE_GRACE, State, Step, StepState, Workflow
from perdure.sdk import builtin_steps
from perdure.store.calling import WriteConflict
from perdure.store.patience import TO_THE_END, patience

# After a step this long, the workflow row is read again instead of being assumed unchanged.
_ROW_GOES_STALE = 5 * SECOND
_WHILE_PAUSING = 10 * SECOND
_WHILE_DEPLOYING = 30 * SECOND
_CLOCK_SKEW = 30 * SECOND


class Worker:
    """Handles one message. `client` makes the client that `current_step()` hands out."""

    def __init__(
        self, engine: Engine, message: Work, client: Callable[[], Any], time_slice: TimeSlice
    ) -> None:
        self._engine = engine
        self._message = message
        self._client = client
        self._slice = time_slice
        self._leases = Leases(engine)

    @patience(TO_THE_END)  # a claim that is left behind costs its step an attempt
    def work(self) -> None:
        engine, message = self._engine, self._message
        if engine.pools.limit(message.pool) == 0:  # it left the queue before the trigger stopped
            engine.send([Delayed(message, _WHILE_PAUSING)])
        elif pause := engine.pools.paused_for(message.pool):
            engine.send([Delayed(message, pause)])
        else:
            with self._leases:
                self._run_chain()

    def _run_chain(self) -> None:
        engine, message, token = self._engine, self._message, self._engine.token()
        is_limited = message.called is not None or limits.may_apply(engine, message.pool)
        take = partial(self._claim_with_leases if is_limited else self._claim, token)
        try:
            step = engine.retry_on_conflict("claim a step", take)
        except Unavailable:  # if the message failed, SQS would hide it for an hour and a half
            engine.send([Delayed(message, _WHILE_PAUSING)])
            return
        if step is None:
            return
        workflow = engine.db.get(Workflow, step.workflow_id)
        if workflow is None or not step_states.may_start(step, workflow):
            self._release(step)
            return
        claim: Claim | None = Claim(workflow, step)
        while claim is not None:
            claim = self._run(claim)

    def _claim(self, token: str) -> Step | None:
        engine, message, now = self._engine, self._message, self._engine.clock.now()
        try:
            claim = step_states.claim_unread(message, token, now)
            return engine.db.update(Step, claim, limits.CLAIM_GOES_STALE)
        except WriteConflict:
            step = engine.db.get(Step, message.run, message.number)
        if step is not None and step.token == token:  # the first try happened, unanswered
            return step
        self._resend_if_early(step)
        return None

    def _claim_with_leases(self, token: str) -> Step | None:
        """For a pool with limits that its trigger cannot keep: see `limits`."""
        engine, message = self._engine, self._message
        step, now = engine.db.get(Step, message.run, message.number), engine.clock.now()
        if step is not None and step.token == token:
            return step
        if step is None or not self._is_claimable(step, now):
            self._resend_if_early(step)
            limits.give_up_places(engine, message)
            return None
        claimed = step_states.claim(step, token, now)._replace(revision=step.revision + 1)
        return claimed if self._leases.acquire(step, claimed) else None

    def _is_claimable(self, step: Step, now: Millis) -> bool:
        if not step_states.is_claimable(step, self._message.pool, now):
            return False
        # Checked before the claim too, so that a canceled backlog does not use up a rate.
        workflow = self._engine.db.get(Workflow, step.workflow_id)
        return workflow is not None and step_states.may_start(step, workflow)

    def _resend_if_early(self, step: Step | None) -> None:
        """SQS's clock may be ahead of this one."""
        if step is not None and step.state == StepState.PENDING and step.withdrawn is None:
            early = step.not_before - self._engine.clock.now()
            if 0 < early <= _CLOCK_SKEW:
                self._engine.send([Delayed(self._message, early)])

    def _release(self, step: Step, *, resend_after: Millis | None = 0) -> None:
        """Give a claim back unused, with its attempt."""
        engine, now = self._engine, self._engine.clock.now()
        resend_at = None if resend_after is None else now + resend_after
        engine.db.attempt(step_states.release(step, resend_at))
        self._leases.release()
        # A rewind may have reopened the step meanwhile, and have left it to this claim.
        workflow = engine.db.get(Workflow, step.workflow_id)
        current = engine.db.get(Step, step.run, step.number)
        if (
            workflow is not None
            and current is not None
            and step_states.may_start(current, workflow)
        ):
            engine.send(step_states.work_for(current, now))

    def _run(self, claim: Claim) -> Claim | None:
        """Run one attempt. If no other pool step is open, take the turn here, with no message."""
        engine, workflow, step = self._engine, claim.workflow, claim.step
        self._slice.note(step)
        self._leases.note_start(step)
        name = step.function or step.name
        definition = builtin_steps.STEPS.get(name) or engine.app.steps.get(name)
        if definition is None or definition.kind != step.kind:
            self._hand_back(claim)
            return None
        code = UserCode(engine, workflow, step, definition, self._client)
        try:
            recorded = Attempt(engine, code).run()
        except ClaimExpired:
            self._release(step)
            return None
        now = engine.clock.now()
        if recorded is None:
            return None
        if not recorded.finished:
            self._leases.release()
            engine.send(step_states.work_for(recorded, now))
            return None
        wake = Wake(workflow.id, step.number)
        is_alone = workflow.open_steps == 1 or step.pool == INLINE_POOL
        if is_alone and workflow.state == State.RUNNING and engine.has_time():
            is_stale = now - step.claimed_at > _ROW_GOES_STALE
            handover = Handover(None if is_stale else workflow, recorded, self._could_run)
            with contextlib.suppress(Unavailable):
                return turn.take_turn(engine, workflow.id, [wake], handover)
        self._leases.release()
        engine.send([wake])
        return None

    def _hand_back(self, claim: Claim) -> None:
        """This code lacks the step: it is older than the workflow's, or the step was removed."""
        step = claim.step
        ids = {"workflow_id": step.workflow_id, "step": step.number, "step_name": step.name}
        self._engine.telemetry.log(logging.WARNING, "step is not in this release", **ids)
        # If it was removed, the woken turn blocks; the turn that unblocks it sends it again.
        is_blocked = claim.workflow.state == State.BLOCKED
        self._release(step, resend_after=None if is_blocked else _WHILE_DEPLOYING)
        if not is_blocked:
            self._engine.send([Wake(step.workflow_id)])

    def _could_run(self, step: Step) -> bool:
        engine, pool = self._engine, self._message.pool
        if step.pool not in (pool, INLINE_POOL) or not engine.has_time(step.timeout + LEASE_GRACE):
            return False
        if not self._slice.lasts():
            return False
        if step.pool == INLINE_POOL:
            return True
        return self._slice.has_slot() and self._leases.cover(step)
