"""Prints every figure, or only those of the parts named. Fails if one misses its target.

A target that is known to be missed fails only if its figure has grown.
"""

from __future__ import annotations

import os
import platform
import sys
import time

from benchmarks.all_in import all_in
from benchmarks.cold_starts import cold_starts
from benchmarks.cost import containers, cost, growth
from benchmarks.idle import idle
from benchmarks.imports import imports
from benchmarks.replay import replay
from benchmarks.streams import streams
from benchmarks.wall import wall

PARTS = {
    part.__name__: part
    for part in (
        all_in,
        cost,
        containers,
        growth,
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
    missed, began = [], time.monotonic()
    for name in names or PARTS:
        print(f"\n{name}. {PARTS[name].__doc__}", flush=True)
        for figure in PARTS[name]():
            print(figure, flush=True)
            if figure.missed:
                missed.append(figure)
    listed = "; ".join(each.measure + ("" if each.fails else " (known)") for each in missed)
    verdict = f"Missed: {listed}." if missed else "No target was missed."
    print(f"\n{verdict} This took {time.monotonic() - began:.0f} s.")
    return any(each.fails for each in missed)


if __name__ == "__main__":
    sys.exit(main([name for argument in sys.argv[1:] for name in argument.split(",")]))
