"""The settings that users declare: retries, pools and the runaway guard. Each checks itself."""

from __future__ import annotations

import re
from dataclasses import dataclass

from perdure.errors import DefinitionError, InvalidRequest, LimitExceeded
from perdure.model.clock import HOUR, MINUTE, Duration, Millis, span

DEFAULT_POOL = "default"
DEFAULT_PARALLELISM = 25
MAX_PARALLELISM = 1000
MAX_PER_WORKER = 100
# Steps that run outside any pool reach a worker through this queue, which has no limit.
INLINE_POOL = "_inline"
DEFAULT_TIMEOUT = 5 * MINUTE
MAX_TIMEOUT = 14 * MINUTE
MAX_STEPS = 100_000
STEPS_WARNING = 10_000
MAX_NAME_LENGTH = 256
_EXACT = " exact"  # ends the stored form of a `Retry` with no jitter


def check_count(value: int, what: str, lowest: int, highest: int = 10**9) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not lowest <= value <= highest:
        raise InvalidRequest(
            f"{what} must be a whole number from {lowest} to {highest:,}, not {value!r}."
        )
    return value


def check_name(name: str, what: str) -> str:
    """Ids, names and keys are printable text of a length that fits any DynamoDB key."""
    if not isinstance(name, str) or not name:
        raise InvalidRequest(f"{what} must be a non-empty string, not {name!r:.80}.")
    if not name.isprintable():
        raise InvalidRequest(f"{what} must hold only printable characters, not {name!r:.80}.")
    if (size := len(name.encode())) > MAX_NAME_LENGTH:
        raise InvalidRequest(f"{what} is {size:,} bytes long; the limit is {MAX_NAME_LENGTH}.")
    return name


def check_timeout(timeout: Duration, what: str) -> Millis:
    millis = span(timeout, what)
    if not 0 < millis <= MAX_TIMEOUT:
        raise DefinitionError(
            f"{what} is {millis / 1000:g} s, but must be above 0 and at most 14 minutes, to fit in "
            "a Lambda invocation. Split the work into steps, or start it and wait for an event."
        )
    return millis


@dataclass(frozen=True)
class Retry:
    """Attempt n is followed by a wait of `initial_backoff * base ** (n - 1)`.

    With `jitter`, each wait is drawn at random from half of that to all of it.
    """

    max_attempts: int = 5
    initial_backoff: Duration = 0.5
    base: float = 2
    max_backoff: Duration | None = None
    jitter: bool = True

    def __post_init__(self) -> None:
        check_count(self.max_attempts, "max_attempts", 1)
        span(self.initial_backoff, "initial_backoff")
        if self.max_backoff is not None:
            span(self.max_backoff, "max_backoff")
        if not isinstance(self.base, int | float) or not 1 <= self.base <= 1000:
            raise InvalidRequest(f"base must be a number from 1 to 1,000, not {self.base!r}.")
        if not isinstance(self.jitter, bool):
            raise InvalidRequest(f"jitter must be True or False, not {self.jitter!r}.")

    def backoff(self, attempt: int, jitter: float) -> Millis:
        """The wait after `attempt`. `jitter` is a random number from 0 to 1."""
        initial, ceiling = self._bounds()
        try:
            nominal = min(initial * float(self.base) ** (attempt - 1), ceiling)
        except OverflowError:
            nominal = ceiling if initial else 0
        return round(nominal * (1 + jitter) / 2 if self.jitter else nominal)

    def to_text(self) -> str:
        """The form kept on a row, so that a lost attempt can be judged without the code."""
        initial, ceiling = self._bounds()
        return f"{self.max_attempts} {initial} {self.base} {ceiling}{'' if self.jitter else _EXACT}"

    @classmethod
    def from_text(cls, text: str) -> Retry:
        attempts, initial, base, ceiling = text.removesuffix(_EXACT).split()
        jitter = not text.endswith(_EXACT)
        return cls(int(attempts), int(initial) / 1000, float(base), int(ceiling) / 1000, jitter)

    def _bounds(self) -> tuple[Millis, Millis]:
        initial = span(self.initial_backoff, "initial_backoff")
        if self.max_backoff is None:
            return initial, max(initial, 24 * HOUR)
        return initial, span(self.max_backoff, "max_backoff")


ONCE = Retry(max_attempts=1)
# Queries and mutations are safe to repeat, but one that always kills its worker must still end.
AFTER_FAULTS = Retry(max_attempts=10, initial_backoff=1, max_backoff=60)


def check_retry(retry: Retry | bool | None) -> Retry | bool | None:
    if retry is not None and not isinstance(retry, Retry | bool):
        raise InvalidRequest(f"retry must be a Retry, True or False, not {retry!r}.")
    return retry


@dataclass(frozen=True)
class Pool:
    """Limits running steps across all workflows: in all, per `limit_key`, and per period.

    `per_worker` is how many of them one invocation may run at once.
    """

    name: str
    max_parallelism: int = DEFAULT_PARALLELISM
    max_per_key: int | None = None
    rate: tuple[int, Duration] | None = None
    per_worker: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(
            r"[A-Za-z0-9][A-Za-z0-9_-]{0,29}(?<!-dead)", self.name
        ):
            raise DefinitionError(
                f"Pool name {self.name!r} cannot name a queue. Use up to 30 letters, digits, "
                "hyphens and underscores, starting with a letter or digit and not ending in -dead."
            )
        check_count(self.max_parallelism, "max_parallelism", 0, MAX_PARALLELISM)
        check_count(self.per_worker, "per_worker", 1, MAX_PER_WORKER)
        if self.max_per_key is not None:
            check_count(self.max_per_key, "max_per_key", 1, MAX_PARALLELISM)
        if self.rate is not None:
            if not isinstance(self.rate, tuple) or len(self.rate) != 2:
                raise DefinitionError(f"rate must be (starts, period), not {self.rate!r}.")
            check_count(self.rate[0], "The number of starts in rate", 1)
            if not span(self.rate[1], "The period of rate"):
                raise DefinitionError("The period of rate must be above 0.")

    def refusal(self, step: str, cost: int) -> LimitExceeded | None:
        """The error of a step that could never start, however long it waited."""
        if self.rate is None or cost <= self.rate[0]:
            return None
        return LimitExceeded(
            f"The cost of {step} is {cost:,}, more than the whole rate of pool {self.name!r}, "
            f"which is {self.rate[0]:,}. Split the work, or raise the rate."
        )


@dataclass(frozen=True)
class Guard:
    """Where a workflow counts as a runaway.

    steps: in one journal. depth: of nested children. descendants: below the children of one run.
    continuations: `continue_as_new` calls in a row with no sleep or event between them.
    busy: how long workflow code may run without awaiting a durable call.
    """

    steps: int = MAX_STEPS
    depth: int = 1_000
    descendants: int = 100_000
    continuations: int = 1_000
    busy: Duration = 10

    def __post_init__(self) -> None:
        check_count(self.steps, "steps", 1, MAX_STEPS)
        check_count(self.depth, "depth", 1)
        check_count(self.descendants, "descendants", 1)
        check_count(self.continuations, "continuations", 1)
        if not span(self.busy, "busy"):
            raise DefinitionError("busy must be above 0.")
