"""Runs what the triggers deliver, within their limits, until nothing more is due."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

from perdure.local.functions import Functions, InvocationFailed
from perdure.local.triggers import Event, Trigger, Triggers
from perdure.model.clock import SECOND, Clock, Millis
from perdure.sdk import step_loop

# Real seconds between looks at the queues while workers run, since they send as they go.
_POLL = 0.002


@dataclass(eq=False)
class _Delivery:
    trigger: Trigger
    event: Event
    deadline: Millis
    owner: object
    # How many calls to the runtime its step is inside. Waiting for it then would never end.
    stalls: int = 0
    holds_slot: bool = True


_current: ContextVar[_Delivery | None] = ContextVar("perdure_delivery", default=None)


class Dispatcher:
    """With one worker, handlers run in the thread that calls `drain`, in a repeatable order."""

    def __init__(
        self, triggers: Triggers, functions: Functions, clock: Clock, workers: int
    ) -> None:
        self._triggers = triggers
        self._functions = functions
        self._clock = clock
        self._workers = workers
        self._deliveries: list[_Delivery] = []
        self.changed = threading.Condition()

    @contextmanager
    def entered(self) -> Iterator[bool]:
        """Around any driving of the runtime. Yields whether a handler is what drives it."""
        delivery = _current.get()
        with self.changed:
            if delivery:
                delivery.stalls += 1
                self.changed.notify_all()
        try:
            with step_loop.set_aside():
                yield delivery is not None
        finally:
            with self.changed:
                if delivery:
                    delivery.stalls -= 1

    def next_at(self) -> Millis | None:
        """When a message is next due, or Lambda gives up on an invocation that holds a slot."""
        with self.changed:
            times = [each.deadline for each in self._deliveries if each.holds_slot]
            at = self._triggers.next_at()
            return min(times if at is None else [*times, at], default=None)

    def busy(self) -> bool:
        with self.changed:
            return any(not delivery.stalls for delivery in self._deliveries)

    def drain(self, wait_for_others: bool = False) -> None:
        """`wait_for_others` also waits for what other threads are running, unless it is stalled."""
        owner = object()
        crashes: list[BaseException] = []

        def work(delivery: _Delivery) -> None:
            try:
                self._run(delivery)
            except BaseException as error:
                crashes.append(error)

        with ThreadPoolExecutor(self._workers, "perdure-worker") as threads:
            while not crashes and (delivery := self._next(owner, wait_for_others)):
                if self._workers == 1:
                    self._run(delivery)
                else:
                    threads.submit(work, delivery)
        if crashes:
            raise crashes[0]

    def start_due(self) -> None:
        """Start what is due, and wait for none of it. A stuck step cannot keep the process alive.

        Each function has its own `workers`, so that slow steps hold up no timer and no cancel.
        """
        with self.changed:
            while True:
                running = Counter(each.trigger.queue.function for each in self._deliveries)
                full = [function for function in running if running[function] >= self._workers]
                if (delivery := self._take(self, full)) is None:
                    return
                threading.Thread(target=self._run, args=[delivery], daemon=True).start()

    def _next(self, owner: object, wait_for_others: bool) -> _Delivery | None:
        with self.changed:
            while True:
                own = sum(delivery.owner is owner for delivery in self._deliveries)
                if own < self._workers and (delivery := self._take(owner)):
                    return delivery
                if not own and not (wait_for_others and self.busy()):
                    return None
                self.changed.wait(_POLL)

    def _take(self, owner: object, full: Container[str] = ()) -> _Delivery | None:
        now = self._clock.now()
        for delivery in self._deliveries:
            if delivery.deadline <= now:
                self._release(delivery)
        if (batch := self._triggers.receive(now, full)) is None:
            return None
        trigger, event = batch
        trigger.running += 1
        deadline = now + self._functions.timeouts[trigger.queue.function] * SECOND
        self._deliveries.append(_Delivery(trigger, event, deadline, owner))
        return self._deliveries[-1]

    def _run(self, delivery: _Delivery) -> None:
        trigger = delivery.trigger
        try:
            with suppress(InvocationFailed):
                response = self._functions.invoke(
                    trigger.queue.function, delivery.event, lambda: _current.set(delivery)
                )
                # Lambda would have stopped it at the deadline, and heard no response.
                if self._clock.now() < delivery.deadline:
                    trigger.acknowledge(delivery.event, response)
        finally:
            with self.changed:
                self._release(delivery)
                self._deliveries.remove(delivery)
                self.changed.notify_all()

    def _release(self, delivery: _Delivery) -> None:
        delivery.trigger.running -= delivery.holds_slot
        delivery.holds_slot = False
