"""Runs the real handlers on moto under the meter. The same run gives the same bill.

Unlike in `LocalRuntime`, each call takes time and no sweep is skipped, so the bill includes what
the engine does by the clock: rereading settings, patrolling steps, ending a chain's time slice.
"""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from benchmarks import prices, real_work, workloads
from benchmarks.meter import Bill, Meter
from perdure import App, Client, State
from perdure.local.account import Account, Call, Reply, mocked_account
from perdure.local.functions import Functions
from perdure.local.triggers import Trigger, Triggers
from perdure.local.virtual_time import VirtualClock, frozen_at
from perdure.model import topology
from perdure.model.clock import SECOND, Millis

# Assumed, not measured: how long a call takes from Lambda, in the same region.
TRANSACTION: Millis = 20
_OTHER_CALLS: dict[str, Millis] = {"dynamodb": 6, "sqs": 10, "events": 20, "s3": 25, "lambda": 25}

_START: Millis = 1_800_000_001_234
_SWEEP_PERIOD = topology.SWEEP_SECONDS * SECOND


@dataclass
class Usage:
    """`cpu` is the handlers' own, in seconds: what botocore and moto take is left out."""

    bill: Bill
    cpu: float = 0
    waited: Millis = 0  # for AWS to answer
    log_bytes: int = 0
    sweeps: int = 0
    metrics: set[str] = field(default_factory=set)

    @property
    def lambda_seconds(self) -> float:
        return self.cpu + self.waited / SECOND


class Rig:
    """Each function has `containers` that share no cache, and its invocations go to each in turn.

    `results_per_turn` steps finish between two turns of a workflow, if so many are queued.
    """

    def __init__(
        self,
        app: App,
        account: Account,
        clock: VirtualClock,
        containers: int,
        results_per_turn: int,
    ) -> None:
        self.account = account
        self.clock = clock
        self.client = Client(lambda request: self._invoke("invoke", request), app=app)
        self._results_per_turn = results_per_turn
        self._triggers = Triggers(account)
        self._triggers.deploy(app.pools.values())
        self._meter = Meter(account.client("dynamodb"))
        self.usage = Usage(self._meter.bill)
        account.interceptors += [self._meter, self._wait_for_aws]
        self._fleets = [
            Functions(account, app, clock=clock, write=self._log, seed=seed)
            for seed in range(containers)
        ]
        self._next_fleet = {name: itertools.cycle(self._fleets) for name in topology.TIMEOUTS}
        self._next_sweep = clock.now() + _SWEEP_PERIOD
        self._error = ""  # the last that was logged

    def take_usage(self) -> Usage:
        """All that has been used since this was last called."""
        usage, self._meter.bill = self.usage, Bill()
        self.usage = Usage(self._meter.bill)
        return usage

    def run(self, workflow: Callable[..., Any], steps: int) -> Usage:
        """From `start` until the finish is published. A workload returns its count of steps."""
        handle = self.client.start(workflow, steps)
        self.drain()
        usage, status = self.take_usage(), handle.status()
        if (status.state, status.result) != (State.COMPLETED, steps):
            raise AssertionError(f"The workload went wrong: {status}")
        self.take_usage()
        return usage

    def drain(self) -> None:
        while sum([self._feed(trigger) for trigger in self._triggers]):
            if self.clock.now() >= self._next_sweep:
                self._sweep()

    def idle(self, duration: Millis) -> None:
        end = self.clock.now() + duration
        while self._next_sweep <= end:
            self.clock.move_to(self._next_sweep)
            self._sweep()
            self.drain()
        self.clock.move_to(end)

    def sleep(self, seconds: float) -> None:
        """For a step that waits. The deployment goes on meanwhile, and the wait is not counted."""
        began = time.thread_time()
        self.idle(int(seconds * SECOND))
        self.usage.cpu -= time.thread_time() - began

    def close(self) -> None:
        for fleet in self._fleets:
            fleet.close()

    def _feed(self, trigger: Trigger) -> int:
        most = self._results_per_turn if trigger.queue.function == "step" else 1
        for fed in range(most):
            due = trigger.next_at()
            if due is None or due > self.clock.now() or (event := trigger.receive()) is None:
                return fed
            response = self._invoke(trigger.queue.function, event)
            if response["batchItemFailures"]:
                raise AssertionError(f"The {trigger.queue.function} function failed: {self._error}")
            trigger.acknowledge(event, response)
        return most

    def _sweep(self) -> None:
        self._next_sweep += _SWEEP_PERIOD
        self.usage.sweeps += 1
        self._invoke("sweep", {})

    def _invoke(self, function: topology.FunctionName, event: Any) -> Any:
        self._meter.invoked(event)
        self.usage.log_bytes += prices.LAMBDA_LOG_BYTES
        began = time.thread_time()
        response = next(self._next_fleet[function]).request(function, event)
        self.usage.cpu += time.thread_time() - began
        return response

    def _wait_for_aws(self, call: Call, proceed: Callable[[], Reply]) -> Reply:
        began = time.thread_time()
        takes = (
            TRANSACTION if call.operation == "TransactWriteItems" else _OTHER_CALLS[call.service]
        )
        self.usage.waited += takes
        try:
            self.clock.move_to(self.clock.now() + takes)
            return proceed()
        finally:
            self.usage.cpu -= time.thread_time() - began

    def _log(self, line: str) -> None:
        self.usage.log_bytes += len(line.encode()) + 1
        if '"ERROR"' in line:
            self._error = line
        if '"_aws"' in line:
            for group in json.loads(line)["_aws"]["CloudWatchMetrics"]:
                self.usage.metrics.update(metric["Name"] for metric in group["Metrics"])


@contextmanager
def rig(
    app: App = workloads.app, *, containers: int = 1, results_per_turn: int = 1
) -> Iterator[Rig]:
    with ExitStack() as stack:
        clock = stack.enter_context(frozen_at(_START))
        made = Rig(app, stack.enter_context(mocked_account()), clock, containers, results_per_turn)
        stack.callback(made.close)
        stack.enter_context(mock.patch.object(real_work, "sleep", made.sleep))
        yield made
