"""How long a call to AWS is tried for. Retries are bounded by time, and never by a count.

DynamoDB can throttle a busy key for a minute. Whoever gives up in that time leaves work to the
sweeper, or drops a result that was paid for. So each caller says how long it can afford to wait.
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from perdure.model.clock import HOUR, SECOND, Clock, Millis

BRIEF = 2 * SECOND  # for what can be done without
USUAL = 20 * SECOND  # for a client, which waits for the answer and can ask again
TO_THE_END = HOUR  # for work from a queue: until its invocation is nearly over

_FIRST_PAUSE = 20
_LONGEST_PAUSE = 5 * SECOND

_current: ContextVar[Millis] = ContextVar("perdure_patience", default=USUAL)


@contextmanager
def patience(duration: Millis) -> Iterator[None]:
    """Within the block, each call to AWS is tried for this long."""
    token = _current.set(duration)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Millis:
    return _current.get()


def backoff(clock: Clock, entropy: random.Random, duration: Millis) -> Iterator[Millis]:
    """Yields before each try, with the time waited so far, and ends once `duration` is over."""
    began, paused, ceiling = clock.now(), 0, _FIRST_PAUSE
    yield 0
    # The pauses are added up too, because the local runtime's clock stands still during them.
    while (waited := max(clock.now() - began, paused)) < duration:
        ceiling = min(2 * ceiling, max(SECOND, waited // 10), _LONGEST_PAUSE)
        pause = min(entropy.randint(ceiling // 4, ceiling), duration - waited)
        clock.sleep(pause)
        paused += pause
        yield waited + pause
