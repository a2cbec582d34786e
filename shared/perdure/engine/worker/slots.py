"""Runs several of a pool's steps in one invocation, each in a slot, and keeps the slots filled.

A slot handles one message, just as an invocation with one slot does, in a thread of its own. So a
step is claimed only as it starts, and its outcome is recorded as soon as it has one. No message is
kept waiting here: the worker receives only as many as it has free slots.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable
from functools import partial

from perdure.engine.core import Engine
from perdure.engine.worker.shares import Shares, TimeSlice
from perdure.errors import Unavailable
from perdure.model import messages
from perdure.model.clock import SECOND, Millis
from perdure.model.messages import Message, UnreadableMessage
from perdure.model.policies import DEFAULT_TIMEOUT
from perdure.model.records import LEASE_GRACE
from perdure.model.topology import Share
from perdure.sdk.step_threads import Threads
from perdure.store.calling import PermanentAwsError
from perdure.store.patience import BRIEF, TO_THE_END, patience
from perdure.store.pool_queue import PoolQueue, Received

# Between looks at an empty queue. A look costs as much as 30 ms of the invocation.
_FIRST_PAUSE: Millis = 125
_LONGEST_PAUSE = SECOND


class Slots:
    """`handle` says whether a message succeeded. One that did not stays in the queue."""

    def __init__(
        self,
        engine: Engine,
        shares: Shares,
        threads: Threads,
        pool: str,
        handle: Callable[[Received, TimeSlice], bool],
    ) -> None:
        self._engine = engine
        self._shares = shares
        self._threads = threads
        self._pool = pool
        self._handle = handle
        self._queue = PoolQueue(engine.store, pool)
        self._failed: list[Received] = []
        declared = (each.timeout for each in engine.app.steps.values() if each.pool == pool)
        self._longest_timeout = max((each or DEFAULT_TIMEOUT for each in declared), default=0)

    def run(self, batch: list[Received], triggered_at: Millis) -> list[Received]:
        """Return once every slot is empty, with the messages of the trigger's batch that failed."""
        self._shares.triggered_at = triggered_at
        with patience(TO_THE_END):
            share = self._shares.of(self._pool)
        assert share is not None
        with self._threads:
            self._start(batch[: share.slots], share)
            self._send_back(batch[share.slots :])
            self._keep_filled(share)
        return [each for each in batch if each in self._failed]

    def _keep_filled(self, share: Share) -> None:
        pause = _FIRST_PAUSE
        while True:
            running = self._threads.running
            if self._refill(share, running):
                pause = _FIRST_PAUSE
            elif not running:
                return
            elif self._threads.wait(pause / SECOND, running):
                pause = _FIRST_PAUSE
            else:
                pause = min(2 * pause, _LONGEST_PAUSE)

    @patience(BRIEF)
    def _refill(self, share: Share, running: int) -> bool:
        """Whether any message came. With one slot, the next is left to the trigger."""
        if share.slots in (1, running):
            return False
        if not self._engine.has_time(self._longest_timeout + LEASE_GRACE):
            return False
        try:
            if self._shares.of(self._pool) != share:  # this invocation may now be one too many
                return False
            received = self._queue.receive(share.slots - running)
        except (Unavailable, PermanentAwsError) as error:
            self._warn("slots not refilled", error)
            return False
        self._start(received, share)
        return bool(received)

    def _start(self, batch: list[Received], share: Share) -> None:
        for message in batch:
            time_slice = TimeSlice(self._engine, self._shares, self._pool, share)
            self._threads.start(partial(self._work, message, time_slice))

    def _work(self, message: Received, time_slice: TimeSlice) -> None:
        has_succeeded = self._handle(message, time_slice)
        # A step with a longer timeout than any that is declared may have been given back for lack
        # of time, and must not be taken again and again.
        self._longest_timeout = max(self._longest_timeout, time_slice.longest_timeout)
        if has_succeeded:
            self._delete(message)
        else:
            self._failed.append(message)

    def _send_back(self, batch: list[Received]) -> None:
        """The trigger's batch is larger than the share for as long as the two are out of step."""
        readable: dict[Received, Message] = {}
        for message in batch:
            with contextlib.suppress(UnreadableMessage):
                readable[message] = messages.decode(message.body)
        self._failed += [message for message in batch if message not in readable]
        self._engine.send(readable.values())
        for message in readable:
            self._delete(message)

    @patience(BRIEF)
    def _delete(self, message: Received) -> None:
        """The trigger would delete its own only when the invocation ends, which can be minutes."""
        try:
            self._queue.delete(message)
        except (Unavailable, PermanentAwsError) as error:  # it comes again, and finds nothing to do
            self._warn("message not deleted", error)

    def _warn(self, what: str, error: Exception) -> None:
        self._engine.telemetry.log(logging.WARNING, what, pool=self._pool, reason=str(error))
