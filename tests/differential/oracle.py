"""The contract for resume, as checks on what the services saw and what the workflow noted.

Only an operator's answer excuses anything, and only for the step that it names.
"""

from tests.differential.world import CLOSING_STEPS, ITEM_STEPS, is_unique


class Violation(Exception):
    """`rule` is the same for all violations of a kind, so that they can be counted."""

    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


class Oracle:
    def __init__(self, world):
        self.world = world
        self.kept = set()  # receipts and events that the operator said stand
        self.forgotten = set()  # and those that the operator said to forget
        self.text_may_differ = False  # the operator has declared the edited argument unstable
        self._labels = {}  # who first got each receipt, event and id
        self._values = {}  # what each label last got
        self._users = {}  # the item that each of them was first spent on
        self._standing = {}  # by purpose, the latest effect
        self._checked = 0

    def check_calls(self):
        """Call this before each answer, so that an answer excuses nothing that came before it."""
        for call in self.world.calls[self._checked :]:
            if call.item is not None:
                self._check_arguments(call)
                self._check_effect(call)
        self._checked = len(self.world.calls)
        paid = sum(purpose[0] == "pay" for purpose in self._standing)
        approved = sum(event.startswith("yes") for event in self.world.events)
        if paid > approved:
            raise Violation("another's event", f"{paid} payments on {approved} approvals")

    def _check_arguments(self, call):
        for word in filter(is_unique, call.words):
            owner = self._labels.get(word, "").partition(" ")[0]
            user = self._users.setdefault(word, owner or call.item)
            if user != call.item:
                raise Violation(f"another's {_noun(word)}", f"{call} took {user}'s {word}")

    def _check_effect(self, call):
        if call.receipt is None:
            return
        earlier = self._standing.get(call.purpose)
        if earlier and earlier.receipt not in self.forgotten:
            raise Violation("paid twice", f"{earlier}, then {call}")
        refund = self._standing.get(("refund", call.item))
        if refund and refund.receipt not in self.forgotten:
            raise Violation("went on after a refund", f"{refund}, then {call}")
        self._standing[call.purpose] = call

    def check_notes(self, got):
        """Call this whenever the run has failed or completed, with what it had noted."""
        self.check_calls()
        for label, value in got.items():
            is_id = label.endswith(" id")
            # An id that no service has seen is still anybody's.
            if not is_unique(value) or (is_id and value not in self._users):
                continue
            if (owner := self._labels.setdefault(value, label)) != label:
                raise Violation(f"another's {_noun(value)}", f"{label} got {owner}'s {value}")
            if is_id:
                continue
            if value in self.forgotten:
                raise Violation("ignored rerun", f"{label} still has {value}")
            effect = self.world.effects.get(value)
            if effect and effect.item not in (None, label.partition(" ")[0]):
                raise Violation("another's result", f"{label} got that of {effect}")
            before, self._values[label] = self._values.get(label, value), value
            if before != value and before not in self.forgotten and not self._is_kept_aside(before):
                rule = "paid twice" if effect else "lost an event"
                raise Violation(rule, f"{label} got {before}, then {value}")

    def _is_kept_aside(self, receipt):
        """A kept alert stands, and a later failure may send another."""
        return receipt in self.kept and receipt.startswith("alert")

    def check_end(self, got, expected, reference):
        """Compare a completed run with what plain asyncio noted, and did to its own world."""
        self.check_notes(got)
        if differing := sorted(got.keys() ^ expected.keys()):
            raise Violation("wrong result", f"only one of the two runs has {differing}")
        # A fresh value of the reference stands for the one that the same label got here.
        fresh = {value: got[label] for label, value in expected.items() if is_unique(value)}
        if len(set(fresh.values())) < len(fresh):
            raise Violation("another's id", f"two labels share a value in {got}")
        for label, value in expected.items():
            if value in reference.effects:
                memo = f"{label} memo"
                own = {expected[memo]: got[memo]} if memo in got else {}
                self._compare(label, got[label], reference.effects[value], fresh | own)
        for value in (*self.world.effects, *self.world.events):
            if value not in (*got.values(), *self.kept, *self.forgotten):
                effect = self.world.effects.get(value)
                rule = "an effect too many, unasked" if effect else "lost an event"
                raise Violation(rule, effect or value)
        self._check_order(got)

    def _compare(self, label, receipt, model, fresh):
        effect = self.world.effects.get(receipt)
        if effect is None or effect.purpose != model.purpose:
            raise Violation("another's result", f"{label} got {effect or receipt}, for {model}")
        words = effect.words
        if self.text_may_differ:
            words = tuple("new-text" if word == "old-text" else word for word in words)
        wanted = tuple(fresh.get(word, word) for word in model.words)
        if words != wanted and receipt not in self.kept:
            raise Violation("kept with other arguments", f"{effect}, for {', '.join(wanted)}")

    def _check_order(self, got):
        closing = None
        for effect in self.world.effects.values():
            if effect.function in CLOSING_STEPS and effect.receipt in got.values():
                closing = effect
            elif closing and effect.function in ITEM_STEPS:
                raise Violation("stale index", f"{closing} was not run again after {effect}")


def _noun(word):
    if word.startswith(("yes#", "no#")):
        return "event"
    return "result" if "#" in word else "id"
