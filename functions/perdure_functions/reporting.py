"""The engine's telemetry on Powertools: JSON log lines, and metrics in CloudWatch's format."""

from __future__ import annotations

import json
import logging
import os
import threading
from collections.abc import Callable

from aws_lambda_powertools.logging.formatter import LambdaPowertoolsFormatter
from aws_lambda_powertools.metrics import EphemeralMetrics

from perdure.model import telemetry
from perdure.model.telemetry import Metric
from perdure.values.loggable import loggable

# CloudWatch takes 100 values of a metric in one document, and Powertools prints at that number.
_MOST_VALUES = 99
_OWN_KEYS = frozenset(
    {
        *dir(logging.makeLogRecord({})),
        "asctime",
        "location",
        "level",
        "message",
        "service",
        "timestamp",
    }
)


class Reporter:
    """One container's own. Powertools' `Logger` is shared by a process; its formatter is not."""

    def __init__(self, deployment: str, write: Callable[[str], object]) -> None:
        self._deployment = deployment
        self._write = write
        self._formatter = LambdaPowertoolsFormatter(
            log_record_order=["level", "message", "timestamp"],
            utc=True,
            service="perdure",
            json_deserializer=str,  # a message stays text, even if it reads as JSON
        )
        self._formatter.remove_keys(["location"])
        self._values: dict[tuple[Metric, str | None], list[float]] = {}
        self._lock = threading.RLock()  # a worker's slots share this
        self.set_level(None)

    def set_level(self, level: str | None) -> None:
        name = level or os.environ.get("POWERTOOLS_LOG_LEVEL", "INFO")
        self._level = logging.getLevelNamesMapping().get(name.upper(), logging.INFO)

    def log(self, level: int, message: str, /, **fields: object) -> None:
        if level >= self._level:
            record = logging.LogRecord("perdure", level, "", 0, message, None, None)
            for name, value in fields.items():
                setattr(record, f"{name}_" if name in _OWN_KEYS else name, loggable(value))
            # Standard output refuses a lone surrogate, whose escape is also valid JSON.
            self._write(self._formatter.format(record).encode(errors="backslashreplace").decode())

    def measure(self, metric: Metric, value: float = 1, pool: str | None = None) -> None:
        with self._lock:
            values = self._values.setdefault((metric, pool if metric.per_pool else None), [])
            values.append(value)
            if len(values) >= _MOST_VALUES:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            measured, self._values = self._values, {}
        for pool in dict.fromkeys(pool for _, pool in measured):
            document = EphemeralMetrics(namespace=telemetry.NAMESPACE)
            document.service = ""  # it would be one more dimension
            document.add_dimension(telemetry.DEPLOYMENT_DIMENSION, self._deployment)
            if pool is not None:
                document.add_dimension(telemetry.POOL_DIMENSION, pool)
            for (metric, its_pool), values in measured.items():
                for value in values if its_pool == pool else ():
                    document.add_metric(metric.label, metric.unit, value)
            self._write(json.dumps(document.serialize_metric_set(), separators=(",", ":")))
