"""Races that the simulator has found. Seeds shift with every change to the engine, so each of
these tells its story again with one fault at each call in turn."""

import asyncio
import random

import pytest

from perdure.model.clock import SECOND
from tests.simulation.checking import passes
from tests.simulation.crashes import run_story
from tests.simulation.faults import Fault, Weather
from tests.simulation.programs import Author
from tests.simulation.scheduler import Scheduler
from tests.simulation.stories import tell
from tests.simulation.users import Users
from tests.simulation.world import World


def at_every_call(account, fault, program, meddle=None):
    calls = run_story(account, program, meddle).calls
    for call in range(1, calls + 1):
        passes(run_story, account, program, meddle, fault, call)


@pytest.fixture
def author():
    return Author(random.Random(0))


def test_a_worker_that_stalls_after_its_claim_does_not_start_the_step_late(account, author):
    at_every_call(account, Fault.STALL, author.step("bulky"))


def test_an_event_that_comes_in_time_beats_the_timeout_in_a_stalled_turn(account, author):
    def send(world, users):
        world.scheduler.pause(20 * SECOND)
        users.tie_up(resume=False)

    wait = author.node("wait", name="red", timeout=30)
    program = author.node("gather", author.step("read"), author.step("read"), wait)
    at_every_call(account, Fault.STALL, program, send)


def test_cancel_all_leaves_a_child_alone_whose_parent_is_not_yet_visible(account, author):
    program = author.node("child", author.node("wait", name="red", timeout=None))

    def run(account, seed, tracing=False):
        rng, scheduler = random.Random(seed), Scheduler(tracing)
        world = World(account, scheduler, rng, Weather(scheduler, rng, {Fault.HALF_VISIBLE: 1}))
        users = Users(world, lambda: (program,))

        def cancel():
            scheduler.pause(5)
            users.cancel_all()

        return tell(world, users, [lambda: users.start("w0"), cancel], resume=False)

    for seed in range(40):
        passes(run, account, seed)


def test_a_process_that_pauses_in_workflow_code_lends_its_loop_to_no_other():
    scheduler, loop, seen = Scheduler(tracing=False), asyncio.AbstractEventLoop(), []

    def replay():
        asyncio._set_running_loop(loop)
        scheduler.pause(2)
        seen.append(asyncio._get_running_loop())
        asyncio._set_running_loop(None)

    scheduler.spawn(replay)
    scheduler.spawn(lambda: seen.append(asyncio._get_running_loop()))
    scheduler.run()
    assert seen == [None, loop]
