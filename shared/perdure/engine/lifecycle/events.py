"""Sends events. Each takes its number from the workflow row, in the transaction that wakes it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from perdure.engine.core import Engine
from perdure.errors import EventClosed, EventNotFound, Unavailable, WorkflowNotRunning
from perdure.model.keys import DEDUP_PREFIX, TOKEN_PREFIX, event_slot
from perdure.model.messages import Wake
from perdure.model.records import FINISHED, Letter, Receipt, State, Ticket, Workflow
from perdure.store.calling import Refused
from perdure.store.writes import Check, Create, Update, Write

_UNFINISHED = frozenset(State) - FINISHED


class Sending(NamedTuple):
    """An event on its way: to a workflow and a name, or to an event id. Values are encoded."""

    workflow_id: str | None = None
    name: str | None = None
    event_id: str | None = None
    value: bytes | None = None
    error: bytes | None = None
    key: str | None = None


def new_ticket(engine: Engine, workflow: Workflow, name: str) -> tuple[str, Ticket]:
    """The id holds the inbox's key, so the id alone finds the row, and a purge finds it too."""
    event_id = f"{workflow.inbox}-{engine.token(128)}"
    return event_id, ticket_for(event_id, workflow, name)


def ticket_for(event_id: str, workflow: Workflow, name: str) -> Ticket:
    return Ticket(workflow.inbox, TOKEN_PREFIX + event_id.partition("-")[2], workflow.id, name)


def find_ticket(engine: Engine, event_id: str, unwritten: Iterable[object] = ()) -> Ticket | None:
    inbox, _, secret = event_id.partition("-")
    key = (inbox, TOKEN_PREFIX + secret)
    for ticket in unwritten:
        if isinstance(ticket, Ticket) and ticket[:2] == key:
            return ticket
    return engine.db.get(Ticket, *key) if inbox else None


def create_event(engine: Engine, id: str, name: str) -> str:
    def attempt() -> str:
        workflow = _accepting(engine.workflow(id))
        event_id, ticket = new_ticket(engine, workflow, name)
        engine.db.write(Check(workflow, _still_accepting(workflow)), Create(ticket))
        return event_id

    return engine.persist(f"create an event for workflow {id}", attempt)


def send(engine: Engine, sending: Sending) -> None:
    def attempt() -> None:
        outbox = Outbox(engine)
        if (letter := outbox.add(sending)) is None:
            return
        try:
            engine.db.write(*outbox.writes())
        except Refused as refusal:
            if not (refusal.uncertain and _was_written(engine, letter, sending)):
                raise
        engine.send(outbox.messages())

    engine.persist("send the event", attempt)


class Outbox:
    """The events of one transaction. Several may go to one workflow, or to one that it creates."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._targets: dict[str, Workflow] = {}
        self._counts: dict[str, int] = {}
        self._unborn: set[str] = set()
        self._writes: list[Write] = []
        self._used: set[tuple[str, str]] = set()

    def expect_birth(self, workflow: Workflow) -> None:
        self._targets[workflow.id] = workflow
        self._unborn.add(workflow.id)

    def born(self, workflow: Workflow) -> Workflow:
        """The row to create for a workflow given to `expect_birth`."""
        return workflow._replace(events_sent=self._counts.get(workflow.id, 0))

    def add(self, sending: Sending) -> Letter | None:
        """None if the event's key has been used before."""
        engine, event_id = self._engine, sending.event_id
        ticket = None if event_id is None else find_ticket(engine, event_id)
        id, name = sending.workflow_id, sending.name
        if ticket is not None and name not in (None, ticket.name):
            raise EventNotFound(f"Event {event_id!r} is named {ticket.name!r}, not {name!r}.")
        if ticket is not None and id in (None, ticket.workflow_id):
            id, name = ticket.workflow_id, ticket.name
        elif event_id is not None or id is None or name is None:
            raise EventNotFound(f"No event has the id {event_id!r}.")
        workflow = self._targets.get(id) or engine.workflow(id)
        if ticket is not None and ticket.inbox != workflow.inbox:
            raise EventNotFound(f"No event has the id {event_id!r}.")
        receipt = (
            None if sending.key is None else Receipt(workflow.inbox, DEDUP_PREFIX + sending.key)
        )
        if receipt is not None and (receipt in self._used or engine.db.get(Receipt, *receipt)):
            return None
        if ticket is not None and (ticket.number is not None or ticket[:2] in self._used):
            raise EventClosed(f"Event {event_id!r} has been sent already.")
        self._targets[id] = _accepting(workflow)
        number = workflow.events_sent + self._counts.get(id, 0)
        value, error = (
            None if data is None else engine.payloads.pack(data, workflow.inbox, id)
            for data in (sending.value, sending.error)
        )
        key, now = (workflow.inbox, event_slot(number)), engine.clock.now()
        letter = Letter(*key, number, name, now, engine.token(48), value, error, event_id)
        self._counts[id] = self._counts.get(id, 0) + 1
        self._writes.append(Create(letter))
        if receipt is not None:
            self._used.add(receipt)
            self._writes.append(Create(receipt))
        if ticket is not None:
            self._used.add(ticket[:2])
            self._writes.append(Update(ticket, {"number": number}, expect={"number": None}))
        return letter

    def writes(self) -> list[Write]:
        wakes: list[Write] = [
            Update(
                workflow,
                {"due_at": self._engine.clock.now()},
                add={"events_sent": self._counts[workflow.id], "wakes": 1},
                expect={**_still_accepting(workflow), "events_sent": workflow.events_sent},
            )
            for workflow in self._woken()
        ]
        return wakes + self._writes

    def messages(self) -> list[Wake]:
        return [Wake(workflow.id) for workflow in self._woken()]

    def _woken(self) -> list[Workflow]:
        return [self._targets[id] for id in self._counts if id not in self._unborn]


def _accepting(workflow: Workflow) -> Workflow:
    if workflow.state in FINISHED:
        raise WorkflowNotRunning(
            f"Workflow {workflow.id!r} takes no more events: its state is {workflow.state}."
        )
    return workflow


def _still_accepting(workflow: Workflow) -> dict[str, object]:
    return {"inbox": workflow.inbox, "state": _UNFINISHED}


def _was_written(engine: Engine, letter: Letter, sending: Sending) -> bool:
    """After a write that got no answer, and a repeat that was refused."""
    stored = engine.db.get(Letter, letter.inbox, letter.slot)
    if stored is not None:
        return stored.writer == letter.writer
    if sending.key is not None:
        return False  # its receipt will tell
    raise Unavailable(
        "DynamoDB did not say whether the event was stored. Give send_event a key to make it safe "
        "to send again."
    )
