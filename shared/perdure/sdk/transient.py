"""`is_transient`: which failures of a call to another service are worth another attempt.

It imports none of the libraries whose errors it knows. Their classes are told by name, and an HTTP
error by having a status.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

from perdure.errors import NonRetryableError, RetryAfter, StepLost, Unavailable
from perdure.model.clock import LONGEST, SECOND

_MOST_CAUSES = 20
_STATUSES = frozenset({408, 409, 429, *range(500, 600)})
_HTTPX = {"TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"}
# Broken connections and timeouts: for each package, the classes that they derive from.
_NO_ANSWER = {
    "builtins": {"ConnectionError", "TimeoutError"},
    "socket": {"gaierror"},
    "http": {"IncompleteRead"},
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests": {"ConnectionError", "Timeout", "ChunkedEncodingError", "RetryError"},
    "urllib3": {"TimeoutError", "ProtocolError"},
    "openai": {"APIConnectionError"},
    "anthropic": {"APIConnectionError"},
    "botocore": {"ConnectionError", "HTTPClientError", "IncompleteReadError"},
    "pydantic_ai": {"ModelConnectionError", "ModelRequestTimeout"},
}
# Errors whose status does not tell: AWS throttles with 400, and a stream fails after its 200.
# They are in lower case, since Bedrock's streams spell them with a small first letter.
_CODES = frozenset(
    {
        "bandwidthlimitexceeded",
        "ec2throttledexception",
        "internalserverexception",
        "limitexceededexception",
        "modelstreamerrorexception",
        "modeltimeoutexception",
        "priorrequestnotcomplete",
        "provisionedthroughputexceededexception",
        "requestlimitexceeded",
        "requesttimeout",
        "requesttimeoutexception",
        "serviceunavailableexception",
        "slowdown",
        "toomanyrequestsexception",
        "transactioninprogressexception",
        # Anthropic and OpenAI, in a stream.
        "api_error",
        "overloaded_error",
        "rate_limit_error",
        "rate_limit_exceeded",
        "server_error",
        "timeout_error",
    }
)


def is_transient(error: BaseException) -> bool | timedelta:
    """A `retry_if` for connection errors, timeouts, throttling, and 408, 409, 429 and 5xx.

    It returns the wait that the server asked for, if any. An error that it does not know is judged
    by its `__cause__`, and a group is transient if all its members are.
    """
    causes = list(_causes(error))
    for at, each in enumerate(causes):
        if isinstance(each, BaseExceptionGroup):
            verdicts = [is_transient(member) for member in each.exceptions]
            waits = (verdict for verdict in verdicts if isinstance(verdict, timedelta))
            return all(verdicts) and max(waits, default=True)
        if (verdict := _verdict(each)) is not None:
            return verdict and next(filter(None, map(_wait, causes[at:])), True)
    return False


def _causes(error: BaseException) -> Iterator[BaseException]:
    for _ in range(_MOST_CAUSES):
        yield error
        # PynamoDB and urllib have their own attributes for it.
        links = (getattr(error, name, None) for name in ("__cause__", "cause", "reason"))
        if (cause := next((it for it in links if isinstance(it, BaseException)), None)) is None:
            return
        error = cause


def _verdict(error: BaseException) -> bool | None:
    """None if this error does not say, so that its cause may."""
    if isinstance(error, NonRetryableError):
        return False
    if isinstance(error, RetryAfter | StepLost | Unavailable):
        return True
    for kind in type(error).__mro__:
        if kind.__name__ in _NO_ANSWER.get(kind.__module__.partition(".")[0], ()):
            return True
    if any(map(_is_passing, _aws_codes(error))):
        return True
    if (status := _status(error)) is not None and status >= 400:
        return status in _STATUSES
    return any(map(_is_passing, _stream_codes(error))) or None


def _is_passing(code: object) -> bool:
    return isinstance(code, str) and (code.lower() in _CODES or "throttl" in code.lower())


def _aws_codes(error: BaseException) -> list[object]:
    reasons = _find(error, "response.CancellationReasons") or ()  # of a DynamoDB transaction
    return [_find(error, "response.Error.Code"), *(_find(each, "Code") for each in reasons)]


def _stream_codes(error: BaseException) -> list[object]:
    return [_find(error, path) for path in ("body.type", "body.code", "body.error.type")]


def _status(error: BaseException) -> int | None:
    places = "status_code response.status_code response.ResponseMetadata.HTTPStatusCode status"
    found = (_find(error, path) for path in places.split())
    return next((each for each in found if isinstance(each, int)), None)


def _wait(error: BaseException) -> timedelta | None:
    """How long the server asked to be left alone. None if it did not, or the time has passed."""
    if isinstance(error, RetryAfter):
        return error.duration
    for path in ("response.headers", "response.ResponseMetadata.HTTPHeaders", "headers"):
        if hasattr(given := _find(error, path), "items"):
            headers = {str(name).lower(): str(value) for name, value in given.items()}
            milliseconds = headers.get("retry-after-ms") or headers.get("x-amz-retry-after", "")
            text = headers.get("retry-after", "")
            if seconds := _number(milliseconds) / SECOND or _number(text) or _seconds_until(text):
                return timedelta(seconds=min(seconds, LONGEST / SECOND))
    return None


def _number(text: str) -> float:
    """0 unless it is a positive number."""
    try:
        number = float(text)
    except ValueError:
        return 0
    return number if 0 < number < math.inf else 0


def _seconds_until(date: str) -> float:
    """0 unless it is an HTTP date that is still to come."""
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return 0
    return max(0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time())


def _find(value: Any, path: str) -> Any:
    """Follow attributes and keys. None where one is missing."""
    for name in path.split("."):
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value
