"""A whole deployment inside a `with` block. Leaving it undoes everything that entering it did."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn, Self

from pynamodb.models import Model

from perdure.client.async_client import AsyncClient
from perdure.client.client import Client
from perdure.client.polling import Pace
from perdure.client.remote import with_large_replies
from perdure.engine.worker.failing import ProcessDied
from perdure.errors import InvalidRequest
from perdure.local.account import Account, mocked_account
from perdure.local.async_runner import NOT_RUNNING, VirtualRunner, World
from perdure.local.dispatcher import Dispatcher
from perdure.local.functions import Functions
from perdure.local.moto_patches.passthrough import checked_services
from perdure.local.output import Output
from perdure.local.sweeps import SweepSchedule
from perdure.local.triggers import Triggers
from perdure.local.virtual_time import Driver, VirtualClock, frozen_at
from perdure.model import topology
from perdure.model.clock import SECOND, Clock, Duration, Millis, instant, span, to_datetime
from perdure.model.policies import MAX_PARALLELISM, check_count
from perdure.model.records import FINISHED, State
from perdure.model.topology import Deployment
from perdure.sdk import stubs
from perdure.sdk.app import App, Function
from perdure.sdk.views import WaitReason

_UNFINISHED = frozenset(State) - FINISHED


@dataclass(frozen=True)
class _Parts:
    account: Account
    clock: VirtualClock
    triggers: Triggers
    functions: Functions
    driver: Driver


class LocalRuntime:
    """Runs an app's real handlers on moto, in this process, with a virtual clock.

    cold: every invocation gets a new container, and so a cold cache.
    workers: how many invocations may run at once. Above 1 they run on threads.
    start: the clock's first reading. By default, the next whole second.
    seed: for ids and jitter. With `start` and one worker, a run repeats exactly.
    duplicate_messages: every message is delivered twice.
    record_calls: fill `calls` with each request that a handler makes to AWS.
    echo: print `logs` and `metrics` as they are written.
    passthrough: services, by boto3's names, for which your own calls skip the mock.
    """

    def __init__(
        self,
        app: App,
        *,
        cold: bool = False,
        workers: int = 1,
        start: datetime | None = None,
        seed: int | None = None,
        duplicate_messages: bool = False,
        record_calls: bool = False,
        echo: bool = False,
        passthrough: Iterable[str] = (),
    ) -> None:
        self.app = app
        self._cold = cold
        self._workers = check_count(workers, "workers", 1, MAX_PARALLELISM)
        self._start = None if start is None else instant(start, "start")
        self._seed = seed
        self._real_services = checked_services(passthrough)
        self._copies = 2 if duplicate_messages else 1
        self._output = Output(echo, record_calls)
        self.logs = self._output.logs
        self.metrics = self._output.metrics
        self.published = self._output.published
        self.calls = self._output.calls
        self._exit = ExitStack()
        self._running: _Parts | None = None
        self._asked = threading.local()
        transport = with_large_replies(self.invoke, lambda: self.account.client("s3"))
        self.client = Client(transport, app=app, wait=self._wait)
        self._runner = VirtualRunner()
        self.async_client = AsyncClient(self.client, runner=self._runner)

    def __enter__(self) -> Self:
        if self._running:
            raise InvalidRequest("This LocalRuntime is running already. Make another.")
        start = -(-Clock().now() // SECOND) * SECOND if self._start is None else self._start
        with ExitStack() as stack:
            clock = stack.enter_context(frozen_at(start))
            account = stack.enter_context(mocked_account(self._real_services))
            stack.enter_context(stubs.allowed(account.deployment.name))
            triggers = Triggers(account, copies=self._copies, hold_alarms=True)
            triggers.deploy(self.app.pools.values())
            account.interceptors.append(self._output.watch)
            functions = Functions(
                account,
                self.app,
                clock=clock,
                write=self._output.write,
                cold=self._cold,
                seed=self._seed,
            )
            stack.callback(functions.close)
            dispatcher = Dispatcher(triggers, functions, clock, self._workers)
            sweeps, workflows = SweepSchedule(account), account.rows(topology.WORKFLOWS)
            driver = Driver(clock, dispatcher, functions, sweeps)

            def is_idle() -> bool:
                with dispatcher.changed:
                    return dispatcher.next_at() is None and sweeps.next_at(clock.now()) is None

            def is_unfinished(id: str) -> bool:
                return workflows.text(id, "state") in _UNFINISHED

            world = World(clock, driver, is_idle, is_unfinished, self._progress)
            self._running = _Parts(account, clock, triggers, functions, driver)
            stack.callback(setattr, self, "_running", None)
            stack.enter_context(self._runner.running(world))
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit.close()

    @property
    def _parts(self) -> _Parts:
        if self._running is None:
            raise InvalidRequest(NOT_RUNNING)
        return self._running

    @property
    def deployment(self) -> Deployment:
        return self._parts.functions.deployment

    @property
    def account(self) -> Account:
        """The mocked account, whose `interceptors` can watch or fail the handlers' calls."""
        return self._parts.account

    @property
    def functions(self) -> Functions:
        return self._parts.functions

    @property
    def triggers(self) -> Triggers:
        return self._parts.triggers

    def now(self) -> datetime:
        return to_datetime(self._parts.clock.now())

    def create_tables(self, *models: type[Model]) -> None:
        """Create the tables of your own PynamoDB models, unless they exist."""
        self.account.create_tables(*models)

    def stub(self, step: Function | str, fn: Function) -> None:
        """Run `fn`, which may be async, in place of the step's body until the runtime ends.

        Arguments and results are still checked against the step's own annotations.
        """
        stubs.add(self.deployment.name, self.app, step, fn)

    def run_until_idle(self) -> None:
        """Run all that is due now. Time stands still."""
        self._parts.driver.run_until_idle()

    def advance(self, duration: Duration) -> None:
        """Move the clock, running what comes due on the way."""
        self._parts.driver.advance(span(duration, "The duration"))

    def sweep(self) -> None:
        """Run the sweeper now. What it sends waits for `run_until_idle`."""
        self._parts.driver.sweep()

    def deploy(self, app: App) -> None:
        """Swap the code and drop every cache. Stored state stays, and a sweep is due at once."""
        self.triggers.deploy(app.pools.values())
        self.functions.deploy(app)
        self.app = self.client.app = app
        self._parts.driver.sweep_owed = True

    def kill_worker(self) -> NoReturn:
        """Call this in a step: its process dies there, and its message is not acknowledged."""
        raise ProcessDied

    def purge_queues(self) -> None:
        """Lose every queued message."""
        for trigger in self.triggers:
            trigger.purge()

    def queue_depths(self) -> dict[str, int]:
        """By queue, the number of messages that are waiting, delayed or in flight."""
        return {trigger.queue.name: len(trigger.backlog.bodies()) for trigger in self.triggers}

    def dead_letters(self) -> list[str]:
        """The body of each message in a dead-letter queue."""
        return [body for trigger in self.triggers for body in trigger.dead_letters.bodies()]

    def invoke(self, request: dict[str, Any]) -> dict[str, Any]:
        """Call the `invoke` function, as Lambda's API would."""
        self._asked.request = request
        reply: dict[str, Any] = self.functions.request("invoke", request)
        return reply

    def http(self, event: dict[str, Any]) -> dict[str, Any]:
        """Call the `api` function with an event in the HTTP API's 2.0 format."""
        response: dict[str, Any] = self.functions.request("api", event)
        return response

    def _progress(self, id: str) -> object:
        """Differs from one call to the next for as long as a wait for the workflow should go on."""
        status = self.invoke({"op": "status", "id": id})
        # Any number of ticks may come before its timer rings.
        return status, self.now() if self.app.schedules and self._has_timer(id) else None

    def _has_timer(self, id: str) -> bool:
        status = self.invoke({"op": "status", "id": id}).get("result", {})
        return status.get("reason") == WaitReason.START_TIME or any(
            step["until"] or (step["child_id"] and self._has_timer(step["child_id"]))
            for step in status.get("in_progress", ())
        )

    def _wait(
        self, finished: Callable[[], bool], timeout: Millis | None, _: Pace | None = None
    ) -> bool:
        def progress() -> object:
            # Only the request that `finished` makes says which workflow is awaited.
            finished()
            return self._progress(self._asked.request.get("id"))

        return self._parts.driver.wait(finished, timeout, progress)
