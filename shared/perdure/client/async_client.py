"""`AsyncClient`: `Client`, awaited. Each method is made from `Client`'s, with its signature."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias, TypeVar, overload

from perdure.client.client import Client, Progress
from perdure.client.handle import AsyncHandle, Handle
from perdure.client.polling import poll
from perdure.client.runner import Runner
from perdure.client.starter import Starter
from perdure.errors import InvalidRequest
from perdure.model.clock import Duration
from perdure.model.options import Options, takes
from perdure.sdk.app import App, Function
from perdure.sdk.views import BulkResult, Chunk

if TYPE_CHECKING:
    import boto3

    from perdure.replay.context import Context
    from perdure.sdk.transaction import Transaction

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

Async: TypeAlias = Coroutine[Any, Any, T]


def _awaited(method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], Async[R]]:
    return _converted(method, lambda result, _: result)


def _converted(
    method: Callable[Concatenate[Any, P], R], convert: Callable[[R, Runner], T]
) -> Callable[Concatenate[Any, P], Async[T]]:
    """The blocking method, run off the event loop. `convert` makes its handles async."""

    @wraps(method)
    async def run(self: AsyncStarter, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result = await self._runner.run(partial(method, self._blocking, *args, **kwargs))
        return convert(result, self._runner)

    return run


def _handles(handles: list[Handle[Any]], runner: Runner) -> list[AsyncHandle[Any]]:
    return [AsyncHandle(each, runner) for each in handles]


def _handle(handle: Handle[Any], runner: Runner) -> AsyncHandle[Any]:
    return AsyncHandle(handle, runner)


def _with_progress(
    method: Callable[Concatenate[Any, P], BulkResult],
) -> Callable[Concatenate[Any, P], Async[BulkResult]]:
    """A mass operation. Its `progress` is called on the event loop, and may be async."""
    awaited: Callable[..., Async[BulkResult]] = _awaited(method)

    @wraps(method)
    async def run(self: Any, /, *args: Any, progress: Progress | None = None, **kwargs: Any) -> Any:
        totals: asyncio.Queue[BulkResult | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def report(total: BulkResult) -> None:
            loop.call_soon_threadsafe(totals.put_nowait, total)

        work = asyncio.create_task(awaited(self, *args, **kwargs, progress=report))
        work.add_done_callback(lambda _: totals.put_nowait(None))
        try:
            while (total := await totals.get()) is not None:
                if progress is not None and inspect.isawaitable(reported := progress(total)):
                    await reported
            return work.result()
        finally:
            work.cancel()

    return run  # type: ignore[return-value]


class AsyncStarter:
    def __init__(self, starter: Starter, runner: Runner) -> None:
        self._blocking = starter
        self._runner = runner

    @takes(Options)
    def options(self, **options: Any) -> AsyncStarter:
        """A starter with these options, on top of this one's."""
        return AsyncStarter(self._blocking.options(**options), self._runner)

    # Types cannot carry overloads through a wrapper, so these repeat `Starter.start`'s.
    @overload
    async def start(
        self,
        workflow: Callable[Concatenate[Context, P], Async[R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> AsyncHandle[R]: ...
    @overload
    async def start(
        self, workflow: Callable[Concatenate[Transaction, P], R], /, *a: P.args, **k: P.kwargs
    ) -> AsyncHandle[R]: ...
    @overload
    async def start(
        self, workflow: Callable[P, Async[R]], /, *a: P.args, **k: P.kwargs
    ) -> AsyncHandle[R]: ...
    @overload
    async def start(
        self, workflow: Callable[P, R], /, *a: P.args, **k: P.kwargs
    ) -> AsyncHandle[R]: ...
    @overload
    async def start(self, workflow: str, /, *a: Any, **k: Any) -> AsyncHandle[Any]: ...
    async def start(
        self, workflow: Function | str, /, *args: Any, **kwargs: Any
    ) -> AsyncHandle[Any]:
        """Start a workflow, or a step as a one-step workflow."""
        handle = await self._runner.run(partial(self._blocking.start, workflow, *args, **kwargs))
        return AsyncHandle(handle, self._runner)

    send_or_start = _converted(Starter.send_or_start, _handle)
    start_many = _converted(Starter.start_many, _handles)


class AsyncClient(AsyncStarter):
    """Every method of `Client`, awaited. It belongs to no event loop, and needs no closing."""

    _blocking: Client

    def __init__(self, client: Client, *, runner: Runner | None = None) -> None:
        """The same deployment as `client`, which in a step may be `current_step().client`."""
        if not isinstance(client, Client):
            raise InvalidRequest(
                f"AsyncClient() takes a Client, not {client!r:.80}. Use AsyncClient.connect()."
            )
        if runner is None and client.wait is not poll:
            raise InvalidRequest("A LocalRuntime has its own: use runtime.async_client.")
        super().__init__(client, runner or Runner())

    @classmethod
    def connect(
        cls,
        stack_name: str | None = None,
        *,
        url: str | None = None,
        app: App | None = None,
        construct: str | None = None,
        session: boto3.Session | None = None,
    ) -> AsyncClient:
        """As `Client.connect`. It is not awaited, and blocks while it looks a stack up."""
        return cls(
            Client.connect(stack_name, url=url, app=app, construct=construct, session=session)
        )

    @property
    def app(self) -> App | None:
        return self._blocking.app

    def handle(self, id: str) -> AsyncHandle[Any]:
        return AsyncHandle(self._blocking.handle(id), self._runner)

    def stream(
        self, id: str, after: str | None = None, *, timeout: Duration | None = None
    ) -> AsyncGenerator[Chunk, None]:
        """As `Client.stream`, for `async for`."""
        return self.handle(id).stream(after, timeout=timeout)

    call = _awaited(Client.call)
    begin = _awaited(Client.begin)
    status = _awaited(Client.status)
    status_many = _awaited(Client.status_many)
    read_stream = _awaited(Client.read_stream)
    list_workflows = _awaited(Client.list_workflows)
    list_steps = _awaited(Client.list_steps)
    list_completion_failures = _awaited(Client.list_completion_failures)
    history = _awaited(Client.history)
    send_event = _awaited(Client.send_event)
    create_event = _awaited(Client.create_event)
    cancel = _awaited(Client.cancel)
    resume = _awaited(Client.resume)
    restart = _awaited(Client.restart)
    fork = _converted(Client.fork, _handle)
    cleanup = _awaited(Client.cleanup)
    resume_all = _with_progress(Client.resume_all)
    cancel_all = _with_progress(Client.cancel_all)
    cleanup_all = _with_progress(Client.cleanup_all)
    configure = _awaited(Client.configure)
    pools = _awaited(Client.pools)
    schedules = _awaited(Client.schedules)
    pause_schedule = _awaited(Client.pause_schedule)
    resume_schedule = _awaited(Client.resume_schedule)
    trigger_schedule = _converted(Client.trigger_schedule, _handle)
    functions = _awaited(Client.functions)
    parameters = _awaited(Client.parameters)
    waits = _awaited(Client.waits)
    export = _awaited(Client.export)
    check = _awaited(Client.check)
