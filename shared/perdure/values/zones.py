"""Time zones of other libraries, such as dateutil's. An offset alone would lose daylight saving."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

# Four weeks apart, a year each way: enough to meet any daylight saving.
_PROBES = [timedelta(weeks=weeks) for weeks in range(-52, 53, 4)]
_CACHE_SIZE = 256

_Key = tuple[int, int, int, timedelta | None]
# Such zones cannot be hashed. Holding one keeps its id from being given to another.
_cache: dict[_Key, tuple[tzinfo | None, str | bool]] = {}


class StandIn(ZoneInfo):
    """The IANA zone that another library's zone comes back as."""


def stand_in_for(value: datetime) -> str | None:
    """The name of the IANA zone that has the same rules, if an offset would not do."""
    if isinstance(value.tzinfo, StandIn):
        return value.tzinfo.key
    rules = _rules_of(value)
    return rules if isinstance(rules, str) else None


def is_kept(value: datetime) -> bool:
    """Whether adding days to the stored value gives what adding them to `value` does."""
    return bool(_rules_of(value))


def _rules_of(value: datetime) -> str | bool:
    """A zone's name; or True if none is needed, and False if none was found."""
    zone = value.tzinfo
    if zone is None or isinstance(zone, timezone) or (isinstance(zone, ZoneInfo) and zone.key):
        return True
    key = (id(zone), value.year, value.month, value.utcoffset())
    known = _cache.get(key)
    if known is None:
        if len(_cache) >= _CACHE_SIZE:
            _cache.clear()
        known = _cache[key] = (zone, _search(value))
    return known[1]


def _search(value: datetime) -> str | bool:
    noon = datetime(min(max(value.year, 3), 9997), value.month, 15, 12)  # noqa: DTZ001
    days = [noon + probe for probe in _PROBES]
    offsets = [day.replace(tzinfo=value.tzinfo).utcoffset() for day in days]
    if set(offsets) == {value.utcoffset()}:
        return True
    for name in _likely_names(value.tzinfo):
        with contextlib.suppress(ValueError, LookupError, OSError):
            zone = ZoneInfo(name)
            if offsets == [zone.utcoffset(day) for day in days]:
                return name
    return False


def _likely_names(zone: tzinfo | None) -> Iterator[str]:
    """What the zone calls itself, and then the machine's own zone."""
    own = [getattr(zone, attribute, None) for attribute in ("key", "name", "_filename")]
    for name in (*own, os.environ.get("TZ"), os.path.realpath("/etc/localtime")):
        if isinstance(name, str):
            yield name.rpartition("zoneinfo/")[2].removeprefix(":")
