"""What every part of the engine works with: the app, the store, the clock and the cache."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar

from perdure.engine.cache import Cache
from perdure.engine.pools import Pools
from perdure.errors import InvalidValue, Unavailable, WorkflowNotFound
from perdure.model import due_times
from perdure.model.clock import MINUTE, SECOND, Millis
from perdure.model.keys import INPUT_NUMBER
from perdure.model.messages import Delayed, Message
from perdure.model.policies import DEFAULT_POOL
from perdure.model.records import RunInput, Workflow
from perdure.model.telemetry import Telemetry
from perdure.model.writes import Update, Write
from perdure.sdk.app import App
from perdure.sdk.outline import Outline
from perdure.store.calling import Conflict, PayloadMissing, StaleRead, WriteConflict
from perdure.store.patience import BRIEF, patience
from perdure.store.root import Store

T = TypeVar("T")

# Long work stops this far from Lambda's deadline, and hands the rest to a message.
_RESERVE = 10 * SECOND
_LONGEST_CONTEST = 2 * MINUTE

RESTORE = "Perdure did not delete it: look for a lifecycle rule, and restore it if you can."


@dataclass
class Effects:
    """What goes with a change of a workflow's row: other writes, then messages, then logs."""

    writes: list[Write] = field(default_factory=list)
    messages: list[Message | Delayed] = field(default_factory=list)
    reports: list[Callable[[], None]] = field(default_factory=list)

    def add(self, writes: Iterable[Write], messages: Iterable[Message | Delayed] = ()) -> None:
        self.writes += writes
        self.messages += messages


class Engine:
    def __init__(self, app: App | Outline, store: Store, telemetry: Telemetry) -> None:
        self.outline = app  # for pools and steps' names, which need no import
        self.store = store
        self.telemetry = telemetry
        self.db = store.database
        self.payloads = store.payloads
        self.clock = store.caller.clock
        self.entropy = store.caller.entropy
        self.cache: Cache[Any] = Cache()
        self.pools = Pools(app, store)
        self.release_stamp = due_times.release_stamp(store.deployment.release)
        self.publish_failed_at: Millis = 0  # when a worker last could not publish its finish
        self._began: Millis = 0

    @property
    def app(self) -> App:
        return self.outline.load() if isinstance(self.outline, Outline) else self.outline

    def begin(self, remaining: Millis) -> None:
        """Start an invocation that has this long to live."""
        self._began = self.clock.now()
        self.store.caller.deadline = self._began + remaining
        self.store.caller.unanswered = 0
        self.payloads.unsettled.clear()

    def use_log_level(self, pool: str = DEFAULT_POOL) -> None:
        with patience(BRIEF), contextlib.suppress(Unavailable):  # no reason to turn work away
            self.telemetry.set_level(self.pools.log_level(pool))

    def has_time(self, needed: Millis = _RESERVE) -> bool:
        return self.clock.now() + needed <= self.store.caller.deadline

    def is_fresh(self) -> bool:
        """Whether the invocation has only just begun, so that no other would have more time."""
        return self.clock.now() < self._began + _RESERVE

    def token(self, bits: int = 64) -> str:
        """A random name."""
        return f"{self.entropy.getrandbits(bits):0{bits // 4}x}"

    def retry_on_conflict(self, what: str, act: Callable[[], T]) -> T:
        """Read, decide and write, over again for as long as another writer gets in the way."""
        tries, missing = self.store.caller.tries(_LONGEST_CONTEST), set()
        for _ in chain([0], tries):  # there is no pause before the second
            try:
                return act()
            except Conflict as error:
                conflict = error
            if isinstance(conflict, PayloadMissing):
                if str(conflict) in missing:  # the row still points to it, so this was no race
                    raise InvalidValue(f"{conflict} {RESTORE}") from conflict
                missing.add(str(conflict))
            self.telemetry.log(logging.DEBUG, "trying again", what=what, reason=str(conflict))
        raise Unavailable(f"Could not {what}, however often it was tried. {conflict}") from conflict

    def send(self, outgoing: Iterable[Message | Delayed]) -> None:
        for problem in self.store.queues.send(outgoing):
            self.telemetry.log(logging.WARNING, "message not sent", reason=problem)

    def workflow(self, id: str, birth: str | None = None) -> Workflow:
        """The workflow that a user means by this id. With `birth`, no later one will do."""
        workflow = self.db.get(Workflow, id)
        if workflow is None or not workflow.visible:
            raise WorkflowNotFound(f"No workflow has the id {id!r}.")
        if birth not in (None, workflow.birth):
            raise WorkflowNotFound(f"The run that matched is gone, and another has the id {id!r}.")
        return workflow

    def run_input(self, workflow: Workflow) -> RunInput:
        """The input of the row's run. If it has gone, so has that run: read the row again."""
        if (run_input := self.db.get(RunInput, workflow.run, INPUT_NUMBER)) is None:
            raise StaleRead(f"The journal of {workflow.id} has no input row.")
        return run_input

    def change(self, update: Update, *extra: Write, stale_after: Millis | None = None) -> None:
        """Update a workflow's row along with other writes, or raise `WriteConflict`.

        The row gets a random `writer`, which tells whether a try that got no answer was written.
        """
        writer = self.token(48)
        signed = update._replace(set={**update.set, "writer": writer})
        try:
            self.db.write(signed, *extra, stale_after=stale_after)
        except WriteConflict as conflict:
            current = self.db.get(Workflow, update.row.id) if conflict.uncertain else None
            if current is None or current.writer != writer:
                raise

    def follow_up(self, effects: Effects) -> None:
        """Call this once the writes have been committed."""
        # Save before sending: the sweeper can resend a lost message, but cannot invent a lost row.
        self.send(effects.messages)
        for report in effects.reports:
            report()
