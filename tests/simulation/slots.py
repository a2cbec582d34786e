"""Workers with several slots: their threads, a workload for them, and what they must keep to."""

from greenlet import getcurrent

from perdure import Pool
from perdure.model.clock import SECOND
from perdure.model.side_records import PoolSettings

SHARED = Pool("shared", 12, per_worker=3)
POOLS = (SHARED, Pool("shared-keys", 6, max_per_key=2, rate=(5, 10), per_worker=3))
EXPECTED = (
    "seen: steps side by side",
    "seen: death with several steps",
    "seen: time slice renewed",
)
# None is below the 4 invocations of the trigger, so each must hold even while that is updated.
_LOWER_LIMITS = (4, 4, 6, 9)
_SLICE = 30 * SECOND
# Workers read a pool's settings every two seconds, and slow calls may come on top.
_TO_NOTICE = 5 * SECOND


class Threads:
    """Stands in for `step_threads.Threads`. Each slot gives way by itself, and they die as one."""

    def __init__(self, world):
        self._scheduler = world.scheduler
        self._process = world.process
        self._ended = []
        self.running = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process.is_dead and self.running > 1:
            self._scheduler.counts["seen: death with several steps"] += 1
        while self.running:
            self._scheduler.await_signal(self._ended, SECOND)

    def start(self, work):
        def slot():
            getcurrent().process = self._process
            try:
                work()
            finally:
                self.running -= 1
                self._scheduler.signal(self._ended)

        self.running += 1
        self._scheduler.spawn(slot)

    def wait(self, seconds, running):
        if self.running >= running:
            self._scheduler.await_signal(self._ended, int(seconds * SECOND))
        if self._process.is_dead or self._process.get_remaining_time_in_millis() <= 0:
            self._process.die()
        return self.running < running


def program(author, rng):
    """Siblings and other workflows' chains, which meet in the slots of the same workers."""

    def chain(names, **options):
        return author.node(
            "child", author.node("chain", *(author.step(n, **options) for n in names))
        )

    shape = rng.choice(["mixed", "mixed", "mixed", "keyed", "backlog", "agents", "crowd"])
    if shape == "crowd":  # one more long chain than the pool has room for
        return author.node("gather", *(chain(["lasting"] * 2, pool="default") for _ in range(5)))
    if shape == "backlog":
        count = rng.randint(20, 30)
        return author.node("map", name="slow", count=count, limit=count, options={"pool": "shared"})
    if shape == "agents":
        pool = rng.choice(["default", "shared", "shared"])
        return author.node("gather", *(chain(["slow"] * 4, pool=pool) for _ in range(6)))

    def options():
        keyed = {"pool": "shared-keys", "limit_key": rng.choice("ab")}
        return keyed if shape == "keyed" else {"pool": "shared"}

    siblings = [author.step(**options()) for _ in range(rng.randint(2, 5))]
    chains = [chain([None, "slow", None], **options()) for _ in range(rng.randint(0, 2))]
    return author.node("gather", *siblings, *chains)


def lower_limit(world, users):
    """As the first workers start, or once they are under way."""
    if world.rng.random() < 0.7:
        world.scheduler.await_calls(world.rng.choice([1, 30, 100, 200, 300]), 10 * SECOND)
        users.configure(SHARED.name, world.rng.choice(_LOWER_LIMITS))


class Checks:
    """Sees each start of a step's code. Harmful faults can delay anything, so excuse these."""

    def __init__(self, world):
        self._world = world
        self._limit, self._limit_holds_from = SHARED.max_parallelism, 0
        self._chains = {}  # the first step of each slot or invocation

    def on_start(self, claim, running):
        world = self._world
        others = sum(each.process is claim.process for each in running)
        world.scheduler.counts["seen: steps side by side"] += bool(others)
        if world.weather.is_calm:
            self._check_slice(claim.step)
            if claim.step.pool == SHARED.name:
                self._check_lowered_limit([claim.step, *(each.step for each in running)])

    def _check_slice(self, step):
        scheduler, first = self._world.scheduler, self._chains.setdefault(getcurrent(), step)
        waiting_since = self._world.queues.waiting_since(first.pool)
        if waiting_since is None:
            is_renewed = step.claimed_at - first.claimed_at > _SLICE
            scheduler.counts["seen: time slice renewed"] += is_renewed
            return
        kept_for = step.claimed_at - max(first.claimed_at, waiting_since)
        complaint = f"a chain kept its slot in {first.pool} for {kept_for} ms of a backlog"
        scheduler.require(kept_for <= _SLICE + _TO_NOTICE, complaint)

    def _check_lowered_limit(self, running):
        """Steps that were claimed before it could be known may finish."""
        scheduler, limit = self._world.scheduler, SHARED.max_parallelism
        for row in self._world.mirror.config.values():
            if isinstance(row, PoolSettings) and row.slot == SHARED.name:
                limit = row.max_parallelism or limit
        if limit != self._limit:
            self._limit, self._limit_holds_from = limit, scheduler.now + _TO_NOTICE
        since = self._limit_holds_from
        count = sum(step.pool == SHARED.name and step.claimed_at >= since for step in running)
        scheduler.require(count <= limit, f"{count} steps run under a limit of {limit}")
