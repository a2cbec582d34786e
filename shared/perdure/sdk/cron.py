"""The ticks of a cron expression in a time zone. Its libraries load only once one is asked for."""

from __future__ import annotations

import functools
import re
from bisect import bisect_right
from importlib import import_module
from typing import NamedTuple
from zoneinfo import ZoneInfo

from perdure.errors import DefinitionError
from perdure.model.clock import MINUTE, Clock, Millis, instant, to_datetime

_LONGEST = 500
_FIELDS = 'minute, hour, day of the month, month and day of the week, as in "30 2 * * MON-FRI"'
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Cron(NamedTuple):
    expression: str
    timezone: str

    def __str__(self) -> str:
        """All that decides its ticks, which includes the edition of the zones' rules."""
        return f"{self.expression} {self.timezone} {import_module('tzdata').IANA_VERSION}"

    def after(self, moment: Millis) -> Millis:
        """The first tick that is later than `moment`."""
        from cronsim import CronSim

        local = to_datetime(moment).astimezone(_zone(self.timezone))
        ticks = (instant(each, "A tick") for each in CronSim(_spelt_out(self.expression), local))
        # Within a repeated hour, the library begins with the ticks of that hour's first pass.
        return next(tick for tick in ticks if tick > moment)

    def latest(self, since: Millis, until: Millis) -> Millis | None:
        """The last tick from `since` to `until`, both included."""
        # A bisection, since a long downtime may have missed very many.
        starts = range(since - 1, until, MINUTE)
        count = bisect_right(starts, until, key=self.after)
        return self.after(starts[count - 1]) if count else None


def checked(expression: str, timezone: str) -> Cron:
    from cronsim import CronSimError

    _check_zone(timezone)
    given = f"The cron expression {expression!r:.80}"
    if not isinstance(expression, str) or len(expression) > _LONGEST:
        raise DefinitionError(f"{given} must be text of at most {_LONGEST} characters.")
    fields = expression.split()
    cron = Cron(" ".join(fields), timezone)
    if len(fields) != 5 and cron.expression not in _SHORTHANDS:
        raise DefinitionError(
            f"{given} needs five fields: {_FIELDS}. Or write {', '.join(_SHORTHANDS)}."
        )
    try:
        cron.after(Clock().now())
    except CronSimError as error:
        hint = " Write * in place of ?." if "?" in fields else ""
        raise DefinitionError(
            f"{given} has a {str(error).lower()} field. The fields are {_FIELDS}.{hint}"
        ) from None
    except StopIteration:
        raise DefinitionError(f"{given} matches no date.") from None
    return cron


def _spelt_out(expression: str) -> str:
    """The expression in a form for which a skipped or repeated local time is one tick.

    Like Debian's cron, the library does that only if neither minute nor hour starts with a star.
    Otherwise it goes by elapsed time, which is right only for a job that runs in every hour.
    """
    minute, hour, *days = _SHORTHANDS.get(expression, expression).split()
    if hour not in ("*", "*/1"):
        minute, hour = re.sub(r"^\*", "0-59", minute), re.sub(r"^\*", "0-23", hour)
    return " ".join([minute, hour, *days])


@functools.cache
def _zone(name: str) -> ZoneInfo:
    """From the tzdata package, so that Lambda has the rules that the tests had."""
    from importlib.resources import files

    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, name)


def _check_zone(name: str) -> None:
    from difflib import get_close_matches
    from importlib.resources import files

    known = files("tzdata").joinpath("zones").read_text("utf-8").split()
    if name not in known:
        typed = f"{name!s:.80}"
        cities = [each for each in known if each.lower().endswith(typed.lower())]
        example = [*cities[:1], *get_close_matches(typed, known, 1), "Europe/Paris"][0]
        raise DefinitionError(
            f'timezone must be the name of an IANA zone, such as "{example}", not {name!r:.80}.'
        )
