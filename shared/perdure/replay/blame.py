"""Which steps an exception leads to. `resume` reruns those, and no others."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Iterable, Iterator

from perdure.model.records import CANCEL
from perdure.replay.loop import Cause, Loop, exceptions_of, inherited_blame

# One is enough to find a call unsafe, and the step's row must stay small.
_MOST_HANDLED = 16


class Blame:
    def __init__(self) -> None:
        # Keyed by identity. The exception is kept so that its id is not reused.
        self._steps: dict[int, tuple[BaseException, int]] = {}
        self._companions: dict[int, tuple[BaseException, list[BaseException]]] = {}
        self._timeouts: set[int] = set()
        self.outside: BaseException | None = None
        self.held: dict[object, list[BaseException]] = {}  # by maps that have yet to raise them

    def raised(self, error: BaseException, number: int) -> None:
        self._steps[id(error)] = (error, number)

    def timed_out(self, number: int) -> None:
        self._timeouts.add(number)

    def speaks_for(self, error: BaseException, others: list[BaseException]) -> None:
        """`error` is raised on behalf of `others`, which the code never gets to see."""
        self._companions[id(error)] = (error, others)

    def fatal(self, error: BaseException, latest: int | None = None) -> list[int]:
        """The steps that `error` leads to, nearest first. `latest` is the last outcome seen."""
        found = (
            number
            for number, by_cancel in self._trace(error)
            if not by_cancel or number == CANCEL or number in self._timeouts
        )
        numbers = list(dict.fromkeys(found))
        # `as_completed` raises a TimeoutError that leads nowhere.
        if not numbers and isinstance(error, TimeoutError) and latest in self._timeouts:
            return [latest]
        return numbers

    def widened(self, fatal: list[int], loop: Loop) -> tuple[int, ...]:
        """With the failures that the code never got, and timeouts that would cut a rerun short."""
        held = (error for errors in self.held.values() for error in errors)
        numbers = {*fatal, *self._all_of([*loop.unheard(), *held])}
        # A gather passes on its first exception and swallows the rest. Outer gathers come last.
        for gather in reversed(loop.failed_gathers):
            if numbers & self._all_of(exceptions_of([gather])):
                numbers |= self._all_of(exceptions_of(gather._children))
        timers = (timer for timer, errors in loop.expired_waits if numbers & self._all_of(errors))
        return tuple(sorted(numbers.union([timer.number for timer in timers])))

    def _all_of(self, errors: Iterable[BaseException]) -> set[int]:
        return {number for error in errors for number in self.fatal(error)}

    def handling(self) -> tuple[int, ...]:
        """The steps whose exceptions, or cancellations, the running code is handling."""
        error = sys.exception()
        if error is None or error is self.outside:
            return inherited_blame.get()
        numbers = {number for number, _ in self._trace(error)}
        return tuple(sorted(numbers.union(inherited_blame.get())))[:_MOST_HANDLED]

    def _trace(self, error: BaseException) -> Iterator[tuple[int, bool]]:
        seen = {id(self.outside)}
        todo = [error]
        for each in todo:
            if id(each) in seen:
                continue
            seen.add(id(each))
            if id(each) in self._steps:
                yield self._steps[id(each)][1], False
            elif isinstance(each, asyncio.CancelledError):
                for cause in (arg for arg in each.args if isinstance(arg, Cause)):
                    numbers = (cause.number, *cause.handling)
                    yield from ((number, True) for number in numbers if number is not None)
            if id(each) in self._companions:
                todo += self._companions[id(each)][1]
            if isinstance(each, BaseExceptionGroup):
                todo += each.exceptions
            todo += [link for link in (each.__cause__, each.__context__) if link is not None]
