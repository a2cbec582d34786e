"""Pauses, costs and the leases that chains keep: steps, a workload, and what they must keep to."""

import json
from collections import defaultdict

from greenlet import getcurrent

from perdure import Pool, Retry, RetryAfter, current_step
from perdure.model.clock import SECOND
from perdure.model.keys import ONLY_SLOT
from perdure.model.records import Step, StepState
from perdure.model.side_records import Limiter, PoolSettings, Waiter
from tests.simulation.faults import HARMFUL, Fault

_RATE, _PERIOD = 200, 10 * SECOND
POOLS = (Pool("tokens", 4, max_per_key=1, rate=(_RATE, _PERIOD / SECOND)), Pool("plain", 4))
EXPECTED = (
    "seen: pool paused",
    "seen: lease kept",
    "seen: death on a block",
    "seen: costly waiter",
)
_RATE_SCOPE = "gate#tokens#rate#-"
_SINGLE_SCOPE = "gate#single#max_parallelism#-"
# Workers read a pool's settings every two seconds, and slow calls may come on top.
_TO_NOTICE = 5 * SECOND
# These slow no living worker down, so they excuse none for being late to notice.
_NO_EXCUSE = {Fault.DEATH_BEFORE, Fault.DEATH_AFTER, Fault.DEATH_IN_STEP, Fault.LOSS, Fault.PURGE}


def register(app, work, timeout):
    """`work(label, durations)` is what every step does."""

    def run(label, durations=(0, 5, 30, 200)):
        process = getcurrent().process
        process.world.limits.on_start(process, current_step())
        return work(label, durations)

    step = app.action(retry=Retry(3, initial_backoff=1, jitter=False), timeout=timeout)

    @step
    def quick(label: str) -> str:
        run(label)
        return label

    @step
    def lasting(label: str) -> str:
        """Three of these outlast a lease."""
        run(label, (200, 40_000, 50_000, 50_000))
        return label

    @step
    def busy(label: str) -> str:
        if run(label) > 1:
            return label
        world = getcurrent().process.world
        seconds = world.rng.choice([3, 20, 100, 100, 1000])
        world.limits.asked[current_step().idempotency_key] = world.scheduler.now + seconds * SECOND
        if current_step().attempt == 3:
            world.excused.add("RetryAfter")
        raise RetryAfter(seconds, pause_pool=True)

    @app.action(retry=Retry(3), retry_if=lambda error: False, timeout=timeout)
    def picky(label: str) -> str:
        return quick(label)


def program(author, rng):
    def chain(steps):
        """In a child, since a worker goes on only with a workflow's one open step."""
        return author.node("child", author.node("chain", *steps))

    def some(low, high):
        return range(rng.randint(low, high))

    def kept():
        limit = rng.choice([{"pool": "single"}, {"pool": "tokens", "limit_key": "a"}])
        names = ["lasting"] * 4 + ["quick", "picky"]
        steps = [author.step(rng.choice(names), **limit) for _ in some(3, 5)]
        if rng.random() < 0.3:
            elsewhere = rng.choice([{"inline": True}, {**limit, "limit_key": "b"}])
            steps.insert(1, author.step("quick", **elsewhere))
        late = (author.step("quick", run_after=rng.randint(1, 140), **limit) for _ in some(1, 2))
        return chain(steps), *late

    def blocks():
        def paid(*costs, **options):
            return author.step("quick", pool="tokens", cost=rng.choice(costs), **options)

        chains = (chain([paid(1, 2, 5, 5, 40) for _ in some(3, 8)]) for _ in some(1, 2))
        return *chains, *(paid(150, 180, 200, run_after=rng.randint(0, 11)) for _ in some(1, 2))

    def costly():
        cheap = (
            author.step("quick", pool="tokens", cost=20, limit_key=f"a{at:02}", run_after=at)
            for at in range(0, 25, 6)
        )
        return author.step("quick", pool="tokens", cost=200, limit_key="z", run_after=1), *cheap

    def paused():
        pool = rng.choice(["plain", "plain", "single", "tokens", "shared"])
        under_way = chain([author.step(rng.choice(["quick", "lasting"]), pool=pool) for _ in "abc"])
        others = ["busy", *(rng.choice(["busy", "quick"]) for _ in some(0, 2))]
        times = (0, 0, 1, 10, 30)
        return under_way, *(author.step(n, pool=pool, run_after=rng.choice(times)) for n in others)

    return author.node(
        "gather", *rng.choice([kept, kept, blocks, blocks, costly, paused, paused])()
    )


class Checks:
    def __init__(self, world):
        self._world = world
        self._require = world.scheduler.require
        self._counts = world.scheduler.counts
        self.asked = {}  # by a step's idempotency key: until when it has asked for a pause
        self._claims = {}
        self._starts = []  # under the rate: the time of each claim, and its cost
        self._pauses = defaultdict(list)  # by pool: when each was stored, and its end
        self._waiting = defaultdict(dict)  # by limiter: since when each waiter has been there
        self._first = None  # the rate's waiter that must be called next

    @property
    def _is_prompt(self):
        return (self._world.weather.rates.keys() & HARMFUL.keys()) <= _NO_EXCUSE

    def on_commit(self, process, changes):
        for old, new in changes:
            match new or old:
                case PoolSettings():
                    self._settings(old, new)
                case Waiter():
                    self._waiter(old, new, changes)
                case Step() if new is not None:
                    self._step(process, old, new)

    def on_start(self, process, current):
        """A start is somewhere from its claim to its code, so a window must hold all of that."""
        step = self._claims[process, current.idempotency_key]
        if step.pool == "single":
            ends = step.claimed_at + step.timeout
            is_covered = any(until >= ends for until, _ in self._leases(_SINGLE_SCOPE))
            self._require(is_covered, f"{step.name} started on a lease that it may outlast")
        if step.pool == "tokens":
            self._starts.append((step.claimed_at, step.cost))
            since = self._world.scheduler.now - _PERIOD + 2 * self._world.weather.skew
            used = sum(cost for at, cost in self._starts if at > since)
            self._require(used <= _RATE, f"steps that cost {used} started within one period")
            counted = sum(count for _, count in self._leases(_RATE_SCOPE))
            self._require(counted >= used, f"the rate counts {counted} of the {used} that started")

    def _leases(self, scope):
        row = self._world.mirror.config.get((scope, ONLY_SLOT))
        return json.loads(row.holds).values() if row else ()

    def _settings(self, old, new):
        before = old.paused_until if old else 0
        self._require(new.paused_until >= before, f"the pause of {new.slot} was cut short")
        if new.paused_until > before:
            self._counts["seen: pool paused"] += 1
            self._pauses[new.slot].append((self._world.scheduler.now, new.paused_until))

    def _waiter(self, old, new, changes):
        """One that is alone at a rate with some room left has its turn, whoever comes later."""
        row, now = new or old, self._world.scheduler.now
        waiting = self._waiting[row.scope]
        if row.scope == _RATE_SCOPE and self._world.weather.is_calm:
            if new is None:
                is_its_turn = self._first in (None, row.slot)
                self._require(is_its_turn, "a costly step was passed by one that came later")
                self._first = None
            elif not waiting and self._used(changes) < _RATE:
                self._counts["seen: costly waiter"] += 1
                self._first = row.slot
            elif self._first is not None and now < waiting[self._first] + _TO_NOTICE:
                self._first = None
        if new is None:
            del waiting[row.slot]
        else:
            waiting[row.slot] = now

    def _used(self, changes):
        (row,) = (it for _, it in changes if isinstance(it, Limiter) and it.scope == _RATE_SCOPE)
        return sum(count for _, count in json.loads(row.holds).values())

    def _step(self, process, old, new):
        is_running = new.state == StepState.RUNNING
        if is_running and new.token not in (None, old and old.token):
            self._claims[process, new.idempotency_key] = new
            self._claimed(new, is_chained=old is None)
        elif old is not None and old.token and old.state == StepState.RUNNING and not is_running:
            self._attempt_ended(old, new)

    def _claimed(self, step, is_chained):
        scopes = [f"gate#{step.pool}#{it}" for it in ("rate#-", "max_parallelism#-")]
        scopes.append(f"gate#{step.pool}#max_per_key#{step.limit_key}")
        self._counts["seen: lease kept"] += is_chained and step.pool in ("single", "tokens")
        if not self._is_prompt:
            return
        noticed = step.claimed_at - _TO_NOTICE
        for stored_at, until in self._pauses[step.pool]:
            is_early = stored_at < noticed and step.claimed_at < until
            self._require(not is_early, f"{step.name} was claimed during a pause of {step.pool}")
        if is_chained:
            times = (since for scope in scopes for since in self._waiting[scope].values())
            self._require(all(since > noticed for since in times), "a chain passed a waiter")

    def _attempt_ended(self, old, new):
        error = new.error and new.attempts == old.attempts and self._world.mirror.error_type(new)
        if error == "StepLost":
            is_chained = old.revision == 0
            self._counts["seen: death on a block"] += is_chained and old.pool == "tokens"
            self._require(new.name != "picky" or new.finished, "a retry_if was not asked")
        elif error == "RetryAfter":
            until = self.asked[new.idempotency_key] - self._world.weather.skew
            stored = max((end for _, end in self._pauses[new.pool]), default=0)
            self._require(stored >= until, f"{new.name} was recorded before its pause")
            self._require(new.finished or new.not_before >= until, "a retry is due too soon")
