"""Futures and tasks that behave the same in every replay.

`TaskGroup`, `wait` and `as_completed` iterate over sets of futures. A stock future hashes by its
address, which differs between processes, so these hash by the order of their creation.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import Any, TypeVar

T = TypeVar("T")

# anyio itself knows its cancellations by this.
_FROM_ANYIO = "Cancelled via cancel scope"


class Cause(str):
    """A cancellation's message, which remembers the outcome that led to it.

    The message is all that asyncio carries from `cancel()` to the `CancelledError`.
    """

    number: int | None
    handling: tuple[int, ...]


class _Ordered:
    """Hashes by creation, and gives each cancellation a `Cause`. Its loop must be a `Loop`."""

    _rank: int
    _loop: Any

    def __hash__(self) -> int:
        return self._rank

    def cancel(self, msg: Any = None) -> bool:
        message = self._loop.cause() if msg is None else msg
        return super().cancel(message)  # type: ignore[misc,no-any-return]


class Future(_Ordered, asyncio.Future[T]):
    def __init__(self, loop: Any) -> None:
        self._rank = loop.next_rank()
        super().__init__(loop=loop)


class Task(_Ordered, asyncio.Task[T]):
    origin = ""  # the line that created it

    def __init__(self, coroutine: Any, loop: Any, **options: Any) -> None:
        self._rank = loop.next_rank()  # first, since asyncio puts a new task in a set
        super().__init__(coroutine, loop=loop, **options)

    def cancel(self, msg: Any = None) -> bool:
        if not isinstance(msg, str) or not msg.startswith(_FROM_ANYIO):
            return super().cancel(msg)
        # anyio walks a set of cancel scopes, in the order of their addresses.
        with self._loop.waking_in_order(self._rank):
            return super().cancel(msg if isinstance(msg, Cause) else self._loop.cause(msg))


_StockGathering: Any = vars(asyncio.tasks)["_GatheringFuture"]
GATHERING_INIT = _StockGathering.__init__.__code__


class _Gathering(_StockGathering):  # type: ignore[misc]
    """The future of a `gather`. It reports its failure, which may hide those of its children."""

    def __hash__(self) -> int:
        return int(self._rank)

    def set_exception(self, error: BaseException) -> None:
        super().set_exception(error)
        self._loop.note_failed_gather(self)


def order_gathering(gathering: Any, rank: int) -> None:
    """Make the stock future that `gather` is building hash by creation, like the others."""
    gathering.__class__ = _Gathering
    gathering._rank = rank


# A future's exception or None. Unlike `exception()`, this does not mark it as retrieved.
exception_of = vars(asyncio.Future)["_exception"].__get__


def exceptions_of(futures: Iterable[asyncio.Future[Any]]) -> list[BaseException]:
    return [error for future in futures if (error := exception_of(future)) is not None]


def is_unretrieved(future: asyncio.Future[Any]) -> bool:
    """Whether it holds an exception that nobody has seen. asyncio has no public way to ask."""
    return future._log_traceback
