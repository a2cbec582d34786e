"""What a million of something cost, all in: on Perdure as metered, on its peers by list price."""

from __future__ import annotations

from typing import NamedTuple

from benchmarks import prices
from benchmarks.prices import Charge
from benchmarks.rig import TRANSACTION, Usage
from perdure.model.clock import SECOND

_MILLION_IN_GB = 1e6 / 2**30
_MILLION_SECONDS = 1e6 * prices.GB_SECOND  # at 1 GB


class Dollars(NamedTuple):
    """Lambda time is `waiting` for AWS, which is counted, and `cpu`, which is timed."""

    requests: float
    waiting: float
    cpu: float
    logs: float
    storage: float

    @classmethod
    def of(cls, usage: Usage) -> Dollars:
        bill = usage.bill
        stored = bill.table_bytes * prices.TABLE_GB + bill.bucket_bytes * prices.BUCKET_GB
        return cls(
            bill.dollars_per_million,
            usage.waited / SECOND * _MILLION_SECONDS,
            usage.cpu * _MILLION_SECONDS,
            usage.log_bytes * _MILLION_IN_GB * prices.LOGS_PER_GB,
            max(stored, 0) * _MILLION_IN_GB,  # a deletion earns no refund
        )

    @property
    def total(self) -> float:
        return sum(self)

    @property
    def counted(self) -> float:
        """All but the CPU: the same on every machine."""
        return self.total - self.cpu

    def times(self, factor: float) -> Dollars:
        return Dollars(*(part * factor for part in self))

    def less(self, other: Dollars) -> Dollars:
        return Dollars(*(ours - theirs for ours, theirs in zip(self, other, strict=True)))

    def __str__(self) -> str:
        return (
            f"requests {self.requests:.2f}, Lambda time {self.waiting + self.cpu:.2f}, "
            f"logs {self.logs:.2f}, storage {self.storage:.2f}"
        )


def durable_functions(operations: int, payload_bytes: int = 0, invocations: int = 1) -> float:
    """The start is an operation too. Each is taken to last as long as a transaction."""
    operation = prices.DURABLE_FUNCTIONS + TRANSACTION / SECOND * _MILLION_SECONDS
    logs = prices.LAMBDA_LOG_BYTES * _MILLION_IN_GB * prices.LOGS_PER_GB
    return (
        operations * operation
        + payload_bytes * _MILLION_IN_GB * prices.DURABLE_FUNCTIONS_GB
        + invocations * (Charge.LAMBDA.per_million + logs)
    )


def step_functions(states: int) -> float:
    """Standard workflows, in transitions alone. Start and End are two more."""
    return (states + 2) * prices.STEP_FUNCTIONS
