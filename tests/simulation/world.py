"""One simulated deployment: its services, its sweeper's schedule, and the checks that watch it."""

import dataclasses
from functools import partial

from greenlet import getcurrent

from perdure.model.clock import HOUR, MINUTE
from perdure.model.side_records import PoolSettings
from tests.simulation import audit, deadlines, limits, rivals, schedules, slots, succession
from tests.simulation.application import POOLS, Release
from tests.simulation.lambdas import Lambdas
from tests.simulation.mirror import Mirror
from tests.simulation.monitor import Monitor
from tests.simulation.network import Network
from tests.simulation.queues import Queues
from tests.simulation.runs import Runs
from tests.simulation.scheduler import START
from tests.simulation.storms import Storms
from tests.simulation.tables import Tables

_LONGEST = 60 * 24 * HOUR


class World:
    def __init__(self, account, scheduler, rng, weather, shards=1):
        self.scheduler = scheduler
        self.rng = rng
        self.weather = weather
        self.deployment = dataclasses.replace(account.deployment, shards=shards)
        self.network = Network(self)
        self.storms = Storms(scheduler, rng)
        self.mirror = Mirror(self.network.objects)
        self.monitor = Monitor(self)
        self.runs = Runs(self)
        self.slots = slots.Checks(self)
        self.limits = limits.Checks(self)
        self.succession = succession.Checks(self)
        self.deadlines = deadlines.Checks(self)
        self.rivals = rivals.Rivals(self)
        self.schedules = schedules.Checks(self)
        self.tables = Tables(self, account, self.monitor.on_commit)
        self.queues = Queues(self, POOLS)
        self.lambdas = Lambdas(self, Release())
        self.has_tags = False  # whether every start has some
        self.has_timeouts = False  # the same
        # What clients have done that makes more outcomes right.
        self.has_stopped = False
        self.excused = set()
        self.revived = set()
        self.forced = set()  # the ids that were resumed with force
        self.given_up = set()  # the workflow id and number of each step that a user said to rerun

    @property
    def process(self):
        return getcurrent().process

    def settle(self, *clients):
        """Run these, and all that follows from them, until nothing more will ever happen."""
        scheduler = self.scheduler
        for client in clients:
            scheduler.spawn(client)
        scheduler.at(scheduler.now, self._tick)
        scheduler.run()
        if scheduler.violation is None:
            audit.check_rest(self)

    def close(self):
        self.scheduler.close()
        self.lambdas.close()

    def _tick(self):
        """The sweeper's minute. A sweep that would find nothing is left out."""
        scheduler, now = self.scheduler, self.scheduler.now
        scheduler.require(now < START + _LONGEST, "no rest after 60 days")
        due = self._next_due()
        if scheduler.is_idle:
            if due is None:
                return
            if self.weather.is_calm:
                audit.check_rest(self)
        # In calm weather the sweeper is held back, to show that nothing relies on it.
        may_sweep = scheduler.is_idle or not self.weather.is_calm
        if may_sweep and due is not None and due <= now:
            scheduler.spawn(partial(self.lambdas.invoke, "sweep", {}))
        after = max(due, now) if scheduler.is_idle else now
        scheduler.at((after // MINUTE + 1) * MINUTE, self._tick)

    def _next_due(self):
        times = []
        for row in (*self.mirror.workflows.values(), *self.mirror.config.values()):
            if isinstance(row, PoolSettings):
                limit = row.max_parallelism
                times += [] if limit is None or self.queues.is_aligned(row.slot, limit) else [0]
            elif getattr(row, "due_at", None) is not None and not self.mirror.is_asking(row):
                times.append(row.due_at)
        return min(times, default=None)
