"""Checks that a debt is never dropped: a finish to publish, or an S3 object to delete."""

from perdure.model.keys import FINISH_SCOPE
from perdure.model.records import DELETING, FINISHED, State, Workflow
from perdure.model.side_records import FinishOutbox, PendingUpload


def on_commit(world, process, changes):
    for old, new in changes:
        if isinstance(new or old, Workflow):
            _check_finish(world, old, new, changes)
            _check_retention(world, process, old, new)
        elif isinstance(old, PendingUpload) and new is None:
            _check_object(world, old)


def _check_finish(world, old, new, changes):
    require, counts = world.scheduler.require, world.scheduler.counts
    if new is not None and new.unpublished:
        require((new.due_at or 0) > 0, f"{new.id} is unpublished, and not due")
        require(new.state == State.COMPLETED, f"{new.id} is {new.state}, with a finish unpublished")
        return
    if old is None or not old.unpublished:
        return
    finish = (old.id, old.generation)
    rows = (row for _, row in changes if isinstance(row, FinishOutbox))
    if any((row.workflow_id, row.generation) == finish for row in rows):
        counts["seen: finish left to the outbox"] += 1
        return
    counts["seen: finish published by its worker"] += 1
    events = world.network.published
    is_out = any((event["workflow_id"], event["generation"]) == finish for event in events)
    require(is_out, f"nothing owes the finish of {old.id} any more, and it is not published")


def _check_retention(world, process, old, new):
    """A finished workflow that was due for its finish must not be taken to have expired."""
    is_marked = old and new and old.state in FINISHED and new.state == DELETING
    if is_marked and process.function == "replay" and old.parent_id is None:
        world.scheduler.require(old.retention is not None, f"{old.id} expired with no retention")


def _check_object(world, upload):
    if upload.slot not in world.network.objects or upload.owner.startswith(FINISH_SCOPE):
        return
    owner = world.mirror.workflows.get(upload.workflow_id)
    is_unlisted = (
        owner is not None and upload.owner in (owner.run, owner.inbox) and owner.inline_only
    )
    world.scheduler.require(not is_unlisted, f"no deletion would look for {upload.slot}")
