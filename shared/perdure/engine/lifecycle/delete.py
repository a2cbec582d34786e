"""Deletes workflows. Rule 9: each is marked first, for good, and its row is the last to go.

Until then the row stays due, so a purge that dies or runs out of time is taken up again. Unless a
deletion is forced, the running children first get to clean up, and each goes when it finishes.

Listing S3 costs more than all the rest, so it is skipped for a workflow that is `inline_only`. Any
object that it has is then still covered by a `PendingUpload`, whose settling would clear that flag.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterable
from functools import partial

from perdure.engine.core import Effects, Engine
from perdure.engine.lifecycle import held_hook, publishing, tree
from perdure.errors import WorkflowConflict, WorkflowStillRunning
from perdure.model import succession, tags, workflow_states
from perdure.model.clock import MINUTE, Millis
from perdure.model.keys import LAST_NUMBER, ONLY_SLOT, RETIRED_SCOPE
from perdure.model.messages import Delayed, OutboxTask, Purge, Wake
from perdure.model.records import (
    ACTIVE,
    DELETING,
    DRAFT,
    FINISHED,
    RunInput,
    State,
    Step,
    StepState,
    Workflow,
)
from perdure.model.side_records import BufferedEvent, RetiredRun
from perdure.model.workflow_states import state_fence
from perdure.model.writes import Delete, Update, Write
from perdure.replay.endings import Canceled
from perdure.store.database import batches
from perdure.store.payloads import pointers_in

_RETRY_AFTER = 2 * MINUTE
_ROWS_BETWEEN_TIME_CHECKS = 100


def cleanup(engine: Engine, id: str, force: bool, birth: str | None = None) -> bool:
    """With `birth`, a later workflow that has taken the id is left alone."""

    def attempt() -> Workflow | None:
        workflow = engine.db.get(Workflow, id)
        if workflow is None or birth not in (None, workflow.birth):
            return None
        if workflow.state == DELETING:
            return workflow
        if workflow.state == DRAFT or not (force or workflow.state in FINISHED):
            return None
        if not force and workflow.state == State.FAILED:
            _check_no_child_compensates(engine, workflow)
        if (hook := held_hook.find(engine, workflow)) is not None:
            held_hook.release(engine, hook)  # while the step that it asks about is still there
        _mark_deleting(engine, workflow, tell_parent=True, expired=not force)
        return workflow

    if (marked := engine.retry_on_conflict(f"clean up workflow {id}", attempt)) is not None:
        purge(engine, marked)
    return marked is not None


def delete_if_due(engine: Engine, workflow: Workflow) -> None:
    """For a workflow whose retention has run out, an abandoned draft, or a stalled deletion."""
    if workflow.due_at is not None and workflow.due_at <= engine.clock.now():
        if held_hook.find(engine, workflow) is not None:
            return  # the hook has yet to read the journal, and the row stays due
        expire(engine, workflow)


def expire(engine: Engine, workflow: Workflow) -> None:
    """Start its deletion now, or take that up again. A message does the rest."""
    if workflow.state != DELETING:
        _mark_deleting(engine, workflow, expired=True)
    engine.send([Purge(workflow.id)])


def delete_child(engine: Engine, step: Step, *fences: Write) -> None:
    """Start deleting the step's child, if it has one."""
    if (child := _mark_child_deleting(engine, step, *fences)) is not None:
        engine.send([Purge(child.id)])


def purge(engine: Engine, marked: Workflow) -> bool:
    """Delete a marked workflow and its descendants. False if a message has to finish the job."""
    todo = deque([marked])
    while todo and engine.has_time():
        if engine.retry_on_conflict(
            f"delete workflow {todo[0].id}", partial(_purge_first, engine, todo)
        ):
            todo.popleft()
    engine.send(Purge(workflow.id) for workflow in todo)
    return not todo


def owner_of_id(engine: Engine, id: str) -> Workflow | None:
    """The workflow that has this id, or None if it is free. A deletion under way is finished."""
    workflow = engine.db.get(Workflow, id)
    if workflow is None or workflow.state != DELETING:
        return workflow
    if not purge(engine, workflow):
        raise WorkflowConflict(f"Workflow {id!r} is still being deleted. Try again shortly.")
    return None


def retire(workflow: Workflow, now: Millis) -> RetiredRun:
    """The row that has a journal deleted after `continue_as_new`, or when its id is taken over."""
    key = (RETIRED_SCOPE + workflow.run, ONLY_SLOT)
    hook_id = held_hook.hook_id(workflow) if held_hook.was_cut_off(workflow) else None
    return RetiredRun(
        *key, now + _RETRY_AFTER, workflow.run, workflow.issued, workflow.has_children, hook_id
    )


def purge_retired(engine: Engine, retired: RetiredRun) -> bool:
    marked: deque[Workflow] = deque()
    is_held = retired.hook_id is not None and held_hook.find_by_id(engine, retired.hook_id)
    try:
        is_done = (_mark_children if is_held else _purge_journal)(engine, retired, marked)
    finally:
        engine.send(Purge(child.id) for child in marked)
    if is_done and is_held:
        engine.send([Delayed(OutboxTask(retired.scope, retired.slot), held_hook.LOOK_EVERY)])
    elif is_done:
        engine.db.write(Delete(retired))
    return is_done


def _check_no_child_compensates(engine: Engine, failed: Workflow) -> None:
    """A failed run's children run on. A cancel would cut one short in its own `except` block."""
    parents = [failed] if failed.has_children else []
    while parents and engine.has_time():
        parent = parents.pop()
        for step in tree.steps_with_children(engine, parent.run, parent.issued):
            child = None if step.state == StepState.COMPLETED else tree.child_of(engine, step)
            if child is None or child.cancel_requested:
                continue
            if child.has_children:
                parents.append(child)
            if child.state in ACTIVE and _is_compensating(engine, child):
                raise WorkflowStillRunning(
                    f"Workflow {failed.id!r} was not deleted: the child {child.id!r} is still "
                    "handling a failure. Wait for it to finish, or clean up with force."
                )


def _is_compensating(engine: Engine, workflow: Workflow) -> bool:
    steps = engine.db.query(Step, workflow.run, (workflow.oldest_open, LAST_NUMBER))
    return any(step.handling and step.withdrawn is None for step in steps)


def _mark_deleting(
    engine: Engine,
    workflow: Workflow,
    *fences: Write,
    tell_parent: bool = False,
    expired: bool = False,
) -> None:
    publishing.leave_to_outbox(engine, workflow)
    update = workflow_states.mark_deleting(workflow, engine.clock.now() + _RETRY_AFTER, expired)
    effects = Effects([*fences])
    if tell_parent and workflow.parent_id is not None and workflow.state not in FINISHED:
        ended = update.after._replace(has_children=False)  # they are deleted, not canceled
        publishing.owe(engine, ended, Canceled(graceful=False), None, effects)
    engine.change(update, *effects.writes)
    engine.follow_up(effects)
    if count := succession.unread_starts(workflow):  # their senders were told that none is lost
        fields = {"workflow_id": workflow.id, "workflow": workflow.name, "count": count}
        engine.telemetry.log(logging.WARNING, "unread events deleted", **fields)


def _mark_child_deleting(
    engine: Engine, step: Step, *fences: Write, expired: bool = False
) -> Workflow | None:
    if (child := tree.child_of(engine, step)) is None:
        return None
    if expired and child.state == State.RUNNING and child.began_at is not None:
        engine.db.write(workflow_states.orphan(child, engine.clock.now()))
        engine.send([Wake(child.id)])
        return None
    if expired and child.state == State.BLOCKED and child.cancel_requested:
        # It cleans up after a deploy. A turn that is under way must not miss the retention.
        engine.db.write(Update(child, {"retention": 0}, {"turn": 1}, state_fence(child)))
        return None
    _mark_deleting(engine, child, *fences, expired=expired)
    return child


def _purge_first(engine: Engine, todo: deque[Workflow]) -> bool:
    workflow = engine.db.get(Workflow, todo[0].id)
    if workflow is None or workflow.state != DELETING:
        return True
    if not _purge_journal(engine, workflow, todo):
        return False
    for batch in batches(engine.db.slots(BufferedEvent, workflow.inbox), _ROWS_BETWEEN_TIME_CHECKS):
        engine.payloads.discard(pointers_in(slot.values for slot in batch))
        engine.db.delete_all(slot.key for slot in batch)
        if not engine.has_time():
            return False
    if workflow.inline_only:
        engine.payloads.discard(pointers_in([workflow]))
    else:
        engine.payloads.discard_owner(workflow.inbox)
    engine.db.attempt(Delete(workflow, {"inbox": workflow.inbox}))
    return True


def _mark_children(engine: Engine, owner: Workflow | RetiredRun, marked: deque[Workflow]) -> bool:
    if owner.has_children:
        expired = isinstance(owner, RetiredRun) or owner.expired
        for step in tree.steps_with_children(engine, owner.run, owner.issued):
            if not engine.has_time():
                return False
            act = partial(_mark_child_deleting, engine, step, expired=expired)
            if (
                child := engine.retry_on_conflict(f"delete workflow {step.child_id}", act)
            ) is not None:
                marked.append(child)
        engine.db.attempt(Update(owner, {"has_children": False}, expect={"run": owner.run}))
    return True


def _purge_journal(engine: Engine, owner: Workflow | RetiredRun, marked: deque[Workflow]) -> bool:
    """The children are marked before any row goes, while the rows can still be counted."""
    if not _mark_children(engine, owner, marked):
        return False
    is_listed = isinstance(owner, RetiredRun) or not owner.inline_only
    for batch in batches(engine.db.journal(owner.run), _ROWS_BETWEEN_TIME_CHECKS):
        # An event's value is under its inbox, which outlives a retired journal.
        events = [row for row in batch if isinstance(row, Step) and row.event_number is not None]
        values = [step.result or step.error for step in events]
        engine.payloads.discard(values if is_listed else pointers_in(batch))
        if isinstance(owner, Workflow):  # a retired journal's tags have gone on to the next
            _delete_tag_entries(engine, owner, batch)
        engine.db.delete_all(batch)
        if not engine.has_time():
            return False
    if is_listed:
        engine.payloads.discard_owner(owner.run)
    return True


def _delete_tag_entries(engine: Engine, workflow: Workflow, journal: Iterable[object]) -> None:
    """They go before the run's input, which alone says where they are."""
    for row in journal:
        if isinstance(row, RunInput):
            engine.db.write(*map(Delete, tags.entries(workflow, row)))
