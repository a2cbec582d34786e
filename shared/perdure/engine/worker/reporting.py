"""The log line and the metrics of an attempt whose end has been recorded."""

from __future__ import annotations

import logging

from perdure.engine.core import Engine
from perdure.model.records import Step
from perdure.model.telemetry import Metric


def report(engine: Engine, claimed: Step, step: Step, error: str | None, saw_cancel: bool) -> None:
    """`step` is the row as recorded, and `error` the type of what the attempt raised."""
    telemetry, now = engine.telemetry, engine.clock.now()
    telemetry.measure(Metric.STEP_DURATION, now - step.claimed_at, step.pool)
    fields = {
        "workflow_id": step.workflow_id,
        "step": step.number,
        "step_name": step.name,
        "attempt": claimed.attempts,
        "duration_ms": now - step.claimed_at,
        "error_type": error,
    }
    if step.finished:
        telemetry.log(logging.INFO, "step completed", **fields, state=step.state)
    elif saw_cancel:
        telemetry.log(logging.INFO, "step stopped", **fields)
    else:
        telemetry.measure(Metric.STEP_RETRIES, 1, step.pool)
        telemetry.log(logging.WARNING, "step retry", **fields, backoff_ms=step.not_before - now)
