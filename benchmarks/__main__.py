"""Prints every figure, or only those of the parts named.

It fails if a price has risen above what the manual states, or any other figure misses its target.
"""

from __future__ import annotations

import os
import platform
import sys
import time

from benchmarks.all_in import all_in
from benchmarks.backlog import backlog
from benchmarks.cold_starts import cold_starts
from benchmarks.cost import containers, cost, growth
from benchmarks.histories import histories
from benchmarks.idle import idle
from benchmarks.imports import imports
from benchmarks.polling import polling
from benchmarks.replay import replay
from benchmarks.streams import streams
from benchmarks.wall import wall

PARTS = {
    part.__name__: part
    for part in (
        all_in,
        polling,
        backlog,
        cost,
        containers,
        growth,
        histories,
        replay,
        imports,
        cold_starts,
        idle,
        streams,
        wall,
    )
}


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in PARTS]:
        raise SystemExit(f"The bench has no part {unknown[0]!r}. It has: {', '.join(PARTS)}.")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    figures, began = [], time.monotonic()
    for name in names or PARTS:
        print(f"\n{name}. {PARTS[name].__doc__}", flush=True)
        for figure in PARTS[name]():
            print(figure, flush=True)
            figures.append(figure)
    missed = "; ".join(each.measure for each in figures if each.missed)
    failed = "; ".join(each.measure for each in figures if each.fails)
    print(f"\nTargets missed: {missed}." if missed else "\nNo target was missed.")
    print(f"FAILED: {failed}." if failed else "No figure has regressed.")
    print(f"This took {time.monotonic() - began:.0f} s.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main([name for argument in sys.argv[1:] for name in argument.split(",")]))
