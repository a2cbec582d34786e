"""When a run is followed by another under the same id, for the events of `send_or_start`.

Such a start event is never dropped: it stays in the inbox until a wait takes it. The runs of an id
share one inbox, and so its keys, stream and history. Each has its own `series`, which voids the
ordinary events and event ids that were meant for an earlier run.
"""

from __future__ import annotations

from collections.abc import Sequence

from perdure.model.records import RunInput, State, Workflow
from perdure.model.side_records import BufferedEvent


def unread_starts(workflow: Workflow) -> int:
    return workflow.starts_sent - workflow.starts_taken


def mark(workflow: Workflow) -> int:
    """Goes up whenever a start event comes or is read."""
    return workflow.starts_sent + workflow.starts_taken


def cause_of_next_run(
    ended: Workflow, run_input: RunInput, unread: Sequence[BufferedEvent]
) -> BufferedEvent | None:
    """The event whose sender would have started a run, had it come just after this finish."""
    starts = (event for event in unread if event.start is not None)
    if ended.state == State.COMPLETED and not has_ignored_starts(ended, run_input):
        return next(starts, None)
    if ended.state == State.CANCELED and ended.cancel_requested:
        return next((event for event in starts if event.number >= ended.events_at_cancel), None)
    return None


def has_ignored_starts(ended: Workflow, run_input: RunInput) -> bool:
    """It was started for events, and completed with none read. So would every run after it."""
    is_unchanged = mark(ended) == run_input.starts_mark
    return ended.state == State.COMPLETED and unread_starts(ended) > 0 and is_unchanged


def may_have_leftovers(workflow: Workflow) -> bool:
    unread = workflow.events_sent - workflow.events_taken
    return workflow.series > 0 and workflow.began_at is None and unread > unread_starts(workflow)


def is_leftover(event: BufferedEvent, workflow: Workflow) -> bool:
    return event.start is None and event.series < workflow.series
