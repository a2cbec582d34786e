"""Time as the engine keeps it: whole milliseconds since 1970, from a clock that is handed in."""

from __future__ import annotations

import math
import time
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from perdure.errors import InvalidRequest

Millis: TypeAlias = int
Duration: TypeAlias = timedelta | float

SECOND: Millis = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
LONGEST = 1000 * 365 * 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


class Clock:
    """The real clock."""

    def now(self) -> Millis:
        return time.time_ns() // 1_000_000

    def sleep(self, duration: Millis) -> None:
        time.sleep(duration / SECOND)


def span(duration: Duration, what: str) -> Millis:
    """A user's duration in milliseconds, rounded up so that no wait ends early."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise InvalidRequest(f"{what} must be a timedelta or seconds, not {duration!r}.")
    if not 0 <= seconds <= LONGEST / SECOND:
        raise InvalidRequest(f"{what} must be from 0 to 1,000 years, not {duration!r}.")
    return math.ceil(round(seconds * SECOND, 3))


def instant(moment: datetime, what: str) -> Millis:
    """A user's time in milliseconds, rounded up likewise."""
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidRequest(f"{what} must be a datetime with a time zone, not {moment!r}.")
    return max(0, min(-((_EPOCH - moment) // _MILLISECOND), 7 * LONGEST))


def parse_time(text: str, what: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise InvalidRequest(f"{what} must be an ISO 8601 time, not {text!r:.80}.") from None


def to_datetime(moment: Millis) -> datetime:
    return _EPOCH + moment * _MILLISECOND
