"""Refuses, when the app is imported, a function or an option that a decorator cannot take."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Iterable

from perdure.errors import DefinitionError
from perdure.model.records import StepKind
from perdure.sdk.declaration import Function
from perdure.values.signature import Signature

FIRST_PARAMETER = {StepKind.WORKFLOW: "ctx: Context", StepKind.MUTATION: "tx: Transaction"}


def check_shape(kind: StepKind, name: str, function: Function) -> None:
    first = next(iter(inspect.signature(function).parameters.values()), None)
    is_in_class = function.__qualname__.split(".")[-2:-1] not in ([], ["<locals>"])
    if is_in_class and first and first.name in ("self", "cls") and first.annotation is first.empty:
        raise DefinitionError(
            f"@app.{kind} cannot decorate the method {function.__qualname__}"
            f"{source_location(function)}: a worker would have no `{first.name}`. Make it a plain "
            "function, or register the method of one object, as in "
            f"`step = app.{kind}(instance.{function.__name__})`."
        )
    if kind is StepKind.WORKFLOW and not inspect.iscoroutinefunction(function):
        raise DefinitionError(f"Workflow {name} must be an `async def`.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"Step {name} is a generator. Return a list instead.")
    if kind in FIRST_PARAMETER and not inspect.signature(function).parameters:
        raise DefinitionError(f"The {kind} {name} must take `{FIRST_PARAMETER[kind]}` first.")


def check_retry_if(retry_if: Function | None) -> Function | None:
    if retry_if is None:
        return None
    if isinstance(retry_if, type) or not callable(retry_if):
        raise DefinitionError(
            f"retry_if must be a function of the error, not {retry_if!r:.80}. To retry some "
            "classes, write `lambda error: isinstance(error, (OneError, AnotherError))`."
        )
    if inspect.iscoroutinefunction(retry_if):
        raise DefinitionError("retry_if must be a plain function, not an `async def`.")
    try:
        with contextlib.suppress(ValueError):  # some callables of the standard library have none
            inspect.signature(retry_if).bind(None)
    except TypeError as error:
        raise DefinitionError(f"retry_if must take one argument, the error: {error}.") from None
    return retry_if


def source_location(function: Function) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f" ({os.path.basename(code.co_filename)}:{code.co_firstlineno})" if code else ""


def check_unstable_args(
    name: str, signature: Signature, given: bool | Iterable[str]
) -> frozenset[str]:
    if isinstance(given, bool):
        return frozenset(signature.parameters if given else ())
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise DefinitionError(
            f"unstable_args of {name} must be True or a list of names, not {given!r:.80}."
        )
    names = list(given)
    if unknown := [each for each in names if each not in signature.parameters]:
        raise DefinitionError(
            f"unstable_args names {unknown[0]!r:.80}, but the parameters of {name} are: "
            f"{', '.join(signature.parameters) or 'none'}."
        )
    return frozenset(names)
