"""`Context`: what a workflow's code can do. A call is issued when it is made, not when awaited."""

from __future__ import annotations

import asyncio
import math
import random
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable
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

from perdure.errors import InvalidArguments, InvalidRequest, PerdureError
from perdure.model.clock import Duration, Millis, instant, span, to_datetime
from perdure.model.policies import Retry, check_count, check_name, check_retry, check_timeout
from perdure.model.records import StepKind
from perdure.replay.commands import NO_WAIT, Call, Options, Wait
from perdure.replay.logger import WorkflowLogger
from perdure.replay.reuse.trail import current_trail
from perdure.sdk.app import Definition, Function
from perdure.sdk.event import Event
from perdure.values.codec import codec_for
from perdure.values.tagged import dumps, loads

if TYPE_CHECKING:
    from perdure.replay.execution import Execution
    from perdure.sdk.transaction import Transaction

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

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

_NO_OPTIONS = Options()


class Context:
    """The first argument of a workflow."""

    def __init__(self, execution: Execution, options: Options = _NO_OPTIONS) -> None:
        self._execution = execution
        self._options = options

    @property
    def workflow_id(self) -> str:
        return self._execution.workflow_id

    @property
    def random(self) -> random.Random:
        """A generator that gives the same numbers on every replay. Not for secrets."""
        return self._execution.randomness.random

    @property
    def logger(self) -> WorkflowLogger:
        return WorkflowLogger(self._execution)

    def now(self) -> datetime:
        """When the workflow received its latest outcome, in UTC."""
        self._execution.note_draw()
        return to_datetime(self._execution.loop.now)

    def uuid4(self) -> uuid.UUID:
        self._execution.note_draw()
        return self._execution.randomness.uuid4()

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
    ) -> Context:
        """A context whose calls have these defaults, on top of this one's."""
        if run_after is not None and run_at is not None:
            raise InvalidRequest("Give run_after or run_at, not both.")
        given: dict[str, Any] = {
            "name": None if name is None else check_name(name, "A step's name"),
            "retry": check_retry(retry),
            "timeout": None if timeout is None else check_timeout(timeout, "timeout"),
            "pool": None if pool is None else self._execution.app.check_pool(pool),
            "limit_key": None if limit_key is None else check_name(limit_key, "limit_key"),
            "inline": inline,
            "unstable_args": unstable_args,
        }
        changes = {option: value for option, value in given.items() if value is not None}
        if run_after is not None:
            changes.update(run_after=_remaining(run_after, "run_after"), run_at=None)
        if run_at is not None:
            changes.update(run_at=instant(run_at, "run_at"), run_after=None)
        return Context(self._execution, self._options._replace(**changes))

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
        definition = self._execution.app.require(workflow)
        if definition.kind is not StepKind.WORKFLOW:
            raise InvalidArguments(f"{definition.name} is a step. Call it with ctx.run().")
        return self._call(definition, args, kwargs)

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
        definition = self._execution.app.require(step_or_workflow)
        check_count(limit, "limit", 1)
        if isinstance(items, set | frozenset):
            raise InvalidArguments("A set has no order that a replay can repeat. Use sorted().")
        work = self._map(definition, list(items), limit, return_exceptions)
        return self._execution.loop.create_task(work)

    def sleep(self, duration: Duration, name: str | None = None) -> Pending[None]:
        context = self if name is None else self.options(name=name)
        return context._timer(duration, is_timeout=False)  # type: ignore[return-value]

    def sleep_until(self, time: datetime, name: str | None = None) -> Pending[None]:
        until = instant(time, "The time to sleep until")
        args = {"until": to_datetime(until).isoformat()}
        name = self.options(name=name)._options.name or "sleep"
        return self._plain(StepKind.SLEEP, name, args, Wait(until=until))  # type: ignore[return-value]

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
        limit = None if timeout is None else _remaining(timeout, "timeout")
        if limit is not None:
            args["timeout"] = limit / 1000
        wait = Wait(span=limit, is_timeout=True, event_id=event_id)
        return self._plain(StepKind.EVENT, name, args, wait, codec_for(type).decode)

    def create_event(self, name: Event[Any] | str) -> Pending[str]:
        """An unguessable id, by which one event of this name can be sent."""
        name = check_name(name.name if isinstance(name, Event) else name, "An event's name")
        return self._plain(StepKind.MARKER, "create_event", {"name": name})  # type: ignore[return-value]

    def patched(self, name: str) -> bool:
        """False only for a workflow that passed this point before the patch existed."""
        return self._execution.patched(check_name(name, "A patch's name"))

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
        limit = None if timeout is None else _remaining(timeout, "timeout")
        wait = Wait(span=limit, is_timeout=True, every=pause, condition=until)
        return lambda *args, **kwargs: self._call(definition, args, kwargs, wait)  # type: ignore[return-value]

    def continue_as_new(self, /, *args: Any, **kwargs: Any) -> Awaitable[NoReturn]:
        """End this journal, and start the workflow again with these arguments."""
        definition = self._execution.definition
        assert definition is not None
        self._execution.continue_as_new(definition.signature.encode(args, kwargs))

    def _step(self, step: Function | str) -> Definition:
        definition = self._execution.app.require(step)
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
        execution, options, signature = self._execution, self._options, definition.signature
        call = execution.new_call(definition.kind, options.name or definition.name, options)
        call.definition, call.wait, call.decode = definition, wait, signature.result.decode
        call.function = definition.name
        if execution.replaying and not options.unstable_args:
            try:
                call.args = signature.encode_unchecked(args, kwargs)
            except PerdureError:
                pass  # the checked encoding raises what the first run saw
            else:
                return execution.issue(call, (args, kwargs))
        call.args = signature.encode(args, kwargs)
        return execution.issue(call)

    def _plain(
        self,
        kind: StepKind,
        name: str | None,
        args: object,
        wait: Wait = NO_WAIT,
        decode: Callable[[bytes], Any] = loads,
    ) -> Call:
        call = self._execution.new_call(kind, name, self._options)
        call.args, call.wait, call.decode = dumps(args), wait, decode
        return self._execution.issue(call)

    def _timer(self, duration: Duration, is_timeout: bool) -> Call:
        length = None if duration == math.inf else _remaining(duration, "A sleep")
        name = self._options.name or ("timeout" if is_timeout else "sleep")
        args = {"seconds": None if length is None else length / 1000}
        return self._plain(StepKind.SLEEP, name, args, Wait(span=length, is_timeout=is_timeout))

    async def _map(
        self, definition: Definition, items: list[Any], limit: int, return_exceptions: bool
    ) -> list[Any]:
        results: list[Any] = [None] * len(items)
        errors: list[BaseException] = []
        remaining, trail = enumerate(items), current_trail.get()
        self._execution.blame.held[trail] = errors

        async def lane() -> None:
            current_trail.set(trail)  # each item follows the one before, whichever lane takes it
            while not errors and (numbered := next(remaining, None)):
                index, item = numbered
                try:
                    results[index] = await self._call(definition, (item,), {})
                except Exception as error:
                    results[index] = error
                    if not return_exceptions:
                        errors.append(error)

        await asyncio.gather(*(lane() for _ in range(min(limit, len(items)))))
        del self._execution.blame.held[trail]
        if errors:
            self._execution.blame.speaks_for(errors[0], errors[1:])
            raise errors[0]
        return results


def _remaining(duration: Duration, what: str) -> Millis:
    """A span that may have been worked out from a time that has passed."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return 0 if isinstance(seconds, int | float) and seconds < 0 else span(duration, what)
