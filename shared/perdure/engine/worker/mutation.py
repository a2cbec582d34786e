"""`Transaction`: what a mutation adds to it commits together with the mutation's result."""

from __future__ import annotations

from typing import Any, Unpack

from pynamodb.expressions.condition import Condition
from pynamodb.expressions.update import Action
from pynamodb.models import Model

from perdure.engine.core import Engine
from perdure.engine.lifecycle import create, events, requests
from perdure.engine.lifecycle.create import NewWorkflow
from perdure.engine.turn import first_turn
from perdure.errors import LimitExceeded, WorkflowConflict
from perdure.sdk import wire
from perdure.sdk.app import Function
from perdure.sdk.event import Event
from perdure.store.writes import MAX_TRANSACTION_ITEMS, Create, Foreign, Write


class StartedId(str):
    """The id of a workflow that starts if the transaction commits. It has a handle's `id`, too."""

    @property
    def id(self) -> str:
        return str.__str__(self)


class Staged:
    """The writes of one run of a mutation: to the user's tables, and to Perdure's."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.foreign: list[Foreign] = []
        self.versioned: list[Model] = []
        self.event_batch = events.EventBatch(engine)
        self._new_workflows: dict[str, NewWorkflow] = {}

    def add(self, action: str, request: dict[str, Any]) -> None:
        self.foreign.append(Foreign(action, request))
        self.check_size()

    def start(self, workflow: str, options: dict[str, Any], **arguments: Any) -> StartedId:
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
        return StartedId(id)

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


class Transaction:
    """The first argument of a mutation. The methods for models are those of `TransactWrite`."""

    def __init__(self, staged: Staged) -> None:
        self._staged = staged

    def save(self, model: Model, condition: Condition | None = None) -> None:
        self._staged.add("Put", model.get_save_kwargs_from_instance(condition=condition))
        self._staged.versioned.append(model)

    def update(
        self,
        model: Model,
        actions: list[Action],
        condition: Condition | None = None,
        *,
        add_version_condition: bool = True,
    ) -> None:
        request = model.get_update_kwargs_from_instance(
            list(actions), condition=condition, add_version_condition=add_version_condition
        )
        self._staged.add("Update", request)
        self._staged.versioned.append(model)

    def delete(
        self,
        model: Model,
        condition: Condition | None = None,
        *,
        add_version_condition: bool = True,
    ) -> None:
        request = model.get_delete_kwargs_from_instance(
            condition=condition, add_version_condition=add_version_condition
        )
        self._staged.add("Delete", request)

    def condition_check(
        self,
        model_cls: type[Model],
        hash_key: Any,
        range_key: Any = None,
        condition: Condition | None = None,
    ) -> None:
        if condition is None:
            raise TypeError("condition_check needs a condition.")
        request = model_cls.get_operation_kwargs_from_class(hash_key, range_key, condition)
        self._staged.add("ConditionCheck", request)

    def start(self, workflow: Function | str, /, *args: Any, **kwargs: Any) -> StartedId:
        """Start a workflow, which takes its first turn after the commit."""
        return self.options().start(workflow, *args, **kwargs)

    def options(self, **options: Unpack[wire.StartOptions]) -> TransactionStarter:
        return TransactionStarter(self._staged, wire.start_options(options))

    def send_event(
        self,
        id: str | None = None,
        name: Event[Any] | str | None = None,
        value: Any = None,
        *,
        error: str | BaseException | None = None,
        event_id: str | None = None,
        key: str | None = None,
    ) -> None:
        self._staged.event_batch.add(
            requests.sending(**wire.event(id, name, value, error, event_id, key))
        )
        self._staged.check_size()


class TransactionStarter:
    def __init__(self, staged: Staged, options: dict[str, Any]) -> None:
        self._staged = staged
        self._options = options

    def start(self, workflow: Function | str, /, *args: Any, **kwargs: Any) -> StartedId:
        call = wire.call(self._staged.engine.app, workflow, args, kwargs)
        return self._staged.start(**call, options=self._options)
