"""What a client pays for waiting in `handle.result()`: each of its polls is an invocation."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from unittest import mock

from benchmarks import all_in, real_work
from benchmarks.figures import Figure
from benchmarks.prices import Charge
from benchmarks.rig import Rig, Usage
from perdure.client import polling as pacing
from perdure.model.clock import SECOND

WAITS = {"Waiting 1 second": 1, "Waiting 10 seconds": 10, "Waiting 5 minutes": 300}


def _run(seconds: int, is_polled: bool, bench: Rig) -> Usage:
    """The client has a virtual clock too, and the deployment goes on while it pauses."""

    def pause(duration: float) -> None:
        bench.idle(int(duration * SECOND))
        bench.drain()

    handle = bench.client.start(real_work.nap, seconds)
    began, clock = bench.clock.now(), bench.clock
    if is_polled:
        virtual = SimpleNamespace(sleep=pause, monotonic=lambda: clock.now() / SECOND)
        with mock.patch.object(pacing, "time", virtual):
            handle.result()
    else:
        while clock.now() < began + seconds * SECOND:
            pause(1)
    return all_in.finished(bench, handle, seconds)


def figure(label: str) -> Figure:
    """A run that sleeps for that long, less the same run with nobody waiting for it."""
    polled, alone = (all_in.usage_of(partial(_run, WAITS[label], each)) for each in (True, False))
    polls = (polled.bill.units[Charge.LAMBDA] - polled.sweeps) - (
        alone.bill.units[Charge.LAMBDA] - alone.sweeps
    )
    dollars = all_in.price(polled).less(all_in.price(alone))
    return all_in.held_to_manual(label, dollars, None, f"{polls:g} polls")


def polling() -> Iterator[Figure]:
    """What `handle.result()` adds to a run, in dollars for a million, all in."""
    return map(figure, WAITS)
