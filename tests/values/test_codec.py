"""A value comes back as it went in, or is refused with its path."""

import gc
import itertools
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum, Flag, StrEnum
from ipaddress import IPv4Address
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    RootModel,
    SecretStr,
    computed_field,
)

from perdure.errors import InvalidValue, ValueTooLarge
from perdure.values.codec import codec_for
from perdure.values.tagged import MAX_VALUE_BYTES, dumps, tag

NAN = float("nan")


class Size(Enum):
    SMALL = 1
    PAIR = (1, 2)


class Color(StrEnum):
    RED = "red"


class Access(Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Point:
    x: float
    y: float = 0.0


@dataclass(frozen=True)
class Point3(Point):
    z: float = 0.0


class Pair(NamedTuple):
    left: int
    right: Decimal


class Line(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    unit_price: Decimal = Field(alias="unitPrice")
    size: Size = Size.SMALL
    weight: float = NAN

    @computed_field
    def doubled(self) -> Decimal:
        return self.unit_price * 2


class Tree(BaseModel):
    model_config = ConfigDict(extra="allow")
    children: list["Tree"] = []


class Oak(Tree):
    age: int = 0


class Account(BaseModel):
    token: SecretStr | None = None
    note: str = Field("", exclude=True)
    _visits: int = PrivateAttr(0)


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __eq__(self, other):
        return self.cents == other.cents

    def __repr__(self):
        return f"Money({self.cents})"


@dataclass
class Holder:
    lock: Any = None


@dataclass
class Basket:
    items: list[Holder] = field(default_factory=list)


def through(annotation, value):
    codec = codec_for(annotation)
    return codec.decode(codec.encode(value, "the result of pay"))


KEPT = [
    (None, None),
    (str, "half an emoji: \ud83d"),
    (int, 10**40),
    (float, NAN),
    (float | None, -0.0),
    (bytes, b"\xff"),
    (Decimal, Decimal("1.10")),
    (tuple[int, str], (1, "a")),
    (tuple, (1, (2, b"3"))),
    (dict[int, str], {2: "b", 1: "a"}),
    (dict[Size, list[float]], {Size.PAIR: [NAN, 1.5]}),
    (dict[Color, int], {Color.RED: 1}),
    (dict[tuple[int, int], str], {(1, 2): "a"}),
    (dict[str, Any], {"z": Decimal(1), "$perdure": {3}}),
    (OrderedDict[str, int], OrderedDict(b=1, a=2)),
    (Counter[str], Counter("aab")),
    (deque[int], deque([1])),
    (Sequence[int], (1, 2)),
    (Access, Access.READ | Access.WRITE),
    (Literal["a", 1], 1),
    (str | datetime, "2030-01-01T00:00:00Z"),
    (str | datetime, datetime(2030, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))),
    (list[int] | tuple[int, ...], (1,)),
    (timedelta, timedelta.max),
    (Pair, Pair(1, Decimal("2.50"))),
    (frozenset[Point], frozenset({Point(1.0)})),
    (Point | Line, Line(unitPrice=Decimal("1.10"), size=Size.PAIR)),
    (Tree, Tree(children=[Tree(label=(1, 2))])),
    (Account, Account()),
    (Holder, Holder(Point(1.0))),
    (list[Point], [Point3(1.0)]),
    (Tree, Oak(age=3)),
    (RootModel[list[int]], RootModel[list[int]]([1])),
    (tuple[Path, HttpUrl, IPv4Address], (Path("a"), HttpUrl("http://a.test"), IPv4Address(1))),
    (Annotated[Money, PlainValidator(Money), PlainSerializer(lambda m: m.cents)], Money(5)),
    (Any, {"b": [1, 2.5, None, 10**40], "$perdure": "\ud83d"}),
]


@pytest.mark.parametrize(("annotation", "value"), KEPT, ids=range(len(KEPT)))
def test_a_value_keeps_its_types_and_order(annotation, value):
    assert repr(through(annotation, value)) == repr(value)


CONVERTED = [
    (float, 1, 1.0),
    (list[float], [1, 2], [1.0, 2.0]),
    (Point, Point(1, 2), Point(1.0, 2.0)),
    (Point, {"x": 1}, Point(1.0)),
    (set[Point], {Point(1)}, {Point(1.0)}),
    (Line, {"unitPrice": "1.10"}, Line(unitPrice=Decimal("1.10"))),
    (Tree, {"children": [Oak()]}, Tree(children=[Oak()])),
    (Sequence[int], [1], [1]),
    (Mapping[str, int], {"a": 1}, {"a": 1}),
    (dict[str, int], defaultdict(int, a=1), {"a": 1}),
    (str, Color.RED, "red"),
    (Color, "red", Color.RED),
]


@pytest.mark.parametrize(("annotation", "value", "back"), CONVERTED, ids=range(len(CONVERTED)))
def test_a_conversion_that_loses_nothing_gives_the_same_bytes(annotation, value, back):
    codec = codec_for(annotation)
    assert repr(through(annotation, value)) == repr(back)
    assert codec.encode(value, "it") == codec.encode(back, "it")


def visited():
    account = Account()
    account._visits = 1
    return account


REFUSED = [
    (Basket, Basket([Holder(), Holder(), Holder(Lock())]), r" at \.items\[2\]\.lock: .*lock"),
    (str, Lock(), ": .*lock cannot be stored"),
    (Money, Money(1), ": .*Money cannot be stored"),
    (int, "1", ": .*str would come back as int"),
    (int, None, ": .*integer"),
    (float, 2**53 + 1, ": .*int would come back as float"),
    (list[int], (1,), ": .*tuple would come back as list"),
    (list[int], itertools.count(), ": .*iterator"),
    (str | Color, Color.RED, ": .*Color would come back as str"),
    (dict[Point, int], {Point(1.0): 1}, ": .*key cannot be a model"),
    (Account, Account(token="hunter2"), r" at \.token: .*SecretStr"),
    (Account, Account(note="dropped"), r" at \.note: .*not come back equal"),
    (Account, visited(), r" at \._visits: .*not come back equal"),
    (Any, {"a": [(1,)]}, r" at \.a\[0\]: .*tuple is not plain JSON; annotate"),
    (Any, {1: "a"}, ": a key of type int .*annotate"),
    (Any, NAN, ": nan .*annotate"),
    (Any, Point(1.0), ": .*Point .*annotate"),
]


@pytest.mark.parametrize(("annotation", "value", "why"), REFUSED, ids=range(len(REFUSED)))
def test_a_value_that_would_change_is_refused_with_its_path(annotation, value, why):
    with pytest.raises(InvalidValue, match="^The result of pay" + why):
        through(annotation, value)


def test_a_dict_for_a_model_cannot_lose_an_excluded_field():
    with pytest.raises(InvalidValue, match=r"at \.note"):
        through(Account, {"note": "dropped"})


@dataclass
class Order:
    id: UUID
    at: datetime
    totals: dict[int, Decimal]
    tags: frozenset[str]
    route: tuple[Point, ...]
    extra: int | float | str | bytes | None


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    st.builds(
        Order,
        totals=st.dictionaries(st.integers(), st.decimals(allow_nan=False, allow_infinity=False)),
        tags=st.frozensets(st.text("ab\ud83d$")),
        route=st.lists(st.builds(Point, st.floats(allow_nan=False))).map(tuple),
        extra=st.integers() | st.floats(allow_nan=False) | st.binary() | st.text('a"\n'),
    )
)
def test_any_order_round_trips_and_matches_what_a_client_would_send(order):
    codec = codec_for(Order)
    data = codec.encode(order, "it")
    assert codec.decode(data) == order
    assert type(codec.decode(data).extra) is type(order.extra)
    assert data == dumps(tag(order, "it"))


def test_each_decode_gives_fresh_objects():
    codec = codec_for(dict[str, list[int]])
    data = codec.encode({"a": [1]}, "it")
    codec.decode(data)["a"].append(2)
    assert codec.decode(data) == {"a": [1]}


def test_a_random_default_is_drawn_once():
    class Ticket(BaseModel):
        id: UUID = Field(default_factory=uuid4)

    codec = codec_for(Ticket)
    data = codec.encode({}, "it")
    assert codec.decode(data) == codec.decode(data)


def test_plain_json_from_other_languages_is_converted():
    codec = codec_for(tuple[datetime, set[int], dict[int, Decimal]])
    assert codec.decode(b'["2030-01-01T00:00:00Z",[1],{"2":"1.10"}]') == (
        datetime(2030, 1, 1, tzinfo=UTC),
        {1},
        {2: Decimal("1.10")},
    )
    assert codec_for(Any).decode(b'{"\\u0024perdure":"tuple","value":[]}') == ()


def test_a_bad_input_is_named_but_not_echoed():
    codec = codec_for(dict[str, list[Point | None] | int])
    with pytest.raises(InvalidValue, match=r"at \.k+\.\.\.\[1\]\.x: .*\(got str") as caught:
        codec.decode(dumps({"k" * 9999: [None, {"x": "v" * 9999}]}))
    assert len(str(caught.value)) < 300
    with pytest.raises(InvalidValue, match=r"at \.a\[0\]\.x: Field required"):
        codec.decode(b'{"a":[{}]}')
    with pytest.raises(InvalidValue, match="60,000 parts"):
        codec_for(list[int]).decode(dumps([None] * 60_000))


def test_five_megabytes_pass_and_the_limit_holds():
    text = "x" * 5 * 2**20
    assert through(list[str], [text]) == [text]
    for annotation, value in [(str, "é" * (MAX_VALUE_BYTES // 2)), (list[str], [text] * 7)]:
        with pytest.raises(ValueTooLarge, match=r"The result of pay is .*32 MB.*S3"):
            through(annotation, value)


def test_cycles_and_hidden_depth_are_refused():
    tree = Tree()
    tree.children.append(tree)
    with pytest.raises(ValueTooLarge, match="contains itself"):
        through(Tree, tree)
    ladder = [[]]
    for _ in range(2000):
        ladder.append([ladder[-1]])
    with pytest.raises(ValueTooLarge, match="nested"):
        through(Any, ladder)


def test_the_cache_tells_unions_apart_and_lets_old_classes_go():
    twin = make_dataclass("Twin", [("x", float)])
    assert codec_for(twin) is codec_for(twin)
    other = make_dataclass("Other", [("x", float)])
    assert type(codec_for(twin | other).decode(b'{"x":1}')) is twin
    assert type(codec_for(other | twin).decode(b'{"x":1}')) is other

    local = make_dataclass("Local", [("x", int)])
    codec_for(local)
    gone = weakref.ref(local)
    del local
    for number in range(300):
        codec_for(Literal[number])
    gc.collect()
    assert gone() is None
