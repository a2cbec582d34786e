"""`Transaction`: what a mutation adds to it commits together with the mutation's result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from perdure.model.options import Options, takes
from perdure.sdk import wire
from perdure.sdk.app import App, Function
from perdure.sdk.event import Event
from perdure.sdk.tracing import under_current_span

if TYPE_CHECKING:  # PynamoDB loads botocore
    from pynamodb.expressions.condition import Condition
    from pynamodb.expressions.update import Action
    from pynamodb.models import Model


class Staging(Protocol):
    """Where a transaction's writes are kept until the worker commits them."""

    app: App

    def write(self, action: str, request: dict[str, Any], versioned: Model | None = None) -> None:
        """`versioned` is a model whose version attribute goes up if the write commits."""

    def start(self, workflow: str, options: dict[str, Any], **arguments: Any) -> str: ...

    def send_event(self, **event: Any) -> None: ...


class StartedId(str):
    """The id of a workflow that starts if the transaction commits. It has a handle's `id`, too."""

    @property
    def id(self) -> str:
        return str.__str__(self)


class Transaction:
    """The first argument of a mutation. The methods for models are those of `TransactWrite`."""

    def __init__(self, staged: Staging) -> None:
        self._staged = staged

    def save(self, model: Model, condition: Condition | None = None) -> None:
        self._staged.write("Put", model.get_save_kwargs_from_instance(condition=condition), model)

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
        self._staged.write("Update", request, model)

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
        self._staged.write("Delete", request)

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
        self._staged.write("ConditionCheck", request)

    def start(self, workflow: Function | str, /, *args: Any, **kwargs: Any) -> StartedId:
        """Start a workflow, which takes its first turn after the commit."""
        return self.options().start(workflow, *args, **kwargs)

    @takes(Options)
    def options(self, **options: Any) -> TransactionStarter:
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
        even_if_failed: bool = False,
    ) -> None:
        self._staged.send_event(**wire.event(id, name, value, error, event_id, key, even_if_failed))


class TransactionStarter:
    def __init__(self, staged: Staging, options: dict[str, Any]) -> None:
        self._staged = staged
        self._options = options

    def start(self, workflow: Function | str, /, *args: Any, **kwargs: Any) -> StartedId:
        call = wire.call(self._staged.app, workflow, args, kwargs)
        return StartedId(self._staged.start(**call, options=under_current_span(self._options)))
