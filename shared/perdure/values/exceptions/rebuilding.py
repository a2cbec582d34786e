"""Makes an exception from its record: the same class, message and attributes."""

from __future__ import annotations

from enum import Enum
from typing import Any

from pydantic_core import ValidationError

from perdure.errors import ErrorInfo, InvalidValue, StepFailed, WorkflowFailed
from perdure.values.exceptions import attributes, classes, http, validation
from perdure.values.exceptions.stand_ins import NotStored
from perdure.values.exceptions.state import UNDELIVERABLE, allocate, fill, force
from perdure.values.stacks import message_of
from perdure.values.tagged import Json, untag


def rebuild(record: Json, cause: StepFailed) -> Exception:
    """Raises `InvalidValue` if the exception's class has moved, and it is unclear where to."""
    message = untag(record["message"])
    for kind in classes.candidates(record):
        if issubclass(kind, UNDELIVERABLE):
            continue
        try:
            error = _restore(kind, record, message, cause)
            break
        except InvalidValue:
            raise  # about an exception inside this one
        except Exception:
            continue  # its base class may do better
    else:
        name = untag(record["type"])
        summary = f"{name}: {message}" if message else name
        error = StepFailed(summary, cause.number, cause.name, cause.attempts, cause.stack)
    force(error, "__cause__", cause)
    return error


def _contents(record: Json, message: str, cause: StepFailed) -> tuple[list[Any], dict[str, Any]]:
    def read(json: Json) -> Any:
        if "version" not in record:
            return attributes.read_plain(json)
        return attributes.read(json, lambda inner: rebuild(inner, cause))

    args = [read(arg) for arg in record["args"]] if "args" in record else [message]
    state = {key: read(value) for key, value in record.get("attributes", {}).items()}
    for place in record.get("echoes", ()):
        if isinstance(place, str):
            state[place] = message
        elif place < len(args):
            args[place] = message
    for key, (module, qualname, member) in record.get("enums", {}).items():
        if (enum := classes.find(Enum, module, qualname)) and member in enum.__members__:
            state[key] = enum.__members__[member]
    return args, state


def _restore(kind: type, record: Json, message: str, cause: StepFailed) -> Exception:
    """An instance of `kind` that prints as `message`."""
    args, state = _contents(record, message, cause)
    allocations: list[tuple[Any, ...]] = [()]
    if issubclass(kind, BaseExceptionGroup):
        members = [rebuild(member, cause) for member in record["members"]]
        args = [attributes.read_plain(record["title"]), members]
        allocations = [tuple(args)]
    elif "version" in record:
        allocations += [tuple(args), (message,)]  # a class in native code may insist on its own
    if issubclass(kind, WorkflowFailed) and "version" not in record:
        fields = state.get("error")
        state["error"] = ErrorInfo(**fields) if isinstance(fields, dict) else None

    error = _instance(kind, allocations, state, message)
    for candidate in (args, *_other_args(kind, record, args, message)):
        force(error, "args", tuple(candidate))
        if message_of(error) == message:
            return error
    # Its `__str__` needs something that could not be stored. A subclass keeps `except` working.
    error = _instance(classes.saying(kind), allocations, state, message)
    force(error, "args", tuple(args))
    return classes.say(error, message)


def _other_args(kind: type, record: Json, args: list[Any], message: str) -> list[list[Any]]:
    """What may stand in for `args`, if with those the exception does not print its message."""
    is_a_base = kind.__name__ != record["type"]
    if is_a_base or "version" not in record or "args" not in record:
        return [[message], [_Verbatim(message)]]
    if len(args) == 1 and type(args[0]) is NotStored:
        return [[args[0]._printing(message)]]
    return []


def _instance(
    kind: type, allocations: list[tuple[Any, ...]], state: dict[str, Any], message: str
) -> Exception:
    if issubclass(kind, ValidationError):
        rest = {key: value for key, value in state.items() if key not in ("title", "errors")}
        return fill(validation.build(kind, state, message), rest)
    error = fill(allocate(kind, allocations), state)
    if http.is_urllib_error(kind):
        http.open_urllib_body(error, state.get("fp"))
    return error


class _Verbatim(str):
    """Text that is its own `repr`, since KeyError prints the `repr` of its key."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)
