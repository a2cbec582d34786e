"""Calls whose arguments the first release encoded into `calls.json`. Neither is ever changed.

With that release on the path, running this file prints `calls.json`.
"""

import json
from collections import Counter, OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, StrEnum
from pathlib import PurePosixPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import numpy as np
from anthropic.types import Message, MessageParam
from dateutil import tz
from openai.types.chat import ChatCompletion, ChatCompletionMessageParam
from pydantic import (
    Base64Str,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    RootModel,
    computed_field,
    field_serializer,
    field_validator,
)
from typing_extensions import TypedDict

from perdure.values.signature import Signature, fingerprint

T = TypeVar("T")
NOON = datetime(2030, 3, 9, 12, tzinfo=UTC)


class Size(Enum):
    SMALL = 1


class Color(StrEnum):
    RED = "red"


class Pair(NamedTuple):
    left: int
    right: Decimal


class Address(TypedDict, total=False):
    city: str
    since: date


@dataclass(frozen=True)
class Point:
    x: float
    y: float = 0.0


@dataclass
class Route:
    stops: list[Point] = field(default_factory=list)
    id: UUID = field(default_factory=uuid4)


class Patch(BaseModel, frozen=True):
    name: str | None = None
    email: str | None = None


class Line(BaseModel):
    model_config = ConfigDict(extra="allow")
    unit_price: Decimal = Field(alias="unitPrice", gt=0)
    sku: str = "a"
    sizes: list[Size] = []

    @field_validator("sku")
    @classmethod
    def lower(cls, sku):
        return sku.lower()

    @field_serializer("unit_price")
    def as_text(self, price):
        return str(price)

    @computed_field
    def doubled(self) -> Decimal:
        return self.unit_price * 2


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Page(BaseModel, Generic[T]):
    items: list[T]
    cursor: str | None = None


COMPLETION = ChatCompletion.construct(
    id="c",
    object="chat.completion",
    created=1,
    model="m",
    choices=[{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "x": 1}}],
)
MESSAGE = Message.construct(
    id="m",
    type="message",
    role="assistant",
    model="m",
    content=[{"type": "tool_use", "id": "t", "name": "f", "input": {"b": 1, "a": [None]}}],
    usage={"input_tokens": 1, "output_tokens": 2},
)

VALUES = {
    "plain": (Any, {"b": [1, 2.5, None, 10**40], "$perdure": "\ud83d"}),
    "scalars": (tuple[float, bytes, Decimal, UUID], (1, b"\xff", Decimal("1.10"), UUID(int=1))),
    "not numbers": (list[float], [float("nan"), -0.0, float("inf")]),
    "times": (tuple[datetime, date, time, timedelta], (NOON, NOON.date(), time(9), timedelta(1))),
    "zoneinfo": (datetime, NOON.replace(tzinfo=ZoneInfo("America/New_York"), fold=1)),
    "dateutil": (datetime, NOON.replace(tzinfo=tz.gettz("America/New_York"))),
    "dateutil offset": (datetime, NOON.replace(tzinfo=tz.tzoffset(None, 3600))),
    "numpy float": (float, np.float64(0.5)),
    "enums": (dict[Color, Size], {Color.RED: Size.SMALL}),
    "keys": (dict[tuple[int, int], set[str]], {(2, 1): {"b", "a"}, (1, 2): set()}),
    "collections": (
        tuple[OrderedDict[str, int], Counter[str], deque[int], Sequence[int]],
        (OrderedDict(b=1, a=2), Counter("aab"), deque([1]), (1, 2)),
    ),
    "text forms": (
        tuple[PurePosixPath, HttpUrl, Base64Str],
        (PurePosixPath("a"), HttpUrl("http://a.test"), "hi"),
    ),
    "named tuple": (Pair, Pair(1, Decimal("2.50"))),
    "typed dict": (Address, {"city": "Rome", "since": NOON.date()}),
    "dataclass": (Route, Route([Point(1)], UUID(int=2))),
    "set of dataclasses": (frozenset[Point], frozenset({Point(2.0), Point(1.0)})),
    "unset fields": (Patch, Patch(name="new")),
    "dict for a model": (list[Patch], [{"email": None}, Patch()]),
    "set of models": (set[Patch], {Patch(name="b"), Patch(email="a")}),
    "validators": (Line, Line(unitPrice=Decimal("1.10"), sku="AB", note=(1,))),
    "union": (list[Annotated[Cat | Dog, Field(discriminator="kind")]], [Dog(), Cat()]),
    "generic": (Page[Patch], Page[Patch](items=[Patch(name="a")])),
    "root": (RootModel[list[Patch]], RootModel[list[Patch]]([Patch()])),
    "openai reply": (ChatCompletion, COMPLETION),
    "openai message": (list[ChatCompletionMessageParam], [{"content": "hi", "role": "user"}]),
    "anthropic reply": (Message, MESSAGE),
    "anthropic message": (list[MessageParam], [{"content": "hi", "role": "user"}]),
}


def call_for(name):
    """A function that takes the value in each way, with the arguments for it."""
    annotation, value = VALUES[name]

    def step(first: annotation, *rest: annotation, count: int = 0, **named: annotation): ...

    return step, (value, value), {"count": 1, "other": value}


def _encoded(name):
    step, args, kwargs = call_for(name)
    data = Signature(step, "step", skip_first=False, namespace=None).encode(args, kwargs)
    return {"args": data.decode(), "fingerprint": fingerprint(data).hex()}


if __name__ == "__main__":
    print(json.dumps({name: _encoded(name) for name in VALUES}, indent=1))
