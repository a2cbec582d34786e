"""The stored steps of a run, as the code's calls come to them. No call gets another call's row."""

from __future__ import annotations

from collections.abc import Collection

from perdure.model import references
from perdure.model.records import Evidence, Step, StepState
from perdure.replay.arguments import Arguments
from perdure.replay.commands import Call
from perdure.replay.recent import MOST_VALUES
from perdure.replay.reuse.kept import KeptSteps


class Journal:
    """Recorded calls that the code has yet to make again, and kept steps that it may take."""

    def __init__(self, arguments: Arguments) -> None:
        self.cursor = 0  # calls made so far
        self.issued = 0  # calls known to have a row
        self.next_number = 0  # for the next new step
        self.kept = KeptSteps(arguments)
        self.made: list[Step] = []  # a row for each call so far, while a rehearsal may need them
        self._recorded: dict[int, Step] = {}
        self._times: dict[tuple[str, int], tuple[int, ...]] = {}
        self._imprints: dict[int, str] = {}  # by step
        self._arguments = arguments

    def extend(self, steps: Collection[Step], issued: int, next_number: int) -> None:
        """Take in stored steps. One that a rewind has left without an ordinal is not recorded."""
        self.issued, self.next_number = issued, next_number
        self._imprints = _imprints_of(steps)
        for step in steps:
            if step.ordinal is not None:
                self._recorded[step.ordinal] = step
                if step.scope:
                    self._times[step.scope, step.scope_index] = step.times
            elif step.evidence == Evidence.SCOPE:
                self._times.setdefault((step.scope, step.scope_index), step.times)

    def upcoming(self) -> Step | None:
        """The next recorded call. The marker of a patch whose guard is gone is passed over."""
        while (step := self._recorded.get(self.cursor)) is not None and step.is_patch:
            self._advance(step)
        return step

    def peek(self) -> Step | None:
        """As `upcoming`, but it leaves the markers for `take_patch`."""
        ordinal = self.cursor
        while (step := self._recorded.get(ordinal)) is not None and step.is_patch:
            ordinal += 1
        return step

    def times_before(self, scope: str, index: int) -> tuple[int, ...]:
        """What `ctx.now()` gave in that scope, before its call with that index was first made."""
        return self._times.get((scope, index), ())

    def take_patch(self, name: str, position: int) -> bool:
        """Move past a patch's marker, and say whether it was recorded at this point."""
        ordinal = self.cursor
        while (step := self._recorded.get(ordinal)) is not None and step.is_patch:
            if step.name == name and step.position == position:
                while self.cursor <= ordinal:
                    self._advance(self._recorded[self.cursor])
                return True
            ordinal += 1
        return False

    def imprint_for(self, call: Call) -> str | None:
        """If the call's arguments have this imprint, it is the next recorded one."""
        step = self.upcoming() if self._imprints and not self.kept else None
        is_named = step is not None and (step.kind, step.name) == (call.kind, call.name)
        return self._imprints.get(step.number) if step is not None and is_named else None

    def matches(self, step: Step, call: Call) -> bool:
        """Whether the call has the step's kind and name, and arguments that it accepts."""
        if step.kind != call.kind or (call.name is not None and step.name != call.name):
            return False
        is_waived = step.evidence == Evidence.ANY_ARGS or step.takes_new_args
        is_waived = is_waived or call.options.unstable_args
        return is_waived or call.skips_args or self.has_same_args(step, call)

    def has_same_args(self, step: Step, call: Call) -> bool:
        # The first byte of a payload says how it is packed.
        return step.args[1:] == call.args or self._arguments.are_same(step, call)

    def assign(self, call: Call, step: Step | None) -> None:
        """Give the call its ordinal, and the number of its row or else a new one."""
        call.ordinal = self.cursor
        call.number = self.next_number if step is None else step.number
        self.next_number += step is None
        if self.kept:
            self.kept.note(call, step)
        self._advance(_row_for(call) if self.kept else None)

    def _advance(self, made: Step | None) -> None:
        if made is not None and self.kept:
            self.made.append(made)
        self._recorded.pop(self.cursor, None)
        self.cursor += 1


def _imprints_of(steps: Collection[Step]) -> dict[int, str]:
    """Of finished steps, but for the ends of the latest chains: new calls will build on those."""
    links = {
        step.number: link
        for step in steps
        if (link := references.parse(step.args)) is not None
        if link.imprint and step.finished and not step.is_rerun
    }
    ends = sorted(links.keys() - {link.base for link in links.values()})[-MOST_VALUES:]
    return {number: link.imprint for number, link in links.items() if number not in ends}


def _row_for(call: Call) -> Step:
    """As much of a row as a replay looks at."""
    row = Step(
        "", call.number, "", call.kind, call.name or "", StepState.PENDING, b"j" + call.args, 0
    )
    return call.recorded_on(row)
