"""Runs a mutation. What it writes commits in one transaction with its result, so exactly once."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pynamodb.models import Model

from perdure.engine.core import Engine
from perdure.engine.lifecycle import create, events, requests
from perdure.engine.lifecycle.create import NewWorkflow
from perdure.engine.turn import first_turn
from perdure.engine.worker.failing import AttemptFailed
from perdure.engine.worker.user_code import UserCode
from perdure.errors import (
    ConditionFailed,
    InvalidRequest,
    LimitExceeded,
    Unavailable,
    WorkflowConflict,
)
from perdure.model.options import Options
from perdure.model.policies import DEFAULT_POOL
from perdure.model.records import Step
from perdure.model.writes import MAX_TRANSACTION_ITEMS, Foreign, Write
from perdure.sdk.transaction import Transaction
from perdure.store.calling import PermanentAwsError, WriteConflict

# Runs of a mutation whose own conditions fail, and of one that races with other senders.
_CONDITION_RUNS = 5
_RACE_RUNS = 25


def run(
    engine: Engine, code: UserCode, args: bytes, record: Callable[..., Step | None]
) -> Step | None:
    """Run the body until its writes commit. `record(result, *writes)` is that transaction."""
    failures = 0
    for count in range(_RACE_RUNS):
        engine.store.caller.pause(count)
        staged = Staged(engine)
        result = code.call(args, Transaction(staged))
        ours = staged.own_writes()
        try:
            recorded = record(result, *ours, *staged.foreign)
        except PermanentAwsError as error:
            rejection = InvalidRequest(f"DynamoDB rejected the mutation's writes: {error}")
            raise AttemptFailed(rejection, may_retry=False) from None
        except WriteConflict as conflict:
            theirs = [at - 1 - len(ours) for at in conflict.positions if at > len(ours)]
            failures += bool(theirs)
            if failures < _CONDITION_RUNS:
                continue
            write = staged.foreign[theirs[0]]
            message = (
                f"In {code.step.name}, the condition of write {theirs[0] + 1} ({write.action} "
                f"on {write.request['TableName']}) failed {failures} times. Nothing changed."
            )
            raise AttemptFailed(ConditionFailed(message), may_retry=False) from None
        if recorded is not None:
            staged.committed()
            _apply_limit(engine, code, staged.max_parallelism)
        return recorded
    raise AttemptFailed(Unavailable("Others kept changing the workflows that it writes to."), True)


def _apply_limit(engine: Engine, code: UserCode, limit: int | None) -> None:
    """A start's `max_parallelism`. It moves a trigger, so it cannot be part of the transaction."""
    try:
        if limit is not None and limit != engine.pools.settings(DEFAULT_POOL).max_parallelism:
            code.client().configure(DEFAULT_POOL, max_parallelism=limit)
    except Unavailable as error:  # the writes have committed, so the step has succeeded
        engine.telemetry.log(logging.WARNING, "pool limit not applied", reason=str(error))


def _parsed(options: dict[str, Any]) -> Options:
    try:
        return Options(**options)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidRequest(f"{problem['loc'][0]}: {problem['msg']}.") from None


class Staged:
    """The writes of one run of a mutation: to the user's tables, and to Perdure's."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.app = engine.app
        self.foreign: list[Foreign] = []
        self.versioned: list[Model] = []
        self.event_batch = events.EventBatch(engine)
        self.max_parallelism: int | None = None
        self._new_workflows: dict[str, NewWorkflow] = {}

    def write(self, action: str, request: dict[str, Any], versioned: Model | None = None) -> None:
        self.foreign.append(Foreign(action, request))
        self.check_size()
        if versioned is not None:
            self.versioned.append(versioned)

    def send_event(self, **event: Any) -> None:
        self.event_batch.add(requests.sending(**event))
        self.check_size()

    def start(self, workflow: str, options: dict[str, Any], **arguments: Any) -> str:
        engine = self.engine
        definition = engine.app.require(workflow)
        args = requests.arguments(definition, **arguments)
        checked = requests.checked(engine, _parsed(options))
        if checked.max_parallelism is not None:
            self.max_parallelism = checked.max_parallelism
        if (id := checked.id) in self._new_workflows:
            if self._new_workflows[id].workflow.origin != create.origin_of(workflow, args):
                raise WorkflowConflict(f"This mutation starts two different runs as {id!r}.")
        elif id is None or not first_turn.is_started(engine, id, workflow, args):
            new = create.from_options(engine, workflow, args, checked)
            id = new.workflow.id
            self._new_workflows[id] = new
            self.event_batch.expect_creation(new.workflow)
            self.check_size()
        return id

    def own_writes(self) -> list[Write]:
        writes = self.event_batch.writes()
        for new in self._new_workflows.values():
            writes += new.writes(self.event_batch.created(new.workflow))
        return writes

    def check_size(self) -> None:
        if (count := len(self.foreign) + len(self.own_writes())) >= MAX_TRANSACTION_ITEMS:
            raise LimitExceeded(
                f"This mutation has {count} writes, and the limit is {MAX_TRANSACTION_ITEMS - 1} "
                "(a start counts as two and one for each tag, and an event as up to four). "
                "Split it into several steps."
            )

    def committed(self) -> None:
        wakes = self.event_batch.messages()
        for new in self._new_workflows.values():
            wakes += new.messages()
            new.report(self.engine)
        self.engine.send(wakes)
        for model in self.versioned:
            model.update_local_version_attribute()  # type: ignore[no-untyped-call]
