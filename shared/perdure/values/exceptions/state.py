"""Reads an exception's state, and puts it into a new instance without running `__init__`."""

from __future__ import annotations

import contextlib
import itertools
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any

# A future cannot carry these, and a coroutine would take them for its own end.
UNDELIVERABLE = (StopIteration, StopAsyncIteration)
# `obj` is the whole object that lacked an attribute; a group's two are set when it is allocated.
_NOT_STATE = {
    AttributeError: ("obj",),
    BaseExceptionGroup: ("message", "exceptions"),
}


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


def state_of(error: BaseException) -> dict[str, Any]:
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


def allocate(kind: type, arguments: list[tuple[Any, ...]]) -> Exception:
    """A blank instance, from the first native `__new__` that takes the class and some arguments."""
    for args, base in itertools.product(arguments, kind.__mro__):
        new = vars(base).get("__new__")
        if isinstance(new, BuiltinFunctionType) and issubclass(base, BaseException):
            with contextlib.suppress(TypeError):
                error: Exception = new(kind, *args)
                return error
    raise TypeError(f"{kind.__name__} cannot be allocated")


def fill(error: Exception, state: dict[str, Any]) -> Exception:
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


def force(error: BaseException, field: str, value: object) -> None:
    """Set one of BaseException's own fields, even on a frozen dataclass."""
    vars(BaseException)[field].__set__(error, value)
