"""Finds the kept steps whose arguments name the same item as a call's, though the rest differs.

A step's *mark* is a string or a number in its arguments, where the function's other steps, and the
calls that the code has made so far, all have something else.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping

from perdure.model.records import Step
from perdure.replay.reuse.likeness import Parts, Path, parts_of


class Marks:
    """Of one function's steps. Arguments are parsed only once a call needs that."""

    def __init__(self, steps: Mapping[int, Step], parts: Callable[[Step], Parts]) -> None:
        self._steps = steps  # which shrinks as calls take them
        self._parts = parts
        # The step that has each value. None if several have it, or a call has had it.
        self._holders: defaultdict[Path, dict[frozenset[str], int | None]] = defaultdict(dict)
        self._has_read_steps = False
        self._unread: list[bytes] = []

    def note(self, args: bytes) -> None:
        """The code has made a call with these."""
        self._unread.append(args)

    def steps_for(self, args: bytes) -> list[Step]:
        """The steps that have a mark in these arguments."""
        self._read()
        found = set[int]()
        for path, words in parts_of(args).items():
            values = self._holders.get(path, {})
            if words and len(values) > 1 and (number := values.get(words)) is not None:
                found.add(number)
        return [self._steps[number] for number in sorted(found) if number in self._steps]

    def _read(self) -> None:
        for step in () if self._has_read_steps else self._steps.values():
            for path, words in self._parts(step).items():
                self._holders[path][words] = None if words in self._holders[path] else step.number
        self._has_read_steps = True
        while self._unread:
            for path, words in parts_of(self._unread.pop()).items():
                self._holders[path][words] = None
