"""Turns stored rows into what users see, saying of each open step what it waits for."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from perdure.engine.core import Engine
from perdure.errors import ErrorInfo
from perdure.model.clock import Millis, to_datetime
from perdure.model.policies import INLINE_POOL
from perdure.model.records import (
    FINISHED,
    POOL_KINDS,
    Payload,
    RunInput,
    State,
    Step,
    StepKind,
    StepState,
    Workflow,
)
from perdure.sdk.views import NEXT_TURN, Status, StepInfo
from perdure.values import failures
from perdure.values.tagged import loads

_REASONS_SHOWN = 3


class Describer:
    """`loaded` counts the bytes of values read so far, so that a page can stop in time."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._now = engine.clock.now()
        self.loaded = 0

    def value(self, payload: Payload | None) -> Any:
        return None if payload is None else loads(self._load(payload))

    def error(self, payload: Payload | None) -> ErrorInfo | None:
        return None if payload is None else failures.describe(self._load(payload))

    def status(
        self, workflow: Workflow, run_input: RunInput, open_steps: list[Step] | None
    ) -> Status:
        """A listing gives no `open_steps`."""
        in_progress = [self.step(workflow, step) for step in open_steps or ()]
        return Status(
            workflow.id,
            workflow.name,
            State(workflow.state),
            self.value(run_input.args),
            self.value(run_input.context),
            self.value(workflow.result),
            self.error(workflow.error),
            workflow.generation,
            in_progress,
            None if open_steps is None else self._awaited(workflow, in_progress),
            workflow.steps,
            to_datetime(workflow.created_at),
            moment(workflow.finished_at),
            workflow.parent_id,
        )

    def step(self, workflow: Workflow, step: Step) -> StepInfo:
        state = self._state(workflow, step)
        is_open = state in (StepState.PENDING, StepState.RUNNING)
        waiting_for, until = self._wait(step) if is_open else (None, None)
        return StepInfo(
            step.number,
            step.name,
            StepKind(step.kind),
            state,
            self.value(step.args),
            self.value(step.result),
            self.error(step.error),
            step.attempts,
            to_datetime(step.created_at),
            moment(step.started_at),
            moment(step.completed_at),
            step.event_id,
            step.child_id,
            None if step.pool == INLINE_POOL else step.pool,
            waiting_for,
            moment(until),
            self.value(step.progress),
        )

    def _load(self, payload: Payload) -> bytes:
        data = self._engine.payloads.load(payload)
        self.loaded += len(data)
        return data

    def _state(self, workflow: Workflow, step: Step) -> StepState:
        """An ending withdraws every open step without writing to any."""
        is_unwanted = step.withdrawn is not None or step.ordinal is None
        if step.finished or not (is_unwanted or workflow.state in FINISHED):
            return StepState(step.state)
        if step.kind == StepKind.WORKFLOW:
            runs_on = workflow.state == State.FAILED and step.withdrawn is None
        else:
            runs_on = step.lease_until > self._now
        return (
            StepState.RUNNING if runs_on and step.state == StepState.RUNNING else StepState.CANCELED
        )

    def _wait(self, step: Step) -> tuple[str, Millis | None]:
        if step.kind == StepKind.WORKFLOW:
            return f"child workflow {step.child_id}", None
        if step.kind not in POOL_KINDS:
            what = "a timer" if step.kind == StepKind.SLEEP else f'event "{step.name}"'
            return what, step.deadline
        if step.state == StepState.RUNNING:
            return f"attempt {step.attempts} to finish", step.claimed_at + step.timeout
        if step.not_before > self._now:
            what = f"round {step.rounds + 1} of a poll" if step.rounds else "its start time"
            return (
                f"attempt {step.attempts + 1}, a retry" if step.attempts else what,
                step.not_before,
            )
        if step.pool is None or step.pool == INLINE_POOL:
            return "a worker", None
        if self._engine.pools.limit(step.pool) == 0:
            return f'pool "{step.pool}", which is paused', None
        if (step.function or step.name) not in self._engine.app.steps:
            return "a deploy of code that has this step", None
        limit = f" ({step.held_by})" if step.held_by else ""
        return f'a slot in pool "{step.pool}"{limit}', None

    def _awaited(self, workflow: Workflow, in_progress: list[StepInfo]) -> str | None:
        if workflow.state in FINISHED:
            return None
        if workflow.state == State.CREATED:
            return "begin()"
        if workflow.state == State.BLOCKED:
            return "a deploy of code that matches its journal"
        if workflow.began_at is None and workflow.start_at > self._now:
            return f"its start time, {to_datetime(workflow.start_at).isoformat()}"
        if not in_progress:
            return NEXT_TURN if workflow.due_at else "nothing durable: only a cancel can end it"
        reasons = [
            f"step {step.number} ({step.name}): {step.waiting_for}"
            + (f" until {step.until.isoformat()}" if step.until else "")
            for step in in_progress[:_REASONS_SHOWN]
        ]
        return "; ".join(reasons + ["and more"] * (len(in_progress) > _REASONS_SHOWN))


def moment(time: Millis | None) -> datetime | None:
    return None if time is None else to_datetime(time)
