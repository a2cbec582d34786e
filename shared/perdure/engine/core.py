"""What every part of the engine works with: the app, the store, the clock and the cache."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from perdure.engine.cache import Cache
from perdure.engine.pools import Pools
from perdure.errors import Unavailable, WorkflowNotFound
from perdure.model.clock import SECOND, Millis
from perdure.model.messages import Delayed, Message
from perdure.model.policies import DEFAULT_POOL
from perdure.model.records import Workflow
from perdure.model.telemetry import Telemetry
from perdure.model.writes import Fields, Update, Write
from perdure.sdk.app import App
from perdure.store.calling import StaleRead, WriteConflict
from perdure.store.root import Store

T = TypeVar("T")

# Long work stops this far from Lambda's deadline, and hands the rest to a message.
_RESERVE = 10 * SECOND
_TRIES = 25


class Engine:
    def __init__(self, app: App, store: Store, telemetry: Telemetry) -> None:
        self.app = app
        self.store = store
        self.telemetry = telemetry
        self.db = store.database
        self.payloads = store.payloads
        self.clock = store.caller.clock
        self.entropy = store.caller.entropy
        self.cache = Cache()
        self.pools = Pools(app, store)
        self._deadline: Millis = 0

    def begin(self, remaining: Millis) -> None:
        """Start an invocation that has this long to live."""
        self._deadline = self.clock.now() + remaining
        self.store.caller.unanswered = 0
        self.payloads.unsettled.clear()

    def use_log_level(self, pool: str = DEFAULT_POOL) -> None:
        with contextlib.suppress(Unavailable):  # the level is no reason to turn work away
            self.telemetry.set_level(self.pools.log_level(pool))

    def has_time(self, needed: Millis = _RESERVE) -> bool:
        return self.clock.now() + needed <= self._deadline

    def token(self, bits: int = 64) -> str:
        return f"{self.entropy.getrandbits(bits):0{bits // 4}x}"

    def retry_on_conflict(self, what: str, act: Callable[[], T]) -> T:
        """Read, decide and write, over again for as long as another writer gets in the way."""
        for attempt in range(_TRIES):
            self.store.caller.pause(max(attempt - 1, 0))
            try:
                return act()
            except (WriteConflict, StaleRead) as error:
                reason = str(error)
            self.telemetry.log(logging.DEBUG, "trying again", what=what, reason=reason)
        raise Unavailable(f"Could not {what}, since others kept changing it. {reason}")

    def send(self, outgoing: Iterable[Message | Delayed]) -> None:
        for problem in self.store.queues.send(outgoing):
            self.telemetry.log(logging.WARNING, "message not sent", reason=problem)

    def workflow(self, id: str) -> Workflow:
        """The workflow that a user means by this id."""
        workflow = self.db.get(Workflow, id)
        if workflow is None or not workflow.visible:
            raise WorkflowNotFound(f"No workflow has the id {id!r}.")
        return workflow

    def change(self, workflow: Workflow, changes: Fields, expect: Fields, *extra: Write) -> None:
        """Update the workflow's row along with other writes, or raise `WriteConflict`."""
        writer = self.token(48)
        try:
            self.db.write(Update(workflow, {**changes, "writer": writer}, expect=expect), *extra)
        except WriteConflict as refusal:
            current = self.db.get(Workflow, workflow.id) if refusal.uncertain else None
            if current is None or current.writer != writer:
                raise


def generation_fence(workflow: Workflow) -> dict[str, Any]:
    """Holds until the workflow is canceled, rewound, continued as new or deleted."""
    return {"run": workflow.run, "generation": workflow.generation}


def turn_fence(workflow: Workflow) -> dict[str, Any]:
    """Holds only until the next turn commits, too."""
    return {**generation_fence(workflow), "turn": workflow.turn}
