"""Numbers, tables and times from numpy, pandas and dateutil."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta, tzinfo
from threading import Lock
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from pydantic import BaseModel, BeforeValidator, PlainSerializer, PlainValidator

from perdure import InvalidValue
from perdure.values.codec import codec_for
from perdure.values.unfit import encode_result
from tests.behaviour.looking import failure

Frame = Annotated[
    pd.DataFrame,
    PlainValidator(pd.DataFrame),
    PlainSerializer(lambda frame: frame.to_dict("list")),
]
Vector = Annotated[np.ndarray, BeforeValidator(np.array), PlainSerializer(np.ndarray.tolist)]
SALES = pd.DataFrame({"city": ["Paris", "Rome"], "sold": [3, 4], "share": [0.5, float("nan")]})
NEW_YORK = tz.gettz("America/New_York")
EVE = datetime(2030, 3, 9, 12)  # noqa: DTZ001


@dataclass
class Total:
    count: int
    mean: float


class Row(BaseModel):
    at: datetime


class Report(BaseModel):
    table: Frame


def through(annotation, value):
    codec = codec_for(annotation)
    return codec.decode(codec.encode(value, "it"))


@pytest.mark.parametrize(
    ("annotation", "value", "back"),
    [
        (int, SALES.sold.sum(), 7),
        (float, np.float32(0.5), 0.5),
        (float | None, np.int32(2), 2.0),
        (float, np.float64("nan"), float("nan")),
        (bool, SALES.sold.any(), True),
        (dict[str, int], {np.str_("a"): np.uint8(1)}, {"a": 1}),
        (Total, Total(SALES.sold.count(), SALES.sold.mean()), Total(2, 3.5)),
        (datetime, pd.Timestamp(EVE), EVE),
        (Row, Row(at=pd.Timestamp(EVE)), Row(at=EVE)),
        (timedelta, pd.Timedelta(days=1), timedelta(days=1)),
        (Vector, np.array([0.5, np.nan]), np.array([0.5, np.nan])),
    ],
)
def test_a_value_becomes_the_declared_type_if_nothing_is_lost(annotation, value, back):
    assert repr(through(annotation, value)) == repr(back)


class Moody(tzinfo):
    def utcoffset(self, when):
        return timedelta(hours=when.month % 2)

    def dst(self, when):
        return None


@pytest.mark.parametrize(
    ("annotation", "value", "why"),
    [
        (int, np.float64(1.5), "fractional"),
        (float, np.int64(2**53 + 1), "would come back as float"),
        (dict[str, Any], {"n": np.int64(1)}, r"at \.n: .*int64"),
        (dict[str, Any], {"at": pd.Timestamp(EVE)}, r"at \.at: .*Timestamp"),
        (datetime, pd.Timestamp("2030-01-01 00:00:00.000000001"), "Timestamp"),
        (Frame, SALES[1:], "DataFrame would not come back equal"),
        (Vector, np.array([1], dtype=np.int8), "ndarray would not come back equal"),
        (list[datetime], [EVE.replace(tzinfo=Moody())], r"at \[0\]: .*time zone.*ZoneInfo"),
        (time, time(9, tzinfo=NEW_YORK), "time zone"),
    ],
)
def test_a_value_that_would_lose_something_is_refused(annotation, value, why):
    with pytest.raises(InvalidValue, match=why):
        through(annotation, value)


@pytest.mark.parametrize(
    "zone", [NEW_YORK, tz.gettz("Asia/Tokyo"), tz.tzutc(), tz.tzoffset(None, 3600), tz.tzlocal()]
)
def test_a_time_keeps_the_rules_of_its_zone(zone):
    given = EVE.replace(tzinfo=zone)
    for back in (through(datetime, given), through(Row, Row(at=given)).at):
        for days in (0, 1, 200, 300):
            later = timedelta(days=days)
            assert (back + later).isoformat() == (given + later).isoformat()


def test_a_day_after_a_dateutil_time_is_noon_again(app, client):
    @app.action
    def next_day(at: datetime) -> datetime:
        return at + timedelta(days=1)

    @app.workflow
    async def remind(ctx, at: datetime) -> list[datetime]:
        there = await ctx.run(next_day, EVE.replace(tzinfo=NEW_YORK))
        await ctx.sleep(60)
        return [there, at + timedelta(days=1)]

    noon = datetime(2030, 3, 10, 12, tzinfo=ZoneInfo("America/New_York"))
    assert client.start(remind, EVE.replace(tzinfo=NEW_YORK)).result() == [noon, noon]


def test_a_table_with_a_serializer_goes_from_step_to_step(app, client):
    @app.action
    def load() -> Report:
        return Report(table=SALES)

    @app.action
    def total(table: Frame) -> int:
        pd.testing.assert_frame_equal(table, SALES)
        return table.sold.sum()

    @app.workflow
    async def sales(ctx) -> int:
        sold = await ctx.run(total, (await ctx.run(load)).table)
        await ctx.sleep(60)
        return sold

    assert client.start(sales).result() == 7


def test_a_table_without_a_serializer_is_refused_before_the_step_runs(app, client, ran):
    @app.action
    def load() -> pd.DataFrame:
        ran["load"] += 1
        return SALES

    error = failure(client.start(load))
    assert "load can never be stored" in error.message
    assert "DataFrame" in error.message
    assert not ran


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (np.array([1, 2]), "is kept.*It is .1,2.$"),
        (SALES, "is kept.*Paris"),
        ({"lock": Lock()}, "cannot be kept.*lock"),
    ],
    ids=["array", "table", "lock"],
)
def test_a_result_that_does_not_fit_is_kept_as_plain_data(value, shown):
    with pytest.raises(InvalidValue, match=shown):
        encode_result(codec_for(str), value, "it")
