"""Functions that a test runs in place of steps' bodies. A real deployment has none."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from perdure.errors import InvalidRequest
from perdure.sdk.app import App, Definition, Function

# By deployment and step, so that two runtimes of one app share none, and new code keeps them.
_stubs: dict[str, dict[str, Function]] = {}


def body(deployment: str, definition: Definition) -> Function:
    """What a worker calls for this step."""
    stub = _stubs.get(deployment, {}).get(definition.name)
    return definition.outermost if stub is None else partial(_call, stub, definition)


@contextmanager
def allowed(deployment: str) -> Iterator[None]:
    """Stubs that are added in the block end with it."""
    _stubs[deployment] = {}
    try:
        yield
    finally:
        del _stubs[deployment]


def add(deployment: str, app: App, step: Function | str, stub: Function) -> None:
    definition = app.require(step)
    name = definition.name
    if name not in app.steps:
        raise InvalidRequest(f"{name} is a workflow, not a step. Stub the steps that it runs.")
    if not callable(stub):
        raise InvalidRequest(
            f"The stub of {name} must be a function, not {stub!r:.80}. "
            "For a fixed result, pass `lambda *args, **kwargs: result`."
        )
    if inspect.isgeneratorfunction(stub) or inspect.isasyncgenfunction(stub):
        raise InvalidRequest(f"The stub of {name} is a generator. Return a list instead.")
    signature = inspect.signature(definition.function)
    required = signature.bind_partial()
    for each in signature.parameters.values():
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            required.arguments[each.name] = None
    if not _takes(stub, required) and not _takes(stub, _with_defaults(required)):
        raise InvalidRequest(
            f"The stub of {name} takes {inspect.signature(stub)}, so it cannot be called as "
            f"{name}({', '.join(signature.parameters)})."
        )
    _stubs[deployment][name] = stub


def _call(stub: Function, definition: Definition, /, *args: Any, **kwargs: Any) -> Any:
    """A stub may name its parameters otherwise, and leave out optional ones that are not given."""
    given = inspect.signature(definition.function).bind(*args, **kwargs)
    whole = _with_defaults(given)
    call = whole if _takes(stub, whole) else given
    return stub(*call.args, **call.kwargs)


def _with_defaults(given: inspect.BoundArguments) -> inspect.BoundArguments:
    whole = given.signature.bind(*given.args, **given.kwargs)
    whole.apply_defaults()
    return whole


def _takes(stub: Function, call: inspect.BoundArguments) -> bool:
    try:
        inspect.signature(stub).bind(*call.args, **call.kwargs)
    except TypeError:
        return False
    except ValueError:  # a built-in, such as `str`, may have no signature to check
        pass
    return True
