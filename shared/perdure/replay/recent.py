"""The larger values that the code has lately seen or passed. Its next call may repeat them."""

from __future__ import annotations

from typing import NamedTuple

from perdure.model import references
from perdure.model.keys import INPUT_NUMBER
from perdure.model.records import Payload, Step, StepKind, StepState

# Shorter arguments leave a row under 1 KB, so references would save nothing.
SHORTEST_REFERRING = 512
MOST_VALUES = 32
_MOST_BYTES = 8 * 2**20
_SHORTEST_RESULT = 128


class Value(NamedTuple):
    stored: Payload
    data: bytes  # of arguments: as today's code encodes them, which may not be as they are stored


class Recent:
    """Both dicts are by step number, with the least recently used first."""

    def __init__(self) -> None:
        self.input: dict[int, Value] = {}
        self.results: dict[int, Value] = {}
        self.arguments: dict[int, Value] = {}

    @property
    def weight(self) -> int:
        groups = self.input, self.results, self.arguments
        return sum(len(it.stored) + len(it.data) for group in groups for it in group.values())

    def note_input(self, stored: Payload, data: bytes) -> None:
        if len(data) >= _SHORTEST_RESULT:
            self.input[INPUT_NUMBER] = Value(stored, data)

    def note_outcome(self, step: Step, args: bytes | None, outcome: bytes) -> None:
        """The code is about to see it. `args` is None if the replay did not encode them."""
        if (reference := references.parse(step.args)) is not None:
            for number in self.results.keys() & reference.results:
                self.results[number] = self.results.pop(number)
            if reference.base is not None:
                self.arguments.pop(reference.base, None)  # these hold most of it, and more
        if args is not None and len(args) >= SHORTEST_REFERRING:
            _add(self.arguments, step.number, Value(step.args, args))
        # A fork gives a marker another result.
        is_result = step.state == StepState.COMPLETED and step.kind != StepKind.MARKER
        if is_result and step.result is not None and len(outcome) >= _SHORTEST_RESULT:
            _add(self.results, step.number, Value(step.result, outcome))


def _add(values: dict[int, Value], number: int, value: Value) -> None:
    values[number] = value
    size = sum(len(each.data) for each in values.values())
    while len(values) > MOST_VALUES or (size > _MOST_BYTES and len(values) > 2):
        size -= len(values.pop(next(iter(values))).data)
