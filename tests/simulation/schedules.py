"""A schedule under deploys, pauses and overlapping sweeps, and what its ticks must keep to."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

from perdure import ScheduleNotFound
from perdure.model.clock import MINUTE, SECOND, instant
from perdure.model.keys import SCHEDULES_SCOPE
from perdure.model.records import ACTIVE, Workflow
from perdure.model.schedule_states import ScheduleRow

EXPECTED = (
    *("seen: tick started", "seen: tick after downtime", "log: tick skipped"),
    *("log: schedule removed", "done: pause_schedule", "done: trigger_schedule"),
)
_NAME = "job"
# Every release has a tick at each even minute.
_SHARED_PERIOD = 2 * MINUTE
_LONGEST_DEPLOY = 90 * SECOND


class Job(NamedTuple):
    """What a release schedules: a sleep of `seconds`, every so many `minutes`."""

    minutes: int
    overlap: str
    seconds: int
    retention: int | None

    def declare(self, app):
        node = {"do": "sleep", "at": "n0", "seconds": self.seconds}
        options = {"args": [node], "overlap": self.overlap, "retention": self.retention}
        app.schedule("program", f"*/{self.minutes} * * * *", name=_NAME, **options)


class Operator:
    """Deploys a schedule, meddles with it for some minutes, and removes it."""

    def __init__(self, world, users):
        self._world, self._users = world, users
        self._rng, self._scheduler = world.rng, world.scheduler
        choice = world.rng.choice
        self._job = Job(1, choice(["skip", "allow"]), choice([0, 0, 70, 130]), choice([None, 0]))
        self._sweeps_from = 0
        self._is_over = False

    def __call__(self):
        rng, scheduler = self._rng, self._scheduler
        self._deploy(self._job)
        scheduler.spawn(self._sweep_each_minute)
        actions = [self._crowd, self._change, self._roll_back, self._blink, self._pause]
        actions += [self._trigger, self._delete, self._go_down]
        for _ in range(rng.randint(2, 5)):
            # Races are at a tick, give or take the clocks' skew.
            scheduler.pause(MINUTE - scheduler.now % MINUTE + rng.choice([-900, 0, 0, 50, 900]))
            for action in rng.sample(actions, 2):
                scheduler.spawn(action)
            scheduler.pause(2 * SECOND)
        self._check_is_alive()
        self._deploy(None, overlap=0)
        self._is_over = True

    def _check_is_alive(self):
        """Once left alone, it goes on ticking."""
        world, scheduler = self._world, self._scheduler
        scheduler.pause(max(self._sweeps_from - scheduler.now, 0) + 2 * _LONGEST_DEPLOY)
        world.weather.budget, since = 0, scheduler.now
        self._deploy(self._job, overlap=0)
        while scheduler.now < since + 30 * MINUTE:
            self._ask("resume_schedule")
            scheduler.pause(MINUTE)
            row = world.mirror.config.get((SCHEDULES_SCOPE, _NAME))
            if row is not None and row.last_tick > since:
                return
        scheduler.require(False, "the schedule has stopped ticking")

    def _sweep_each_minute(self):
        self._scheduler.pause(self._rng.randrange(MINUTE))
        while not self._is_over:
            if self._scheduler.now >= self._sweeps_from:
                self._sweep()
            self._scheduler.pause(MINUTE + self._rng.randint(-500, 500))

    def _sweep(self):
        self._scheduler.spawn(partial(self._world.lambdas.invoke, "sweep", {}))

    def _crowd(self):
        for _ in range(3):
            self._sweep()
            self._scheduler.pause(self._rng.choice([0, 20, 500]))

    def _change(self):
        self._job = self._job._replace(minutes=3 - self._job.minutes)
        self._deploy(self._job)
        self._crowd()

    def _roll_back(self):
        self._deploy(None)
        self._scheduler.pause(self._rng.choice([1, 70]) * SECOND)
        self._deploy(self._job)

    def _blink(self):
        """A pause that is over within the clocks' skew."""
        self._ask("pause_schedule")
        self._ask("resume_schedule")

    def _pause(self):
        self._ask("pause_schedule")
        self._scheduler.pause(self._rng.choice([30, 100]) * SECOND)
        self._ask("resume_schedule")

    def _trigger(self):
        self._ask("trigger_schedule")

    def _delete(self):
        self._scheduler.await_calls(self._rng.choice([4, 8, 16]), SECOND)
        self._world.has_stopped = True
        self._users.clean_up()
        self._crowd()

    def _go_down(self):
        self._sweeps_from = self._scheduler.now + 4 * MINUTE

    def _deploy(self, job, overlap=None):
        lambdas = self._world.lambdas
        overlap = self._rng.choice([0, _LONGEST_DEPLOY]) if overlap is None else overlap
        self._scheduler.note("user", f"deploys {job}")
        lambdas.deploy(replace(lambdas.releases[-1], job=job), overlap)

    def _ask(self, op):
        def call():
            with suppress(ScheduleNotFound):
                self._users._client.call(op, name=_NAME)

        self._users._try(call)


class Checks:
    def __init__(self, world):
        self._world = world
        self._require = world.scheduler.require
        self._started = set()

    def on_commit(self, process, changes):
        job = process.release.job
        created = [new for old, new in changes if old is None and isinstance(new, Workflow)]
        runs = [each for each in created if each.id.startswith(f"{_NAME}-")]
        for run in runs:
            is_alone = job.overlap == "allow" or self._unfinished() == [run.id]
            self._require(is_alone, f"{run.id} overlaps another run")
            if process.function == "complete":
                self._check_start(run, job)
        for old, new in changes:
            if isinstance(new, ScheduleRow) and old is not None:
                self._check_move(process, old, new)

    def _unfinished(self):
        return [each.id for each in self._world.mirror.workflows.values() if each.state in ACTIVE]

    def _check_start(self, run, job):
        world = self._world
        tick = instant(datetime.fromisoformat(run.id.split("-")[1]), "The tick")
        self._require(tick not in self._started, f"{run.id} is a second run for its tick")
        self._started.add(tick)
        self._require(tick % (job.minutes * MINUTE) == 0, f"{run.id} is for no tick of its release")
        self._require(world.scheduler.now + world.weather.skew >= tick, f"{run.id} is early")
        world.scheduler.counts["seen: tick started"] += 1

    def _check_move(self, process, old, new):
        scheduler, require = self._world.scheduler, self._require
        require(new.last_tick >= old.last_tick, "the schedule went back")
        is_resumed = process.request.get("op") == "resume_schedule"
        require(new.paused or not old.paused or is_resumed, "a pause was lost")
        if new.last_tick > old.last_tick:
            is_skipped = new.skipped > old.skipped and process.release.job.overlap == "skip"
            require(new.last_tick in self._started or is_skipped, "a tick was passed with no run")
            scheduler.counts["seen: tick after downtime"] += new.last_tick > (old.next_at or 0)
        if old.next_at is None or new.paused:
            return
        if new.next_at is None:
            is_wanted = self._world.lambdas.releases[-1].job is not None
            is_forgotten = scheduler.now > old.next_at + 10 * MINUTE
            require(is_forgotten or not is_wanted, "a schedule that is deployed was stopped")
        else:
            shared = (new.next_at - 1) // _SHARED_PERIOD * _SHARED_PERIOD
            require(shared < old.next_at or shared <= new.last_tick, "the latest tick was lost")
