"""What the engine reports: log events with ids as fields, and metrics. Never payloads."""

from __future__ import annotations

from enum import Enum
from typing import Protocol

NAMESPACE = "Perdure"
# Every metric has this dimension, whose value is `Deployment.name`.
DEPLOYMENT_DIMENSION = "Deployment"
POOL_DIMENSION = "Pool"


class Metric(Enum):
    """The name, the unit, and whether the metric also has the pool dimension."""

    STARTED = ("WorkflowsStarted", "Count", False)
    COMPLETED = ("WorkflowsCompleted", "Count", False)
    FAILED = ("WorkflowsFailed", "Count", False)
    CANCELED = ("WorkflowsCanceled", "Count", False)
    BLOCKED = ("WorkflowsBlocked", "Count", False)  # a gauge, from each sweep
    COMPLETION_FAILED = ("OnCompleteFailures", "Count", False)
    SWEEPS = ("Sweeps", "Count", False)
    STEP_DURATION = ("StepDuration", "Milliseconds", True)
    STEP_RETRIES = ("StepRetries", "Count", True)

    def __init__(self, label: str, unit: str, per_pool: bool) -> None:
        self.label = label
        self.unit = unit
        self.per_pool = per_pool


class Telemetry(Protocol):
    def log(self, level: int, message: str, /, **fields: object) -> None: ...

    def measure(self, metric: Metric, value: float = 1, pool: str | None = None) -> None: ...

    def set_level(self, level: str | None) -> None:
        """Log from this level up; None restores the deployment's own level."""
