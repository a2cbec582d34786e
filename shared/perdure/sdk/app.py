"""The registry of workflows and steps. What a decorator hands back is still a plain function."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeAlias, TypeVar, overload

from perdure.errors import DefinitionError, PerdureError, UnknownFunction
from perdure.model.clock import Duration, Millis
from perdure.model.policies import (
    DEFAULT_POOL,
    ONCE,
    Guard,
    Pool,
    Retry,
    check_name,
    check_retry,
    check_timeout,
)
from perdure.model.records import StepKind
from perdure.sdk import checks, schedules
from perdure.sdk.declaration import Declaration, guarded, workflow_slips
from perdure.sdk.middleware import Middleware, check_middleware
from perdure.sdk.tracing import Tracer
from perdure.values.signature import Signature

Function: TypeAlias = Callable[..., Any]
RetryIf: TypeAlias = Callable[[Any], bool | timedelta]
F = TypeVar("F", bound=Function)

_MARK = "__perdure_definition__"


@dataclass(frozen=True, eq=False)
class Definition:
    """A registered workflow or step. A workflow's `retry` and `pool` are defaults for its steps."""

    name: str
    kind: StepKind
    function: Function
    signature: Signature
    declaration: Declaration
    retry: Retry | bool | None = None
    pool: str | None = None
    timeout: Millis | None = None
    unstable_args: frozenset[str] = frozenset()  # parameters that a replay does not compare
    retry_if: RetryIf | None = None

    @property
    def outermost(self) -> Function:
        """What to call: the function, with any decorators that are above Perdure's own."""
        return self.declaration.outer() or self.function


class App:
    """The workflows, steps and pools of one deployment.

    `retry` and `retry_if` apply to actions that say nothing else. `default_retry` is what
    `retry=True` means. Each `middleware` takes the step, and returns a context manager that is
    entered around each attempt.
    """

    def __init__(
        self,
        pools: Iterable[Pool] = (),
        *,
        retry: Retry | bool | None = None,
        default_retry: Retry | None = None,
        guard: Guard | None = None,
        retry_if: RetryIf | None = None,
        middleware: Iterable[Middleware] = (),
    ) -> None:
        self.pools: dict[str, Pool] = {}
        for pool in pools:
            if self.pools.setdefault(pool.name, pool) is not pool:
                raise DefinitionError(f"Two pools are named {pool.name!r}.")
        self.pools.setdefault(DEFAULT_POOL, Pool(DEFAULT_POOL))
        if not isinstance(default_retry, Retry | None):
            raise DefinitionError(f"default_retry must be a Retry, not {default_retry!r}.")
        self.retry = check_retry(retry)
        self.retry_if = checks.check_retry_if(retry_if)
        self.default_retry = default_retry or Retry()
        self.guard = guard or Guard()
        self.middleware = check_middleware(middleware)
        self.tracer: Tracer | None = None
        self.workflows: dict[str, Definition] = {}
        self.steps: dict[str, Definition] = {}
        self.schedules: dict[str, schedules.Schedule] = {}
        self.run_templates: dict[str, schedules.RunTemplate] = {}  # by schedule
        self._by_function: dict[object, Definition] = {}
        self._latest: Declaration | None = None

    @overload
    def workflow(self, function: F, /) -> F: ...
    @overload
    def workflow(
        self, *, name: str | None = None, retry: Retry | bool | None = None, pool: str | None = None
    ) -> Callable[[F], F]: ...
    def workflow(self, *function: Function, **options: Any) -> Any:
        """Register an `async def` that takes a `Context` first."""
        return self._decorate(StepKind.WORKFLOW, function, options, {"retry"})

    @overload
    def action(self, function: F, /) -> F: ...
    @overload
    def action(
        self,
        *,
        name: str | None = None,
        retry: Retry | bool | None = None,
        retry_if: RetryIf | None = None,
        pool: str | None = None,
        timeout: Duration | None = None,
        unstable_args: bool | Iterable[str] = False,
    ) -> Callable[[F], F]: ...
    def action(self, *function: Function, **options: Any) -> Any:
        """Register a step with side effects. It runs at most `retry.max_attempts` times.

        `retry_if(error)` is asked before each retry: False gives up, and a timedelta is the least
        time to wait.
        """
        return self._decorate(
            StepKind.ACTION, function, options, {"retry", "retry_if", "timeout", "unstable_args"}
        )

    @overload
    def query(self, function: F, /) -> F: ...
    @overload
    def query(
        self,
        *,
        name: str | None = None,
        pool: str | None = None,
        timeout: Duration | None = None,
        unstable_args: bool | Iterable[str] = False,
    ) -> Callable[[F], F]: ...
    def query(self, *function: Function, **options: Any) -> Any:
        """Register a read-only step. It is run again after an infrastructure fault."""
        return self._decorate(StepKind.QUERY, function, options, {"timeout", "unstable_args"})

    @overload
    def mutation(self, function: F, /) -> F: ...
    @overload
    def mutation(
        self,
        *,
        name: str | None = None,
        pool: str | None = None,
        timeout: Duration | None = None,
        unstable_args: bool | Iterable[str] = False,
    ) -> Callable[[F], F]: ...
    def mutation(self, *function: Function, **options: Any) -> Any:
        """Register a step that takes a `Transaction` first, whose writes happen exactly once."""
        return self._decorate(StepKind.MUTATION, function, options, {"timeout", "unstable_args"})

    def schedule(
        self,
        workflow: Function | str,
        cron: str,
        *,
        name: str | None = None,
        timezone: str = "UTC",
        args: schedules.Arguments = None,
        overlap: schedules.Overlap = "skip",
        tags: Mapping[str, str] | None = None,
        timeout: Duration | None = None,
        retention: Duration | None = None,
    ) -> None:
        """Start one run at each tick of a cron expression. `name` is by default the workflow's.

        `args` is a dict by name, or a list. With `overlap="skip"`, a tick starts nothing while the
        last run is unfinished. `tags`, `timeout` and `retention` are options of each run.
        """
        definition = self.require(workflow)
        name = definition.name if name is None else name
        try:
            schedule = schedules.declare(name, definition.name, cron, timezone, overlap)
            template = schedules.template(definition.signature, args, tags, timeout, retention)
        except PerdureError as error:
            raise DefinitionError(f"Cannot schedule {name!r:.80}. {error}") from None
        if name in self.schedules:
            raise DefinitionError(f"Two schedules are named {name!r}. Give one of them name=.")
        self.run_templates[name], self.schedules[name] = template, schedule

    def find(self, target: Function | str) -> Definition | None:
        """The definition of a function or name. Another app's function is looked up by name."""
        if found := self._by_function.get(target):
            return found
        name = name_of(target)
        return self.workflows.get(name) or self.steps.get(name)

    def require(self, target: Function | str) -> Definition:
        if found := self.find(target):
            return found
        known = ", ".join(sorted([*self.workflows, *self.steps])) or "none"
        raise UnknownFunction(
            f"The app has no workflow or step named {name_of(target)!r:.300}. It has: {known:.600}."
        )

    def check_pool(self, name: str) -> str:
        if not isinstance(name, str) or name not in self.pools:
            raise DefinitionError(
                f"The app has no pool named {name!r:.80}. It has: {', '.join(self.pools)}. "
                "Declare it in App(pools=[...])."
            )
        return name

    def policy(self, *settings: Retry | bool | None) -> Retry:
        """The first setting that was made, from the most specific to the app's own."""
        chosen = next((each for each in (*settings, self.retry) if each is not None), False)
        if isinstance(chosen, Retry):
            return chosen
        return self.default_retry if chosen else ONCE

    def validate(self) -> None:
        """Resolve every annotation now, so that a mistake shows before a deploy."""
        for definition in self._by_function.values():
            definition.signature.prepare()

    def _decorate(
        self, kind: StepKind, bare: tuple[Function, ...], options: dict[str, Any], extra: set[str]
    ) -> Any:
        if unknown := set(options) - {"name", "pool"} - extra:
            raise DefinitionError(f"@app.{kind} does not take {', '.join(sorted(unknown))}.")
        # Annotations of a nested function may name classes that are local to its definer.
        frame = sys._getframe(2)
        namespace = None if frame.f_locals is frame.f_globals else dict(frame.f_locals)

        def register(function: Function) -> Function:
            return self._register(kind, function, namespace, **options)

        return register(*bare) if bare else register

    def _register(
        self,
        kind: StepKind,
        function: Function,
        namespace: Mapping[str, Any] | None,
        name: str | None = None,
        retry: Retry | bool | None = None,
        pool: str | None = None,
        timeout: Duration | None = None,
        unstable_args: bool | Iterable[str] = False,
        retry_if: RetryIf | None = None,
    ) -> Function:
        if not inspect.isfunction(function) and not inspect.ismethod(function):
            remedy = "Give options by keyword."
            if callable(function) or isinstance(function, classmethod):
                remedy = "Call it from a plain function, and decorate that."
            raise DefinitionError(
                f"@app.{kind} decorates a function, not {function!r:.80}. {remedy}"
            )
        name = check_name(function.__name__ if name is None else name, "A name")
        if name in self.workflows or name in self.steps:
            raise DefinitionError(f"{name!r} is registered twice. Give one of them name=.")
        if (slips := workflow_slips()) is not None:
            slips.refuse(
                f"declares the {kind} {name}, which a worker in another process would not have",
                "Declare it, or import its module, when the app's module is imported.",
            )
        checks.check_shape(kind, name, function)
        returned = function if kind is StepKind.WORKFLOW else guarded(function, kind, name)
        signature = Signature(
            function, name, skip_first=kind in checks.FIRST_PARAMETER, namespace=namespace
        )
        definition = Definition(
            name,
            kind,
            function,
            signature,
            Declaration(function, returned),
            retry=check_retry(retry),
            pool=None if pool is None else self.check_pool(pool),
            timeout=None if timeout is None else check_timeout(timeout, f"The timeout of {name}"),
            unstable_args=checks.check_unstable_args(name, signature, unstable_args),
            retry_if=checks.check_retry_if(retry_if),
        )
        (self.workflows if kind is StepKind.WORKFLOW else self.steps)[name] = definition
        for each in (function, returned):
            self._by_function[each] = definition
            if inspect.isfunction(each):  # a bound method takes no attributes
                setattr(each, _MARK, definition)
        # In a loop, the name that the previous one was declared under is about to be reused.
        if self._latest is not None:
            self._latest.outer()
        self._latest = definition.declaration
        return returned


def definition_of(target: Function | str) -> Definition | None:
    """The definition that a decorator last gave this function, in whichever app."""
    found = getattr(target, _MARK, None)
    if not isinstance(found, Definition):
        return None
    # `functools.wraps` copies the mark, and a bound method shows its function's.
    if target not in (found.function, found.declaration.returned, found.outermost):
        what = f"a wrapper around the {found.kind} {found.name}, which a worker would not call"
        remedy = (
            f"Put its decorator below @app.{found.kind}{checks.source_location(found.function)}."
        )
        if (slips := workflow_slips()) is None:
            raise DefinitionError(f"This is {what}. {remedy}")
        slips.refuse(f"passes {what}", remedy)
    return found


def name_of(target: Function | str) -> str:
    if isinstance(target, str):
        return target
    if found := definition_of(target):
        return found.name
    raise UnknownFunction(
        f"{getattr(target, '__qualname__', target)!r:.80} is not a workflow or a step. Decorate "
        "it with @app.workflow, @app.action, @app.query or @app.mutation, and pass it uncalled."
    )


def load_app(reference: str) -> App:
    """Import `package.module:app`."""
    module_name, _, attribute = reference.partition(":")
    if not module_name or not attribute:
        raise DefinitionError(f"Name the app as package.module:app, not {reference!r}.")
    try:
        module = importlib.import_module(module_name)
    except SystemExit as error:
        frames = traceback.extract_tb(error.__traceback__)
        top = next((each for each in reversed(frames) if each.name == "<module>"), frames[-1])
        raise DefinitionError(
            f"Cannot import {module_name}: {os.path.basename(top.filename)}:{top.lineno} raised "
            f"SystemExit({error.code!r:.300}). Put a script's own work under "
            '`if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise DefinitionError(
            f"Cannot import {module_name}: {type(error).__name__}: {error}"
        ) from error
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        raise DefinitionError(f"{module_name} has no perdure.App named {attribute!r}.")
    return app
