"""Lambda: the real handlers, in containers that each have their own cache, clock and entropy."""

import dataclasses
import itertools
import random
import traceback
from functools import partial

from greenlet import getcurrent

from perdure.engine.worker.failing import ProcessDied
from perdure.errors import Unavailable
from perdure.model import topology
from perdure.model.clock import SECOND
from perdure.store.calling import Conflict
from perdure_functions import complete, invoke, replay, step, sweep
from perdure_functions.container import Container
from tests.simulation.faults import Fault
from tests.simulation.network import Connection
from tests.simulation.slots import Threads

_HANDLERS = {
    module.__name__.rpartition(".")[2]: module.handler
    for module in (complete, invoke, replay, step, sweep)
}
# What a handler may raise when AWS or other writers keep getting in its way.
_EXCUSES = tuple(
    f"{kind.__module__}.{kind.__name__}" for kind in (Unavailable, *Conflict.__subclasses__())
)
_NEARLY_OVER = 10 * SECOND


class Process:
    """One invocation. It is also the handler's Lambda context."""

    def __init__(self, world, name, function, release, event):
        self.world = world
        self.name = name
        self.function = function
        self.release = release
        self.request = dict(event) if function == "invoke" else {}
        self.deadline = world.scheduler.now + topology.TIMEOUTS[function] * SECOND
        self.cut_off_until = 0
        self.is_harmed = False  # a stall or an outage may have kept it from reporting in time
        self.has_stray_write = False  # one that it was told had timed out, and that lands later
        self.is_dead = False

    def get_remaining_time_in_millis(self):
        return self.deadline - self.world.scheduler.now

    @property
    def has_time(self):
        return self.get_remaining_time_in_millis() > _NEARLY_OVER

    def sleep(self, duration):
        if not self.is_dead:
            self.world.scheduler.pause(min(duration, self.get_remaining_time_in_millis()))
        if self.is_dead or self.get_remaining_time_in_millis() <= 0:
            self.die()

    def die(self):
        self.is_dead = True
        raise ProcessDied


class _Clock:
    def __init__(self, world, offset):
        self._world = world
        self._offset = offset

    def now(self):
        return self._world.scheduler.now + self._offset

    def sleep(self, duration):
        self._world.process.sleep(duration)


class _Telemetry:
    def __init__(self, world):
        self._world = world

    def log(self, level, message, /, **fields):
        scheduler = self._world.scheduler
        scheduler.counts[f"log: {message}"] += 1
        if "exception" in fields:
            _judge(self._world, fields["exception"])
        elif scheduler.trace is not None:
            scheduler.note(self._world.process.name, f"  # {message} {fields.get('reason', '')}")

    def measure(self, *_, **__):
        pass

    def set_level(self, level):
        pass


def _judge(world, stack):
    last = next(line for line in reversed(stack.splitlines()) if not line.startswith(" "))
    world.scheduler.note(world.process.name, f"  # raised {last}")
    is_excused = last.startswith(_EXCUSES) and not world.weather.is_calm
    world.scheduler.require(is_excused, f"a handler raised {last}\n{stack}")
    if (process := world.process).function in ("replay", "step", "complete"):
        world.scheduler.require(not process.has_time, f"{process.name} gave up early: {last}")


class Lambdas:
    """For `overlap` after a deploy, an invocation may still get the release before."""

    def __init__(self, world, release):
        self._world = world
        self._numbers = itertools.count(1)
        self._idle = {}
        self._overlap_ends = 0
        self.releases = [release]
        self.deaths = 0
        self.running = 0

    def deploy(self, release, overlap):
        self.releases.append(release)
        self._overlap_ends = self._world.scheduler.now + overlap

    @property
    def has_room(self):
        limit = self._world.weather.concurrency
        return limit is None or self.running < limit

    def invoke(self, function, event):
        """The handler's reply, or None if it raised or died. A full account keeps it waiting."""
        while not self.has_room:
            self._world.scheduler.pause(self._world.rng.randint(1, SECOND))
        self.running += 1
        return self.run(function, event)

    def run(self, function, event):
        """For an invocation that is counted in `running` already."""
        try:
            return self._run(function, event)
        finally:
            self.running -= 1
            if self._world.weather.concurrency is not None:
                self._world.queues.poll_all()

    def _run(self, function, event):
        world, scheduler = self._world, self._world.scheduler
        is_old = scheduler.now < self._overlap_ends and world.rng.random() < 0.5
        number = len(self.releases) - 1 - is_old
        name = f"{function}#{next(self._numbers)}"
        process = getcurrent().process = Process(
            world, name, function, self.releases[number], event
        )
        if scheduler.trace is not None:
            bodies = [record["body"] for record in event.get("Records", ())]
            scheduler.note(name, f"<< {' '.join(bodies) or event!s:.600}")
        idle = self._idle.setdefault((function, number), [])
        if idle and not world.weather.strikes(Fault.COLD, name):
            container = idle.pop(world.rng.randrange(len(idle)))
        else:
            container = self._container(number, name)
        if world.weather.strikes(Fault.SHORT_LIFE, name):
            process.deadline = scheduler.now + 10 * SECOND + world.rng.choice([0, 20, 60, 200])
        try:
            with container.selected():
                reply = _HANDLERS[function](event, process)
        except ProcessDied:
            scheduler.note(name, "died")
            self.deaths += 1
            container.close()
            if scheduler.violation is not None:
                raise
            return None
        except Exception:
            _judge(world, traceback.format_exc())
            reply = None
        world.runs.ended(process)
        idle.append(container)
        return reply

    def close(self):
        for container in itertools.chain(*self._idle.values()):
            container.close()

    def _container(self, number, name):
        world, skew = self._world, self._world.weather.skew
        is_skewed = world.weather.strikes(Fault.SKEW, name)
        container = Container(
            self.releases[number].app,
            dataclasses.replace(world.deployment, release=str(number)),
            Connection(world.network),
            clock=_Clock(world, world.rng.randint(-skew, skew) if is_skewed else 0),
            entropy=random.Random(world.rng.getrandbits(64)),
            threads=partial(Threads, world),
        )
        container.engine.telemetry = _Telemetry(world)
        return container
