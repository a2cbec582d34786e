"""Warns of calls that the code made and then left behind by returning, so that they never happen.

With any await after it, a forgotten `await` does no harm. So the slip shows only as the last call.
"""

from __future__ import annotations

import logging
from functools import partial

from perdure.engine.core import Effects
from perdure.engine.turn.changes import Changes
from perdure.sdk.builtin_steps import SEND_EVENT


def report(changes: Changes, effects: Effects) -> None:
    """For the commit in which the code completes, or continues as new."""
    workflow = changes.run.workflow
    unsent = changes.to_queue.keys() | changes.to_start.keys()
    names = [
        call.name
        for call in changes.run.execution.open.values()
        if call.definition is not None
        and (
            call.ordinal >= changes.issued or call.number in unsent or call.definition is SEND_EVENT
        )
    ]
    if names:
        fields = {"workflow_id": workflow.id, "workflow": workflow.name, "calls": names[:10]}
        log = changes.engine.telemetry.log
        effects.reports.append(partial(log, logging.WARNING, "calls were never awaited", **fields))
