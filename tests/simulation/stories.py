"""What happens in a run: work and meddling, then tying up, then cleanup. A seed decides it all."""

import random
import traceback
from collections import Counter
from dataclasses import dataclass
from functools import partial

from tests.simulation import audit, debts, schedules, slots, succession, tags
from tests.simulation.faults import Weather
from tests.simulation.programs import WORKLOADS, Author
from tests.simulation.scheduler import START, Scheduler
from tests.simulation.users import ACTIONS, Users
from tests.simulation.world import World

# Actions that this workload is about, and always gets.
_THEMES = {
    "chain": ["act_on_finish"],
    "race": ["send_event"],
    "events": ["send_event", "send_event"],
    "endless": ["send_event", "send_event"],
    "collecting": ["send_event", "resume"],
    "doubtful": ["resume"],
    "conversation": ["resume", "restart", "fork"],
    "nested": ["cancel", "resume", "resume"],
    "tagged": ["fork", "fork", "restart", "reuse_id", "act_on_finish"],
    "succession": ["send_event", "resume"],
    "deadlines": ["resume", "resume", "restart", "cancel_gracefully"],
    "patched": ["deploy_patch", "deploy_mistake"],
}
_LARGE = ("long_chain", "wide_fan_out")
_MOST_ROUNDS = 40


@dataclass(frozen=True)
class Report:
    violation: str | None
    counts: Counter
    calls: int
    trace: list[str] | None
    lasted: int  # milliseconds, until the last workflow finished


def run_seed(account, seed, workload=None, tracing=False):
    rng, scheduler = random.Random(seed), Scheduler(tracing)
    (drawn,) = rng.choices(list(WORKLOADS), list(WORKLOADS.values()))
    workload = workload or drawn
    weather = Weather.drawn(scheduler, rng)
    world = World(account, scheduler, rng, weather, shards=rng.choice([1, 1, 1, 2]))
    scheduler.counts[f"workload: {workload}"] += 1
    scheduler.note("seed", f"{seed}: {workload}, with {', '.join(weather.rates) or 'no faults'}")
    author, written = Author(rng), []

    def write():
        written.append(getattr(author, "chain" if written and workload in _LARGE else workload)())
        return written[-1], rng.randint(2, 3) if workload in ("endless", "tagged") else 1

    world.has_tags = workload == "tagged"
    world.has_timeouts = workload == "deadlines"
    users = Users(world, write)
    clients = [partial(users.start_somehow, f"w{n}") for n in range(rng.choice([1] * 7 + [2]))]
    actions = [name for name in ACTIONS if rng.random() < 0.25] + _THEMES.get(workload, [])
    if rng.random() < 0.4:
        actions += ["cancel", "resume", "restart"]
    if workload == "rivals":  # every fork here has a key
        actions = [name for name in actions if name != "fork"]
        clients += world.rivals.stage(users)
    if workload == "succession":
        clients = succession.stage(world, users, write, actions)
    for _ in range(rng.choice([0, 1, 1, 2, 2, 2])):
        clients.append(partial(users.meddle, actions, rng.randint(1, 3)))
    if workload == "debts":
        world.network.ambush = debts.Ambush(world, users)
    if workload == "schedules":
        clients = [schedules.Operator(world, users)]
    if workload == "slots":
        clients.append(partial(slots.lower_limit, world, users))
    check = partial(tags.check_listings, world, users)
    resume = rng.random() < 0.6 and not world.has_timeouts  # which may be too short to finish in
    return tell(world, users, clients, resume=resume, check=check)


def tell(world, users, clients, resume, check=lambda: None):
    """`check` is called once the workflows are over, and before they are cleaned up."""
    scheduler = world.scheduler
    try:
        world.settle(*clients)
        for _ in range(_MOST_ROUNDS):
            if scheduler.violation is not None or not users.has_loose_ends(resume):
                break
            world.settle(partial(users.tie_up, resume))
        else:
            scheduler.require(False, "a workflow never completes, however often it is helped on")
        if scheduler.violation is None:
            check()
        rows = world.mirror.workflows.values()
        lasted = max((row.finished_at or START for row in rows), default=START) - START
        world.weather.budget += 2
        while scheduler.violation is None and world.mirror.workflows:
            world.settle(users.clean_up)
        if scheduler.violation is None:
            audit.check_books(world)
    except Exception as error:
        lasted = 0
        scheduler.require(False, f"a check could not be made: {error!r}\n{traceback.format_exc()}")
    finally:
        violation, trace = scheduler.violation, scheduler.trace and list(scheduler.trace)
        world.close()
    return Report(violation, scheduler.counts, scheduler.calls, trace, lasted)
