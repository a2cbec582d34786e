"""Starts workflows with a set of options. A `Client` is a starter with none."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias, TypeVar, overload

from perdure.client.handle import Handle
from perdure.client.transport import ClientLike
from perdure.errors import InvalidRequest
from perdure.model.options import Options, takes
from perdure.sdk import wire
from perdure.sdk.app import Function, name_of
from perdure.sdk.event import Event
from perdure.sdk.tracing import under_current_span
from perdure.values.tagged import dumps

if TYPE_CHECKING:
    from perdure.replay.context import Context
    from perdure.sdk.transaction import Transaction

P = ParamSpec("P")
R = TypeVar("R")

Arguments: TypeAlias = tuple[Any, ...] | list[Any] | Mapping[str, Any]

# What one request of `start_many` holds at most.
_ITEMS = 100
_BYTES = 2**19


class Starter:
    def __init__(self, client: ClientLike, options: dict[str, Any]) -> None:
        self._client = client
        self._options = options

    @takes(Options)
    def options(self, **options: Any) -> Starter:
        """A starter with these options, on top of this one's."""
        return Starter(self._client, wire.on_top(self._options, options))

    @overload
    def start(
        self,
        workflow: Callable[Concatenate[Context, P], Coroutine[Any, Any, R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Handle[R]: ...
    @overload
    def start(
        self, workflow: Callable[Concatenate[Transaction, P], R], /, *a: P.args, **k: P.kwargs
    ) -> Handle[R]: ...
    @overload
    def start(
        self, workflow: Callable[P, Coroutine[Any, Any, R]], /, *a: P.args, **k: P.kwargs
    ) -> Handle[R]: ...
    @overload
    def start(self, workflow: Callable[P, R], /, *a: P.args, **k: P.kwargs) -> Handle[R]: ...
    @overload
    def start(self, workflow: str, /, *a: Any, **k: Any) -> Handle[Any]: ...
    def start(self, workflow: Function | str, /, *args: Any, **kwargs: Any) -> Handle[Any]:
        """Start a workflow, or a step as a one-step workflow."""
        client = self._client
        call = wire.call(client.app, workflow, args, kwargs)
        started = client.call("start", **call, options=under_current_span(self._options))
        return Handle(client, started["id"], client.remember(workflow))

    def send_or_start(
        self,
        workflow: Function | str,
        event: Event[Any] | str,
        value: Any = None,
        *,
        args: Arguments | None = None,
        key: str | None = None,
    ) -> Handle[Any]:
        """Send an event to the run with this starter's `id`, starting one if none is unfinished.

        `args`, by position or by name, and the other options apply only to a run that this starts.
        If a run completes with the event unread, a new one starts with it. A failed run keeps it
        for its resume. A repeated `key` is delivered once, whichever run has had it.
        """
        client = self._client
        call = wire.call(client.app, workflow, *_split(args))
        sent = wire.event(id=None, name=event, value=value, error=None, event_id=None, key=key)
        sending = {"event": sent["name"], "value": sent["value"], "key": key}
        options = under_current_span(self._options)
        started = client.call("send_or_start", **call, **sending, options=options)
        return Handle(client, started["id"], client.remember(workflow))

    def start_many(self, fn: Function | str, items: Iterable[Any]) -> list[Handle[Any]]:
        """Enqueue one run per item. Every item is checked before any is sent, where that can be."""
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise InvalidRequest(f"items must be a list or the like, not {items!r:.80}.")
        client = self._client
        definition = client.remember(fn)
        calls = (wire.call(client.app, fn, (item,), {}) for item in items)
        values = [call["bound_args"] if definition else call["args"][0] for call in calls]
        handles: list[Handle[Any]] = []
        for chunk in _chunks(values):
            started = client.call(
                "start_many",
                workflow=name_of(fn),
                items=chunk,
                options=under_current_span(self._options),
                offset=len(handles),
                bound=definition is not None,
            )
            handles += [Handle(client, each["id"], definition) for each in started]
        return handles


def _split(args: Arguments | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(args, Mapping) and all(isinstance(name, str) for name in args):
        return (), dict(args)
    if not isinstance(args, tuple | list | None):
        raise InvalidRequest(
            f"args is a list of the workflow's arguments, or a dict by name; not {args!r:.80}. "
            "For one argument, write args=[value]."
        )
    return tuple(args or ()), {}


def _chunks(values: list[Any]) -> Iterator[list[Any]]:
    chunk: list[Any] = []
    total = 0
    for value in values:
        size = len(dumps(value))
        if chunk and (len(chunk) == _ITEMS or total + size > _BYTES):
            yield chunk
            chunk, total = [], 0
        chunk.append(value)
        total += size
    if chunk:
        yield chunk
