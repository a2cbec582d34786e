"""Plays a rehearsal on to its end, to see which kept steps the code will ask for.

A call that has a kept twin gets that outcome, in its old order. Any other gets a stand-in: the
result of a completed step of the same function, or else any value of the right type.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeAlias

from perdure.errors import PerdureError
from perdure.model.records import Step, StepKind, StepState
from perdure.replay.arguments import has_exact_args
from perdure.replay.commands import Call
from perdure.replay.endings import Completed, Continued, Failed
from perdure.replay.reuse.kept import Identity, KeptSteps, Label, Line, label_of, line_of
from perdure.replay.reuse.rehearsal import Understudy, deliver

# It gives up after this many calls beyond twice the number of kept steps.
_EXTRA_CALLS = 200
_ANY_VALUE = (b"1", b'"1"', b"true", b"[]", b"{}")

Source: TypeAlias = tuple[Label, Line, str]  # and a scope


def source_of(call: Call) -> Source:
    return label_of(call), line_of(call), call.scope


@dataclass
class Foresight:
    """What the code went on to do. The numbers are of kept steps."""

    called: set[int] = field(default_factory=set)  # those that a call was a twin of
    exact: set[int] = field(default_factory=set)  # those that a call got, with the very arguments
    # Pairs: a call got the first, and the code followed its chain to the second, which the
    # arguments of its call single out.
    followed: set[tuple[int, int]] = field(default_factory=set)
    lines: Counter[tuple[Label, Line]] = field(default_factory=Counter)  # of all its calls
    new_lines: Counter[tuple[Label, Line]] = field(default_factory=Counter)  # of those with no twin
    new_calls: set[Identity] = field(default_factory=set)
    scopes: set[str] = field(default_factory=set)  # in which it made calls
    # Of the calls that single out no step.
    arguments: defaultdict[tuple[Label, Line], list[bytes]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # The arguments of all its calls of functions.
    by_source: dict[Source, list[bytes]] = field(default_factory=dict)
    running: set[int] = field(default_factory=set)  # steps whose tasks it could not play on
    has_ended: bool = False
    has_made_up_values: bool = False

    @property
    def is_complete(self) -> bool:
        """Whether a step that it did not ask for can be taken as one that it never will."""
        return self.has_ended and not self.has_made_up_values

    @property
    def is_cut_short(self) -> bool:
        """Whether a value that was made up may have kept the code from going on."""
        return self.has_made_up_values and not self.has_ended


class Player:
    """`samples` has a completed step of each function, and each kind, that has one."""

    def __init__(self, code: Understudy, kept: KeptSteps, samples: Mapping[Label, Step]) -> None:
        self._code = code
        self._kept = kept
        self._samples = samples
        self._heads = {step.number: step for step in kept.next_steps()}
        self._seen = Foresight()
        self._due: list[tuple[float, int, Call, Step | None]] = []  # a heap
        self._given: dict[int, int] = {}  # the kept step that each call has got
        self._entered_at: dict[int, set[int]] = {}  # by call: the heads from which it was reached
        self._asked: set[tuple[int, Line]] = set()

    def as_new(self) -> Foresight:
        """Take the call in question for a new one. Calls that were made with it answer too."""
        calls = self._code.take_new_calls()
        settled: list[tuple[Call, Step | None]] = [(call, None) for call in calls[:1]]
        for call in (each for each in self._code.open.values() if calls and each not in calls):
            step = self._kept.echo_for(call.number)
            is_beside_it = call.definition is not None and call.position == calls[0].position
            if step is not None or is_beside_it:
                settled.append((call, step))
            elif call.definition is not None:
                self._seen.running.add(call.number)
        return self.play(settled, calls[1:])

    def as_it_comes(self) -> Foresight:
        """With no call in question."""
        calls = self._code.take_new_calls()
        earlier = (each for each in self._code.open.values() if each not in calls)
        return self.play([(call, self._kept.echo_for(call.number)) for call in earlier], calls)

    def play(self, settled: Iterable[tuple[Call, Step | None]], calls: list[Call]) -> Foresight:
        """`settled` are open calls whose rows are known, or known to be none."""
        for call, step in settled:
            self._schedule(call, step)
        for _ in range(2 * len(self._kept) + len(self._due) + _EXTRA_CALLS):
            for call in calls:
                self._schedule(call, self._twin_for(call))
            if not self._due:
                break
            _, _, call, step = heapq.heappop(self._due)
            if step is not None and step.finished:
                deliver(self._code, call.number, step)
            elif call.kind is not StepKind.SLEEP or not call.wait.is_timeout:
                deliver(self._code, call.number, self._stand_in(call))
            calls = self._code.take_new_calls()
        # An exception of the code's own may only mean that it has noticed a stand-in.
        ending = self._code.ending
        has_failed = isinstance(ending, Failed) and bool(ending.fatal)
        self._seen.has_ended = has_failed or isinstance(ending, Completed | Continued)
        return self._seen

    def _schedule(self, call: Call, step: Step | None) -> None:
        """A new step answers at once, and one that never had an outcome answers last."""
        if step is not None and step.echo_rank is not None:
            rank: float = step.echo_rank
        else:
            rank = -1 if step is None or step.is_rerun else math.inf
        heapq.heappush(self._due, (rank, call.ordinal, call, step))

    def _twin_for(self, call: Call) -> Step | None:
        kept, seen, twins = self._kept, self._seen, self._kept.twins(call)
        seen.lines[label_of(call), line_of(call)] += 1
        seen.scopes.add(call.scope)
        if kept.singled_out(call) is None:
            seen.arguments[label_of(call), line_of(call)].append(call.args)
        if call.definition is not None:
            seen.by_source.setdefault(source_of(call), []).append(call.args)
        if twins and (id(twins), line_of(call)) not in self._asked:  # a loop's waits share theirs
            self._asked.add((id(twins), line_of(call)))
            from_line = (n for n, step in twins.items() if kept.may_be_from(step, call))
            seen.called.update(twins if len(twins) == 1 else from_line)
        place = (self._given.get(call.follows, call.follows), call.task)
        known = [
            kept.in_scope(call.scope, call.scope_index),
            *kept.at(place),
            kept.singled_out(call),
        ]
        heads = (head for head in self._heads.values() if kept.may_be_from(head, call))
        twin = next((it for it in chain(known, heads) if it and it.number in twins), None)
        if twin is None:
            seen.new_lines[label_of(call), line_of(call)] += 1
            seen.new_calls.add(kept.identity(call))
            return None
        if has_exact_args(twin, call):
            seen.exact.add(twin.number)
        is_in_chain = twin.place == place and call.follows in self._given
        entered_at = {twin.number} & self._heads.keys()
        entered_at |= self._entered_at[call.follows] if is_in_chain else set()
        self._given[call.number], self._entered_at[call.number] = twin.number, entered_at
        if twin is kept.singled_out(call):
            seen.followed.update((head, twin.number) for head in entered_at)
        return twin

    def _stand_in(self, call: Call) -> Step:
        if (sample := self._samples.get(label_of(call))) is not None:
            return sample._replace(echo_at=0, reseeds=0)
        step = Step("", 0, "", call.kind, "", StepState.COMPLETED, b"", 0)  # which gives None
        codec = call.definition.signature.result if call.definition else call.event_type
        if codec is not None:
            for value in (*self._like_another(call), *_ANY_VALUE):
                with suppress(PerdureError):
                    codec.accept(value)
                    self._seen.has_made_up_values = True
                    return step._replace(result=b"j" + value)
        return step

    def _like_another(self, call: Call) -> list[bytes]:
        """The result of a step of the call's kind, such as an event that is named for its item."""
        sample = self._samples.get((call.kind, None))
        stored = (sample and sample.result) or b""
        return [stored[1:]] if stored.startswith(b"j") else []
