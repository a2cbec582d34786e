"""What is known about one call and the kept steps, for the rows of `matcher` to decide on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, islice

from perdure.model.records import Evidence, Step, StepState
from perdure.replay.arguments import has_exact_args
from perdure.replay.commands import Call
from perdure.replay.reuse import rehearsal
from perdure.replay.reuse.foresight import Foresight, Player
from perdure.replay.reuse.kept import (
    Identity,
    KeptSteps,
    Label,
    is_expected,
    is_paid,
    label_of,
    line_of,
)
from perdure.replay.reuse.likeness import parts_of, votes
from perdure.replay.reuse.rehearsal import Fit, Rehearse
from perdure.replay.reuse.trail import Place
from perdure.replay.reuse.unstable import LaterCalls


class Memory:
    """Keeps what rehearsals have shown, from one call to the next."""

    def __init__(self, kept: KeptSteps, rehearse: Rehearse) -> None:
        self.kept = kept
        self.rehearse = rehearse
        self.samples: dict[Label, Step] = {}  # a completed step of each function, and each kind
        # Steps that the code was seen to ask for later, each with the new calls that it made too.
        self.still_to_come: dict[int, set[Identity]] = {}
        self.looked_for: set[int] = set()
        self.later_calls = LaterCalls(kept)

    def add_samples(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if step.state == StepState.COMPLETED:
                self.samples.setdefault(label_of(step), step)
                self.samples.setdefault((step.kind, None), step)


class Case:
    """One call. Whatever needs a rehearsal is worked out on demand."""

    def __init__(self, memory: Memory, call: Call, place: Place, is_in_step: bool) -> None:
        self._memory = memory
        self._kept = memory.kept
        self._call = call
        self._place = place
        self._is_in_step = is_in_step
        self._twins = self._kept.twins(call)
        self._marked_later: dict[Label, set[int]] = {}

    def _is_surely(self, step: Step) -> bool:
        """Whether the call has the step's arguments, with none waived."""
        is_compared = not self._call.has_unstable_args and step.number in self._twins
        return is_compared or has_exact_args(step, self._call)

    def _is_marked_later(self, step: Step) -> bool:
        if (label := label_of(step)) not in self._marked_later:
            marks, sources = self._kept.marks(label), self._foresight.by_source.items()
            later = chain.from_iterable(args for source, args in sources if source[0] == label)
            self._marked_later[label] = {
                it.number for args in later for it in marks.steps_for(args)
            }
        return step.number in self._marked_later[label]

    def _is_in_a_round(self, step: Step) -> bool:
        """Whether a later round has it, as when a counter gives this call its arguments."""
        kept, mates = self._kept, []
        if not kept.starts_round(step):
            mates = list(islice(kept.before(step), 1))
        elif kept.follows_a_gap(step) and not self._is_twin(step):  # its round's start is unknown
            lacking = {*kept.parts(step).values()} - {*parts_of(self._call.args).values()}
            others = (it for it in kept.before(step) if line_of(it) != line_of(step))
            mates = [it for it in others if not lacking.isdisjoint(kept.parts(it).values())]
        if any(self._is_called_later(it) or self._is_marked_later(it) for it in mates):
            return True
        return self._its_round_comes_later(step)

    def overtaken_by(self, step: Step) -> list[int]:
        """The paid steps before this one in its chain that the code may yet ask for."""
        earlier = list(filter(is_paid, self._kept.before(step)))
        is_to_come = (
            it.scope != step.scope or self._is_called_later(it) or self._is_marked_later(it)
            for it in earlier
        )
        return [each.number for each in earlier] if any(is_to_come) else []

    def _is_called_later(self, step: Step) -> bool:
        return step.number in self._foresight.called

    @cached_property
    def _unclaimed_twin(self) -> Step | None:
        """The one paid step that the call's arguments single out, if no later call asks for it."""
        step = self._kept.singled_out(self._call)
        if step is None or not is_paid(step) or step.scope not in ("", self._call.scope):
            return None
        is_vouched_for = step.is_kept_by_operator or self._kept.has_varying_args(step)
        return step if is_vouched_for and not self._is_called_later(step) else None

    @cached_property
    def _next(self) -> list[Step]:
        return self._kept.next_steps()

    @cached_property
    def _rivals(self) -> list[Step]:
        """The next steps that the call could be, whatever their arguments, nearest first."""
        call, kept = self._call, self._kept
        found = []
        for step in (each for each in self._next if label_of(each) == label_of(call)):
            is_from_line = kept.is_from_line(step, line_of(call))
            if is_from_line is None:  # the code may never again reach a step that was let stand
                may_have_moved = kept.have_lines_moved and not step.handling
                is_from_line = (
                    step.evidence != Evidence.OPERATOR
                    or self._is_twin(step)
                    or (may_have_moved and kept.likeness(step, call.args) > 0)
                )
            if is_from_line and self._is_within_reach(step) and not self._handles_another(step):
                found.append(step)
        found = [step for step in found if not self._is_behind_another(step)]
        return sorted(found, key=lambda step: (step.place != self._place, step.number))

    @cached_property
    def _foresight(self) -> Foresight:
        """Costs a replay, so each row asks for it last."""
        with self._memory.rehearse() as code:
            return Player(code, self._kept, self._memory.samples).as_new()

    def _is_twin(self, step: Step) -> bool:
        is_in_scope = step.scope in ("", self._call.scope)
        is_alike = step.number in self._twins and is_in_scope and not self._handles_another(step)
        return is_alike and not self._is_anothers(step)

    def _is_anothers(self, step: Step) -> bool:
        if self._call.has_unstable_args and self._rather_than(step) is not None:
            return True
        return self._memory.later_calls.have_claim_to(step, self._call, lambda: self._foresight)

    def _rather_than(self, step: Step) -> Step | None:
        others = self._kept.more_alike(step, self._call)
        return next((it for it in others if it.number not in self._foresight.exact), None)

    def _handles_another(self, step: Step) -> bool:
        """Whether the step and the call were each made in handling a different failure."""
        mine, theirs = set(self._call.handling), self._kept.still_handled(step)
        return bool(mine and theirs and mine.isdisjoint(theirs))

    def _is_within_reach(self, step: Step) -> bool:
        """Another scope's step is not, unless the call's scope may be that one under a new key."""
        call = self._call
        is_unknown = not call.scope or not self._kept.knows_scope(call.scope)
        is_beside = is_unknown and step.scope.startswith(call.outer_scope)
        return is_beside or step.scope in ("", call.scope)

    def _is_behind_another(self, step: Step) -> bool:
        """Whether a paid step of its chain comes first: one that the code must reach, or may."""
        earlier = filter(is_paid, self._kept.before(step))
        return any(
            is_expected(each) or self._foresight.is_cut_short or self._has_calls_enough(each, 1)
            for each in earlier
        )

    def _has_calls_enough(self, step: Step, this_one: int) -> bool:
        """Whether the calls to come from its line are as many as the line's kept steps."""
        kept, label = self._kept, label_of(step)
        lines = self._foresight.lines + Counter(
            {(label_of(self._call), line_of(self._call)): this_one}
        )
        to_come = (
            count
            for (called, line), count in lines.items()
            if called == label and kept.is_from_line(step, line) is not False
        )
        return sum(to_come) >= sum(
            line_of(it) == line_of(step) for it in kept.labelled(label).values()
        )

    def _closest(self, steps: list[Step]) -> Step | None:
        """The one whose arguments were waived, if they are the most like the call's."""
        if not any(step.evidence == Evidence.ANY_ARGS for step in steps):
            return None
        likeness = [self._kept.likeness(step, self._call.args) for step in steps]
        best = steps[likeness.index(max(likeness))]
        is_alone = likeness.count(max(likeness)) == 1
        return best if is_alone and best.evidence == Evidence.ANY_ARGS else None

    def _fit(self, step: Step) -> Fit:
        with self._memory.rehearse() as code:
            return rehearsal.as_kept(code, self._kept, step)

    def _comes_later(self, step: Step) -> bool:
        """Whether a later call is this step, so that the call in question is not."""
        known, is_twin = self._memory.still_to_come, self._is_twin(step)
        if not is_twin and self._kept.identity(self._call) in known.get(step.number, ()):
            return True
        anchor, seen = self._kept.anchor(step), self._foresight
        if anchor is None:
            is_later = not is_twin and step.number in seen.called
        else:
            is_later = (step.number, anchor.number) in seen.followed
        if is_later:
            known[step.number] = seen.new_calls
        return is_later

    def _is_too_early_for(self, step: Step) -> bool | None:
        """For a step whose arguments are waived: whether it is a later call's. Its arguments decide
        if they point one way, and its place if they point neither. None if they point both ways,
        or its place may have been another step's."""
        call, kept = self._call, self._kept
        if step.scope not in ("", call.scope) and step.scope in self._foresight.scopes:
            return True
        if step.place[0] in self._foresight.running - {self._place[0]}:
            return True  # its own task has yet to come to it
        old, own = kept.parts(step), parts_of(call.args)
        later = self._foresight.arguments[label_of(call), line_of(call)]
        counts = [votes(old, own, parts_of(args)) for args in later]
        counts += [votes(old, own, old)] * (step.number in self._foresight.exact)
        if any(each.are_all_for_later for each in counts):
            return True
        if all(each.this and not each.later for each in counts):
            return False
        if not self._has_calls_enough(step, 0):
            return False
        if any(each.later for each in counts):
            return self._its_round_comes_later(step) or None
        is_undisturbed = self._is_in_step and step.place == self._place
        if not is_undisturbed and (any(kept.before(step)) or self._fit(step) is Fit.REFUTED):
            return True
        return None if kept.follows_a_gap(step) else False

    def _its_round_comes_later(self, step: Step) -> bool:
        """Whether the code asks for the next step of the step's round, but not after this call."""
        kept = self._kept
        onward = (it for it in kept.after(step.number) if not kept.starts_round(it))
        is_asked_for = any(self._is_called_later(it) and kept.anchor(it) is it for it in onward)
        return is_asked_for and self._fit(step) is Fit.REFUTED
