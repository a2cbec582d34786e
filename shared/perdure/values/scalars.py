"""The tags of single values that JSON lacks. Their spelling is a storage format: it never changes.

| Tag | `value` |
|---|---|
| `int` | Decimal digits, or `0x` and hexadecimal digits past 2,000 bits |
| `float` | `nan`, `inf` or `-inf` |
| `str` | Base64 of UTF-8 with the lone surrogates left in |
| `bytes` | Base64 |
| `decimal`, `uuid` | The usual text |
| `date`, `time`, `datetime` | ISO 8601, beside an optional IANA `zone` and `fold` |
| `timedelta` | Seconds, with up to six decimals |

A `datetime` in another library's zone has `rules` in place of `zone`, which fingerprints leave out.
"""

from __future__ import annotations

import math
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta
from decimal import Context, Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from perdure.errors import ValueTooLarge
from perdure.values.zones import StandIn, stand_in_for

TAG = "$perdure"
# Other languages read JSON numbers as doubles, which hold every integer up to here.
MAX_PLAIN_INT = 2**53

# Python can be set to refuse decimal conversions from 640 digits; hexadecimal has no limit.
_MAX_DECIMAL_BITS = 2000
# Converting between int and Decimal takes quadratic time, and `1e999999999` is short to send.
_MAX_DIGITS = 100_000
_MAX_ZONE_CHARS = 64
_CLOCK_KEYS = {TAG, "value", "zone", "rules", "fold"}
_SECONDS = re.compile(r"(-?)([0-9]{1,15})(?:\.([0-9]{1,6}))?")
# `str(Decimal)` takes the case of its exponent from the caller's context.
_DECIMALS = Context(capitals=1)


def tagged(kind: str, value: object) -> dict[str, Any]:
    return {TAG: kind, "value": value}


def is_unicode(text: str) -> bool:
    """False if `text` holds a lone surrogate, which UTF-8 cannot carry."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def are_plain_numbers(values: Collection[Any]) -> bool:
    """A quick yes for a vector of all ints or all floats that need no tags."""
    if type(next(iter(values), None)) not in (int, float):
        return False
    kinds = set(map(type, values))
    if kinds == {int}:
        return bool(min(values) >= -MAX_PLAIN_INT and max(values) <= MAX_PLAIN_INT)
    return kinds == {float} and math.isfinite(sum(values))


def _bounded_int(value: int) -> int:
    _check_digits(value.bit_length() * 3 // 10)
    return value


def _bounded_decimal(value: Decimal) -> Decimal:
    _check_digits(max(abs(value.adjusted()), len(value.as_tuple().digits)))
    return value


def _check_digits(digits: int) -> None:
    if digits > _MAX_DIGITS:
        raise ValueTooLarge(
            f"A number has about {digits:,} digits, over the limit of {_MAX_DIGITS:,}. "
            "Pass it as text or bytes."
        )


def _write_str(value: str) -> object:
    if is_unicode(value):
        return str.__str__(value)
    return tagged("str", b64encode(value.encode(errors="surrogatepass")).decode())


def _write_int(value: int) -> object:
    value = int(value)
    if -MAX_PLAIN_INT <= value <= MAX_PLAIN_INT:
        return value
    _bounded_int(value)
    return tagged("int", str(value) if value.bit_length() <= _MAX_DECIMAL_BITS else hex(value))


def _write_float(value: float) -> object:
    value = float(value)
    return value if math.isfinite(value) else tagged("float", repr(value))


def _write_clock(kind: str, text: str, value: datetime | time) -> object:
    written = tagged(kind, text)
    if isinstance(value, datetime) and (rules := stand_in_for(value)):
        written["rules"] = rules
    elif isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
        written["zone"] = value.tzinfo.key
    if value.fold:
        written["fold"] = 1
    return written


def _write_timedelta(value: timedelta) -> object:
    micros = value // timedelta.resolution
    seconds, fraction = divmod(abs(micros), 10**6)
    text = f"{'-' if micros < 0 else ''}{seconds}.{fraction:06}"
    return tagged("timedelta", text.rstrip("0").rstrip("."))


# A subclass comes before its base, for those who search this by `isinstance`.
WRITERS: dict[type, Callable[[Any], object]] = {
    type(None): lambda value: value,
    bool: lambda value: value,
    str: _write_str,
    int: _write_int,
    float: _write_float,
    bytes: lambda value: tagged("bytes", b64encode(value).decode()),
    Decimal: lambda value: tagged("decimal", _DECIMALS.to_sci_string(_bounded_decimal(value))),
    UUID: lambda value: tagged("uuid", str(value)),
    datetime: lambda value: _write_clock("datetime", datetime.isoformat(value), value),
    date: lambda value: tagged("date", date.isoformat(value)),
    time: lambda value: _write_clock("time", time.isoformat(value), value),
    timedelta: _write_timedelta,
}


def _read_timedelta(text: str) -> timedelta:
    match = _SECONDS.fullmatch(text)
    if match is None:
        raise ValueError("not a number of seconds")
    sign, seconds, fraction = match.groups("")
    return timedelta(microseconds=int(sign + seconds + fraction.ljust(6, "0")))


_READERS: dict[str, Callable[[str], Any]] = {
    "str": lambda text: b64decode(text, validate=True).decode(errors="surrogatepass"),
    "int": lambda text: _bounded_int(int(text, 0)),
    "float": float,
    "bytes": lambda text: b64decode(text, validate=True),
    "decimal": lambda text: _bounded_decimal(Decimal(text, _DECIMALS)),
    "uuid": UUID,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": _read_timedelta,
}


def read_scalar(written: dict[str, Any]) -> Any:
    """The value of a tag. A malformed one raises whatever its parser raises."""
    kind, text = written[TAG], written["value"]
    if not isinstance(text, str):
        raise TypeError("the value is not text")
    value = _READERS[kind](text)
    if len(written) == 2:
        return value
    if kind not in ("datetime", "time") or written.keys() - _CLOCK_KEYS:
        raise ValueError("unknown keys")
    value = value.replace(fold=written.get("fold", 0))
    if "zone" not in written and "rules" not in written:
        return value
    make, name = (ZoneInfo, written["zone"]) if "zone" in written else (StandIn, written["rules"])
    if len(name) > _MAX_ZONE_CHARS:
        raise ValueError("not a time zone")
    zoned = value.replace(tzinfo=make(name))
    if kind == "time" or value.tzinfo is None or zoned.utcoffset() == value.utcoffset():
        return zoned
    # The zone's rules changed since this was written. The instant is what was promised.
    return value.astimezone(zoned.tzinfo)
