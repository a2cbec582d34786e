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
    """`form` is a format string for the value and the limit. Without a limit there is no target."""

    measure: str
    value: float
    form: str
    limit: float | None = None
    note: str = ""

    @property
    def missed(self) -> bool:
        return self.limit is not None and self.value > self.limit

    def __str__(self) -> str:
        target = ""
        if self.limit is not None:
            target = f"{'MISSED' if self.missed else 'met'}: at most {self.form.format(self.limit)}"
        shown = self.form.format(self.value)
        return f"  {self.measure:<62}{shown:>11}  {target:<25}{self.note}".rstrip()
