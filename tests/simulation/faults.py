"""Decides when things go wrong. Each seed has its own few kinds of fault, at its own rates."""

from enum import StrEnum

from perdure.model.clock import SECOND


class Fault(StrEnum):
    DEATH_BEFORE = "death before a call"
    DEATH_AFTER = "death after a call"
    DEATH_IN_STEP = "death inside a step"
    ERROR_BEFORE = "error with no effect"
    ERROR_AFTER = "error after the effect"
    LATE_EFFECT = "timeout, and the effect later"
    OUTAGE = "outage, for one invocation"
    THROTTLE = "throttling"
    STORM = "a minute of throttling"
    SMALL_ACCOUNT = "few invocations at once"
    CONFLICT = "transaction conflict"
    PARTIAL_BATCH = "failed entries in a batch"
    UNPROCESSED = "unprocessed items"
    DUPLICATE = "duplicated message"
    DELAY = "delayed message"
    LOSS = "lost message"
    PURGE = "all queues purged"
    STALL = "stall"
    SHORT_LIFE = "invocation near its deadline"
    SKEW = "clock skew"
    REORDER = "reordered messages"
    STALE_INDEX = "stale index"
    SHORT_PAGE = "short or empty page"
    HALF_VISIBLE = "half-visible transaction"
    COLD = "cold container"
    SLOW = "slow call"
    AMBUSH = "slow write, while a user acts"


# What AWS does on a good day. With only these, nothing may fail or be left to the sweeper.
ORDINARY = {
    Fault.DUPLICATE: 0.2,
    Fault.REORDER: 0.5,
    Fault.STALE_INDEX: 0.5,
    Fault.SHORT_PAGE: 0.3,
    Fault.HALF_VISIBLE: 0.6,
    Fault.COLD: 0.6,
    Fault.SLOW: 0.12,
    Fault.AMBUSH: 0.3,
}
HARMFUL = {
    Fault.DEATH_BEFORE: 0.02,
    Fault.DEATH_AFTER: 0.04,
    Fault.DEATH_IN_STEP: 0.15,
    Fault.ERROR_BEFORE: 0.03,
    Fault.ERROR_AFTER: 0.12,
    Fault.LATE_EFFECT: 0.06,
    Fault.OUTAGE: 0.02,
    Fault.THROTTLE: 0.04,
    Fault.STORM: 0.01,
    Fault.SMALL_ACCOUNT: 1,
    Fault.CONFLICT: 0.08,
    Fault.PARTIAL_BATCH: 0.2,
    Fault.UNPROCESSED: 0.4,
    Fault.DELAY: 0.2,
    Fault.LOSS: 0.2,
    Fault.PURGE: 0.04,
    Fault.STALL: 0.04,
    Fault.SHORT_LIFE: 0.2,
    Fault.SKEW: 1,
}
MAX_SKEW = 2 * SECOND


class Weather:
    """Harmful faults stop when `budget` of them have struck, so that every run can end."""

    def __init__(self, scheduler, rng, rates, budget=0):
        self._scheduler = scheduler
        self._rng = rng
        self.rates = rates
        self.budget = budget
        self.is_calm = not any(fault in HARMFUL for fault in rates)
        self.skew = MAX_SKEW if Fault.SKEW in rates else 0
        self.concurrency = None  # the account's limit on invocations
        if Fault.SMALL_ACCOUNT in rates:
            # A new account may have 10. Most seeds are too small to feel that.
            self.concurrency = rng.choice([2, 3, 10])
            self._struck(Fault.SMALL_ACCOUNT, "account")

    @classmethod
    def drawn(cls, scheduler, rng):
        shares = (ORDINARY, 0.65), (HARMFUL, rng.choice([0, 0.15, 0.3, 0.6]))
        rates = {
            fault: highest * rng.uniform(0.3, 1)
            for faults, share in shares
            for fault, highest in faults.items()
            if rng.random() < share
        }
        return cls(scheduler, rng, rates, budget=rng.choice([3, 8, 20]))

    def strikes(self, fault, who):
        rate = self.rates.get(fault)
        if rate is None or self._rng.random() >= rate:
            return False
        if fault in HARMFUL and fault is not Fault.SKEW:
            if self.budget <= 0:
                return False
            self.budget -= 1
        return self._struck(fault, who)

    def stall(self, remaining):
        """How long a stall lasts, in a process that has this long to live."""
        return self._rng.choice([3, 20, 100, 100, 250]) * SECOND

    def _struck(self, fault, who):
        self._scheduler.counts[f"fault: {fault}"] += 1
        self._scheduler.note(who, f"!! {fault}")
        return True


class OneFault(Weather):
    """No fault but one, at the call with this number."""

    def __init__(self, scheduler, rng, fault=None, call=0):
        super().__init__(scheduler, rng, {})
        self._fault, self._call = fault, call
        self.is_calm = fault is None

    def strikes(self, fault, who):
        if fault is not self._fault or self._scheduler.calls != self._call:
            return False
        self._fault = None
        return self._struck(fault, who)

    def stall(self, remaining):
        return min(250 * SECOND, remaining - 15 * SECOND)
