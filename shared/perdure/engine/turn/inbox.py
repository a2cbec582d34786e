"""A run's view of the events that nothing has consumed yet, oldest first."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeAlias

from perdure.model.keys import event_slot
from perdure.model.records import Step, Workflow
from perdure.model.side_records import BufferedEvent
from perdure.store.calling import StaleRead
from perdure.store.database import Database

Address: TypeAlias = tuple[str, str]


class Inbox:
    def __init__(self) -> None:
        self.seen = 0
        self.weight = 0
        self._events: dict[int, BufferedEvent] = {}
        self._by_address: dict[Address, dict[int, None]] = {}

    def sync(self, db: Database, workflow: Workflow, taken_since: int) -> None:
        """Read what is new. `taken_since` events are consumed, but not yet committed as such."""
        expected = workflow.events_sent - workflow.events_taken - taken_since
        if self.seen < workflow.events_sent and len(self._events) < expected:
            slots = (event_slot(self.seen), event_slot(workflow.events_sent - 1))
            for event in db.query(BufferedEvent, workflow.inbox, slots):
                self._events[event.number] = event
                self.weight += _weight(event)
                for address in _addresses(event):
                    self._by_address.setdefault(address, {})[event.number] = None
        self.seen = workflow.events_sent
        if len(self._events) != expected:
            raise StaleRead(f"The inbox of {workflow.id} does not have its {expected} events.")

    def oldest_for(self, addresses: Collection[Address]) -> tuple[BufferedEvent, Address] | None:
        few, many = sorted((self._by_address.keys(), addresses), key=len)
        firsts = [(next(iter(self._by_address[each])), each) for each in few if each in many]
        if not firsts:
            return None
        number, address = min(firsts)
        return self._events[number], address

    @property
    def unread(self) -> list[BufferedEvent]:
        return list(self._events.values())

    def holds(self, number: int) -> bool:
        return number in self._events

    def remove(self, number: int) -> None:
        if (event := self._events.pop(number, None)) is None:
            return
        self.weight -= _weight(event)
        for address in _addresses(event):
            del self._by_address[address][number]
            if not self._by_address[address]:
                del self._by_address[address]


def address_of(name: str, event_id: str | None) -> Address:
    """What a wait listens at. Ids sort first, so a wait by id wins over one by name."""
    return ("name", name) if event_id is None else ("id", event_id)


def identity_of(wait: Step) -> str:
    """It lasts through a resume. A restart uses a number again, but in another generation."""
    return f"{wait.run}.{wait.born}.{wait.number}"


def is_for(event: BufferedEvent, wait: Step) -> bool:
    """An answer is for the wait that it was given to, or a later wait for the same event id."""
    has_same_id = event.event_id is not None and event.event_id == wait.event_id
    return has_same_id or event.answers in (None, identity_of(wait))


def _addresses(event: BufferedEvent) -> set[Address]:
    return {address_of(event.name, None), address_of(event.name, event.event_id)}


def _weight(event: BufferedEvent) -> int:
    return 500 + sum(len(each or b"") for each in (event.value, event.error, event.start))
