"""CPU and memory for a cold replay, beside the peers' for the same chain of steps."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import figures, workloads
from benchmarks.figures import Figure
from benchmarks.processes import answer, peer
from benchmarks.runs import measured

# Taking turns with the peer lets both see the machine's quiet moments.
_ROUNDS = 3
_MICROSECONDS = "{:.1f} µs"


def replay() -> Iterator[Figure]:
    """CPU for each step of a cold replay."""
    for steps in (1000, 10_000):
        rounds = [
            (cold_replay(workloads.chain, steps), peer("aws_sdk", "replay", steps))
            for _ in range(_ROUNDS)
        ]
        ours = {name: min(each[name] for each, _ in rounds) for name in rounds[0][0]}
        theirs = min(seconds for _, seconds in rounds) * 1e6
        label = f"{steps:,} steps"
        yield Figure(f"{label}: AWS's SDK, from its event", theirs, _MICROSECONDS)
        yield Figure(f"{label}: from items", ours["from_items"] * 1e6, _MICROSECONDS)
        yield Figure(f"{label}: from response bodies", ours["from_wire"] * 1e6, _MICROSECONDS)
    peak = ours["peak_megabytes"]
    yield Figure(
        f"{label}: peak memory of the process", peak, "{:.0f} MB", figures.REPLAY_MEGABYTES
    )
    others = {
        "from items, a dataclass in and out": cold_replay(workloads.typed_chain, 1000)[
            "from_items"
        ],
        "DBOS, from SQLite": peer("dbos_sdk", "replay", 1000),
        "Temporal, from its history": peer("temporal_sdk", "replay", 1000),
    }
    for name, seconds in others.items():
        yield Figure(f"1,000 steps: {name}", seconds * 1e6, _MICROSECONDS)


def cold_replay(workflow: Callable[..., Any], steps: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        measured(workflow, steps).save(Path(folder))
        return dict(answer(sys.executable, "-m", "benchmarks.replayer", folder))
