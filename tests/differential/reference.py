"""Runs a program on plain asyncio, with no fault and no Perdure."""

import asyncio
import contextlib
import inspect
import random
import uuid
from datetime import UTC, datetime

from tests.differential import source
from tests.differential.world import World


class PlainContext:
    def __init__(self):
        self.random = random.Random(0)

    def now(self):
        return datetime(2030, 1, 1, tzinfo=UTC)

    def uuid4(self):
        return uuid.UUID(int=self.random.getrandbits(128))

    def options(self, unstable_args):
        return self

    def scope(self, key):
        return contextlib.nullcontext()

    async def run(self, step, *args):
        await asyncio.sleep(0)
        return step(*args)

    async def run_workflow(self, workflow, *args):
        return await workflow(self, *args)

    async def map(self, function, items, limit, return_exceptions):
        run = self.run_workflow if inspect.iscoroutinefunction(function) else self.run
        calls = (run(function, item) for item in items)
        return await asyncio.gather(*calls, return_exceptions=return_exceptions)

    async def sleep(self, seconds):
        await asyncio.sleep(0)

    async def wait_for_event(self, name):
        await asyncio.sleep(0)


class Notes(dict):
    """A wait does not say whose it is, so the approver answers when the program notes that."""

    def __init__(self, world, approves):
        self._world, self._approves = world, approves

    def __setitem__(self, label, value):
        if label.endswith(" approval"):
            value = self._world.event(self._approves(label))
        super().__setitem__(label, value)


def run(program, approves):
    """What the program notes, and its world. `approves(label)` is the approver's decision."""
    world = World([])
    module, got = source.load(program, world.names()), Notes(world, approves)
    asyncio.run(module["work"](PlainContext(), got))
    return got, world
