"""The async client's waits on the virtual clock. One thread drives for all of a loop's waits.

A blocking wait gives up as soon as nothing is due. An awaited one cannot, since another task may be
about to send the event. So it gives the others `PATIENCE` in which to act.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from perdure.client.runner import Runner, run_on
from perdure.client.watches import Watch
from perdure.errors import InvalidRequest, PerdureError
from perdure.local.virtual_time import Driver
from perdure.model.clock import SECOND, Clock
from perdure.model.policies import MAX_PARALLELISM
from perdure.sdk.current import current_step

T = TypeVar("T")

NOT_RUNNING = "Use a LocalRuntime inside `with LocalRuntime(app) as runtime:`."

# In real seconds.
PATIENCE = 5.0
_TICK = 0.02


@dataclass(frozen=True)
class World:
    """What a wait needs of a running `LocalRuntime`."""

    clock: Clock
    driver: Driver
    is_idle: Callable[[], bool]  # nothing is due, now or later
    is_unfinished: Callable[[str], bool]  # costs no request, so a thousand waits can ask often
    progress: Callable[[str], object]  # changes for as long as a wait should go on


class _Wait:
    def __init__(self, watch: Watch, world: World) -> None:
        self.watch = watch
        self.deadline = None if watch.timeout is None else world.clock.now() + watch.timeout
        self.future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.outcome: bool | Exception | None = None
        self._world = world
        self._lock = threading.Lock()

    def look(self) -> bool:
        with self._lock:
            watch = self.watch
            if self.outcome is None and (watch.is_live or not self._world.is_unfinished(watch.id)):
                try:
                    self.outcome = watch.look() or None
                except Exception as error:
                    self.outcome = error
            return self.outcome is not None

    def end(self, outcome: bool | Exception) -> None:
        with self._lock:
            if self.outcome is None:
                self.outcome = outcome

    def hand_over(self) -> None:
        if self.outcome is None or self.future.done():
            return
        if isinstance(self.outcome, Exception):
            self.future.set_exception(self.outcome)
        else:
            self.future.set_result(self.outcome)


class VirtualRunner(Runner):
    """Requests run one at a time, in the order in which they were made."""

    def __init__(self) -> None:
        self._world: World | None = None
        self._groups: dict[object, tuple[list[_Wait], asyncio.Task[None]]] = {}

    @contextmanager
    def running(self, world: World) -> Iterator[None]:
        """On the way out, what is under way ends while the mocks are still in place."""
        with (
            ThreadPoolExecutor(1, "perdure-requests") as self._requests,
            ThreadPoolExecutor(MAX_PARALLELISM, "perdure-driver") as self._drivers,
        ):
            self._world = world
            try:
                yield
            finally:
                self._world = None
                for waits, _ in list(self._groups.values()):
                    for wait in list(waits):
                        wait.end(InvalidRequest(NOT_RUNNING))

    async def run(self, call: Callable[[], T]) -> T:
        self._require_world()
        return await run_on(self._requests, call)

    async def wait(self, watch: Watch) -> bool:
        world = self._require_world()
        # The thread that drives for a test may be inside a step, so a step's waits have their own.
        key = asyncio.get_running_loop(), _step_key()
        if key not in self._groups or self._groups[key][1].done():
            waits: list[_Wait] = []
            self._groups[key] = waits, asyncio.create_task(self._serve(key, waits, world))
        waits, wait = self._groups[key][0], _Wait(watch, world)
        waits.append(wait)
        try:
            return await wait.future
        finally:
            waits.remove(wait)

    def _require_world(self) -> World:
        if self._world is None:
            raise InvalidRequest(NOT_RUNNING)
        return self._world

    async def _serve(self, key: object, waits: list[_Wait], world: World) -> None:
        active_at, seen = time.monotonic(), None
        try:
            while waits:
                # What tasks ask for along with a wait is done before any time is skipped.
                await asyncio.sleep(0)
                await self.run(lambda: None)
                is_patient = time.monotonic() < active_at + _patience(waits)
                was_idle = await self._round(waits, world, is_patient)
                if not was_idle or seen != waits:
                    active_at, seen = time.monotonic(), list(waits)
                else:
                    await asyncio.sleep(_TICK)
        except Exception as error:
            for wait in waits:
                wait.end(error)
                wait.hand_over()
        finally:
            del self._groups[key]

    async def _round(self, waits: list[_Wait], world: World, is_patient: bool) -> bool:
        """Drive until some wait is over. True if there was nothing to do."""
        served = [each for each in waits if not each.future.done()]
        drive = partial(contextvars.copy_context().run, _drive, waits, served, world, is_patient)
        driving = asyncio.get_running_loop().run_in_executor(self._drivers, drive)
        # A stream is read while its step runs.
        while not (await asyncio.wait([driving], timeout=_TICK))[0]:
            for wait in [each for each in waits if each.watch.is_live]:
                await self.run(wait.look)
                wait.hand_over()
        for wait in list(waits):
            wait.hand_over()
        return driving.result()


def _drive(waits: list[_Wait], served: list[_Wait], world: World, is_patient: bool) -> bool:
    def should_stop() -> bool:
        has_news = sum(wait.look() for wait in served) > 0
        return has_news or not served or served != waits or (is_patient and world.is_idle())

    def progress() -> object:
        return [world.progress(wait.watch.id) for wait in served]

    deadline = min((each.deadline for each in served if each.deadline is not None), default=None)
    timeout = None if deadline is None else max(0, deadline - world.clock.now())
    was_idle = world.is_idle()
    if not world.driver.wait(should_stop, timeout, progress):
        for wait in served:
            if wait.deadline == deadline:
                wait.end(False)
    return was_idle


def _patience(waits: list[_Wait]) -> float:
    timeouts = [each.watch.timeout for each in waits if each.watch.timeout is not None]
    return min([PATIENCE, *(timeout / SECOND for timeout in timeouts)])


def _step_key() -> str | None:
    with suppress(PerdureError):
        return current_step().idempotency_key
    return None
