"""A typed event name that the sender and the workflow can share."""

from __future__ import annotations

import builtins
from typing import Any, Generic, TypeVar, overload

from perdure.model.policies import check_name

T = TypeVar("T")


class Event(Generic[T]):
    """`Event("approval", bool)`. The client checks a value against the type before sending it."""

    @overload
    def __init__(self, name: str, type: builtins.type[T]) -> None: ...
    @overload
    def __init__(self: Event[Any], name: str, type: Any = Any) -> None: ...
    def __init__(self, name: str, type: Any = Any) -> None:
        self.name = check_name(name, "An event's name")
        self.type = type

    def __repr__(self) -> str:
        return f"Event({self.name!r}, {self.type!r})"
