"""Collects what a mutation writes, to be committed in one transaction with its result."""

from __future__ import annotations

from typing import Any

from pynamodb.models import Model

from perdure.engine.core import Engine
from perdure.engine.lifecycle import create, events, requests
from perdure.engine.lifecycle.create import NewWorkflow
from perdure.engine.turn import first_turn
from perdure.errors import LimitExceeded, WorkflowConflict
from perdure.model.writes import MAX_TRANSACTION_ITEMS, Create, Foreign, Write


class Staged:
    """The writes of one run of a mutation: to the user's tables, and to Perdure's."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.app = engine.app
        self.foreign: list[Foreign] = []
        self.versioned: list[Model] = []
        self.event_batch = events.EventBatch(engine)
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
        checked = requests.start_options(engine, requests.Options(**options))
        if (id := checked.id) in self._new_workflows:
            if self._new_workflows[id].workflow.origin != create.origin_of(workflow, args):
                raise WorkflowConflict(f"This mutation starts two different runs as {id!r}.")
        elif id is None or not first_turn.is_started(engine, id, workflow, args):
            new = create.plan(engine, workflow, args, checked)
            id = new.workflow.id
            self._new_workflows[id] = new
            self.event_batch.expect_creation(new.workflow)
            self.check_size()
        return id

    def own_writes(self) -> list[Write]:
        writes = self.event_batch.writes()
        for new in self._new_workflows.values():
            writes += [Create(self.event_batch.born(new.workflow)), Create(new.run_input)]
        return writes

    def check_size(self) -> None:
        if (count := len(self.foreign) + len(self.own_writes())) >= MAX_TRANSACTION_ITEMS:
            raise LimitExceeded(
                f"This mutation has {count} writes, and the limit is {MAX_TRANSACTION_ITEMS - 1} "
                "(a start counts as two, and an event as up to four). Split it into several steps."
            )

    def committed(self) -> None:
        wakes = self.event_batch.messages()
        for new in self._new_workflows.values():
            wakes += new.messages()
            new.report(self.engine)
        self.engine.send(wakes)
        for model in self.versioned:
            model.update_local_version_attribute()  # type: ignore[no-untyped-call]
