"""Matches the code's calls with stored steps. No call ever gets another call's row."""

from __future__ import annotations

from collections.abc import Iterable

from perdure.model.records import Step
from perdure.replay.arguments import Arguments
from perdure.replay.commands import Call
from perdure.replay.reuse.matcher import Matcher
from perdure.replay.reuse.trail import Trail


class Journal:
    """Recorded calls that the code has yet to make again, and reusable steps that it may take."""

    def __init__(self, arguments: Arguments) -> None:
        self.cursor = 0  # calls made so far
        self.issued = 0  # calls known to have a row
        self.next_number = 0  # for the next new step
        self.reusable = Matcher(arguments)
        self._recorded: dict[int, Step] = {}
        self._arguments = arguments

    @property
    def has_reusable(self) -> bool:
        return bool(self.reusable.rows)

    def extend(self, steps: Iterable[Step], issued: int, next_number: int) -> None:
        """Take in stored steps. One that a rewind has left without an ordinal is reusable."""
        self.issued, self.next_number = issued, next_number
        for step in steps:
            if step.ordinal is not None:
                self._recorded[step.ordinal] = step
            else:
                self.reusable.add(step)

    def upcoming(self) -> Step | None:
        """The next recorded call. The marker of a patch whose guard is gone is passed over."""
        while (step := self._recorded.get(self.cursor)) is not None and step.is_patch:
            self._advance()
        return step

    def take_patch(self, name: str, position: int) -> bool:
        """Move past a patch's marker, and say whether it was recorded at this point."""
        ordinal = self.cursor
        while (step := self._recorded.get(ordinal)) is not None and step.is_patch:
            if step.name == name and step.position == position:
                while self.cursor <= ordinal:
                    self._advance()
                return True
            ordinal += 1
        return False

    def matches(self, step: Step, call: Call) -> bool:
        """Whether the call has the step's kind, name and arguments."""
        if step.kind != call.kind or (call.name is not None and step.name != call.name):
            return False
        return (
            step.args[1:] == call.args  # the first byte says how a payload is packed
            or call.options.unstable_args
            or self._arguments.are_same(step, call)
        )

    def assign(self, call: Call, step: Step | None, trail: Trail) -> None:
        """Give the call its ordinal, its place, and the number of its row or else a new one."""
        if self.has_reusable:
            self.reusable.note(call, trail, step)
        call.ordinal = self.cursor
        self._advance()
        if step is not None:
            call.number = step.number
        else:
            call.number = self.next_number
            self.next_number += 1
        call.follows, call.task = trail.last, trail.path
        trail.move(call.number, call.function)

    def _advance(self) -> None:
        self._recorded.pop(self.cursor, None)
        self.cursor += 1
