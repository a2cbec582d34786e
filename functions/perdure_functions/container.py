"""What one Lambda container keeps between invocations: the engine, with its cache, and a logger."""

from __future__ import annotations

import functools
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar

from aws_lambda_powertools.utilities.typing import LambdaContext

from perdure.engine.background.outbox import settle_uploads
from perdure.engine.core import Engine
from perdure.engine.worker.shares import Shares
from perdure.errors import Unavailable
from perdure.model.clock import Clock
from perdure.model.topology import Deployment
from perdure.sdk import tracing
from perdure.sdk.app import App
from perdure.sdk.outline import Outline
from perdure.sdk.step_threads import Threads
from perdure.store.aws import Aws
from perdure.store.calling import Conflict
from perdure.store.root import Store
from perdure_functions import loading
from perdure_functions.reporting import Reporter


class Container:
    """Serves one invocation at a time. `write` takes each line of logs and metrics, as JSON."""

    def __init__(
        self,
        app: App | Outline,
        deployment: Deployment,
        aws: Aws,
        *,
        clock: Clock | None = None,
        entropy: random.Random | None = None,
        write: Callable[[str], object] | None = None,
        threads: Callable[[], Threads] = Threads,
    ) -> None:
        self.reporter = Reporter(deployment.name, write or _print_line)
        store = Store(deployment, aws, clock or Clock(), entropy or random.SystemRandom())
        self.engine = Engine(app, store, self.reporter)
        self.shares = Shares(self.engine)
        self.threads = threads

    @contextmanager
    def invocation(self, context: LambdaContext) -> Iterator[Engine]:
        """The engine, told of Lambda's deadline. Metrics and spans are flushed on the way out."""
        self.engine.begin(context.get_remaining_time_in_millis())
        try:
            yield self.engine
            with suppress(Unavailable, Conflict):  # each upload's own row has it settled later
                settle_uploads(self.engine)
        finally:
            self.reporter.flush()
            tracing.flush(self.engine.outline.tracer, self.reporter)

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Make the handlers use this container, for a process that plays several."""
        token = _selected.set(self)
        try:
            yield
        finally:
            _selected.reset(token)

    def close(self) -> None:
        """Discard the cached executions, which must not be left to the garbage collector."""
        self.engine.cache.clear()


_selected: ContextVar[Container | None] = ContextVar("perdure_container", default=None)


def current(load: Callable[[str], App | Outline]) -> Container:
    return _selected.get() or _from_environment(load)


def invocation(
    context: LambdaContext, load: Callable[[str], App | Outline] = loading.on_demand
) -> AbstractContextManager[Engine]:
    return current(load).invocation(context)


@functools.cache
def _from_environment(load: Callable[[str], App | Outline]) -> Container:
    deployment = Deployment.from_environment(os.environ)
    return Container(load(deployment.app), deployment, Aws())


def _print_line(line: str) -> None:
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()
