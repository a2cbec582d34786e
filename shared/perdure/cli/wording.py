"""Values, times and counts as short text for people. Times are in UTC, as in the logs."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}

# Python refuses to write an integer of more than 4,300 digits.
_LONGEST_INT_BITS = 14_000


def brief(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def value(data: Any, limit: int | None = None) -> str:
    text = json.dumps(_plain(data), ensure_ascii=False)
    return text if limit is None else brief(text, limit)


def moment(time: datetime | None) -> str | None:
    return None if time is None else time.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%SZ")


def duration(span: timedelta) -> str:
    seconds = max(span.total_seconds(), 0)
    if seconds < 60:
        return f"{seconds:.1f}s"
    parts: list[str] = []
    left = int(seconds)
    for unit in "dhms":
        whole, left = divmod(left, UNITS[unit])
        parts += [f"{whole}{unit}"] * bool(whole or parts)
    return "".join(parts[:2])


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ranges(numbers: Sequence[int]) -> str:
    """[0, 1, 2, 5] is "0-2, 5"."""
    runs = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in spans)


def _plain(data: Any) -> Any:
    if isinstance(data, dict):
        return {key if isinstance(key, str) else value(key): _plain(data[key]) for key in data}
    if isinstance(data, list | tuple | set | frozenset):
        return [_plain(member) for member in data]
    if isinstance(data, int) and data.bit_length() > _LONGEST_INT_BITS:
        return hex(data)
    return data if isinstance(data, str | int | float | None) else str(data)


def tags(pairs: dict[str, str]) -> str:
    """As --tag takes them. Text that could be misread is quoted."""

    def shown(text: str) -> str:
        return text if re.fullmatch(r"[\w.:@/+-]+", text) else repr(text)

    return ", ".join(f"{shown(key)}={shown(text)}" for key, text in pairs.items())
