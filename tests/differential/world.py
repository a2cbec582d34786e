"""The services that a program's steps call. Each effect costs money, and gets a unique receipt."""

import re
from dataclasses import dataclass

from tests.differential.programs import FUNCTIONS

ITEM_STEPS = (*FUNCTIONS, "pay")
ANONYMOUS_STEPS = ("next_number", "log")
CLOSING_STEPS = ("rebuild_index", "summary")
STEPS = (*ITEM_STEPS, *ANONYMOUS_STEPS, *CLOSING_STEPS, "refund", "alert", "unreachable")


@dataclass(frozen=True)
class Call:
    function: str
    words: tuple[str, ...]  # its arguments
    receipt: str | None  # None if it failed

    @property
    def item(self):
        return self.words[0] if self.function in (*ITEM_STEPS, "refund") else None

    @property
    def purpose(self):
        """What it is for: the function and the arguments, but for memos, receipts and ids."""
        return (self.function, *(word for word in self.words if word.isalnum()))

    def __str__(self):
        return f"{self.function}({', '.join(self.words)}) -> {self.receipt or 'fails'}"


def is_unique(word):
    """Whether it is a receipt, an event or a random id, and so belongs to one item."""
    return bool(re.fullmatch(r"\w+#\d+|random-\d+|[-0-9a-f]{36}", word))


class World:
    def __init__(self, story, can_fail=(*ITEM_STEPS, *ANONYMOUS_STEPS)):
        self.story = story
        self.calls = []
        self.effects = {}  # by receipt, oldest first
        self.events = []
        self.got = {}  # what the workflow had noted when it last failed
        self.unreachable = set()  # the arguments of each call that needed a fallback
        self._can_fail = can_fail
        self._countdowns = []

    def names(self):
        """The globals that a program expects."""
        return {"failed_with": self._failed_with, **{name: self._step(name) for name in STEPS}}

    def fail(self, *countdowns):
        """Replace the outage. For each number, a call fails after that many others."""
        self._countdowns = list(countdowns)

    def event(self, approves):
        self.events.append(f"{'yes' if approves else 'no'}#{len(self.events)}")
        return self.events[-1]

    def _failed_with(self, got):
        self.got = got

    def _step(self, name):
        def step(first: str = "", second: str = "", third: str = "") -> str:
            return self._call(name, tuple(f"{first} {second} {third}".split()))

        step.__name__ = step.__qualname__ = name
        return step

    def _call(self, function, words):
        if function == "unreachable":
            self.unreachable.add(words)
            raise LookupError("This service is down for good.")
        fails = any(word.endswith("@typo") for word in words)
        if function in self._can_fail:
            fails |= 0 in self._countdowns
            self._countdowns = [left - 1 for left in self._countdowns]
        call = Call(function, words, None if fails else f"{function}#{len(self.calls)}")
        self.calls.append(call)
        self.story.append(f"    {call}")
        if fails:
            raise ConnectionError(f"{function} is down")
        self.effects[call.receipt] = call
        return call.receipt
