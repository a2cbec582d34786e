"""Turns stored rows into what users see, saying of each open step what it waits for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from perdure.engine.core import RESTORE, Engine
from perdure.engine.lifecycle.held_hook import hook_id
from perdure.errors import ErrorInfo, EventError, InvalidValue, WorkflowCanceled
from perdure.model import keys, references, tries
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
from perdure.model.tags import tags_of
from perdure.sdk.views import CompletionFailure, Status, StepInfo, WaitReason
from perdure.store.calling import PayloadMissing, PermanentAwsError, StaleRead
from perdure.values import failures
from perdure.values.tagged import loads, tag

T = TypeVar("T")

_STEPS_SHOWN = 3
_GENERATIONS_SEARCHED = 100
_LONG_NUMBER = re.compile(rb"[0-9]{16}")
_LIMITS: dict[str | None, WaitReason] = {
    keys.LIMIT_PER_KEY: WaitReason.KEY_LIMIT,
    keys.LIMIT_RATE: WaitReason.RATE_LIMIT,
}


class _Wait(NamedTuple):
    """One wait, as programs and as people are told of it."""

    reason: WaitReason | None
    words: str | None
    until: Millis | None = None


_NO_WAIT = _Wait(None, None)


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
        wait = _NO_WAIT if open_steps is None else self._workflow_wait(workflow, in_progress)
        values, unreadable = self.values(
            args=run_input.args,
            context=run_input.context,
            result=workflow.result,
            custom_status=workflow.custom_status,
        )
        return Status(
            workflow.id,
            workflow.name,
            State(workflow.state),
            values["args"],
            values["context"],
            values["result"],
            self.error(workflow.error),
            workflow.generation,
            in_progress,
            wait.words,
            workflow.steps,
            to_datetime(workflow.created_at),
            moment(workflow.finished_at),
            workflow.parent_id,
            wait.reason,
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
        is_open = state in (StepState.PENDING, StepState.RUNNING)
        wait = self._step_wait(step) if is_open else _NO_WAIT
        values, unreadable = self.values(args=step.args, result=step.result, progress=step.progress)
        return StepInfo(
            step.number,
            step.name,
            StepKind(step.kind),
            state,
            values["args"],
            values["result"],
            error,
            step.attempts,
            to_datetime(step.created_at),
            moment(step.started_at),
            moment(step.completed_at),
            step.event_id,
            step.child_id,
            None if step.pool == INLINE_POOL else step.pool,
            wait.words,
            moment(wait.until),
            values["progress"],
            wait.reason,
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

    def _step_wait(self, step: Step) -> _Wait:
        if step.kind == StepKind.WORKFLOW:
            return _Wait(WaitReason.CHILD, f"child workflow {step.child_id}")
        if step.kind == StepKind.SLEEP:
            return _Wait(WaitReason.TIMER, "a timer", step.deadline)
        if step.kind not in POOL_KINDS:
            return _Wait(WaitReason.EVENT, f'event "{step.name}"', step.deadline)
        if step.state == StepState.RUNNING:
            times_out = step.claimed_at + step.timeout
            return _Wait(WaitReason.ATTEMPT, f"attempt {step.attempts} to finish", times_out)
        pause = self._engine.pools.paused_until(step.pool) if step.pool else None
        if step.not_before > self._now and step.not_before >= (pause or 0):
            return _delay(step)
        if step.pool is None or step.pool == INLINE_POOL:
            return _Wait(WaitReason.WORKER, "a worker")
        if self._engine.pools.limit(step.pool) == 0:
            return _Wait(WaitReason.POOL_PAUSED, f'pool "{step.pool}", which is paused')
        if pause is not None:
            words = f'pool "{step.pool}", which is paused by a RetryAfter'
            return _Wait(WaitReason.POOL_PAUSED, words, pause)
        if (step.function or step.name) not in self._engine.outline.steps:
            return _Wait(WaitReason.DEPLOY, "a deploy of code that has this step")
        reason = _LIMITS.get(step.held_by, WaitReason.POOL_SLOT)
        limit = f" ({step.held_by})" if step.held_by else ""
        cost = f", at a cost of {step.cost:,}" if step.cost > 1 else ""
        return _Wait(reason, f'a slot in pool "{step.pool}"{limit}{cost}')

    def _workflow_wait(self, workflow: Workflow, in_progress: list[StepInfo]) -> _Wait:
        if workflow.state in FINISHED:
            return _NO_WAIT
        if workflow.state == State.CREATED:
            return _Wait(WaitReason.BEGIN, "begin()")
        if workflow.state == State.BLOCKED:
            return self._block(workflow)
        if workflow.tries >= tries.MOST:
            words = "its next turn, which keeps failing: see the replay function's log"
            return _Wait(WaitReason.NEXT_TURN, words)
        if workflow.began_at is None and workflow.start_at > self._now:
            start_time = to_datetime(workflow.start_at).isoformat()
            return _Wait(WaitReason.START_TIME, f"its start time, {start_time}")
        if in_progress:
            return _Wait(WaitReason.STEPS, _summary(in_progress))
        if workflow.due_at:
            return _Wait(WaitReason.NEXT_TURN, "its next turn")
        return _Wait(WaitReason.NOTHING_DURABLE, "nothing durable: only a cancel can end it")

    def _block(self, workflow: Workflow) -> _Wait:
        match (error := self.error(workflow.error)) and error.type:
            case "ResumeUnsafe":
                words = "an answer to its question: resume it with keep or rerun"
                return _Wait(WaitReason.ANSWER, words)
            case "WorkflowStalled" | "InvalidValue":
                return _Wait(WaitReason.DEPLOY, "a deploy, or a repair of what its error names")
        return _Wait(WaitReason.DEPLOY, "a deploy of code that matches its journal")


def _with_tagged_ints(json: Any) -> Any:
    """An event or a context is stored as it was sent, so a large integer in it may lack its tag."""
    if isinstance(json, list):
        return [_with_tagged_ints(each) for each in json]
    if isinstance(json, dict):
        return {key: _with_tagged_ints(each) for key, each in json.items()}
    return tag(json, "The value") if type(json) is int else json


def _delay(step: Step) -> _Wait:
    """The wait of a step that may not start yet."""
    if step.attempts:
        return _Wait(WaitReason.RETRY, f"attempt {step.attempts + 1}, a retry", step.not_before)
    if step.rounds:
        return _Wait(WaitReason.POLL, f"round {step.rounds + 1} of a poll", step.not_before)
    return _Wait(WaitReason.START_TIME, "its start time", step.not_before)


def _summary(in_progress: list[StepInfo]) -> str:
    waits = [
        f"step {step.number} ({step.name}): {step.waiting_for}"
        + (f" until {step.until.isoformat()}" if step.until else "")
        for step in in_progress[:_STEPS_SHOWN]
    ]
    return "; ".join(waits + ["and more"] * (len(in_progress) > _STEPS_SHOWN))


def moment(time: Millis | None) -> datetime | None:
    return None if time is None else to_datetime(time)
