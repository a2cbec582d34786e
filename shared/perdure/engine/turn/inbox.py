"""A run's view of the events that nothing has consumed yet, oldest first."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from perdure.model.keys import event_slot
from perdure.model.records import Letter, Workflow
from perdure.store.calling import Torn
from perdure.store.database import Database

Address: TypeAlias = tuple[str, str]


class Inbox:
    def __init__(self) -> None:
        self.seen = 0
        self.weight = 0
        self._letters: dict[int, Letter] = {}
        self._by_address: dict[Address, dict[int, None]] = {}

    def sync(self, db: Database, workflow: Workflow, taken_since: int) -> None:
        """Read what is new. `taken_since` letters are consumed, but not yet committed as such."""
        expected = workflow.events_sent - workflow.events_taken - taken_since
        if self.seen < workflow.events_sent and len(self._letters) < expected:
            slots = (event_slot(self.seen), event_slot(workflow.events_sent - 1))
            for letter in db.query(Letter, workflow.inbox, slots):
                self._letters[letter.number] = letter
                self.weight += _weight(letter)
                for address in _addresses(letter):
                    self._by_address.setdefault(address, {})[letter.number] = None
        self.seen = workflow.events_sent
        if len(self._letters) != expected:
            raise Torn(f"The inbox of {workflow.id} does not have its {expected} events.")

    def oldest_for(self, addresses: Mapping[Address, object]) -> tuple[Letter, Address] | None:
        few, many = sorted((self._by_address, addresses), key=len)
        firsts = [(next(iter(self._by_address[each])), each) for each in few if each in many]
        if not firsts:
            return None
        number, address = min(firsts)
        return self._letters[number], address

    def holds(self, number: int) -> bool:
        return number in self._letters

    def remove(self, number: int) -> None:
        if (letter := self._letters.pop(number, None)) is None:
            return
        self.weight -= _weight(letter)
        for address in _addresses(letter):
            del self._by_address[address][number]
            if not self._by_address[address]:
                del self._by_address[address]


def address_of(name: str, event_id: str | None) -> Address:
    """What a wait listens at. Ids sort first, so a wait by id wins over one by name."""
    return ("name", name) if event_id is None else ("id", event_id)


def _addresses(letter: Letter) -> set[Address]:
    return {address_of(letter.name, None), address_of(letter.name, letter.event_id)}


def _weight(letter: Letter) -> int:
    return 500 + len(letter.value or b"") + len(letter.error or b"")
