"""Sorts the errors of calls to AWS into those that pass and those that do not."""

from __future__ import annotations

from typing import Any

from botocore.exceptions import (
    ClientError,
    FlexibleChecksumError,
    HTTPClientError,
    IncompleteReadError,
)
from botocore.exceptions import ConnectionError as ConnectionFailure
from botocore.parsers import ResponseParserError
from botocore.retries import standard

BROKEN_CONNECTION = (
    ConnectionFailure,
    HTTPClientError,
    IncompleteReadError,
    FlexibleChecksumError,
    ResponseParserError,
)

# botocore knows most of the codes. These are the ones that it would not retry.
_THROTTLED = frozenset({"KmsThrottled", "KMS.ThrottlingException"})
_THROTTLED_REASONS = frozenset({"ThrottlingError", "ProvisionedThroughputExceeded"})
_BUSY = frozenset({"ResourceInUseException", "TransactionConflictException"})
_PASSING_REASONS = _THROTTLED_REASONS | {"None", "TransactionConflict"}


def code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def is_unanswered(error: BaseException) -> bool:
    """The request may or may not have taken effect."""
    if not isinstance(error, ClientError):
        return isinstance(error, BROKEN_CONNECTION)
    return (
        error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500
        or code(error) == "TransactionInProgressException"
        or _botocore_retries(standard.TransientRetryableChecker(), error)
    )


def is_throttled(error: BaseException) -> bool:
    """The request was refused for lack of capacity."""
    return isinstance(error, ClientError) and (
        code(error) in _THROTTLED
        or not _THROTTLED_REASONS.isdisjoint(_reasons(error))
        or _botocore_retries(standard.ThrottledRetryableChecker(), error)
    )


def is_passing(error: BaseException) -> bool:
    """The same request may well succeed in a moment."""
    if isinstance(error, ClientError) and (reasons := _reasons(error)):
        return _PASSING_REASONS.issuperset(reasons)
    is_busy = isinstance(error, ClientError) and code(error) in _BUSY
    return is_busy or is_throttled(error) or is_unanswered(error)


def failed_conditions(error: ClientError) -> list[int]:
    """The positions, in their transaction, of the writes whose conditions failed."""
    if code(error) == "ConditionalCheckFailedException":
        return [0]
    return [at for at, reason in enumerate(_reasons(error)) if reason == "ConditionalCheckFailed"]


def _reasons(error: ClientError) -> list[str]:
    reasons: Any = error.response.get("CancellationReasons", ())
    return [str((reason or {}).get("Code")) for reason in reasons]


def _botocore_retries(checker: Any, error: ClientError) -> bool:
    response: Any = error.response
    return bool(checker.is_retryable(standard.RetryContext(1, parsed_response=response)))
