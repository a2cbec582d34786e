"""Keeps `unstable_args` from giving a call the step of a later one, once the items have shifted.

Such a call is a twin of its neighbours' steps too. So its own place is not enough, if the arguments
that are left out of the comparison point to a call that is still to come in the same scope.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import islice, takewhile

from perdure.model.records import Step
from perdure.replay.arguments import has_exact_args
from perdure.replay.commands import Call
from perdure.replay.reuse.foresight import Foresight, Source, source_of
from perdure.replay.reuse.kept import KeptSteps, is_paid, label_of, line_of
from perdure.replay.reuse.likeness import Parts, parts_of, votes

# Beyond the calls that can come before a step's own, for items that have fallen away.
_SPARE = 8


class LaterCalls:
    """One rehearsal serves for all the calls that it foresaw, so that a long map stays quick."""

    def __init__(self, kept: KeptSteps) -> None:
        self._kept = kept
        self._foreseen: dict[Source, deque[bytes]] = {}
        self._parsed: dict[bytes, Parts] = {}
        self._is_current = False

    def move_on(self, call: Call) -> None:
        """The code has made this call."""
        to_come = self._foreseen.get(source_of(call))
        self._is_current = bool(to_come)
        if to_come:
            self._parsed.pop(to_come.popleft(), None)

    def have_claim_to(self, step: Step, call: Call, foresee: Callable[[], Foresight]) -> bool:
        if not call.has_unstable_args or not is_paid(step) or has_exact_args(step, call):
            return False
        if not self._is_current:
            self._foreseen = {key: deque(args) for key, args in foresee().by_source.items()}
            self._is_current = True
        to_come = self._foreseen.get(source_of(call), ())
        alike = self._kept.labelled(label_of(step))
        if not to_come:
            return False
        earlier = sum(1 for _ in takewhile(step.number.__gt__, alike))
        rivals = islice(to_come, earlier + max(len(to_come) - len(alike), 0) + _SPARE)
        old, own = self._kept.parts(step), parts_of(call.args)
        counts = [each for args in rivals if (each := votes(old, own, self._parts(args))).later]
        if not counts or any(each.are_all_for_later for each in counts):
            return bool(counts)
        # The arguments point both ways, so it depends on whether a call is to go without a step.
        return len(to_come) >= sum(
            it.scope == step.scope and line_of(it) == line_of(step) for it in alike.values()
        )

    def _parts(self, args: bytes) -> Parts:
        if args not in self._parsed:
            self._parsed[args] = parts_of(args)
        return self._parsed[args]
