"""What waiting costs: the calls of a stack with waiting workflows, and of one with none."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import prices, stack, workloads
from benchmarks.figures import Figure
from benchmarks.prices import Charge
from benchmarks.rig import Usage, rig
from perdure.model import topology
from perdure.model.clock import HOUR, Millis

_WORKFLOWS = 100
_DAYS = 30
# Assumed: an idle trigger keeps five long polls of 20 seconds open, and each is a request.
_POLLS = 5 * 3 * 60 * 24 * _DAYS


def while_waiting(workflows: int, duration: Millis) -> Usage:
    """Half have run a step and wait for an event; half have run one and sleep for a week."""
    with rig() as bench:
        for _ in range(workflows // 2):
            bench.client.start(workloads.await_approval)
            bench.client.start(workloads.sleep_a_week)
        bench.drain()
        bench.take_usage()
        bench.idle(duration)
        return bench.take_usage()


def idle() -> Iterator[Figure]:
    """A simulated day, with every sweep run. Dollars are for 30 days, before any free tier."""
    empty, waiting = (while_waiting(count, 24 * HOUR) for count in (0, _WORKFLOWS))
    calls = empty.bill.calls.total()
    extra = (waiting.bill.calls.total() - calls) / _WORKFLOWS
    yield Figure("Calls in a day for a waiting workflow", extra, "{:g}", 0)
    yield Figure("Calls in a day for an idle stack", calls, "{:,}")
    queues = topology.queues(workloads.app.pools.values())
    polls = sum((Charge.SQS_FIFO if queue.fifo else Charge.SQS).per_million for queue in queues)
    alarms, dashboards = (
        stack.count(f"AWS::CloudWatch::{kind}") for kind in ("Alarm", "Dashboard")
    )
    sweeps = (
        empty.bill.dollars_per_million / 1e6
        + empty.lambda_seconds * prices.GB_SECOND
        + empty.log_bytes / 2**30 * prices.LOGS_PER_GB
    )
    month = {
        "Sweeps: requests, Lambda time and logs": _DAYS * sweeps,
        f"Empty receives of {len(queues)} triggers": polls * _POLLS / 1e6,
        f"{alarms} alarms": alarms * prices.ALARM,
        f"{len(empty.metrics)} metrics": len(empty.metrics) * prices.METRIC,
        f"{dashboards} dashboard": dashboards * prices.DASHBOARD,
    }
    for name, dollars in {**month, "An idle stack, in all": sum(month.values())}.items():
        yield Figure(name, dollars, "${:.2f}")
