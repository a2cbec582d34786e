"""Checks each start of a step's code: against its claim, its attempts and its pool's limits."""

from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass

from perdure.model.clock import SECOND
from perdure.model.records import ACTIVE, Step, StepKind, StepState
from tests.simulation.application import POOLS

_POOLS = {pool.name: pool for pool in POOLS}
_MAX_ATTEMPTS = {"once": 1, "fragile": 1, "novel": 1, "tidy": 30}
# Workers read a pool's settings every two seconds, and a slow call may come on top.
_PAUSE_TAKES = 5 * SECOND


@dataclass
class _Claim:
    step: Step
    process: object
    was_allowed: bool
    has_run: bool = False


class Runs:
    def __init__(self, world):
        self._world = world
        self._require = world.scheduler.require
        self._claims = {}
        self._by_process = {}
        self._attempts = Counter()
        self._held = defaultdict(list)
        self._running = []
        self._starts = defaultdict(list)
        self.paused_at = {}
        self.labels = Counter()  # how often the code of each step has started

    def claimed(self, process, step):
        # A cancel counts from the moment that its transaction is over.
        is_allowed = self._is_allowed(step) or self._world.tables.is_in_flight(step.workflow_id)
        claim = _Claim(step, process, is_allowed)
        self._claims[step.token] = claim
        self._held[process].append(claim)
        self._by_process[process, step.idempotency_key, step.attempts] = claim
        paused_for = step.claimed_at - self.paused_at.get(step.pool, step.claimed_at)
        if self._world.weather.is_calm:
            self._require(paused_for < _PAUSE_TAKES, f"{step.name} was claimed in a paused pool")

    def reopened(self, step):
        """A resume leaves a claimed step to its worker, as if it had been claimed just then."""
        self._claims[step.token].was_allowed |= self._is_allowed(step)

    def recorded(self, process, old):
        """A success may only come from the process that holds the claim, and ran the code."""
        claim = self._claims.get(old.token)
        is_own = claim is not None and claim.process is process and claim.has_run
        self._require(
            is_own and old.state == StepState.RUNNING,
            f"{process.name} recorded step {old.number} without holding its claim",
        )

    def ended(self, process):
        """A worker that returns with time to spare has recorded each outcome, or given back."""
        for claim in self._held.pop(process, ()):
            step = claim.step
            row = self._world.mirror.journals[step.run].get(step.number)
            if row is not None and (row.state, row.token) == (StepState.RUNNING, step.token):
                loss = "dropped the result" if claim.has_run else "spent an attempt"
                is_excused = not process.has_time or (process.has_stray_write and not claim.has_run)
                self._require(is_excused, f"{process.name} {loss} of step {step.number}")
                process.is_harmed = True

    def expired(self, step):
        """One storm is shorter than any lease, so it must not cost a worker its claim."""
        worker = self._claims[step.token].process
        is_hurt = worker.is_dead or worker.is_harmed or worker.has_stray_write
        is_excused = is_hurt or self._world.storms.count > 1
        self._require(
            is_excused, f"step {step.number} was taken from {worker.name}, which was well"
        )

    def holder(self, step):
        return self._claims[step.token].process

    @contextmanager
    def running(self, process, current, label):
        scheduler = self._world.scheduler
        scheduler.note(process.name, f"  * runs {current.name}({label}), attempt {current.attempt}")
        claim = self._by_process.get((process, current.idempotency_key, current.attempt))
        self._require(claim is not None, f"{label} ran before its claim was committed")
        if claim is not None:
            self._check_start(claim, label)
            self._world.slots.on_start(claim, self._running)
            claim.has_run = True
        self.labels[label] += 1
        self._running.append(claim)
        try:
            yield self.labels[label]
        finally:
            self._running.remove(claim)

    def _is_allowed(self, step):
        workflow = self._world.mirror.owner(step.run)
        if workflow is None or workflow.rewinding:
            return False
        return workflow.state in ACTIVE and workflow.generation == step.generation

    def _check_start(self, claim, label):
        step, world = claim.step, self._world
        self._require(
            claim.was_allowed or self._is_allowed(step),
            f"{label} started, though it was claimed after its workflow had been stopped",
        )
        self._require(step.withdrawn is None, f"{label} started after it was withdrawn")
        early = step.not_before - world.scheduler.now
        self._require(early <= world.weather.skew, f"{label} started {early} ms early")
        if claim.process.function == "step" and self._starts[claim.process]:
            world.scheduler.counts["seen: chained step"] += not claim.has_run
        self._starts[claim.process].append(step)
        if step.kind != StepKind.ACTION:
            return
        self._require(not claim.has_run, f"{label} ran twice on one claim")
        self._attempts[key := (step.idempotency_key, step.generation)] += 1
        is_within = self._attempts[key] <= _MAX_ATTEMPTS.get(step.name, 3)
        self._require(is_within, f"{label} ran more often than its attempts")
        row = world.mirror.journals[step.run].get(step.number)
        is_done = row is not None and row.born == step.born and row.finished
        self._require(not is_done, f"{label} ran after its result was recorded")
        if step.pool in _POOLS:
            self._check_limits(step, _POOLS[step.pool], label)

    def _check_limits(self, step, pool, label):
        now, slack = self._world.scheduler.now, 2 * self._world.weather.skew
        others = [each.step for each in self._running if each.step.pool == pool.name]
        others = [other for other in others if other.lease_until - slack > now]
        self._require(len(others) < pool.max_parallelism, f"{label} overfilled pool {pool.name}")
        if pool.max_per_key and step.limit_key:
            same = sum(other.limit_key == step.limit_key for other in others)
            self._require(same < pool.max_per_key, f"{label} passed max_per_key")
        if pool.rate:
            (limit, seconds), times = pool.rate, self._starts[pool.name]
            times.append(step.claimed_at)
            times.sort()
            spans = (last - first for first, last in zip(times, times[limit:], strict=False))
            is_within = all(each >= seconds * SECOND - slack for each in spans)
            self._require(is_within, f"{label} passed the rate of pool {pool.name}")
