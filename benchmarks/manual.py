"""The figures that the manual states. They stand only there, and the bench is held to them."""

from __future__ import annotations

import re

from benchmarks.processes import ROOT

PAGE = ROOT / "docs" / "performance.md"


def dollars(label: str) -> list[float]:
    """The amounts in the one table row that starts with this label, from left to right."""
    rows = [line for line in PAGE.read_text().splitlines() if line.startswith(f"| {label} |")]
    if len(rows) != 1:
        raise LookupError(f"{PAGE.name} has {len(rows)} table rows for {label!r}, and needs one.")
    return [float(amount.replace(",", "")) for amount in re.findall(r"\$([\d,.]*\d)", rows[0])]
