"""Traces an exception back to the steps that caused it. `resume` reruns those, and no others."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Iterable, Iterator

from perdure.model.order_log import CANCEL
from perdure.replay.futures import Cause
from perdure.replay.loop import Loop, inherited_blame

# One is enough to find a call unsafe, and the step's row must stay small.
_MOST_HANDLED = 16


class Blame:
    """Remembers which step each exception came from, as the outcomes are delivered."""

    def __init__(self) -> None:
        # Keyed by identity. The exception is kept so that its id is not reused.
        self._steps: dict[int, tuple[BaseException, int]] = {}
        self._companions: dict[int, tuple[BaseException, list[BaseException]]] = {}
        self._timeouts: set[int] = set()
        self._outside: BaseException | None = None
        self._ended_by: BaseException | None = None
        self._held: dict[object, list[BaseException]] = {}

    def ignore(self, error: BaseException | None) -> None:
        """Name the exception that the engine is handling, to which Python chains the code's own."""
        self._outside = error

    def hold(self, holder: object, error: BaseException) -> None:
        """Note an exception that a map has caught, and has yet to raise."""
        self._held.setdefault(holder, []).append(error)

    def release(self, holder: object) -> None:
        del self._held[holder]

    def raised(self, error: BaseException, number: int) -> None:
        self._steps[id(error)] = (error, number)

    def has_raised(self, number: int) -> bool:
        return any(number == step for _, step in self._steps.values())

    def timed_out(self, number: int) -> None:
        self._timeouts.add(number)

    def speaks_for(self, error: BaseException, others: list[BaseException]) -> None:
        """`error` is raised on behalf of `others`, which the code never gets to see."""
        self._companions[id(error)] = (error, others)

    def fatal(self, error: BaseException, latest: int | None = None) -> list[int]:
        """The steps that `error` leads to, nearest first. `latest` is the last outcome seen."""
        if self._ended_by is None:
            self._ended_by = error
        found = (
            number
            for number, by_cancel in self._trace(error)
            if not by_cancel or number == CANCEL or number in self._timeouts
        )
        numbers = list(dict.fromkeys(found))
        # `as_completed` raises a TimeoutError with no link to its timer.
        if not numbers and isinstance(error, TimeoutError) and latest in self._timeouts:
            return [latest]
        return numbers

    def ended_the_code(self, error: BaseException) -> bool:
        """Whether it is, or is behind, the exception that `fatal` was first asked about."""
        return self._ended_by is not None and any(error is it for it in self._chain(self._ended_by))

    def widened(self, fatal: list[int], loop: Loop) -> tuple[int, ...]:
        """`fatal`, plus failures that the code never saw and timeouts that would end a rerun."""
        held = (error for errors in self._held.values() for error in errors)
        numbers = {*fatal, *self._all_of([*loop.unretrieved(), *held])}
        # A gather passes on its first exception and swallows the rest. Outer gathers come last.
        for raised, of_children in reversed(loop.failed_gathers()):
            if numbers & self._all_of(raised):
                numbers |= self._all_of(of_children)
        timers = {timer for timer, errors in loop.expired_waits() if numbers & self._all_of(errors)}
        return tuple(sorted(numbers | timers))

    def _all_of(self, errors: Iterable[BaseException]) -> set[int]:
        return {number for error in errors for number in self.fatal(error)}

    def handling(self) -> tuple[int, ...]:
        """The steps whose exceptions, or cancellations, the running code is handling."""
        error = sys.exception()
        if error is None or error is self._outside:
            return inherited_blame.get()
        numbers = {number for number, _ in self._trace(error)}
        return tuple(sorted(numbers.union(inherited_blame.get())))[:_MOST_HANDLED]

    def _trace(self, error: BaseException) -> Iterator[tuple[int, bool]]:
        """Each step behind `error`, nearest first, and whether the link is a cancellation."""
        for each in self._chain(error):
            if id(each) in self._steps:
                yield self._steps[id(each)][1], False
            elif isinstance(each, asyncio.CancelledError):
                for cause in (arg for arg in each.args if isinstance(arg, Cause)):
                    numbers = (cause.number, *cause.handling)
                    yield from ((number, True) for number in numbers if number is not None)

    def _chain(self, error: BaseException) -> Iterator[BaseException]:
        """The exception and all that are behind it, nearest first."""
        seen = {id(self._outside)}
        todo = [error]
        for each in todo:
            if id(each) in seen:
                continue
            seen.add(id(each))
            yield each
            if id(each) in self._companions:
                todo += self._companions[id(each)][1]
            if isinstance(each, BaseExceptionGroup):
                todo += each.exceptions
            todo += [link for link in (each.__cause__, each.__context__) if link is not None]
