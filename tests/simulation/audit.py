"""Checks of a whole state: a workflow that has ended, a system at rest, and one cleaned up."""

import dataclasses

from perdure.engine import snapshot
from perdure.model.clock import MINUTE
from perdure.model.records import ACTIVE, DELETING, DRAFT, POOL_KINDS, State, StepKind
from perdure.model.schedule_states import ScheduleRow
from perdure.model.side_records import FinishOutbox, PoolSettings, RetiredRun, Waiter
from perdure.replay.endings import Canceled, Completed, Failed
from perdure.replay.execution import Execution
from perdure.store.payloads import pointers_in
from tests.simulation import deadlines, programs
from tests.simulation.mirror import name_of

_FAR = 15 * MINUTE


def check_ending(world, workflow, release):
    """The outcome is one that the program allows, and a cold replay comes to the same."""
    mirror, require, id = world.mirror, world.scheduler.require, workflow.id
    if workflow.state == State.CANCELED:
        require(world.has_stopped or workflow.parent_id, f"nobody canceled {id}")
        return
    journal = snapshot.assemble(workflow, mirror.journals[workflow.run].values())
    ending = _replay(dataclasses.replace(release, broken=False).app, journal, mirror.load)
    if deadlines.has_timed_out(mirror, workflow):
        require(isinstance(ending, Canceled), f"{id} timed out, but a cold replay gives {ending}")
        return
    if workflow.state == State.FAILED:
        error = mirror.error_type(workflow)
        is_excused = (
            error in _excusable(world)
            or _passes_on_a_question(world, journal, error)
            or _kept_a_late_signal(world, journal, error)
        )
        require(is_excused, f"{id} failed with {error}")
        require(isinstance(ending, Failed), f"{id} failed, but a cold replay gives {ending}")
        return
    is_same = isinstance(ending, Completed) and ending.result == mirror.load(workflow.result)
    require(is_same, f"{id} gave {mirror.value(workflow.result)}, but a cold replay {ending}")
    if workflow.name == "program":
        args, values = mirror.value(journal.run_input.args), mirror.value(workflow.result)["values"]
        is_allowed = all(programs.allows(args["node"], value) for value in values)
        require(is_allowed, f"{id} gave {values}, which no run without faults could")


def _excusable(world):
    errors = {"Declined"}
    if not world.weather.is_calm:
        errors.add("StepLost")
    return errors | world.excused


def _passes_on_a_question(world, journal, error):
    """A child may undo its work after its parent's rewind was planned. Then the parent stops."""
    mirror = world.mirror
    return error == "ResumeUnsafe" and any(
        step.kind == StepKind.WORKFLOW and step.error and mirror.error_type(step) == error
        for step in journal.steps.values()
    )


def _kept_a_late_signal(world, journal, error):
    """A step's event to its own run is refused after a cancel, and a restart keeps that failure."""
    failed = (step for step in journal.steps.values() if step.error)
    return error == "WorkflowNotRunning" and any(
        step.kind == StepKind.WORKFLOW or (step.name == "signal" and journal.workflow.finishes)
        for step in failed
        if world.mirror.error_type(step) == error
    )


def _replay(app, journal, load):
    workflow = journal.workflow
    execution = Execution(app, workflow, journal.run_input, load, lambda *_, **__: None)
    try:
        execution.add_steps(journal.steps.values(), workflow.issued, workflow.steps)
        execution.replay(workflow, journal.entries, journal.steps)
        return execution.ending
    finally:
        execution.discard()


def check_rest(world):
    """With no message or process left, all that is unfinished waits for an event or a far time."""
    mirror, require = world.mirror, world.scheduler.require
    for row in mirror.config.values():
        require(
            not isinstance(row, FinishOutbox | RetiredRun | Waiter),
            f"{name_of(row)} is left undone",
        )
    for workflow in mirror.workflows.values():
        id, parent = workflow.id, mirror.owner(workflow.parent_run)
        require(workflow.state not in (DELETING, DRAFT), f"{id} is stuck as {workflow.state}")
        require(not workflow.unpublished, f"the finish of {id} is left unpublished")
        is_owned = parent or not workflow.parent_id or workflow.retention == 0
        require(is_owned, f"{id} has outlived its parent's journal, and will never be deleted")
        if workflow.state == State.RUNNING:
            reason = _why_stuck(world, workflow) or _why_estranged(world, workflow, parent)
            require(reason is None, f"{id} is stuck: {reason}")
    for row in mirror.rows():
        for field in ("args", "result", "error", "value", "context"):
            for payload in pointers_in([[getattr(row, field, None)]]):
                is_there = payload[1:].decode() in world.network.objects
                require(is_there, f"the {field} of {name_of(row)} is gone from S3")


def _why_estranged(world, workflow, parent):
    has_ended = parent is not None and parent.state in (State.COMPLETED, State.CANCELED)
    if has_ended and not workflow.cancel_requested and workflow.id not in world.revived:
        return "it runs on, though its parent has ended"
    if parent is not None and parent.unwanted and workflow.id not in world.revived:
        is_unwanted = workflow.parent_step in world.mirror.value(parent.unwanted)
        if is_unwanted and not workflow.cancel_requested:
            return "it runs on, though its parent withdrew it"
    for step in world.mirror.awaited(workflow):
        child = world.mirror.workflows.get(step.child_id)
        if step.kind == StepKind.WORKFLOW and (child is None or child.state not in ACTIVE):
            return f"step {step.number} waits for a child that is over"
    return None


def _why_stuck(world, workflow):
    mirror = world.mirror

    def is_far(time, row):
        is_due_by_then = workflow.due_at is not None and workflow.due_at <= time
        return time > row.created_at + _FAR and is_due_by_then

    if workflow.began_at is None:
        return None if is_far(workflow.start_at, workflow) else "it never began"
    if workflow.rewinding:
        return "its rewind was not carried out"
    if not (awaited := mirror.awaited(workflow)):
        return "it waits for nothing"
    for step in awaited:
        what = f"step {step.number} ({step.name})"
        if step.finished:
            return f"{what} has an outcome that was not delivered"
        if step.kind in POOL_KINDS and not is_far(step.not_before, step):
            return f"{what} is still {step.state}"
        if step.deadline is not None and not is_far(step.deadline, step):
            return f"{what} has a timer that nothing will ring"
        if step.kind == StepKind.EVENT and any(
            event.name == step.name and step.event_id in (None, event.event_id)
            for event in mirror.buffered_events(workflow)
        ):
            return f"{what} waits for an event that has come"
    return None


def check_is_watched(world, workflow):
    """Were every queue purged now, the sweeper would still find what this workflow has to do."""
    if workflow.state == State.RUNNING and workflow.due_at is None:
        reason = _why_stuck(world, workflow)
        world.scheduler.require(reason is None, f"{workflow.id} is not due, though {reason}")


def check_books(world):
    """After the last cleanup: everything took effect exactly once, and nothing is left."""
    mirror, monitor, require = world.mirror, world.monitor, world.scheduler.require
    for key in sorted({*mirror.ledger, *monitor.credits}):
        balance, owed = mirror.ledger.get(key, 0), monitor.credits[key]
        require(balance == owed, f"the ledger has {balance} for {key}, and should have {owed}")
    events = world.network.published
    published = {(each["workflow_id"], each["generation"], each["state"]) for each in events}
    missing = sorted(monitor.finishes - published)
    require(not missing, f"these finishes were never published: {missing}")
    lasting = PoolSettings | ScheduleRow
    left = [name_of(row) for row in mirror.rows() if not isinstance(row, lasting)]
    left += world.network.objects
    require(not left, f"left after cleanup: {left[:5]}")
    require(not len(world.queues), "messages are left in a queue")
    if world.weather.is_calm:
        require(not world.queues.dead_letters, "a message went to a dead-letter queue")
