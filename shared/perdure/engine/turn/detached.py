"""`ctx.start_workflow`: a run that is created by the commit that records the call, so exactly once.

Its step is a marker whose result is the new id. Nothing else links the two runs.
"""

from __future__ import annotations

from functools import partial

from perdure.engine.core import Effects
from perdure.engine.turn import children
from perdure.engine.turn.changes import Changes
from perdure.model import step_states
from perdure.model.records import Step
from perdure.replay.commands import Call
from perdure.values.tagged import dumps


def start(changes: Changes, step: Step, call: Call) -> Step:
    new = children.new_run(changes.engine, changes.run, step, call)
    changes.detached.append(new)
    result = changes.pack(dumps(new.workflow.id))
    return step_states.complete(step._replace(started_at=changes.now), result, changes.now)


def add_to(effects: Effects, changes: Changes) -> None:
    """For every commit, even one that ends the run: its code has been given these ids."""
    for new in changes.detached:
        effects.add(new.writes(), new.messages())
        effects.reports.append(partial(new.report, changes.engine))
