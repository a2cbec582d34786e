"""`Context`: what a workflow's code can do. A call is issued when it is made, not when awaited."""

from __future__ import annotations

import asyncio
import random
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Literal,
    NoReturn,
    ParamSpec,
    TypeAlias,
    TypeVar,
    overload,
)

from perdure.errors import InvalidArguments, InvalidRequest
from perdure.model.clock import Duration, instant, span, to_datetime
from perdure.model.keys import PATCH_PREFIX
from perdure.model.policies import Retry, check_count, check_name, check_retry, check_timeout
from perdure.model.records import StepKind
from perdure.model.tags import Tags, merged
from perdure.replay.commands import NO_OPTIONS, NO_WAIT, Call, Options, Wait, remaining
from perdure.replay.fanout import fan_out
from perdure.replay.issuer import Issuer
from perdure.replay.logger import WorkflowLogger
from perdure.sdk import wire
from perdure.sdk.app import Definition, Function
from perdure.sdk.builtin_steps import SEND_EVENT
from perdure.sdk.event import Event
from perdure.values.codec import codec_for
from perdure.values.tagged import check_size, dumps, tag

if TYPE_CHECKING:
    from perdure.sdk.transaction import Transaction

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

MAX_CUSTOM_STATUS_BYTES = 2**20

if TYPE_CHECKING:

    class Pending(asyncio.Future[R], Coroutine[Any, Any, R]):
        """What a durable call returns: a future that `create_task` also accepts."""


Async: TypeAlias = Coroutine[Any, Any, R]
# A step or a workflow that takes one item.
Mapper: TypeAlias = (
    Callable[[T], Async[R]]
    | Callable[["Context", T], Async[R]]
    | Callable[["Transaction", T], Async[R]]
)
SyncMapper: TypeAlias = Callable[[T], R] | Callable[["Transaction", T], R]


class Context:
    """The first argument of a workflow."""

    def __init__(self, issuer: Issuer, options: Options = NO_OPTIONS) -> None:
        self._issuer = issuer
        self._runner = issuer.runner
        self._options = options

    @property
    def workflow_id(self) -> str:
        return self._runner.workflow_id

    @property
    def is_replaying(self) -> bool:
        """Whether the code has been here before. For telemetry: never let it change a call."""
        return self._issuer.replaying

    @property
    def traceparent(self) -> str | None:
        """The span that a traced run is under. For telemetry: a fork has another."""
        return self._runner.traceparent

    @property
    def random(self) -> random.Random:
        """A generator that gives the same numbers on every replay. Not for secrets."""
        return self._issuer.sources.stream.random

    @property
    def logger(self) -> WorkflowLogger:
        return WorkflowLogger(self._issuer)

    def now(self) -> datetime:
        """When the workflow received its latest outcome, in UTC."""
        return to_datetime(self._issuer.sources.now(self._runner.loop.now))

    def uuid4(self) -> uuid.UUID:
        return self._issuer.sources.stream.uuid4()

    def scope(self, key: str | int) -> AbstractContextManager[None]:
        """Give the calls inside an identity, so that a resume knows whose kept steps are whose.

        Use it for each item of a loop or a queue. Scopes nest, and tasks inherit them. Each has
        its own `ctx.uuid4()` and `ctx.random`.
        """
        return self._issuer.sources.scope.enter(key)

    def options(
        self,
        *,
        name: str | None = None,
        retry: Retry | bool | None = None,
        timeout: Duration | None = None,
        pool: str | None = None,
        limit_key: str | None = None,
        run_after: Duration | None = None,
        run_at: datetime | None = None,
        inline: bool | None = None,
        unstable_args: bool | None = None,
        cost: int | None = None,
        tags: Tags | None = None,
    ) -> Context:
        """A context whose calls have these defaults, on top of this one's."""
        if run_after is not None and run_at is not None:
            raise InvalidRequest("Give run_after or run_at, not both.")
        given: dict[str, Any] = {
            "name": None if name is None else check_name(name, "A step's name"),
            "retry": check_retry(retry),
            "timeout": None if timeout is None else check_timeout(timeout, "timeout"),
            "pool": None if pool is None else self._issuer.app.check_pool(pool),
            "limit_key": None if limit_key is None else check_name(limit_key, "limit_key"),
            "cost": None if cost is None else check_count(cost, "cost", 1),
            "tags": None if tags is None else merged(self._options.tags or self._issuer.tags, tags),
            "inline": inline,
            "unstable_args": unstable_args,
        }
        changes = {option: value for option, value in given.items() if value is not None}
        if run_after is not None:
            changes.update(run_after=remaining(run_after, "run_after"), run_at=None)
        if run_at is not None:
            changes.update(run_at=instant(run_at, "run_at"), run_after=None)
        return Context(self._issuer, self._options._replace(**changes))

    @overload
    def run(
        self, step: Callable[Concatenate[Transaction, P], Async[R]], /, *a: P.args, **k: P.kwargs
    ) -> Pending[R]: ...
    @overload
    def run(
        self, step: Callable[Concatenate[Transaction, P], R], /, *a: P.args, **k: P.kwargs
    ) -> Pending[R]: ...
    @overload
    def run(self, step: Callable[P, Async[R]], /, *a: P.args, **k: P.kwargs) -> Pending[R]: ...
    @overload
    def run(self, step: Callable[P, R], /, *a: P.args, **k: P.kwargs) -> Pending[R]: ...
    @overload
    def run(self, step: str, /, *a: Any, **k: Any) -> Pending[Any]: ...
    def run(self, step: Function | str, /, *args: Any, **kwargs: Any) -> Any:
        """Run an action, query or mutation."""
        return self._call(self._step(step), args, kwargs)

    @overload
    def run_workflow(
        self, workflow: Callable[Concatenate[Context, P], Async[R]], /, *a: P.args, **k: P.kwargs
    ) -> Pending[R]: ...
    @overload
    def run_workflow(self, workflow: str, /, *a: Any, **k: Any) -> Pending[Any]: ...
    def run_workflow(self, workflow: Function | str, /, *args: Any, **kwargs: Any) -> Any:
        """Run a child workflow as one step."""
        definition = self._issuer.app.require(workflow)
        if definition.kind is not StepKind.WORKFLOW:
            raise InvalidArguments(f"{definition.name} is a step. Call it with ctx.run().")
        return self._call(definition, args, kwargs)

    @overload
    def start_workflow(
        self, workflow: Callable[Concatenate[Context, P], Async[R]], /, *a: P.args, **k: P.kwargs
    ) -> Pending[str]: ...
    @overload
    def start_workflow(self, workflow: str, /, *a: Any, **k: Any) -> Pending[str]: ...
    def start_workflow(self, workflow: Function | str, /, *args: Any, **kwargs: Any) -> Any:
        """Start a run that outlives this one, exactly once, and give its id."""
        definition = self._issuer.app.require(workflow)
        if (name := self._options.name or f"start:{definition.name}").startswith(PATCH_PREFIX):
            raise InvalidRequest(f"Names that start with {PATCH_PREFIX!r} are for ctx.patched.")
        options = self._options._replace(name=name)
        return self._issuer.call_function(definition, args, kwargs, options, is_detached=True)

    @overload
    def map(
        self,
        step_or_workflow: Mapper[T, R],
        items: Iterable[T],
        limit: int = 100,
        return_exceptions: Literal[False] = False,
    ) -> Pending[list[R]]: ...
    @overload
    def map(
        self,
        step_or_workflow: SyncMapper[T, R],
        items: Iterable[T],
        limit: int = 100,
        return_exceptions: Literal[False] = False,
    ) -> Pending[list[R]]: ...
    @overload
    def map(
        self,
        step_or_workflow: Function | str,
        items: Iterable[Any],
        limit: int = 100,
        *,
        return_exceptions: bool,
    ) -> Pending[list[Any]]: ...
    def map(
        self,
        step_or_workflow: Function | str,
        items: Iterable[Any],
        limit: int = 100,
        return_exceptions: bool = False,
    ) -> Any:
        """One step or child per item, at most `limit` at a time; results in input order."""
        definition = self._issuer.app.require(step_or_workflow)
        check_count(limit, "limit", 1)
        if isinstance(items, set | frozenset):
            raise InvalidArguments("A set has no order that a replay can repeat. Use sorted().")

        def call(index: int, item: Any) -> Call:
            options = self._options._replace(item=index)
            return self._issuer.call_function(definition, (item,), {}, options)

        work = fan_out(call, list(items), limit, return_exceptions, self._runner.blame)
        return self._runner.loop.create_task(work)

    def sleep(self, duration: Duration, name: str | None = None) -> Pending[None]:
        options = self.options(name=name)._options
        return self._issuer.start_timer(duration, is_timeout=False, options=options)  # type: ignore[return-value]

    def sleep_until(self, time: datetime, name: str | None = None) -> Pending[None]:
        until = instant(time, "The time to sleep until")
        args = {"until": to_datetime(until).isoformat()}
        name = self.options(name=name)._options.name or "sleep"
        wait = Wait(until=until)
        return self._issuer.call_builtin(StepKind.SLEEP, name, args, self._options, wait)  # type: ignore[return-value]

    @overload
    def wait_for_event(
        self, name: Event[T], *, event_id: str | None = None, timeout: Duration | None = None
    ) -> Pending[T]: ...
    @overload
    def wait_for_event(
        self,
        name: str | None = None,
        *,
        type: type[T],
        event_id: str | None = None,
        timeout: Duration | None = None,
    ) -> Pending[T]: ...
    @overload
    def wait_for_event(
        self,
        name: str | None,
        type: type[T],
        *,
        event_id: str | None = None,
        timeout: Duration | None = None,
    ) -> Pending[T]: ...
    @overload
    def wait_for_event(
        self,
        name: str | None = None,
        type: Any = Any,
        *,
        event_id: str | None = None,
        timeout: Duration | None = None,
    ) -> Pending[Any]: ...
    def wait_for_event(
        self,
        name: Event[Any] | str | None = None,
        type: Any = Any,
        *,
        event_id: str | None = None,
        timeout: Duration | None = None,
    ) -> Any:
        """The oldest unconsumed event of that name, or the one with that id."""
        if isinstance(name, Event):
            type, name = name.type, name.name
        if isinstance(type, timedelta | int | float):
            raise InvalidRequest(f"{type!r} is not a type. Did you mean timeout={type!r}?")
        args: dict[str, object] = {}
        if event_id is not None:
            name, args["event_id"] = None, check_name(event_id, "event_id")
        elif name is None:
            raise InvalidRequest("wait_for_event needs a name or an event_id.")
        else:
            check_name(name, "An event's name")
        limit = None if timeout is None else remaining(timeout, "timeout")
        if limit is not None:
            args["timeout"] = limit / 1000
        wait = Wait(span=limit, is_timeout=True, event_id=event_id)
        decode = codec_for(type)
        return self._issuer.call_builtin(StepKind.EVENT, name, args, self._options, wait, decode)

    def create_event(self, name: Event[Any] | str) -> Pending[str]:
        """An unguessable id, by which one event of this name can be sent."""
        name = check_name(name.name if isinstance(name, Event) else name, "An event's name")
        args = {"name": name}
        return self._issuer.call_builtin(StepKind.MARKER, "create_event", args, self._options)  # type: ignore[return-value]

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
    ) -> Pending[None]:
        """Send a run an event, exactly once. It takes and raises what `Client.send_event` does."""
        event = wire.event(id, name, value, error, event_id, key, even_if_failed)
        given = {field: it for field, it in event.items() if it is not None}
        options = self._options._replace(name=self._options.name or "send_event", inline=True)
        return self._issuer.call_function(SEND_EVENT, (), given, options)  # type: ignore[return-value]

    def patched(self, name: str) -> bool:
        """False only for a workflow that passed this point before the patch existed."""
        return self._issuer.patched(check_name(name, "A patch's name"))

    def set_custom_status(self, value: object) -> None:
        """Show a value in the workflow's status. It is no step, so adding it blocks no run."""
        data = dumps(tag(value, "The custom status"))
        check_size(len(data), MAX_CUSTOM_STATUS_BYTES, "The custom status")
        self._runner.custom_status = data

    def poll(
        self,
        step: Function | str,
        *,
        until: Callable[[Any], object],
        every: Duration,
        timeout: Duration | None = None,
    ) -> Callable[..., Pending[Any]]:
        """Repeat a step until `until(result)`, which must depend on the result alone."""
        definition = self._step(step)
        if not callable(until):
            raise InvalidRequest(f"until must be a function of the result, not {until!r:.80}.")
        if not (pause := span(every, "every")):
            raise InvalidRequest("every must be above 0.")
        limit = None if timeout is None else remaining(timeout, "timeout")
        wait = Wait(span=limit, is_timeout=True, every=pause, condition=until)
        return lambda *args, **kwargs: self._call(definition, args, kwargs, wait)  # type: ignore[return-value]

    def continue_as_new(self, /, *args: Any, **kwargs: Any) -> Awaitable[NoReturn]:
        """End this journal, and start the workflow again with these arguments."""
        definition = self._runner.definition
        assert definition is not None
        self._runner.continue_as_new(definition.signature.encode(args, kwargs))

    def _step(self, step: Function | str) -> Definition:
        definition = self._issuer.app.require(step)
        if definition.kind is StepKind.WORKFLOW:
            raise InvalidArguments(f"{definition.name} is a workflow. Use ctx.run_workflow().")
        return definition

    def _call(
        self,
        definition: Definition,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        wait: Wait = NO_WAIT,
    ) -> Call:
        return self._issuer.call_function(definition, args, kwargs, self._options, wait)


_current: ContextVar[Context] = ContextVar("perdure_context")


def enter_context(issuer: Issuer) -> Context:
    """The context for a workflow's main task, and for every task that it starts."""
    _current.set(context := Context(issuer))
    return context


def current_context() -> Context | None:
    """The running workflow's `Context`, for a library's adapter. None elsewhere, as in a step."""
    return _current.get(None)
