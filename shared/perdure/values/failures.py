"""Exceptions as data. Capturing never fails, and a record is readable without its class.

Rebuilding imports nothing and runs no `__init__`: an instance of a loaded `Exception` subclass is
allocated, and its recorded state is put back. So it works whatever the constructor's signature.

A record holds `type`, `message`, `stack` and `step`, and for rebuilding: `classes` (module and
qualified name, nearest first), `args`, `attributes`, `echoes` (the indexes and names of those that
repeat the message), `enums` (the attributes that were members of one) and a group's `members`.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from enum import Enum
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any

from perdure.errors import ErrorInfo, InvalidValue, StepFailed, WorkflowFailed
from perdure.values.stacks import format_stack, message_of
from perdure.values.tagged import MAX_VALUE_BYTES, Json, dumps, loads, tag, untag

_MAX_GROUP_DEPTH = 6
_MAX_MEMBERS = 10_000
# A record's keys and its type's name.
_KEYS_BYTES = 1024
# Kept back from a huge message, so that its class and small attributes still fit.
_RESERVED_BYTES = 16 * 2**10
_TRIMMED = "... (trimmed)"
# A future cannot carry these, and a coroutine would take them for its own end.
_UNDELIVERABLE = (StopIteration, StopAsyncIteration)
# `obj` is the whole object that lacked an attribute; a group's two are set when it is allocated.
_NOT_STATE = {
    AttributeError: ("obj",),
    BaseExceptionGroup: ("message", "exceptions"),
}
_ORIGINAL = "__perdure_original__"
# Where Perdure's own classes are now, by the names that earlier releases stored for them.
_MOVED = {
    ("perdure.records", "State"): ("perdure.model.records", "State"),
    ("perdure.records", "StepKind"): ("perdure.model.records", "StepKind"),
    ("perdure.records", "StepState"): ("perdure.model.records", "StepState"),
    ("perdure.store.calling", "Refused"): ("perdure.store.calling", "WriteConflict"),
    ("perdure.store.calling", "Rejected"): ("perdure.store.calling", "PermanentAwsError"),
    ("perdure.store.calling", "Torn"): ("perdure.store.calling", "StaleRead"),
}


def capture(error: BaseException, *, step: int | None = None) -> bytes:
    try:
        stack = format_stack(error)
    except Exception:
        stack = ""
    outline = {"stack": tag(stack, "the stack"), "step": step}
    recorder = _Recorder(MAX_VALUE_BYTES - _KEYS_BYTES - len(dumps(outline)))
    return dumps(recorder.record(error, 0) | outline)


def describe(data: bytes) -> ErrorInfo:
    return _info(loads(data))


def rebuild(data: bytes, *, number: int, name: str, attempts: int) -> Exception:
    record = loads(data)
    info = _info(record)
    return _rebuild(record, StepFailed(info.message, number, name, attempts, info.stack))


def _info(record: Json) -> ErrorInfo:
    if not isinstance(record, dict) or not {"type", "message"} <= record.keys():
        raise InvalidValue("A stored exception is corrupt: it has no type or no message.")
    stack = untag(record.get("stack", ""))
    return ErrorInfo(untag(record["type"]), untag(record["message"]), stack, record.get("step"))


class _Recorder:
    """Writes an exception into a budget of bytes: the message first, then all else that fits."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._members_left = _MAX_MEMBERS

    def record(self, error: BaseException, depth: int) -> dict[str, Json]:
        message = message_of(error)
        record = {"type": type(error).__name__[:100], "message": self._text(message)}
        # Reading an exception can run its own code. What was recorded by then is still good.
        with contextlib.suppress(Exception):
            if isinstance(error, Exception) and not isinstance(error, _UNDELIVERABLE):
                bases = [base for base in type(error).__mro__ if issubclass(base, Exception)]
                self._put(record, "classes", [_name_of(base) for base in bases])
                self._record_state(record, error, message, depth)
        return record

    def _record_state(self, record: Json, error: Exception, message: str, depth: int) -> None:
        def echoes(value: object) -> bool:
            return type(value) is str and value == message

        args = () if isinstance(error, ExceptionGroup) else error.args
        state = _state_of(error)
        places = [*enumerate(args), *state.items()]
        self._put(record, "echoes", [place for place, value in places if echoes(value)])
        self._put(record, "args", [None if echoes(value) else value for value in args])
        record["attributes"], record["enums"] = {}, {}
        for key, value in state.items():
            if not echoes(value):
                self._put(record["attributes"], key, value)
            if isinstance(value, Enum):
                self._put(record["enums"], key, [*_name_of(type(value)), value.name])
        if isinstance(error, ExceptionGroup) and depth < _MAX_GROUP_DEPTH:
            self._put(record, "title", error.message)
            record["members"] = []
            for member in error.exceptions:
                if self._members_left <= 0 or self._room < _RESERVED_BYTES:
                    break
                self._members_left -= 1
                self._room -= _KEYS_BYTES
                record["members"].append(self.record(member, depth + 1))

    def _put(self, target: dict[str, Json], key: str, value: object) -> None:
        with contextlib.suppress(Exception):
            json = tag(value, key)
            size = len(dumps({key: json}))
            if size <= self._room:
                self._room -= size
                target[key] = json

    def _text(self, text: str) -> Json:
        room = max(self._room - _RESERVED_BYTES, 256)
        keep = min(len(text), room)
        while True:
            json = tag(text if keep == len(text) else text[:keep] + _TRIMMED, "the message")
            size = len(dumps(json))
            if size <= room:
                self._room -= size
                return json
            keep = max(0, keep * room // size - 2 * len(_TRIMMED))


def _name_of(kind: type) -> list[str]:
    return [str(kind.__module__), kind.__qualname__]


def _slots_of(kind: type) -> dict[str, MemberDescriptorType]:
    """A class's `__slots__`, and the fields that built-in exceptions keep outside `__dict__`."""
    return {
        name: slot
        for base in reversed(kind.__mro__)
        for name, slot in vars(base).items()
        if isinstance(slot, MemberDescriptorType)
        and not name.startswith("__")
        and name not in _NOT_STATE.get(base, ())
    }


def _state_of(error: Exception) -> dict[str, Any]:
    state = {key: value for key, value in vars(error).items() if _is_state(key)}
    for name, slot in _slots_of(type(error)).items():
        with contextlib.suppress(AttributeError):
            value = slot.__get__(error)
            # An unset built-in field reads as None, but OSError would print a None that is set.
            if value is not None or slot.__objclass__.__module__ != "builtins":
                state[name] = value
    return state


def _is_state(key: object) -> bool:
    is_name = isinstance(key, str) and key.isidentifier()
    return is_name and (key == "__notes__" or not str(key).startswith("__"))


def _rebuild(record: Json, cause: StepFailed) -> Exception:
    info = _info(record)
    for module, qualname in record.get("classes", ()):
        kind = _find(Exception, module, qualname)
        if kind is not None and not issubclass(kind, _UNDELIVERABLE):
            with contextlib.suppress(Exception):
                error = _restore(kind, record, info.message, cause)
                break
    else:
        summary = f"{info.type}: {info.message}" if info.message else info.type
        error = StepFailed(summary, cause.number, cause.name, cause.attempts, cause.stack)
    _force(error, "__cause__", cause)
    return error


def _restore(kind: type, record: Json, message: str, cause: StepFailed) -> Exception:
    """An instance of `kind` that prints as `message`."""
    allocation: tuple[Any, ...] = ()
    args = [_read(arg) for arg in record.get("args", [message])]
    state = {key: _read(value) for key, value in record.get("attributes", {}).items()}
    for place in record.get("echoes", ()):
        if isinstance(place, str):
            state[place] = message
        elif place < len(args):
            args[place] = message
    for key, (module, qualname, member) in record.get("enums", {}).items():
        if (enum := _find(Enum, module, qualname)) and member in enum.__members__:
            state[key] = enum.__members__[member]
    if issubclass(kind, WorkflowFailed):
        fields = state.get("error")
        state["error"] = ErrorInfo(**fields) if isinstance(fields, dict) else None
    if issubclass(kind, BaseExceptionGroup):
        members = [_rebuild(member, cause) for member in record["members"]]
        allocation = (_read(record["title"]), members)
        args = list(allocation)

    error = _fill(_allocate(kind, allocation), state)
    for candidate in (args, [message], [_Verbatim(message)]):
        _force(error, "args", tuple(candidate))
        if message_of(error) == message:
            return error
    # Its `__str__` needs something that could not be stored. A subclass keeps `except` working.
    error = _fill(_allocate(_saying(kind, message), allocation), state)
    _force(error, "args", tuple(args))
    return error


def _read(json: Json) -> Any:
    """A recorded attribute, or its raw form if it names, say, a time zone that is not here."""
    try:
        return untag(json)
    except InvalidValue:
        return json


class _Verbatim(str):
    """Text that is its own `repr`, since KeyError prints the `repr` of its key."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def _saying(kind: type, message: str) -> type:
    namespace = {
        "__str__": lambda _: message,
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        _ORIGINAL: kind,
    }
    return type(kind.__name__, (kind,), namespace)


def _allocate(kind: type, args: tuple[Any, ...]) -> Exception:
    """A blank instance, from the first native `__new__` that suits the class's layout."""
    for base in kind.__mro__:
        new = vars(base).get("__new__")
        if isinstance(new, BuiltinFunctionType) and issubclass(base, BaseException):
            with contextlib.suppress(TypeError):
                error: Exception = new(kind, *args)
                return error
    raise TypeError(f"{kind.__name__} cannot be allocated")


def _fill(error: Exception, state: dict[str, Any]) -> Exception:
    slots = _slots_of(type(error))
    for key, value in state.items():
        if key in slots:
            with contextlib.suppress(AttributeError, TypeError):
                slots[key].__set__(error, value)
        elif _is_state(key):
            vars(error)[key] = value
    if hasattr(type(error), "__getattr__"):
        # Printing a traceback asks for the notes, and urllib's HTTPError would pass the question
        # on to a file that it no longer has.
        vars(error).setdefault("__notes__", [])
    return error


def _force(error: BaseException, field: str, value: object) -> None:
    """Set one of BaseException's own fields, even on a frozen dataclass."""
    vars(BaseException)[field].__set__(error, value)


def _find(root: type, module: str, qualname: str) -> Any:
    """The loaded subclass of `root` with that name, or None."""
    module, qualname = _MOVED.get((module, qualname), (module, qualname))
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):
        # Not `getattr`: a module's `__getattr__` may import.
        found = getattr(found, "__dict__", {}).get(name)
    if isinstance(found, type) and issubclass(found, root):
        return found
    for kind in _newest_first(root):
        named = kind.__qualname__ == qualname and kind.__module__ == module
        if named and _ORIGINAL not in vars(kind):
            return kind
    return None


def _newest_first(root: type) -> Iterator[type]:
    pending = [root]
    while pending:
        kind = pending.pop()
        yield kind
        pending += type.__subclasses__(kind)
