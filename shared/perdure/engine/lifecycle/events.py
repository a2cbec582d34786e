"""Sends events. Each takes its number from the workflow row, in the transaction that wakes it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from perdure.engine.core import Engine
from perdure.errors import EventClosed, EventNotFound, Unavailable, WorkflowNotRunning
from perdure.model import workflow_states
from perdure.model.clock import Millis
from perdure.model.keys import DEDUP_PREFIX, TOKEN_PREFIX, event_slot
from perdure.model.messages import Wake
from perdure.model.records import FINISHED, State, Step, StepKind, Workflow
from perdure.model.side_records import BufferedEvent, DedupKey, EventToken
from perdure.model.workflow_states import inbox_fence
from perdure.model.writes import Check, Create, Update, Write
from perdure.store.calling import WriteConflict


class Sending(NamedTuple):
    """An event on its way: to a workflow and a name, or to an event id. Values are encoded."""

    workflow_id: str | None = None
    name: str | None = None
    event_id: str | None = None
    value: bytes | None = None
    error: bytes | None = None
    key: str | None = None
    even_if_failed: bool = False
    start: bytes | None = None  # from `send_or_start`
    answers: str | None = None  # from `send_event(wait=)`


def new_token(engine: Engine, workflow: Workflow, name: str) -> tuple[str, EventToken]:
    """The id holds the inbox's key, so the id alone finds the row, and a purge finds it too."""
    event_id = f"{workflow.inbox}-{engine.token(128)}"
    return event_id, token_for(event_id, workflow, name)


def token_for(event_id: str, workflow: Workflow, name: str) -> EventToken:
    slot = TOKEN_PREFIX + event_id.partition("-")[2]
    return EventToken(workflow.inbox, slot, workflow.id, name, series=workflow.series)


def is_for(token: EventToken, workflow: Workflow) -> bool:
    """An event id is void for any other run, even one that has taken over the workflow's id."""
    return (token.inbox, token.series) == (workflow.inbox, workflow.series)


def find_token(
    engine: Engine, event_id: str, unwritten: Iterable[object] = ()
) -> EventToken | None:
    inbox, _, secret = event_id.partition("-")
    key = (inbox, TOKEN_PREFIX + secret)
    for token in unwritten:
        if isinstance(token, EventToken) and token[:2] == key:
            return token
    return engine.db.get(EventToken, *key) if inbox else None


def create_event(engine: Engine, id: str, name: str) -> str:
    def attempt() -> str:
        workflow = _accepting(engine.workflow(id))
        event_id, token = new_token(engine, workflow, name)
        engine.db.write(Check(workflow, inbox_fence(workflow)), Create(token))
        return event_id

    return engine.retry_on_conflict(f"create an event for workflow {id}", attempt)


def send(engine: Engine, sending: Sending) -> None:
    def attempt() -> None:
        batch = EventBatch(engine)
        if (event := batch.add(sending)) is not None:
            write(engine, batch, event, sending)

    engine.retry_on_conflict("send the event", attempt)


def write(
    engine: Engine, batch: EventBatch, event: BufferedEvent, sending: Sending, *extra: Write
) -> None:
    """Store a batch of one event, along with other writes, or raise `WriteConflict`."""
    try:
        engine.db.write(*batch.writes(), *extra)
    except WriteConflict as conflict:
        if not (conflict.uncertain and _was_written(engine, event, sending)):
            raise
    engine.send(batch.messages())


def has_used_key(engine: Engine, workflow: Workflow, key: str | None) -> bool:
    return key is not None and bool(engine.db.get(DedupKey, workflow.inbox, DEDUP_PREFIX + key))


class EventBatch:
    """The events of one transaction. Several may go to one workflow, or to one that it creates."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._targets: dict[str, Workflow] = {}
        self._counts: dict[str, int] = {}
        self._starts: dict[str, int] = {}
        self._uncreated: set[str] = set()
        self._writes: list[Write] = []
        self._used: set[tuple[str, str]] = set()

    def expect_stored(self, workflow: Workflow) -> None:
        """Use this row, which the caller has just read."""
        self._targets[workflow.id] = workflow

    def expect_creation(self, workflow: Workflow) -> None:
        self._targets[workflow.id] = workflow
        self._uncreated.add(workflow.id)

    def created(self, workflow: Workflow) -> Workflow:
        """The row to create for a workflow given to `expect_creation`."""
        counted: Workflow = Update(workflow, add=self._additions(workflow.id)).after
        return counted

    def add(self, sending: Sending) -> BufferedEvent | None:
        """None if the event's key has been used before."""
        engine, event_id = self._engine, sending.event_id
        token = None if event_id is None else find_token(engine, event_id)
        id, name = sending.workflow_id, sending.name
        if token is not None and name not in (None, token.name):
            raise EventNotFound(f"Event {event_id!r} is named {token.name!r}, not {name!r}.")
        if token is not None and id in (None, token.workflow_id):
            id, name = token.workflow_id, token.name
        elif event_id is not None or id is None or name is None:
            raise EventNotFound(f"No event has the id {event_id!r}.")
        workflow = self._targets.get(id) or engine.workflow(id)
        if token is not None and not is_for(token, workflow):
            raise EventNotFound(f"No event has the id {event_id!r}.")
        dedup_key = (
            None if sending.key is None else DedupKey(workflow.inbox, DEDUP_PREFIX + sending.key)
        )
        if dedup_key is not None and (
            dedup_key in self._used or has_used_key(engine, workflow, sending.key)
        ):
            return None
        if token is None:
            _check_not_by_id(engine, workflow, name)
        if token is not None and (token.number is not None or token[:2] in self._used):
            raise EventClosed(f"Event {event_id!r} has been sent already.")
        is_kept = sending.even_if_failed and workflow.state == State.FAILED
        way_out = " With even_if_failed (--even-if-failed), it keeps the event for its resume."
        self._targets[id] = workflow if is_kept else _accepting(workflow, way_out)
        number = workflow.events_sent + self._counts.get(id, 0)
        value, error, start = (
            None if data is None else engine.payloads.pack(data, workflow.inbox, id)
            for data in (sending.value, sending.error, sending.start)
        )
        key, now = (workflow.inbox, event_slot(number)), engine.clock.now()
        event = BufferedEvent(*key, number, name, now, engine.token(48), value, error, event_id)
        event = event._replace(series=workflow.series, start=start, answers=sending.answers)
        self._counts[id] = self._counts.get(id, 0) + 1
        self._starts[id] = self._starts.get(id, 0) + (start is not None)
        self._writes.append(Create(event))
        if dedup_key is not None:
            self._used.add(dedup_key)
            self._writes.append(Create(dedup_key))
        if token is not None:
            self._used.add(token[:2])
            self._writes.append(Update(token, {"number": number}, expect={"number": None}))
        return event

    def writes(self) -> list[Write]:
        now = self._engine.clock.now()
        counts = [_count(each, self._additions(each.id), now) for each in self._stored()]
        return [*counts, *self._writes]

    def messages(self) -> list[Wake]:
        return [Wake(each.id) for each in self._stored() if each.state != State.FAILED]

    def _additions(self, id: str) -> dict[str, int]:
        counts = {"events_sent": self._counts.get(id), "starts_sent": self._starts.get(id)}
        return {name: count for name, count in counts.items() if count}

    def _stored(self) -> list[Workflow]:
        return [self._targets[id] for id in self._counts if id not in self._uncreated]


def _count(workflow: Workflow, counts: dict[str, int], now: Millis) -> Update:
    """A failed workflow is not woken: it is due only when its retention runs out.

    If a resume or a cleanup comes first, the state has changed, and the sender reads it again.
    """
    if workflow.state != State.FAILED:
        return workflow_states.receive_events(workflow, counts, now)
    expect = {**inbox_fence(workflow), "state": State.FAILED, "events_sent": workflow.events_sent}
    return Update(workflow, add=counts, expect=expect)


def _accepting(workflow: Workflow, if_failed: str = "") -> Workflow:
    if workflow.state in FINISHED:
        raise WorkflowNotRunning(
            f"Workflow {workflow.id!r} takes no more events: its state is {workflow.state}."
            + (if_failed if workflow.state == State.FAILED else "")
        )
    return workflow


def _check_not_by_id(engine: Engine, workflow: Workflow, name: str) -> None:
    """Refuse a send by name if every open wait of that name listens for an event id."""
    slots, unsent = (TOKEN_PREFIX, f"{TOKEN_PREFIX}~"), {"name": name, "number": None}
    if workflow.finished_at is not None or workflow.oldest_open >= workflow.steps:
        return
    if workflow.waits_by_name:
        return
    if not any(engine.db.query(EventToken, workflow.inbox, slots, where=unsent)):
        return
    numbers = (workflow.oldest_open, workflow.steps - 1)
    named = {"kind": StepKind.EVENT, "name": name, "withdrawn": None}
    steps = engine.db.query(Step, workflow.run, numbers, where=named)
    waits = [step for step in steps if not step.finished]
    if waits and all(wait.event_id for wait in waits):
        raise EventNotFound(
            f"Workflow {workflow.id!r} waits for {name!r} by its event id, at step "
            f"{waits[0].number}, so a send by name would not reach it. Give the event_id, which "
            "its status shows."
        )


def _was_written(engine: Engine, event: BufferedEvent, sending: Sending) -> bool:
    """After a write that got no answer, and a repeat that was refused."""
    stored = engine.db.get(BufferedEvent, event.inbox, event.slot)
    if stored is not None:
        return stored.writer == event.writer
    if sending.key is not None:
        return False  # its DedupKey will tell
    raise Unavailable(
        "DynamoDB did not say whether the event was stored. Give the event a key to make it safe "
        "to send again."
    )
