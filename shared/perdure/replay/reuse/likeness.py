"""Says which of two calls a kept step's arguments point to, when they may differ from both."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from perdure.values.tagged import Json, loads, split_notes

Path: TypeAlias = tuple[str | int, ...]
Parts: TypeAlias = dict[Path, frozenset[str]]  # the words of each string or number

_WORD = re.compile(r"\w+")
_NONE = frozenset[str]()


class Votes(NamedTuple):
    """Words of the step's that only one of the calls has, in the same part of its arguments."""

    this: int
    later: int

    @property
    def are_all_for_later(self) -> bool:
        return self.later > 0 and not self.this


def parts_of(args: bytes) -> Parts:
    given, _ = split_notes(loads(args, notes=True))
    return {path: frozenset(_WORD.findall(str(leaf))) for path, leaf in _leaves(given, ())}


def votes(step: Parts, this: Parts, later: Parts) -> Votes:
    for_this = for_later = 0
    for path, words in step.items():
        mine, theirs = this.get(path, _NONE), later.get(path, _NONE)
        # A history only grows, so a later call has more of any step's words by chance.
        if mine <= theirs and words not in (mine, theirs):
            continue
        margin = len(words & mine) - len(words & theirs) or (words == mine) - (words == theirs)
        for_this, for_later = for_this + max(margin, 0), for_later + max(-margin, 0)
    return Votes(for_this, for_later)


def _leaves(value: Json, path: Path) -> Iterator[tuple[Path, Json]]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, (*path, key))
    else:
        yield path, value
