"""How often a client asks while it waits on the real clock, blocking or not."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from perdure.model.clock import SECOND, Millis
from perdure.sdk import step_loop


@dataclass(frozen=True)
class Pace:
    """A pause is `shortest` seconds, plus a `share` of the wait so far, and at most `longest`."""

    shortest: float
    share: float
    longest: float

    def pauses(self, timeout: Millis | None, began: float) -> Iterator[float]:
        """One for each poll that found nothing. The last ends at the timeout."""
        limit = float("inf") if timeout is None else timeout / SECOND
        while (waited := time.monotonic() - began) < limit:
            yield min(self.shortest + self.share * waited, self.longest, limit - waited)


BACKING_OFF = Pace(shortest=0.05, share=0.5, longest=2.0)
# Each poll of a deployment is an invocation, so a quiet stream is soon read less often.
DEPLOYED_STREAM = Pace(shortest=0.1, share=0.02, longest=5.0)
# The dev server's polls are free, so a token is still prompt after an hour's wait for a person.
LOCAL_STREAM = Pace(shortest=0.1, share=0.00002, longest=5.0)


class Wait(Protocol):
    """Waits until `finished` returns True, or for that long, and says which."""

    def __call__(
        self, finished: Callable[[], bool], timeout: Millis | None, pace: Pace = ..., /
    ) -> bool: ...


@step_loop.set_aside()
def poll(finished: Callable[[], bool], timeout: Millis | None, pace: Pace = BACKING_OFF) -> bool:
    pauses = pace.pauses(timeout, time.monotonic())
    while not finished():
        if (pause := next(pauses, None)) is None:
            return False
        time.sleep(pause)
    return True
