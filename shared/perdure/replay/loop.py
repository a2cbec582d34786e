"""An event loop on which stock asyncio is deterministic.

Callbacks run first in, first out. Time moves only when an outcome is delivered. Timers are durable
calls. Whatever would depend on the outside world is refused.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import itertools
import sys
import zlib
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from types import FrameType
from typing import Any, NoReturn, TypeVar

from perdure.errors import NotDeterministic
from perdure.replay.reuse.trail import Trail, current_trail
from perdure.sdk.watchdog import DeadlineExceeded

T = TypeVar("T")

_SITE_DEPTH = 32
# Sites are stored, so every frame between the workflow's code and `site` must be in this package.
_OWN_PACKAGE = "perdure.replay."

# Steps whose exceptions were being handled where the current task, or an ancestor, was created.
inherited_blame: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar(
    "perdure_blame", default=()
)


class Cause(str):
    """A cancellation's message, which remembers the outcome that led to it."""

    number: int | None
    handling: tuple[int, ...]


class _Ordered:
    """`TaskGroup`, `wait` and `as_completed` iterate sets: hash by creation, not by address."""

    _rank: int
    _loop: Any

    def __hash__(self) -> int:
        return self._rank

    def cancel(self, msg: Any = None) -> bool:
        message = self._loop.cause() if msg is None else msg
        return super().cancel(message)  # type: ignore[misc,no-any-return]


class Future(_Ordered, asyncio.Future[T]):
    __slots__ = ("_rank",)

    def __init__(self, loop: Loop) -> None:
        self._rank = next(loop.ranks)
        asyncio.Future.__init__(self, loop=loop)


class Task(_Ordered, asyncio.Task[T]):
    def __init__(self, coroutine: Any, loop: Loop, **options: Any) -> None:
        self._rank = next(loop.ranks)
        asyncio.Task.__init__(self, coroutine, loop=loop, **options)


_StockGathering: Any = vars(asyncio.tasks)["_GatheringFuture"]
_GATHERING_INIT = _StockGathering.__init__.__code__
_WAIT = vars(asyncio.tasks)["_wait"].__code__


class _Gathering(_StockGathering):  # type: ignore[misc]
    def __hash__(self) -> int:
        return int(self._rank)

    def set_exception(self, error: BaseException) -> None:
        super().set_exception(error)
        self._loop.failed.append(self)
        self._loop.failed_gathers.append(self)


class _Timer(asyncio.TimerHandle):
    __slots__ = ("call",)
    call: asyncio.Future[None]


def _refusal(what: str) -> Any:
    def refuse(*_args: object, **_kwargs: object) -> NoReturn:
        raise NotDeterministic(
            f"A workflow cannot use {what}, since a replay could not repeat them. "
            "Move that code into an @app.action, and call it with ctx.run()."
        )

    return refuse


class Loop(asyncio.AbstractEventLoop):
    """`start_timer(seconds, is_timeout)` makes a durable call; `blame()` is for new tasks."""

    def __init__(
        self,
        start_timer: Callable[[float, bool], asyncio.Future[None]],
        blame: Callable[[], tuple[int, ...]],
    ) -> None:
        self.ranks = itertools.count()
        self.now = 0
        self.delivering: int | None = None
        self.halted = False
        self.failed: list[asyncio.Future[Any]] = []
        self.failed_gathers: list[Any] = []
        # Each timeout of `asyncio.wait` that has rung, and the exceptions that the wait then held.
        self.expired_waits: list[tuple[Any, list[BaseException]]] = []
        self._start_timer = start_timer
        self._blame = blame
        self._ready: deque[tuple[Callable[..., object], tuple[Any, ...], Any, Any]] = deque()
        self._tasks: dict[asyncio.Task[Any], None] = {}

    def __enter__(self) -> None:
        """Become the running loop, even inside another."""
        self._outer = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(None, self._close_generator)

    def __exit__(self, *_: object) -> None:
        loop, hooks = self._outer
        sys.set_asyncgen_hooks(*hooks)
        asyncio._set_running_loop(loop)

    def drain(self) -> None:
        """Run until every task waits."""
        ready = self._ready
        while ready and not self.halted:
            callback, args, context, handle = ready.popleft()
            if handle is None or not handle.cancelled():
                context.run(callback, *args)

    def site(self) -> int:
        """A checksum of the lines of the workflow's code that the running task is at."""
        frame, lines = inspect.currentframe(), list[int]()
        while frame and frame.f_code is not Loop.drain.__code__ and len(lines) < _SITE_DEPTH:
            if not f"{frame.f_globals.get('__package__')}.".startswith(_OWN_PACKAGE):
                lines.append(frame.f_lineno)
            frame = frame.f_back
        return zlib.crc32(repr(lines).encode())

    def cancel_tasks(self) -> bool:
        """Ask every task to end, and say whether there was any."""
        self.halted = False
        for task in list(self._tasks):
            task.cancel()
        return bool(self._tasks)

    def suspended_frames(self) -> list[FrameType]:
        """Where each task is waiting, outermost frame first."""
        frames = []
        for task in self._tasks:
            coroutine: Any = task.get_coro()
            while frame := getattr(coroutine, "cr_frame", None):
                frames.append(frame)
                coroutine = coroutine.cr_await
        return frames

    def unheard(self) -> list[BaseException]:
        """The exceptions of calls, tasks and gathers that nobody has awaited."""
        return exceptions_of(each for each in (*self.failed, *self._tasks) if each._log_traceback)

    def cause(self) -> Cause:
        cause = Cause("")
        cause.number, cause.handling = self.delivering, self._blame()
        return cause

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        if context is None:
            context = contextvars.copy_context()
            handle = asyncio.Handle(callback, args, self, context)
            self._ready.append((callback, args, context, handle))
            return handle
        # Futures and tasks pass a context and ignore the handle, so they are spared its cost.
        self._ready.append((callback, args, context, None))
        return None

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        timer = _Timer(self.time() + delay, callback, args, self, context)
        is_sleep = callback is vars(asyncio.futures)["_set_result_unless_cancelled"]
        timer.call = self._start_timer(delay, not is_sleep)

        caller = sys._getframe(1)
        awaited = caller.f_locals["fs"] if caller.f_code is _WAIT else ()

        def ring(call: asyncio.Future[None]) -> None:
            if not call.cancelled() and not timer.cancelled():
                if errors := exceptions_of(awaited):
                    self.expired_waits.append((call, errors))
                callback(*args)

        timer.call.add_done_callback(ring, context=context or contextvars.copy_context())
        return timer

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        return self.call_later(round(when - self.time(), 3), callback, *args, context=context)

    def _timer_handle_cancelled(self, timer: _Timer) -> None:
        timer.call.cancel()

    def time(self) -> float:
        return self.now / 1000

    def create_future(self) -> Future[Any]:
        return Future(self)

    def create_task(self, coro: Any, *, name: Any = None, context: Any = None, **_: Any) -> Any:
        _refuse_as_completed(coro)
        context = context or contextvars.copy_context()
        context.run(current_trail.set, current_trail.get(Trail()).branch())
        if blame := self._blame():
            context.run(inherited_blame.set, blame)
        awaited = coro if isinstance(coro, asyncio.Future) else None
        task: Task[Any] = Task(
            coro if awaited is None else _await(awaited),
            self,
            # Stock names come from a counter that the whole process shares.
            name=f"Task-{next(self.ranks)}" if name is None else name,
            context=context,
        )
        self._tasks[task] = None
        task.add_done_callback(self._forget)
        if awaited is not None:
            # A task cancelled before its first step never reaches the await that would do this.
            task.add_done_callback(lambda _: awaited.cancel())
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        # A task keeps any exception to itself, but an interruption is meant for the whole loop.
        if isinstance(error := _exception_of(task), DeadlineExceeded):
            raise error
        if task._log_traceback:
            self.failed.append(task)

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        if asyncio._get_running_loop() is self:
            self.create_task(generator.aclose())

    def get_debug(self) -> bool:
        # `gather` builds its future without asking the loop, but every future asks this.
        caller = sys._getframe(1)
        if caller.f_code is _GATHERING_INIT:
            gathering = caller.f_locals["self"]
            gathering.__class__ = _Gathering
            gathering._rank = next(self.ranks)
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """An exception that nobody retrieved is in the journal already."""

    run_in_executor = call_soon_threadsafe = _refusal("threads")
    subprocess_exec = subprocess_shell = _refusal("subprocesses")
    add_signal_handler = _refusal("signals")
    run_forever = run_until_complete = _refusal("nested event loops")
    getaddrinfo = getnameinfo = create_connection = create_server = _refusal("sockets")
    create_unix_connection = create_unix_server = create_datagram_endpoint = _refusal("sockets")
    sock_connect = sock_accept = sock_recv = sock_recv_into = sock_sendall = _refusal("sockets")
    sock_recvfrom = sock_recvfrom_into = sock_sendto = sock_sendfile = _refusal("sockets")
    start_tls = connect_accepted_socket = add_reader = add_writer = _refusal("sockets")
    connect_read_pipe = connect_write_pipe = _refusal("pipes")


# Unlike `exception()`, this does not mark it as retrieved.
_exception_of = vars(asyncio.Future)["_exception"].__get__


def exceptions_of(futures: Iterable[asyncio.Future[Any]]) -> list[BaseException]:
    return [error for future in futures if (error := _exception_of(future)) is not None]


async def _await(future: asyncio.Future[T]) -> T:
    return await future


def _refuse_as_completed(coroutine: Any) -> None:
    """`as_completed` turns bare coroutines into tasks in the order of a set of their addresses."""
    frame = sys._getframe(2)
    while frame.f_globals is vars(asyncio.tasks) and frame.f_back is not None:
        if frame.f_code.co_qualname in ("as_completed", "_AsCompletedIterator.__init__"):
            local = frame.f_locals
            for each in (coroutine, *(local.get("fs") or local.get("aws") or ())):
                if asyncio.iscoroutine(each):
                    each.close()
            raise NotDeterministic(
                "as_completed would start these coroutines in an order that a replay cannot "
                "repeat. Wrap each in asyncio.create_task() first."
            )
        frame = frame.f_back
