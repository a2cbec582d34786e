"""What a step and a workflow cost in requests, in Lambda time and in logs."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import figures, prices, workloads
from benchmarks.figures import Figure
from benchmarks.prices import Charge
from benchmarks.rig import Usage
from benchmarks.runs import measure, measured

STEPS = 1000
# The replay queue's batch size: a workflow's turn takes at most this many results.
FULL_BATCH = 10


def cost() -> Iterator[Figure]:
    """Requests, in dollars for a million."""
    chain = measured(workloads.chain, STEPS).usage
    # What one more step adds, without the start, the finish and what is done by the clock.
    short, longer = (measured(workloads.chain, steps).usage.bill for steps in (3, 23))
    trips = (longer.calls_to("dynamodb") - short.calls_to("dynamodb")) / 20
    messages = (longer.calls_to("sqs") - short.calls_to("sqs")) / 20
    mean = f"{chain.bill.calls_to('dynamodb') / STEPS:.3f} over all of {STEPS:,} steps"
    yield Figure("Sequential step: DynamoDB round trips", trips, "{:g}", figures.ROUND_TRIPS, mean)
    mean = f"{chain.bill.calls_to('sqs') / STEPS:.3f} over all of {STEPS:,} steps"
    yield Figure("Sequential step: queue hops", messages, "{:g}", 0, mean)
    yield _dollars("Sequential step", chain, STEPS, figures.SEQUENTIAL_STEP)
    shapes = {
        "Fan-out step, a turn for each result": measured(workloads.fan_out, STEPS).usage,
        "Fan-out step, a turn for 10 results": measured(
            workloads.fan_out, STEPS, results_per_turn=FULL_BATCH
        ).usage,
        "Fan-out step by ctx.map, a turn for each": measured(workloads.window, STEPS).usage,
    }
    for shape, usage in shapes.items():
        yield _dollars(shape, usage, STEPS, figures.FAN_OUT_STEP)
    whole = measured(workloads.chain, 3).usage
    yield _dollars("A whole 3-step workflow", whole, 1, figures.THREE_STEP_WORKFLOW)
    for shape, usage in {"Sequential step": chain, **shapes}.items():
        yield from _overheads(shape, usage)


def containers() -> Iterator[Figure]:
    """A fan-out whose turns go to each container in turn, with a turn for each result."""
    yield _dollars("1 container", measured(workloads.fan_out, STEPS).usage, STEPS)
    for count in (4, 16):
        usage = measured(workloads.fan_out, STEPS, containers=count).usage
        yield _dollars(f"{count} containers", usage, STEPS)


def growth() -> Iterator[Figure]:
    """For each step, from a run of 1,000 steps to one of 10,000."""
    for shape, workflow, options in (
        ("Chain", workloads.chain, {}),
        ("Fan-out", workloads.fan_out, {"results_per_turn": FULL_BATCH}),
    ):
        # As many steps in short runs, on both sides of the long one, so that they share its noise.
        shorts = _short_runs(workflow, options)
        long = per_step(measured(workflow, 10 * STEPS, **options).usage, 10 * STEPS)
        shorts += _short_runs(workflow, options)
        for name, large in long.items():
            small = statistics.mean(run[name] for run in shorts)
            note = f"{small:.3f} to {large:.3f}"
            yield Figure(f"{shape}: {name}", large / small - 1, "{:+.1%}", figures.GROWTH, note)


def _short_runs(workflow: Callable[..., Any], options: dict[str, int]) -> list[dict[str, float]]:
    return [per_step(measure(workflow, STEPS, **options).usage, STEPS) for _ in range(5)]


def per_step(usage: Usage, steps: int) -> dict[str, float]:
    units = usage.bill.units
    totals = {
        "calls": usage.bill.calls.total(),
        "read units": units[Charge.READ],
        "write units": units[Charge.WRITE] + units[Charge.INDEX_WRITE],
        "dollars for a million": usage.bill.dollars_per_million,
        "engine CPU, ms": usage.cpu * 1000,
    }
    return {name: total / steps for name, total in totals.items()}


def _dollars(name: str, usage: Usage, count: int, limit: float | None = None) -> Figure:
    units = usage.bill.units
    parts = (f"{units[each] / count:.3g} {each.label}" for each in Charge if units[each])
    return Figure(name, usage.bill.dollars_per_million / count, "${:.2f}", limit, ", ".join(parts))


def _overheads(shape: str, usage: Usage) -> Iterator[Figure]:
    seconds = usage.lambda_seconds / STEPS
    note = (
        f"${seconds * prices.GB_SECOND * 1e6:.2f} for a million at 1 GB; "
        f"{usage.cpu / STEPS * 1000:.1f} ms is engine CPU, the rest assumed round trips"
    )
    yield Figure(f"{shape}: Lambda time", seconds * 1000, "{:.0f} ms", note=note)
    logged = usage.log_bytes / STEPS
    note = f"${logged / 2**30 * prices.LOGS_PER_GB * 1e6:.2f} for a million"
    yield Figure(f"{shape}: logs", logged, "{:.0f} B", note=note)
