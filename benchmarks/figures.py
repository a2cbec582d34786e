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

    A target that was given up is still printed as missed, and the figure is held to `reached`.
    """

    measure: str
    value: float
    form: str
    limit: float | None = None
    note: str = ""
    reached: float | None = None

    @property
    def missed(self) -> bool:
        return self.limit is not None and self.value > self.limit

    @property
    def fails(self) -> bool:
        return self.missed and (self.reached is None or self.value > self.reached)

    def __str__(self) -> str:
        target = ""
        if self.limit is not None:
            target = f"{'MISSED' if self.missed else 'met'}: at most {self.form.format(self.limit)}"
        if self.missed and self.reached is not None:
            target += f", held to {self.form.format(self.reached)}"
        shown = self.form.format(self.value)
        return f"  {self.measure:<62}{shown:>11}  {target:<24} {self.note}".rstrip()
