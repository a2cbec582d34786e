"""What becomes of a decorated function: how it is called directly, and what is wrapped around it.

Neither may go unnoticed. A direct call from workflow code would repeat with every replay, and a
decorator above `@app.action` may be the one that checks permissions.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any, Protocol, TypeAlias

from perdure.model.records import StepKind

Function: TypeAlias = Callable[..., Any]

_MOST_DECORATORS = 20


class Slips(Protocol):
    """Takes the mistakes of one run's workflow code, and adds the line that made each."""

    def refuse(self, what: str, remedy: str) -> None:
        """Raise `NotDeterministic`. A run that an earlier release began only logs it."""

    def warn(self, what: str, remedy: str) -> None: ...


def workflow_slips() -> Slips | None:
    """None unless the caller is workflow code."""
    return getattr(asyncio._get_running_loop(), "perdure_slips", None)


def guarded(function: Function, kind: StepKind, name: str) -> Function:
    """A step's function, as its decorator hands it back: the same, except to workflow code."""

    def check() -> None:
        if (slips := workflow_slips()) is not None:
            # A query changes nothing, so its direct call is wrong only if the answer changes.
            report = slips.warn if kind is StepKind.QUERY else slips.refuse
            report(
                f"calls the {kind} {name} directly, so every replay would run it again",
                f"Write `await ctx.run({function.__name__}, ...)`.",
            )

    def call(*args: Any, **kwargs: Any) -> Any:
        check()
        return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        check()
        return await function(*args, **kwargs)

    return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)


class Declaration:
    """Finds the decorators above Perdure's, by what the function's name was bound to in the end.

    `returned` is what Perdure's decorator handed back for `function`.
    """

    def __init__(self, function: Function, returned: Function) -> None:
        self.returned = returned
        self._original = inspect.unwrap(function)
        self._frame = _defining_frame(self._original)
        self._outer: Function | None = None

    def outer(self) -> Function | None:
        """The outermost wrapper, if there is one. Once found, it is kept."""
        if self._outer is None:
            if self._frame is None:
                names = getattr(self._original, "__globals__", {})
            else:
                names = self._frame.f_locals
            bound = names.get(getattr(self._original, "__name__", ""))
            if bound is self.returned:
                self._frame = None
            elif callable(bound) and _wraps(bound, self.returned):
                self._outer, self._frame = bound, None
        return self._outer


def _defining_frame(function: Function) -> FrameType | None:
    """The running function or class body whose `def` made this one. None at a module's level."""
    code, frame = getattr(function, "__code__", None), inspect.currentframe()
    if code is None or "." not in code.co_qualname:
        return None
    while frame is not None and not any(each is code for each in frame.f_code.co_consts):
        frame = frame.f_back
    return frame


def _wraps(outer: object, inner: Function) -> bool:
    layer = {id(outer): outer}
    for _ in range(_MOST_DECORATORS):
        layer = {id(held): held for each in layer.values() for held in _wrapped_by(each)}
        if id(inner) in layer:
            return True
    return False


def _wrapped_by(wrapper: object) -> Iterator[object]:
    """What a decorator's result may call: it says so itself, or holds it in a variable."""
    if (wrapped := getattr(wrapper, "__wrapped__", None)) is not None:
        yield wrapped
    elif isinstance(wrapper, functools.partial):
        yield wrapper.func
    elif inspect.isfunction(wrapper):
        for cell in wrapper.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                if callable(cell.cell_contents):
                    yield cell.cell_contents
    else:
        yield from filter(inspect.isfunction, getattr(wrapper, "__dict__", {}).values())
