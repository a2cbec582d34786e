"""Finds the arguments that a rewind must store whole, since it changes what they refer to."""

from __future__ import annotations

from collections.abc import Iterator

from perdure.engine.core import Engine
from perdure.engine.rewind.plan import Plan
from perdure.engine.snapshot import Snapshot
from perdure.model import references
from perdure.model.records import Step


def dependents(engine: Engine, journal: Snapshot, plan: Plan) -> Iterator[tuple[Step, bytes]]:
    """Each step that the plan keeps while it changes one of its sources, with its arguments."""
    after = {number: plan.rewound(step) for number, step in journal.steps.items()}
    # Today's code may give other arguments to a step that is run again.
    bases = {number for number, step in after.items() if step is None or step.is_rerun}
    results = {
        number
        for number, step in after.items()
        if step is None or step.result != journal.steps[number].result
    }
    rows = dict(journal.steps)
    for number, step in list(journal.steps.items()):
        reference = references.parse(step.args)
        if reference is None or after[number] is None:
            continue
        if reference.base in bases or results.intersection(reference.results):
            yield step, engine.payloads.referred.load(reference, rows)
