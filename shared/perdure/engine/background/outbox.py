"""Does what the rows of the config table still owe. Each row stays due until all of it is done."""

from __future__ import annotations

from functools import partial

from perdure.engine.background import schedules, sweeper
from perdure.engine.core import Engine
from perdure.engine.lifecycle import cancel, delete, publishing, streams
from perdure.engine.turn import children
from perdure.engine.worker import limits
from perdure.errors import InvalidValue
from perdure.model.clock import SECOND
from perdure.model.keys import (
    FINISH_SCOPE,
    LIMITER_SCOPE,
    ONLY_SLOT,
    RETIRED_SCOPE,
    SCHEDULES_SCOPE,
    STREAM_SCOPE,
)
from perdure.model.messages import Alarm, Message, OutboxTask, Purge, Sweep, UnreadableMessage, Wake
from perdure.model.records import DELETING, DRAFT, State, Workflow
from perdure.model.side_records import FinishOutbox, PendingUpload, RetiredRun
from perdure.model.stream_rows import OpenStream
from perdure.model.writes import Delete, Update
from perdure.store import payloads
from perdure.store.calling import PayloadMissing
from perdure.store.patience import BRIEF, TO_THE_END, patience
from perdure.values import failures, packing


@patience(TO_THE_END)
def handle(engine: Engine, message: Message) -> None:
    """One message of the completion queue."""
    if not engine.is_fresh() and not engine.has_time():  # the batch has used up the invocation
        engine.send([message])
        return
    match message:
        case Alarm(workflow_id=id, at=at):
            if (early := at - engine.clock.now()) > 0:
                engine.clock.sleep(min(early, SECOND))
            engine.send([Wake(id, alarm=min(at, engine.clock.now() + SECOND))])
        case Purge(workflow_id=id):
            if (workflow := engine.db.get(Workflow, id)) is not None:
                delete.purge(engine, workflow)
        case Sweep():
            sweeper.sweep_shard(engine, message)
        case OutboxTask():
            if not engine.retry_on_conflict(
                f"do the task {message.scope}", partial(_do, engine, message)
            ):
                engine.send([message])
        case _:
            raise UnreadableMessage(f"{type(message).__name__} is not for the completion queue.")


@patience(BRIEF)
def settle_uploads(engine: Engine) -> None:
    """At the end of an invocation, if it is known what became of all its writes."""
    if not engine.store.caller.unanswered:
        while engine.payloads.unsettled:
            _settle(engine, engine.payloads.unsettled.pop())


def _do(engine: Engine, task: OutboxTask) -> bool:
    """False if time ran out first."""
    key = (task.scope, task.slot)
    if task.scope.startswith(FINISH_SCOPE):
        return (finish := engine.db.get(FinishOutbox, *key)) is None or _complete(engine, finish)
    if task.scope.startswith(RETIRED_SCOPE):
        return (old := engine.db.get(RetiredRun, *key)) is None or delete.purge_retired(engine, old)
    if task.scope.startswith(LIMITER_SCOPE):
        limits.admit_waiters(engine, task.scope)
    elif task.scope == SCHEDULES_SCOPE:
        schedules.catch_up(engine, task.slot)
    elif task.scope.startswith(STREAM_SCOPE):
        if (opened := engine.db.get(OpenStream, *key)) is not None:
            streams.settle(engine, opened)
    elif (upload := engine.db.get(PendingUpload, *key)) is not None:
        _settle(engine, upload)
    return True


def _complete(engine: Engine, finish: FinishOutbox) -> bool:
    if finish.parent_id is not None:
        _answer(engine, finish)
    if finish.has_children:
        workflow = engine.db.get(Workflow, finish.workflow_id)
        if (
            workflow is not None
            and (workflow.run, workflow.generation) == (finish.run, finish.generation)
            and not cancel.release_children(engine, workflow, finish.graceful)
        ):
            return False
    publishing.publish(engine, finish)
    engine.payloads.discard([finish.outcome])
    engine.db.write(Delete(finish))
    return True


def _answer(engine: Engine, finish: FinishOutbox) -> None:
    """An outcome that cannot be read fails the parent's step, which would else wait for ever."""
    try:
        children.answer(engine, finish)
    except (PayloadMissing, InvalidValue) as error:
        # If it was deleted because the parent has been answered, this does nothing.
        lost = InvalidValue(f"The outcome of workflow {finish.workflow_id} is unreadable. {error}")
        outcome = packing.compress(failures.capture(lost))
        children.answer(engine, finish.as_failure(outcome))


def _settle(engine: Engine, upload: PendingUpload) -> None:
    """Delete the object unless its owner is there to delete it later."""
    pointer = payloads.pointer_of(upload)
    if upload.owner.startswith(FINISH_SCOPE):
        finish = engine.db.get(FinishOutbox, upload.owner, ONLY_SLOT)
        is_owned = finish is not None and finish.outcome == pointer
    else:
        owner = engine.db.get(Workflow, upload.workflow_id)
        keys = () if owner is None or owner.state == DELETING else (owner.run, owner.inbox)
        is_owned = owner is not None and upload.owner in keys and _will_list(engine, owner)
    if not is_owned:
        engine.payloads.discard([pointer])
    engine.db.write(Delete(upload))


def _will_list(engine: Engine, owner: Workflow) -> bool:
    """Have the workflow's deletion list its objects. False if that deletion has already begun."""
    undeleted = {"inbox": owner.inbox, "state": {*State, DRAFT}}
    mark = Update(owner, {"inline_only": False}, expect=undeleted)
    return not owner.inline_only or engine.db.attempt(mark)
