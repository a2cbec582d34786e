"""When a cron expression ticks, above all on the days that clocks change."""

from datetime import UTC, datetime

import pytest

from perdure.model.clock import HOUR, MINUTE, instant, to_datetime
from perdure.sdk.cron import checked

NEW_YORK = "America/New_York"  # in 2021, it skips 07:00Z on 14 March and repeats on 7 November


def at(text):
    return instant(datetime.fromisoformat(text).replace(tzinfo=UTC), "It")


def ticks(cron, moment, count):
    return [moment := cron.after(moment) for _ in range(count)]


@pytest.mark.parametrize(
    ("expression", "zone", "start", "expected"),
    [
        ("30 2 * * *", NEW_YORK, "2021-03-13", "13 07:30, 14 07:00, 15 06:30"),
        ("*/30 2 * * *", NEW_YORK, "2021-03-14", "14 07:00, 15 06:00, 15 06:30"),
        ("0 2,3 * * *", NEW_YORK, "2021-03-14", "14 07:00, 15 06:00, 15 07:00"),
        ("0 */2 * * *", NEW_YORK, "2021-03-14T04:00", "14 05:00, 14 07:00, 14 08:00"),
        ("30 1 * * *", NEW_YORK, "2021-11-06", "06 05:30, 07 05:30, 08 06:30"),
        ("*/30 1 * * *", NEW_YORK, "2021-11-07", "07 05:00, 07 05:30, 08 06:00"),
        # From within the second pass of the repeated hour.
        ("30 1 * * *", NEW_YORK, "2021-11-07T06:10", "08 06:30, 09 06:30, 10 06:30"),
        ("0 */2 * * *", "Europe/Berlin", "2021-10-30T23:00", "31 00:00, 31 03:00, 31 05:00"),
        # A job for every hour has neither a gap nor a double.
        ("30 * * * *", NEW_YORK, "2021-11-07T05:00", "07 05:30, 07 06:30, 07 07:30"),
        ("@hourly", NEW_YORK, "2021-03-14T05:30", "14 06:00, 14 07:00, 14 08:00"),
        # Midnight itself is skipped; and a change of half an hour.
        ("@daily", "America/Havana", "2021-03-13", "13 05:00, 14 05:00, 15 04:00"),
        ("15 2 * * *", "Australia/Lord_Howe", "2021-10-01", "01 15:45, 02 15:30, 03 15:15"),
        ("0 9 L * *", "Asia/Kathmandu", "2024-01-01", "31 03:15, 29 03:15, 31 03:15"),
        ("0 0 13 * fri", "UTC", "2021-01-07", "08 00:00, 13 00:00, 15 00:00"),
    ],
)
def test_ticks(expression, zone, start, expected):
    found = ticks(checked(expression, zone), at(start), 3)
    assert ", ".join(f"{to_datetime(tick):%d %H:%M}" for tick in found) == expected


@pytest.mark.parametrize("expression", ["30 1,2 * * *", "*/20 */2 * * *", "*/20 * * * *"])
@pytest.mark.parametrize("day", ["2021-03-14T03:00", "2021-11-07T03:00"])
def test_every_moment_agrees_on_the_ticks_around_it(expression, day):
    cron, start = checked(expression, NEW_YORK), at(day)
    every = ticks(cron, start, 30)
    for moment in range(start, start + 6 * HOUR, 10 * MINUTE):
        for now in (moment, moment + 1, moment + 10 * MINUTE - 1):
            assert cron.after(now) == min(tick for tick in every if tick > now)
            past = [tick for tick in every if tick <= now]
            assert cron.latest(every[0], now) == max(past, default=None)


def test_the_latest_of_millions_of_missed_ticks():
    cron = checked("* * * 1 *", "UTC")
    assert cron.latest(at("1980-01-01"), at("2021-06-01")) == at("2021-01-31T23:59")
