"""Calls AWS, retrying passing faults, and keeps track of whether a write may have happened."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from botocore.exceptions import ClientError

from perdure.errors import Unavailable
from perdure.model.clock import SECOND, Clock, Millis
from perdure.store import faults, patience
from perdure.store.aws import Aws

T = TypeVar("T")

# Retries stop this far from Lambda's deadline, which leaves time to say what went wrong.
_LAST_MOMENT = 3 * SECOND


class Conflict(Exception):
    """Another writer got in the way. The remedy is to read again, and decide afresh."""


class WriteConflict(Conflict):
    """A write's condition failed. `positions` are those of the failed writes in their transaction.

    `uncertain` means that an earlier try got no answer: it may be what the condition tripped on.
    """

    def __init__(self, positions: list[int], uncertain: bool) -> None:
        super().__init__(f"The condition of write {positions} failed.")
        self.positions = positions
        self.uncertain = uncertain


class PermanentAwsError(Exception):
    """AWS will never accept this request: it is invalid or not allowed, or its target is gone."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class StaleRead(Conflict):
    """Rows that were read do not agree with each other, because a write came between the reads."""


class LostRace(Conflict):
    """The workflow has moved on since it was read, so what was decided from that is void."""


class PayloadMissing(Conflict):
    """A row points to an S3 object that is gone, as when the row has been deleted since."""


class Throttled(Conflict):
    """A write kept being refused, and has not happened. What it would say is getting old."""


class Caller:
    def __init__(self, aws: Aws, clock: Clock, entropy: random.Random) -> None:
        self.aws = aws
        self.clock = clock
        self.entropy = entropy
        self.deadline: Millis = 0  # of the invocation
        self.unanswered = 0
        self.throttled = 0
        self.throttled_at: Millis = 0
        self.troubled_at: Millis = 0  # when a call was last throttled or got no answer

    def call(self, service: str, operation: str, /, **request: Any) -> Any:
        method = getattr(self.aws.client(service), operation)
        return self.retrying(lambda: method(**request), f"{service} {operation}")

    def retrying(self, act: Callable[[], T], what: str, stale_after: Millis | None = None) -> T:
        """Raises `Throttled` after `stale_after`, but only if no try can have taken effect."""
        uncertain = False
        for waited in self.tries():
            try:
                return act()
            except (ClientError, *faults.BROKEN_CONNECTION) as error:
                failure = error
            if isinstance(failure, ClientError) and not faults.is_passing(failure):
                if failed := faults.failed_conditions(failure):
                    raise WriteConflict(failed, uncertain) from None
                raise PermanentAwsError(faults.code(failure), str(failure)) from failure
            if faults.is_unanswered(failure):
                uncertain = True
                self.unanswered += 1
                self.troubled_at = self.clock.now()
            elif faults.is_throttled(failure):
                self.throttled += 1
                self.throttled_at = self.troubled_at = self.clock.now()
                if not uncertain and stale_after is not None and waited >= stale_after:
                    raise Throttled(f"{what} is being throttled.")
        raise Unavailable(f"{what} failed for {waited / SECOND:.0f} s: {failure}") from failure

    def tries(self, at_most: Millis = patience.TO_THE_END) -> Iterator[Millis]:
        """One item for each try, with a pause between them, for as long as patience lasts."""
        left = max(self.deadline - _LAST_MOMENT - self.clock.now(), patience.BRIEF)
        return patience.backoff(self.clock, self.entropy, min(patience.current(), left, at_most))

    def pause(self, attempt: int) -> None:
        """Back off before any attempt but the first."""
        if attempt:
            ceiling = min(20 << min(attempt, 10), SECOND)
            self.clock.sleep(self.entropy.randint(ceiling // 4, ceiling))


def is_infrastructure_fault(error: BaseException | None) -> bool:
    """Whether a user's exception was caused by a passing fault in a call to AWS."""
    for _ in range(10):
        if error is None:
            break
        if isinstance(error, Unavailable) or faults.is_passing(error):
            return True
        cause = error.__cause__ or getattr(error, "cause", None)  # PynamoDB's own attribute
        error = cause if isinstance(cause, BaseException) else None
    return False
