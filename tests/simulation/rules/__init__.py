"""The rules that `make guards` removes. Each module here has the `GUARDS` of one subject."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Guard:
    """`cuts` are (file, text, replacement). The search for a failing seed starts at `seed`."""

    name: str
    rule: str
    removal: str
    workload: str
    seed: int
    cuts: tuple[tuple[str, str, str], ...]
