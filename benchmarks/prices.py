"""List prices in us-east-1, in dollars. Most are second-hand: check before relying on one."""

from __future__ import annotations

from enum import Enum


class Charge(Enum):
    """What is billed by the request, and the price of a million."""

    WRITE = ("write units", 0.625)
    INDEX_WRITE = ("index write units", 0.625)
    READ = ("read units", 0.125)
    SQS = ("SQS requests", 0.40)
    SQS_FIFO = ("FIFO requests", 0.50)
    LAMBDA = ("Lambda requests", 0.20)
    EVENT = ("EventBridge events", 1.00)
    S3_WRITE = ("S3 puts and lists", 5.00)
    S3_READ = ("S3 gets", 0.40)

    def __init__(self, label: str, per_million: float) -> None:
        self.label = label
        self.per_million = per_million


GB_SECOND = 0.0000133334  # arm64
LOGS_PER_GB = 0.50
# Lambda's own START, END and REPORT lines, for each invocation.
LAMBDA_LOG_BYTES = 330

# By the month.
METRIC = 0.30
ALARM = 0.10
DASHBOARD = 3.00
TABLE_GB = 0.45  # with point-in-time recovery
BUCKET_GB = 0.023

# The peers.
DURABLE_FUNCTIONS = 8  # for a million operations
DURABLE_FUNCTIONS_GB = 0.25 + 0.15  # written, and kept for a month
STEP_FUNCTIONS = 25  # for a million transitions
