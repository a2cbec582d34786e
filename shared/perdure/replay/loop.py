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
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

from perdure.errors import NotDeterministic
from perdure.model.clock import Millis
from perdure.replay import futures, slips
from perdure.replay.futures import Cause, Future, Task, exceptions_of
from perdure.replay.reuse.trail import Trail, current_trail
from perdure.sdk.watchdog import DeadlineExceeded

T = TypeVar("T")
# Makes the durable call for a timer, from its seconds and whether it is a timeout.
StartTimer: TypeAlias = Callable[[float, bool], asyncio.Future[None]]

_SITE_DEPTH = 32
# Sites are stored, so every frame between the workflow's code and `site` must be in this package.
_OWN_PACKAGE = "perdure.replay."

# Steps whose exceptions were being handled where the current task, or an ancestor, was created.
inherited_blame: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar(
    "perdure_blame", default=()
)


_WAIT = vars(asyncio.tasks)["_wait"].__code__
_END_SLEEP = vars(asyncio.futures)["_set_result_unless_cancelled"]


class _Ready(NamedTuple):
    """A scheduled callback. A handle's own way to run one would swallow its exception."""

    handle: asyncio.Handle
    callback: Callable[..., object]
    args: tuple[Any, ...]
    context: contextvars.Context


class _Timer(asyncio.TimerHandle):
    """The handle of a timer, with the durable call that stands for it."""

    call: asyncio.Future[None]


def _refusal(what: str) -> Any:
    """A method of the loop that raises `NotDeterministic`."""

    def refuse(*_args: object, **_kwargs: object) -> NoReturn:
        raise NotDeterministic(
            slips.explain(f"uses {what}, and a replay cannot repeat them", slips.INTO_A_STEP)
        )

    return refuse


class Loop(asyncio.AbstractEventLoop):
    """The event loop of one execution. It runs only when `drain` is called.

    `blame()` gives the steps whose exceptions the running code is handling, which new tasks and
    cancellations inherit.
    """

    def __init__(
        self, start_timer: StartTimer, blame: Callable[[], tuple[int, ...]], mistakes: slips.Slips
    ) -> None:
        self.perdure_slips = mistakes  # by which a step's function knows who is calling it
        self.now: Millis = 0
        self.delivering: int | None = None  # the step whose outcome the code saw last
        self._start_timer = start_timer
        self._blame = blame
        self._ranks = itertools.count()
        self._halted = False
        self._ready: deque[_Ready] = deque()
        self._waking: int | None = None  # see `waking_in_order`
        self._unordered: list[tuple[int, _Ready]] = []
        self._rang_at = 0.0
        self._tasks: dict[asyncio.Task[Any], None] = {}  # a set that keeps its order
        self._failed: list[asyncio.Future[Any]] = []
        self._failed_gathers: list[Any] = []
        self._expired_waits: list[tuple[Any, list[BaseException]]] = []

    # What the rest of Perdure calls.

    def __enter__(self) -> None:
        """Become the running loop, even inside another."""
        self._outer = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        asyncio._set_running_loop(self)
        # Otherwise the outer loop would close the async generators that the code abandons.
        sys.set_asyncgen_hooks(None, self._close_generator)

    def __exit__(self, *_: object) -> None:
        loop, hooks = self._outer
        sys.set_asyncgen_hooks(*hooks)
        asyncio._set_running_loop(loop)

    def drain(self) -> None:
        """Run until every task waits."""
        while (self._ready or self._unordered) and not self._halted:
            self._order_wakes()
            ready = self._ready.popleft()
            if not ready.handle.cancelled():
                ready.context.run(ready.callback, *ready.args)

    def halt(self) -> None:
        """Run no more callbacks."""
        self._halted = True

    def advance(self, now: Millis, delivering: int | None = None) -> None:
        """Set the clock, for the start of the code or for a step's outcome."""
        self.now, self.delivering, self._rang_at = now, delivering, 0.0

    def next_rank(self) -> int:
        """A number for a new future, by which it hashes."""
        return next(self._ranks)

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
        self._halted = False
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

    def note_failure(self, future: asyncio.Future[Any]) -> None:
        """Remember a future that holds an exception, in case the code never awaits it."""
        self._failed.append(future)

    def note_failed_gather(self, gather: asyncio.Future[Any]) -> None:
        self.note_failure(gather)
        self._failed_gathers.append(gather)

    def unretrieved(self) -> list[BaseException]:
        """The exceptions of calls, tasks and gathers that nobody has awaited."""
        return exceptions_of(filter(futures.is_unretrieved, (*self._failed, *self._tasks)))

    def failed_gathers(self) -> list[tuple[list[BaseException], list[BaseException]]]:
        """For each failed gather, innermost first: what it raised, and what its children did."""
        return [
            (exceptions_of([gather]), exceptions_of(gather._children))
            for gather in self._failed_gathers
        ]

    def expired_waits(self) -> list[tuple[int, list[BaseException]]]:
        """For each `asyncio.wait` that timed out: its timer's step, and the exceptions it held."""
        return [(timer.number, errors) for timer, errors in self._expired_waits]

    @contextmanager
    def waking_in_order(self, rank: int) -> Iterator[None]:
        """What a series of these blocks schedules runs by rank, whichever block came first."""
        outer = self._waking
        self._waking = rank if outer is None else outer
        try:
            yield
        finally:
            self._waking = outer

    def _order_wakes(self) -> None:
        if self._unordered:
            self._unordered.sort(key=lambda entry: entry[0])
            self._ready.extend(ready for _, ready in self._unordered)
            self._unordered.clear()

    def cause(self, text: str = "") -> Cause:
        """The message for a cancellation that is requested at this moment."""
        cause = Cause(text)
        cause.number, cause.handling = self.delivering, self._blame()
        return cause

    # What asyncio calls.

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        if context is None:
            context = contextvars.copy_context()
        handle = asyncio.Handle(callback, args, self, context)
        ready = _Ready(handle, callback, args, context)
        if self._waking is None:
            self._order_wakes()
            self._ready.append(ready)
        else:
            self._unordered.append((self._waking, ready))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        timer = _Timer(self.time() + delay, callback, args, self, context)
        # A rewind restarts timeouts but not sleeps, and only the callback tells them apart.
        is_sleep = callback is _END_SLEEP
        timer.call = self._start_timer(delay, not is_sleep)

        # `asyncio.wait` raises nothing at its timeout, so no exception leads a resume to this
        # timer. What the wait holds, which only its frame knows, links the two instead.
        caller = sys._getframe(1)
        awaited = caller.f_locals["fs"] if caller.f_code is _WAIT else ()

        def ring(call: asyncio.Future[None]) -> None:
            if not call.cancelled() and not timer.cancelled():
                if errors := exceptions_of(awaited):
                    self._expired_waits.append((call, errors))
                callback(*args)

        timer.call.add_done_callback(ring, context=context or contextvars.copy_context())
        return timer

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        def ring() -> None:
            # anyio sets its timer again if the clock is short of `when` by a rounding error.
            if when - self.time() < 0.001:
                self._rang_at = when
            callback(*args)

        # The delay is stored, so the noise of subtracting floats is rounded away.
        return self.call_later(round(when - self.time(), 3), ring, context=context)

    def _timer_handle_cancelled(self, timer: _Timer) -> None:
        timer.call.cancel()

    def time(self) -> float:
        return max(self.now / 1000, self._rang_at)

    def create_future(self) -> Future[Any]:
        if sys._getframe(1).f_code is asyncio.wrap_future.__code__:
            _refusal("threads")()  # or the code would wait for one for ever
        return Future(self)

    def get_task_factory(self) -> None:
        return None

    def create_task(self, coro: Any, *, name: Any = None, context: Any = None, **_: Any) -> Any:
        _refuse_as_completed(coro)
        context = context or contextvars.copy_context()
        context.run(current_trail.set, current_trail.get(Trail()).branch())
        if blame := self._blame():
            context.run(inherited_blame.set, blame)
        # A durable call is a future, which a stock task would refuse.
        awaited = coro if isinstance(coro, asyncio.Future) else None
        task: Task[Any] = Task(
            coro if awaited is None else _await(awaited),
            self,
            # Stock names come from a counter that the whole process shares.
            name=f"Task-{self.next_rank()}" if name is None else name,
            context=context,
        )
        task.origin = slips.creating_line()
        self._tasks[task] = None
        task.add_done_callback(self._forget)
        if awaited is not None:
            # A task cancelled before its first step never reaches the await that would do this.
            task.add_done_callback(lambda _: awaited.cancel())
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        # A task keeps any exception to itself, but an interruption is meant for the whole loop.
        if isinstance(error := futures.exception_of(task), DeadlineExceeded):
            raise error
        if futures.is_unretrieved(task):
            self.note_failure(task)

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        # The garbage collector may call this at any time, even while other code is running.
        if asyncio._get_running_loop() is self:
            self.create_task(generator.aclose())

    def get_debug(self) -> bool:
        # `gather` builds its future without asking the loop, but every future asks this.
        caller = sys._getframe(1)
        if caller.f_code is futures.GATHERING_INIT:
            futures.order_gathering(caller.f_locals["self"], self.next_rank())
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Report nothing: an exception that nobody retrieved is in the journal already."""

    run_in_executor = call_soon_threadsafe = set_default_executor = _refusal("threads")
    subprocess_exec = subprocess_shell = _refusal("subprocesses")
    add_signal_handler = _refusal("signals")
    set_task_factory = _refusal("task factories")
    run_forever = run_until_complete = _refusal("nested event loops")
    getaddrinfo = getnameinfo = create_connection = create_server = _refusal("sockets")
    create_unix_connection = create_unix_server = create_datagram_endpoint = _refusal("sockets")
    sock_connect = sock_accept = sock_recv = sock_recv_into = sock_sendall = _refusal("sockets")
    sock_recvfrom = sock_recvfrom_into = sock_sendto = sock_sendfile = _refusal("sockets")
    start_tls = connect_accepted_socket = add_reader = add_writer = _refusal("sockets")
    connect_read_pipe = connect_write_pipe = _refusal("pipes")


async def _await(future: asyncio.Future[T]) -> T:
    return await future


def _refuse_as_completed(coroutine: Any) -> None:
    """Refuse bare coroutines from `as_completed`, which starts them in order of their addresses."""
    frame = sys._getframe(2)
    while frame.f_globals is vars(asyncio.tasks) and frame.f_back is not None:
        if frame.f_code.co_qualname in ("as_completed", "_AsCompletedIterator.__init__"):
            local = frame.f_locals
            for each in (coroutine, *(local.get("fs") or local.get("aws") or ())):
                if asyncio.iscoroutine(each):
                    each.close()  # or Python would warn that it was never awaited
            raise NotDeterministic(
                "as_completed would start these coroutines in an order that a replay cannot "
                "repeat. Wrap each in asyncio.create_task() first."
            )
        frame = frame.f_back
