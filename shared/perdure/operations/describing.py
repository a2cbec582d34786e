"""Turns stored rows into what users see: a status, or a step with its values."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from perdure.engine.core import RESTORE, Engine
from perdure.engine.lifecycle.held_hook import hook_id
from perdure.errors import ErrorInfo, EventError, InvalidValue, WorkflowCanceled
from perdure.model import references
from perdure.model.clock import Millis, to_datetime
from perdure.model.policies import INLINE_POOL
from perdure.model.records import (
    FINISHED,
    Payload,
    RunInput,
    State,
    Step,
    StepKind,
    StepState,
    Workflow,
)
from perdure.model.tags import tags_of
from perdure.operations import wait_reasons
from perdure.sdk.views import CompletionFailure, Status, StepInfo
from perdure.store.calling import PayloadMissing, PermanentAwsError, StaleRead
from perdure.values import failures
from perdure.values.tagged import loads, tag

T = TypeVar("T")

_GENERATIONS_SEARCHED = 100
_LONG_NUMBER = re.compile(rb"[0-9]{16}")


def read_and_describe(engine: Engine, what: str, read: Callable[[Describer], T]) -> T:
    """A value that is missing may have been deleted just now. Only a second look can tell."""
    missing: set[Payload] = set()

    def attempt() -> T:
        described = read(describer := Describer(engine))
        if not describer.missing <= missing:
            missing.update(describer.missing)
            raise StaleRead("A value was deleted while it was being read.")
        return described

    return engine.retry_on_conflict(what, attempt)


class Describer:
    """`loaded` counts the bytes of values read so far, so that a page can stop in time."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._now = engine.clock.now()
        self._rows: defaultdict[str, dict[int, Step]] = defaultdict(dict)  # read so far, by run
        self.loaded = 0
        self.missing: set[Payload] = set()

    def value(self, payload: Payload | None) -> Any:
        if payload is None:
            return None
        data = self._load(payload)
        return _with_tagged_ints(loads(data)) if _LONG_NUMBER.search(data) else loads(data)

    def error(self, payload: Payload | None) -> ErrorInfo | None:
        """If it cannot be read, this says so in its place."""
        try:
            return None if payload is None else failures.describe(self._load(payload))
        except InvalidValue as error:
            return ErrorInfo(type(error).__name__, f"The stored error is unreadable. {error}")

    def values(self, **payloads: Payload | None) -> tuple[dict[str, Any], dict[str, str]]:
        """Each value by its name, and the cause for each that is None because it is unreadable."""
        values, unreadable = dict.fromkeys(payloads), {}
        for name, payload in payloads.items():
            try:
                values[name] = self.value(payload)
            except InvalidValue as error:
                unreadable[name] = str(error)
        return values, unreadable

    def status(
        self, workflow: Workflow, run_input: RunInput, open_steps: list[Step] | None
    ) -> Status:
        """A listing gives no `open_steps`."""
        in_progress = [self.step(workflow, step) for step in open_steps or ()]
        error, wait = self.error(workflow.error), wait_reasons.NO_WAIT
        if open_steps is not None:
            wait = wait_reasons.of_workflow(workflow, error, in_progress, self._now)
        values, unreadable = self.values(
            args=run_input.args,
            context=run_input.context,
            result=workflow.result,
            custom_status=workflow.custom_status,
        )
        return Status(
            id=workflow.id,
            name=workflow.name,
            state=State(workflow.state),
            args=values["args"],
            context=values["context"],
            result=values["result"],
            error=error,
            generation=workflow.generation,
            in_progress=in_progress,
            waiting_for=wait.words,
            steps=workflow.steps,
            created_at=to_datetime(workflow.created_at),
            finished_at=moment(workflow.finished_at),
            parent_id=workflow.parent_id,
            reason=wait.reason,
            unreadable=unreadable,
            custom_status=values["custom_status"],
            unread_events=workflow.events_sent - workflow.events_taken,
            timeout_at=moment(workflow.timeout_at),
            cancel_requested=self._is_canceling(workflow),
            forked_from=loads(run_input.lineage)[1][0] if run_input.lineage else None,
            on_complete_for=workflow.hook_of,
            completion_failures=[] if open_steps is None else self._hooks(workflow, run_input),
            tags=tags_of(run_input),
        )

    def step(self, workflow: Workflow, step: Step) -> StepInfo:
        self._rows[step.run][step.number] = step  # the next one's arguments may refer to it
        state, error = self._outcome(workflow, step)
        wait = wait_reasons.NO_WAIT
        if state in (StepState.PENDING, StepState.RUNNING):
            wait = wait_reasons.of_step(self._engine, step, self._now)
        values, unreadable = self.values(args=step.args, result=step.result, progress=step.progress)
        return StepInfo(
            number=step.number,
            name=step.name,
            kind=StepKind(step.kind),
            state=state,
            args=values["args"],
            result=values["result"],
            error=error,
            attempts=step.attempts,
            created_at=to_datetime(step.created_at),
            started_at=moment(step.started_at),
            completed_at=moment(step.completed_at),
            event_id=step.event_id,
            child_id=step.child_id,
            pool=None if step.pool == INLINE_POOL else step.pool,
            waiting_for=wait.words,
            until=moment(wait.until),
            progress=values["progress"],
            reason=wait.reason,
            unreadable=unreadable,
        )

    def _load(self, payload: Payload) -> bytes:
        payloads = self._engine.payloads
        try:
            if (reference := references.parse(payload)) is None:
                data = payloads.load(payload)
            else:
                data = payloads.referred.load(reference, self._rows[reference.run])
        except PayloadMissing as error:
            self.missing.add(payload)
            raise InvalidValue(f"{error} {RESTORE}") from None
        except PermanentAwsError as error:  # as for an object that has been moved to Glacier
            raise InvalidValue(f"S3 refuses to return a stored value. {error}") from None
        self.loaded += len(data)
        return data

    def _is_canceling(self, workflow: Workflow) -> bool:
        """A timeout is a graceful cancel too. `timed_out` outlives a resume; its time does not."""
        has_timed_out = workflow.timed_out and (workflow.timeout_at or 0) <= self._now
        return workflow.state not in FINISHED and (workflow.cancel_requested or has_timed_out)

    def _hooks(self, workflow: Workflow, run_input: RunInput) -> list[CompletionFailure]:
        """Its `on_complete`s that failed. Each finish has its own, so there can be several."""
        if run_input.on_complete is None:
            return []
        ended = range(workflow.generation + (workflow.state in FINISHED))[-_GENERATIONS_SEARCHED:]
        ids = [(hook_id(workflow._replace(generation=each)),) for each in ended]
        return [
            CompletionFailure(
                hook.id, workflow.id, hook.name, self.error(hook.error), moment(hook.finished_at)
            )
            for hook in self._engine.db.get_many(Workflow, ids)
            if hook.state in (State.FAILED, State.BLOCKED)
        ]

    def _outcome(self, workflow: Workflow, step: Step) -> tuple[StepState, ErrorInfo | None]:
        """As the code met it, which the stored state does not always say."""
        error = self.error(step.error)
        # The first release did not mark such an event, but it shows if it has failed the workflow.
        is_suspect = step.kind == StepKind.EVENT and step.state == StepState.COMPLETED
        if is_suspect and not step.accepted:
            cause = self.error(workflow.error)
            if cause and (cause.type, cause.step) == (EventError.__name__, step.number):
                return StepState.FAILED, cause
            if step.refused:
                message = f'Event "{step.name}" has the wrong type.'
                return StepState.FAILED, ErrorInfo(EventError.__name__, message, step=step.number)
        is_let_go = step.kind == StepKind.WORKFLOW and step.withdrawn is not None
        if is_let_go and error and error.type == WorkflowCanceled.__name__:
            return StepState.CANCELED, None
        return self._state(workflow, step), error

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


def _with_tagged_ints(json: Any) -> Any:
    """An event or a context is stored as it was sent, so a large integer in it may lack its tag."""
    if isinstance(json, list):
        return [_with_tagged_ints(each) for each in json]
    if isinstance(json, dict):
        return {key: _with_tagged_ints(each) for key, each in json.items()}
    return tag(json, "The value") if type(json) is int else json


def moment(time: Millis | None) -> datetime | None:
    return None if time is None else to_datetime(time)
