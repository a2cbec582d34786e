"""The deployment's Lambda functions: each invocation has a container to itself, as on AWS."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import importlib
import itertools
import json
import random
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from perdure.engine.worker.failing import ProcessDied
from perdure.errors import Unavailable, ValueTooLarge
from perdure.local.account import Account
from perdure.local.moto_patches import ACCOUNT_ID
from perdure.model import topology
from perdure.model.clock import SECOND, Clock, Millis, to_datetime
from perdure.model.topology import FunctionName
from perdure.sdk.app import App
from perdure.sdk.ctrl_c import marking_ctrl_c
from perdure_functions.container import Container

MAX_PAYLOAD_BYTES = 6 * 1024 * 1024


class InvocationFailed(Unavailable):
    """A handler raised, or its process died. The cause says which."""


@dataclasses.dataclass(frozen=True)
class LambdaContext:
    function_name: str
    invoked_function_arn: str
    aws_request_id: str
    deadline: Millis
    clock: Clock
    function_version: str = "$LATEST"
    memory_limit_in_mb: int = 1024

    def get_remaining_time_in_millis(self) -> int:
        return max(0, self.deadline - self.clock.now())


class Functions:
    """`write` takes each line that a container prints. `timeouts`, in seconds, may be set."""

    def __init__(
        self,
        account: Account,
        app: App,
        *,
        clock: Clock,
        write: Callable[[str], object],
        cold: bool = False,
        seed: int | None = None,
        first_release: int = 1,
    ) -> None:
        self.timeouts = dict(topology.TIMEOUTS)
        self._account = account
        self._clock = clock
        self._write = write
        self._cold = cold
        self._seeds = None if seed is None else random.Random(seed)
        self._aws = {function: account.aws(function) for function in topology.TIMEOUTS}
        self._lock = threading.Lock()
        self._idle: dict[FunctionName, list[Container]] = {}
        self._busy: dict[Container, FunctionName] = {}
        self._releases = itertools.count(first_release)
        self._requests = itertools.count(1)
        self.deploy(app)

    def deploy(self, app: App) -> None:
        """Invocations in progress finish on the old code."""
        with self._lock:
            self.app = app
            release = str(next(self._releases))
            self.deployment = dataclasses.replace(self._account.deployment, release=release)
        self.close()

    def busy(self) -> bool:
        return bool(self._busy)

    def hurry(self) -> None:
        """Tell the workers that their time is up: each records its step, and takes no next one."""
        with self._lock:
            for container, function in self._busy.items():
                if function == "step":
                    container.engine.begin(0)

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, {}
        for container in itertools.chain(*idle.values()):
            _isolated(container.close)

    def invoke(
        self, function: FunctionName, event: Any, prepare: Callable[[], object] = lambda: None
    ) -> Any:
        """Run a handler in this thread. `prepare` may set context variables for it."""
        handler = importlib.import_module(f"perdure_functions.{function}").handler
        context = self._context(function)
        with self._lock:
            idle = self._idle.setdefault(function, [])
            container = idle.pop() if idle else self._new_container(function)
            self._busy[container] = function

        def run() -> Any:
            prepare()
            with container.selected():
                return handler(event, context)

        survived = False
        try:
            with marking_ctrl_c():
                response = _isolated(run)
            survived = True
            return response
        except (Exception, ProcessDied) as error:
            survived = isinstance(error, Exception)
            self._report(function, error)
            raise InvocationFailed(f"The {function} function failed: {error!r}") from error
        finally:
            with self._lock:
                del self._busy[container]
                keep = survived and not self._cold and self._idle.get(function) is idle
                if keep:
                    idle.append(container)
            if not keep:
                _isolated(container.close)

    def request(self, function: FunctionName, payload: Any) -> Any:
        """A synchronous invocation: JSON text of a limited size, each way."""
        text = json.dumps(payload)
        if len(text) > MAX_PAYLOAD_BYTES:
            raise ValueTooLarge(
                f"The request is {len(text):,} bytes; Lambda takes {MAX_PAYLOAD_BYTES:,}. "
                "Put large data in S3 and pass its key."
            )
        text = json.dumps(self.invoke(function, json.loads(text)))
        if len(text) > MAX_PAYLOAD_BYTES:
            raise InvocationFailed(
                f"The {function} function's reply is {len(text):,} bytes; "
                f"Lambda returns {MAX_PAYLOAD_BYTES:,}."
            )
        return json.loads(text)

    def sweep(self) -> None:
        """Run the sweeper, as its schedule would. If it fails, only the log says so."""
        event = {
            "version": "0",
            "id": self._next_id(),
            "detail-type": "Scheduled Event",
            "source": "aws.events",
            "account": ACCOUNT_ID,
            "time": f"{to_datetime(self._clock.now()):%Y-%m-%dT%H:%M:%SZ}",
            "region": self._account.region,
            "resources": [],
            "detail": {},
        }
        with suppress(InvocationFailed):
            self.invoke("sweep", event)

    def _next_id(self) -> str:
        return f"00000000-0000-4000-8000-{next(self._requests):012d}"

    def _context(self, function: FunctionName) -> LambdaContext:
        name = f"{self.deployment.name}-{function}"
        arn = f"arn:aws:lambda:{self._account.region}:{ACCOUNT_ID}:function:{name}"
        deadline = self._clock.now() + self.timeouts[function] * SECOND
        return LambdaContext(name, arn, self._next_id(), deadline, self._clock)

    def _new_container(self, function: FunctionName) -> Container:
        return Container(
            self.app,
            self.deployment,
            self._aws[function],
            clock=self._clock,
            entropy=random.Random(self._seeds.getrandbits(128)) if self._seeds else None,
            write=self._write,
        )

    def _report(self, function: FunctionName, error: BaseException) -> None:
        died = isinstance(error, ProcessDied)
        line = {
            "level": "WARNING" if died else "ERROR",
            "message": "Process died" if died else "Handler raised",
            "function": function,
            "exception": "".join(traceback.format_exception(error)),
        }
        self._write(json.dumps(line))


def _isolated(call: Callable[[], Any]) -> Any:
    """As in a process of its own: without the caller's context variables or running event loop."""
    loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        return contextvars.Context().run(call)
    finally:
        asyncio._set_running_loop(loop)
