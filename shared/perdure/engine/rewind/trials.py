"""Runs today's code in memory against a stopped workflow's journal. No step runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from perdure.engine.core import Engine
from perdure.engine.rewind.plan import calls_of
from perdure.engine.snapshot import Snapshot
from perdure.model import step_states
from perdure.model.order_log import CANCEL
from perdure.model.records import Evidence, Step, StepKind, StepState
from perdure.replay.arguments import Arguments
from perdure.replay.execution import Execution, silent
from perdure.replay.issuer import Rehearsing
from perdure.replay.reuse.foresight import Foresight, Player
from perdure.replay.reuse.kept import KeptSteps, label_of


@contextmanager
def replayed(
    engine: Engine, journal: Snapshot, rerun: Collection[int] = (), cut: int | None = None
) -> Iterator[Execution]:
    """Today's code, given the journal's first `cut` outcomes, or all. It may have blocked.

    The fix may have changed the arguments of the steps in `rerun`.
    """
    entries, workflow = journal.entries[:cut], journal.workflow
    calls = [
        step._replace(is_rerun=True, evidence=Evidence.ANY_ARGS) if step.number in rerun else step
        for step in calls_of(journal)
        if step.position <= len(entries)
    ]
    patches = {step.name for step in journal.steps.values() if step.is_patch}
    how = Rehearsing(patches, keeps_stacks=cut is None)
    code = Execution(engine.app, workflow, journal.run_input, engine.payloads.load, silent, how)
    try:
        code.add_steps(calls, len(calls), workflow.steps)
        begun = workflow._replace(logged=len(entries), began_at=workflow.began_at or 0)
        outcomes = (journal.steps[number] for number, _ in entries if number != CANCEL)
        with engine.payloads.reading_ahead(each.result or each.error for each in outcomes):
            code.replay(begun, entries, journal.steps)
        yield code
    finally:
        code.discard()


def without_failure(
    engine: Engine, journal: Snapshot, causes: Collection[int], found: Mapping[int, Evidence | None]
) -> tuple[KeptSteps, Foresight]:
    """The steps that came after the causes, and what the code does when those succeed instead."""
    cut = next(at for at, (number, _) in enumerate(journal.entries) if number in causes)
    ranks = {number: (rank, at) for rank, (number, at) in enumerate(journal.entries)}
    steps: dict[int, Step] = {}
    for step in calls_of(journal):
        if step.number in ranks:
            step = step_states.redeliver(step, *ranks[step.number])
        if step.number in causes:
            step = step_states.rerun(step)
        if step.position > cut:
            step = step_states.make_reusable(step, cut)._replace(evidence=found.get(step.number))
        steps[step.number] = step
    kept = KeptSteps(Arguments(engine.payloads.load, journal.run_input.lineage))
    kept.load(steps[number] for number in sorted(steps))
    samples = {label_of(it): it for it in steps.values() if it.state == StepState.COMPLETED}
    with replayed(engine, journal, causes, cut) as code:
        code.take_new_calls()
        open_calls = [(call, steps.get(number)) for number, call in code.open.items()]
        return kept, Player(code, kept, samples).play(open_calls, [])


def only_on_failure(
    engine: Engine, journal: Snapshot, causes: Collection[int], found: Mapping[int, Evidence | None]
) -> list[Step]:
    """The steps with evidence that the code passes over all the same, when nothing fails.

    Such is a refund in a scope of its own, or the second card in a loop that stops at a success.
    One whose line still makes as many calls has only other arguments, which the matcher sees.
    """
    steps = (journal.steps[n] for n, why in found.items() if why is not None and n not in causes)
    acted = [step for step in steps if step.may_have_acted and step.kind != StepKind.QUERY]
    if not acted:
        return []
    _, seen = without_failure(engine, journal, causes, found)
    missing = [step for step in acted if step.number not in seen.called]
    if not missing or not seen.has_ended:
        return []
    with replayed(engine, journal, causes) as code:
        lines = {number: sighting.line for number, sighting in code.sightings.items()}
    keys = {it.number: (label_of(it), lines[it.number]) for it in missing if it.number in lines}
    wanted = Counter(keys.values())
    return [journal.steps[n] for n, key in keys.items() if seen.new_lines[key] < wanted[key]]
