"""The options of a start, declared once: for Python's callers, the invoke function and HTTP."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, ClassVar, Concatenate, Literal, ParamSpec, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, GetPydanticSchema

from perdure.model.clock import Duration, parse_time
from perdure.model.policies import Retry
from perdure.model.tags import check_tags
from perdure.model.traceparent import check_traceparent

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


def _sent_as(json_type: Any) -> GetPydanticSchema:
    """Python's callers give the annotated type. A request holds this one in its place."""
    return GetPydanticSchema(lambda _, handler: handler(json_type))


@dataclass(frozen=True)
class RetryPolicy:
    """A `Retry`, with its durations in seconds."""

    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    max_attempts: int = 5
    initial_backoff: float = 0.5
    base: float = 2
    max_backoff: float | None = None
    jitter: bool = True


_Function = Annotated[Callable[..., Any] | str, _sent_as(str)]
_Outcome = Annotated[str, _sent_as(Literal["completed", "failed", "canceled"])]
_Tags = Annotated[Mapping[str, str], _sent_as(dict[str, str]), AfterValidator(check_tags)]
_Seconds = Annotated[Duration, _sent_as(float)]
_Time = Annotated[datetime, _sent_as(str), AfterValidator(lambda text: parse_time(text, "It"))]
_Retry = Annotated[Retry, _sent_as(RetryPolicy), AfterValidator(lambda it: Retry(**vars(it)))]


class Options(BaseModel):
    """The options of a start. Durations are in seconds, and `run_at` is in ISO 8601."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    id: str | None = None
    on_complete: _Function | None = None
    on_complete_states: Sequence[_Outcome] | None = None
    context: Any = None
    tags: _Tags | None = None
    start_async: bool = False
    create_only: bool = False
    run_after: _Seconds | None = None
    run_at: _Time | None = None
    timeout: _Seconds | None = None
    retention: _Seconds | None = None
    retry: _Retry | bool | None = None
    pool: str | None = None
    limit_key: str | None = None
    max_parallelism: int | None = None
    traceparent: Annotated[str, AfterValidator(check_traceparent)] | None = None


def takes(
    model: Callable[P, BaseModel],
) -> Callable[[Callable[Concatenate[S, ...], R]], Callable[Concatenate[S, P], R]]:
    """Shows type checkers and `help()` that a method's `**options` are the fields of `model`."""

    def declare(method: Any) -> Any:
        own = inspect.signature(method)
        fields = inspect.signature(model).parameters.values()
        method.__signature__ = own.replace(parameters=[own.parameters["self"], *fields])
        return method

    return declare
