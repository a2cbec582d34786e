"""What `App(middleware=...)` takes. The worker enters it: see `engine.worker.middleware`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TypeAlias

from perdure.errors import DefinitionError
from perdure.sdk.current import CurrentStep

Middleware: TypeAlias = Callable[[CurrentStep], AbstractContextManager[object]]


def check_middleware(given: Iterable[Middleware]) -> list[Middleware]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise DefinitionError(f"middleware must be a list of functions, not {given!r:.80}.")
    return [_checked(each) for each in given]


def label(middleware: Middleware) -> str:
    return f"The middleware {getattr(middleware, '__name__', None) or repr(middleware):.80}"


def _checked(middleware: Middleware) -> Middleware:
    # A @contextmanager's result is callable too, as a decorator.
    if not callable(middleware) or isinstance(middleware, AbstractContextManager):
        raise DefinitionError(
            "A middleware is a function that takes the step and returns a context manager; "
            f"{middleware!r:.80} is not. Pass the function itself, uncalled."
        )
    name, inner = label(middleware), inspect.unwrap(middleware)
    if inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
        raise DefinitionError(
            f"{name} is async. Use a plain def with @contextmanager, which serves async steps too."
        )
    if inspect.isgeneratorfunction(middleware):
        raise DefinitionError(f"{name} is a generator. Decorate it with @contextmanager.")
    try:
        inspect.signature(middleware).bind(None)
    except TypeError:
        raise DefinitionError(f"{name} must take one argument, the step.") from None
    except ValueError:  # a built-in may have no signature to check
        pass
    return middleware
