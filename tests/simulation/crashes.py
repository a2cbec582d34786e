"""Five workflows, each run with a death before, and with a death after, every call it makes."""

import random
from functools import partial

from perdure.model.clock import HOUR, SECOND
from perdure.model.records import State
from tests.simulation.faults import Fault, OneFault
from tests.simulation.programs import Author
from tests.simulation.scheduler import START, Scheduler
from tests.simulation.stories import tell
from tests.simulation.users import Users
from tests.simulation.world import World


def _payment(author):
    """A chain of mutations and actions, with a retry and a value in S3."""
    return author.node("chain", *map(author.step, ("pay", "flaky", "bulky", "pay")))


def _fan_out(author):
    """Parallel steps that wait in line for a pool of one."""
    steps = author.node("map", name="pay", count=3, limit=3, options={"pool": "single"})
    return author.node("chain", steps, author.node("recall"))


def _approval(author):
    """A timer that wins a race, an event by id, and an event from outside."""
    wait = partial(author.node, "wait", name="red", timeout=None)
    race = author.node("race", wait(), author.node("sleep", seconds=2))
    return author.node("chain", race, author.node("ticket"), wait())


def _saga(author):
    """A failure, its compensation, and a resume."""
    body = author.node("chain", author.step("pay"), author.step("fragile"))
    return author.node("saga", body, author.step("pay"), reraise=True)


def _family(author):
    """A child and a grandchild, canceled while they wait, and resumed."""
    wait = author.node("wait", name="red", timeout=None)
    return author.node(
        "child", author.node("chain", author.step("pay"), author.node("child", wait))
    )


STORIES = {each.__name__[1:]: each for each in (_payment, _fan_out, _approval, _saga, _family)}


def _cancel(world, users):
    world.scheduler.pause(20 * SECOND)
    users.cancel(world.mirror.workflows["w0"])


def run_crash(account, story, fault=None, call=0, tracing=False):
    program = STORIES[story](Author(random.Random(0)))
    meddle = _cancel if story == "family" else None
    return run_story(account, program, meddle, fault, call, tracing, on_complete="settle")


def run_story(account, program, meddle, fault=None, call=0, tracing=False, **options):
    """One user starts the program and meddles. Then they help it on, until it completes."""
    rng, scheduler = random.Random(0), Scheduler(tracing)
    world = World(account, scheduler, rng, OneFault(scheduler, rng, fault, call))
    users = Users(world, lambda: (program,))

    def client():
        users.start("w0", **options)
        if meddle is not None:
            meddle(world, users)
        rows = world.mirror.workflows
        while rows["w0"].state != State.COMPLETED and scheduler.now < START + HOUR:
            scheduler.pause(10 * SECOND)
            users.tie_up(resume=True)

    return tell(world, users, [client], resume=True)


def crash_points(account, story):
    """Up to its death a run is the same as one with no fault, so these are all the points."""
    calls = range(1, run_crash(account, story).calls + 1)
    return [
        (story, fault, call) for call in calls for fault in (Fault.DEATH_BEFORE, Fault.DEATH_AFTER)
    ]
