"""A measured figure, and the targets that the bench and the tests both hold Perdure to."""

from __future__ import annotations

from typing import NamedTuple

# Dollars for a million, in requests.
SEQUENTIAL_STEP = 4
FAN_OUT_STEP = 8
THREE_STEP_WORKFLOW = 30

ROUND_TRIPS = 2
GROWTH = 0.20
REPLAY_MEGABYTES = 150


class Figure(NamedTuple):
    """`form` is a format string for the value and the limit. Without a limit there is no target.

    A figure that the manual has `stated` fails the bench by rising above that, whether or not it
    meets its target. The `timed` part of its value depends on the machine, and is left out there.
    """

    measure: str
    value: float
    form: str
    limit: float | None = None
    note: str = ""
    stated: float | None = None
    timed: float = 0

    @property
    def missed(self) -> bool:
        return self.limit is not None and self.value > self.limit

    @property
    def fails(self) -> bool:
        return self.missed if self.stated is None else self.value - self.timed > self.stated

    def __str__(self) -> str:
        target = ""
        if self.limit is not None:
            target = f"{'MISSED' if self.missed else 'met'}: at most {self.form.format(self.limit)}"
        if self.stated is not None and self.fails:
            target += f" ROSE from {self.form.format(self.stated)}"
        shown = self.form.format(self.value)
        return f"  {self.measure:<62}{shown:>11}  {target:<26} {self.note}".rstrip()
