"""What an operator can tell a resume to do, where it would otherwise decide or ask."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Choices:
    force: bool = False  # forget every step that is in doubt
    keep: Collection[int] = ()
    rerun: Collection[int] | Literal["failed"] = ()
    results: Mapping[int, Any] = field(default_factory=dict)  # as tagged JSON
