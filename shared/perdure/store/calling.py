"""Calls AWS, retrying passing faults, and keeps track of whether a write may have happened."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any, TypeVar

from botocore.exceptions import ClientError, HTTPClientError, IncompleteReadError
from botocore.exceptions import ConnectionError as ConnectionFailure

from perdure.errors import Unavailable
from perdure.model.clock import SECOND, Clock
from perdure.store.aws import Aws

T = TypeVar("T")

ATTEMPTS = 8
_FIRST_PAUSE = 20

# Refusals that did nothing, and that boto3 would not all retry.
_PASSING = frozenset(
    {
        "ProvisionedThroughputExceededException",
        "RequestLimitExceeded",
        "RequestThrottled",
        "ResourceInUseException",
        "SlowDown",
        "Throttling",
        "ThrottlingException",
        "TooManyRequestsException",
        "TransactionConflictException",
        "TransactionInProgressException",
    }
)
_PASSING_REASONS = frozenset(
    {"None", "TransactionConflict", "ThrottlingError", "ProvisionedThroughputExceeded"}
)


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


class Caller:
    def __init__(self, aws: Aws, clock: Clock, entropy: random.Random) -> None:
        self.aws = aws
        self.clock = clock
        self.entropy = entropy
        self.unanswered = 0
        self.throttled = 0

    def call(self, service: str, operation: str, /, **request: Any) -> Any:
        method = getattr(self.aws.client(service), operation)
        return self.retrying(lambda: method(**request), f"{service} {operation}")

    def retrying(self, act: Callable[[], T], what: str) -> T:
        uncertain = False
        for attempt in range(ATTEMPTS):
            self.pause(attempt)
            try:
                return act()
            except (ClientError, ConnectionFailure, HTTPClientError, IncompleteReadError) as error:
                failure = error
            if _is_unanswered(failure):
                uncertain = True
                self.unanswered += 1
            elif _is_refused_for_now(failure):
                self.throttled += 1
            else:
                assert isinstance(failure, ClientError)
                if failed := _failed_conditions(failure):
                    raise WriteConflict(failed, uncertain) from None
                raise PermanentAwsError(_code(failure), str(failure)) from failure
        raise Unavailable(f"{what} failed {ATTEMPTS} times: {failure}") from failure

    def pause(self, attempt: int) -> None:
        """Back off before any attempt but the first."""
        if attempt:
            ceiling = min(_FIRST_PAUSE << min(attempt, 10), SECOND)
            self.clock.sleep(self.entropy.randint(ceiling // 4, ceiling))


def is_infrastructure_fault(error: BaseException | None) -> bool:
    """Whether a user's exception was caused by a passing fault in a call to AWS."""
    for _ in range(10):
        if error is None:
            break
        if isinstance(error, Unavailable) or _is_unanswered(error) or _is_refused_for_now(error):
            return True
        cause = error.__cause__ or getattr(error, "cause", None)  # PynamoDB's own attribute
        error = cause if isinstance(cause, BaseException) else None
    return False


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _reasons(error: ClientError) -> list[str]:
    reasons: Any = error.response.get("CancellationReasons", ())
    return [str((reason or {}).get("Code")) for reason in reasons]


def _is_unanswered(error: BaseException) -> bool:
    if isinstance(error, ClientError):
        return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500
    return isinstance(error, ConnectionFailure | HTTPClientError | IncompleteReadError)


def _is_refused_for_now(error: BaseException) -> bool:
    if not isinstance(error, ClientError):
        return False
    reasons = _reasons(error)
    return _code(error) in _PASSING or (bool(reasons) and _PASSING_REASONS.issuperset(reasons))


def _failed_conditions(error: ClientError) -> list[int]:
    if _code(error) == "ConditionalCheckFailedException":
        return [0]
    return [at for at, code in enumerate(_reasons(error)) if code == "ConditionalCheckFailed"]
