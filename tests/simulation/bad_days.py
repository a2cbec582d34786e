"""Large runs against AWS's limits. Nothing dies, so nothing may be lost, repeated or resent."""

import random
from typing import NamedTuple

from perdure.model.clock import SECOND
from perdure.model.records import State
from perdure.store import sizes
from tests.simulation.faults import Fault, Weather
from tests.simulation.programs import Author
from tests.simulation.scheduler import START, Scheduler
from tests.simulation.stories import tell
from tests.simulation.users import Users
from tests.simulation.world import World

_CALLS_FOR_EACH_STEP = 400
# The row that fills a transaction may be as large as any, and the engine's sizes are estimates.
_LARGEST_TRANSACTION = sizes.MOST_UNITS + 100
_NEVER = ("log: step recovered", "log: stale result dropped", "log: step retry")


def _results(author, count):
    """Parallel steps with results of 20 KB, which all go to their run's one key."""
    return [author.step("heavy", pool="wide") for _ in range(count)]


def _arguments(author, count):
    """Parallel steps with arguments of 5 KB, whose rows one turn creates."""
    return [author.step("wordy", pool="wide") for _ in range(count)]


def _children(author, count):
    """Quick children, whose answers all go to their parent's row."""
    return [author.node("child", author.step("once", pool="wide")) for _ in range(count)]


SHAPES = {each.__name__[1:]: each for each in (_results, _arguments, _children)}


class Day(NamedTuple):
    shape: str
    count: int
    concurrency: int | None = None  # the account's limit
    storm_at: float | None = None  # the second at which DynamoDB refuses all calls, for a minute
    seed: int = 0

    def __str__(self):
        limit = f", {self.concurrency} invocations at once" if self.concurrency else ""
        storm = "" if self.storm_at is None else ", with a storm"
        return f"{self.count:,} {self.shape}{limit}{storm}"


LARGE = [
    Day(shape, count, concurrency, storm_at)
    for shape, count in (("results", 500), ("children", 1000))
    for concurrency, storm_at in ((None, None), (None, 4), (10, 10))
]


def run_day(account, day, tracing=False):
    rng = random.Random(day.seed)
    scheduler = Scheduler(tracing, most_calls=_CALLS_FOR_EACH_STEP * day.count)
    # Every transaction holds its rows for a while, and a standard queue keeps no order at all.
    weather = Weather(scheduler, rng, {Fault.HALF_VISIBLE: 1, Fault.REORDER: 1})
    weather.is_calm, weather.concurrency = False, day.concurrency
    world = World(account, scheduler, rng, weather)
    author = Author(rng)
    program = author.node("gather", *SHAPES[day.shape](author, day.count))
    users = Users(world, lambda: (program,))
    if day.storm_at is not None:
        scheduler.at(START + int(day.storm_at * SECOND), lambda: world.storms.begin("dynamodb"))

    def check():
        require, state = scheduler.require, world.mirror.workflows["w0"].state
        require(state == State.COMPLETED, f"the workflow is {state}")
        starts = world.runs.labels
        require(len(starts) == starts.total() == day.count, f"{starts.total()} steps ran")
        for line in _NEVER:
            require(not scheduler.counts[line], f"{scheduler.counts[line]} times, {line}")
        require(not world.queues.dead_letters, "a message went to a dead-letter queue")
        largest = world.tables.largest
        require(largest <= _LARGEST_TRANSACTION, f"one transaction took {largest} units of a key")

    return tell(world, users, [lambda: users.start("w0")], resume=False, check=check)
