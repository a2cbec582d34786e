"""Whole runs priced all in, beside Lambda durable functions and Step Functions.

`python -m benchmarks.all_in ROW...` prints those rows, with every call and unit that they used.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from benchmarks import manual, prices, real_work
from benchmarks.dollars import Dollars, durable_functions, step_functions
from benchmarks.figures import Figure
from benchmarks.real_work import PAYLOAD_BYTES
from benchmarks.rig import Rig, Usage, rig
from perdure import Handle
from perdure.model.clock import MINUTE

# What a run leaves to be done by the clock is part of its price.
_AFTERMATH = 3 * MINUTE
_LONG_RUN = 1000


class Row(NamedTuple):
    """`work` is priced, and divided by `per`."""

    label: str
    work: Callable[[Rig], Usage]
    durable_functions: float
    step_functions: float
    target: float
    per: int = 1


def finished(bench: Rig, handle: Handle[Any], expected: object) -> Usage:
    """All that has been used by the time that the run is over, with that result."""
    bench.drain()
    bench.idle(_AFTERMATH)
    usage, status = bench.take_usage(), handle.status()
    if status.result != expected:
        raise AssertionError(f"The workload went wrong: {status}")
    bench.take_usage()
    return usage


def counting(workflow: Callable[..., Any], count: int, bench: Rig) -> Usage:
    """A run of a workflow that returns the number that it is given."""
    return finished(bench, bench.client.start(workflow, count), count)


def _job(bench: Rig) -> Usage:
    return finished(bench, bench.client.start(real_work.increment, 0), 1)


def _pipeline(steps: int, bench: Rig) -> Usage:
    expected = document = real_work.text("first draft")
    for _ in range(steps):
        expected = real_work.text(expected)
    return finished(bench, bench.client.start(real_work.pipeline, document, steps), expected)


def _approval(bench: Rig) -> Usage:
    handle = bench.client.start(real_work.approval)
    bench.idle(MINUTE)
    bench.client.send_event(handle.id, "approved", 1)
    return finished(bench, handle, 2)


def _deletion(bench: Rig) -> Usage:
    handle = bench.client.start(real_work.chain, 3)
    finished(bench, handle, 3)
    if not bench.client.cleanup(handle.id):
        raise AssertionError("The run was not deleted.")
    bench.idle(_AFTERMATH)
    return bench.take_usage()


def _steps(label: str, workflow: Callable[..., Any], steps: int, target: float) -> Row:
    work = partial(counting, workflow, steps)
    return Row(label, work, durable_functions(1 + steps), step_functions(steps), target)


def _passing_on(steps: int, target: float) -> Row:
    # The peer stores the input, each result and the output, but no step's arguments.
    peer = durable_functions(1 + steps, (steps + 2) * PAYLOAD_BYTES)
    label = f"{steps} steps, each passing on 2 KB"
    return Row(label, partial(_pipeline, steps), peer, step_functions(steps), target)


def _agent(turns: int, target: float) -> Row:
    work = partial(counting, real_work.agent, turns)
    peer = durable_functions(1 + 2 * turns, turns * PAYLOAD_BYTES)
    return Row(f"An agent of {turns} turns", work, peer, step_functions(2 * turns), target)


def _one_step(label: str, workflow: Callable[..., Any], target: float) -> Row:
    work, peer = partial(counting, workflow, _LONG_RUN), durable_functions(1 + _LONG_RUN)
    return Row(label, work, peer / _LONG_RUN, prices.STEP_FUNCTIONS, target, per=_LONG_RUN)


ROWS = {
    "job": Row("A lone job", _job, durable_functions(2), step_functions(1), 16),
    "three": _steps("3 steps, integers", real_work.chain, 3, 25),
    "three-2kb": _passing_on(3, 35),
    "ten-2kb": _passing_on(10, 75),
    "agent-50": _agent(50, 700),
    "agent-200": _agent(200, 2800),
    "rate": _steps("10 steps under a rate", real_work.rated_chain, 10, 85),
    "per-key": _steps("10 steps under a per-key limit", real_work.keyed_chain, 10, 85),
    "event": Row(
        "An event, then a step",
        _approval,
        durable_functions(3, invocations=2),
        step_functions(2),
        30,
    ),
    "delete": Row("Deleting a 3-step run", _deletion, 0, 0, 9),
    "chain": _one_step("A long chain's step", real_work.chain, 3.89),
    "map": _one_step("A map's step", real_work.window, 8.86),
}


def usage_of(work: Callable[[Rig], Usage]) -> Usage:
    _one_sweep()
    with rig(real_work.app) as bench:
        return work(bench)


def price(usage: Usage) -> Dollars:
    """An idle stack sweeps as often, so only what a sweep finds to do is charged to the work."""
    return Dollars.of(usage).less(_one_sweep().times(usage.sweeps))


@functools.cache
def _one_sweep() -> Dollars:
    with rig(real_work.app) as bench:
        _approval(bench)  # imports the handlers, which would else count as some row's CPU
        bench.idle(MINUTE)
        return Dollars.of(bench.take_usage())


def held_to_manual(label: str, dollars: Dollars, target: float | None, note: str) -> Figure:
    stated = manual.dollars(label)[0]
    return Figure(
        label, dollars.total, "${:,.2f}", target, f"{note}; {dollars}", stated, dollars.cpu
    )


def figure(row: Row, usage: Usage) -> Figure:
    peers = f"durable functions ${row.durable_functions:,.2f}"
    peers += f", Step Functions ${row.step_functions:,}"
    return held_to_manual(row.label, price(usage).times(1 / row.per), row.target, peers)


def all_in() -> Iterator[Figure]:
    """Dollars for a million: requests, the engine's Lambda time, logs and a month's storage."""
    for row in ROWS.values():
        yield figure(row, usage_of(row.work))


def main(names: list[str]) -> None:
    if not names or not ROWS.keys() >= set(names):
        raise SystemExit(f"Name one or more of these rows: {', '.join(ROWS)}.")
    for name in names:
        usage = usage_of(ROWS[name].work)
        bill = usage.bill
        print(figure(ROWS[name], usage))
        print(f"    With {usage.sweeps} sweeps, each of 10 queries, which are not in the price:")
        print("   ", ", ".join(f"{n:g} {charge.label}" for charge, n in bill.units.items()))
        print("   ", ", ".join(f"{n} {operation}" for (_, operation), n in bill.calls.items()))
        print(f"    Stored: {bill.table_bytes:,} bytes in tables, {bill.bucket_bytes:,} in S3")


if __name__ == "__main__":
    main(sys.argv[1:])
