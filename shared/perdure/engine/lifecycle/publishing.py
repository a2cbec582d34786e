"""How a finish gets to EventBridge, at least once: by an outbox row, or from its own worker.

A worker that completes a workflow with no parent or child owes only the event, and publishes it
itself. Until it has, the workflow's row is `unpublished` and stays due. Whoever else finds it so,
to wake, restart or delete it, first moves that debt to an outbox row.
"""

from __future__ import annotations

import logging

from perdure.engine.core import Effects, Engine
from perdure.errors import ErrorInfo, Unavailable, WorkflowCanceled
from perdure.model import workflow_states
from perdure.model.clock import MINUTE, Millis, to_datetime
from perdure.model.due_times import PATIENCE
from perdure.model.keys import FINISH_SCOPE, ONLY_SLOT
from perdure.model.messages import OutboxTask
from perdure.model.records import State, Workflow
from perdure.model.side_records import FinishOutbox
from perdure.model.writes import Create
from perdure.replay.endings import Canceled, Completed, Failed, Final
from perdure.store.calling import PermanentAwsError
from perdure.store.patience import BRIEF, patience
from perdure.values import failures

_STATES = {Completed: State.COMPLETED, Failed: State.FAILED, Canceled: State.CANCELED}
# In a VPC with no route to EventBridge, every try would hold a worker for seconds.
_REST_AFTER_FAILURE = 15 * MINUTE


def owe(
    engine: Engine, ended: Workflow, ending: Final, error: ErrorInfo | None, effects: Effects
) -> None:
    """Add the outbox row to the transaction that ends the workflow."""
    row = _outbox_row(ended, _STATES[type(ending)], engine.clock.now())._replace(
        graceful=not isinstance(ending, Canceled) or ending.graceful,
        error_type=None if error is None else error.type[:200],
        error_step=None if error is None else error.step,
    )
    if ended.parent_id is not None:
        outcome = engine.payloads.pack(_outcome(ended, ending), row.scope, ended.id)
        row = row._replace(outcome=outcome)
    effects.add([Create(row)], [OutboxTask(row.scope, row.slot)])


def suits_worker(engine: Engine, ended: Workflow) -> bool:
    """Whether the worker that ends this workflow can do without the outbox row."""
    is_alone = ended.parent_id is None and not ended.has_children and not ended.open_steps
    is_resting = engine.clock.now() < engine.publish_failed_at + _REST_AFTER_FAILURE
    return ended.state == State.COMPLETED and is_alone and not is_resting


def publish_own(engine: Engine, ended: Workflow) -> None:
    """For the worker whose commit has just ended the workflow."""
    if not ended.unpublished:
        return
    try:
        with patience(BRIEF):
            publish(engine, _completion(ended))
    except (Unavailable, PermanentAwsError) as error:
        engine.publish_failed_at = engine.clock.now()
        fields = {"workflow_id": ended.id, "reason": str(error)}
        engine.telemetry.log(logging.WARNING, "finish left to the outbox", **fields)
        leave_to_outbox(engine, ended)
    else:
        engine.db.attempt(workflow_states.clear_unpublished(ended))


def leave_to_outbox(engine: Engine, workflow: Workflow) -> None:
    """Afterwards this generation of the row owes nothing. A refusal means that it owed nothing."""
    if workflow.unpublished:
        row = _completion(workflow)
        if engine.db.attempt(workflow_states.clear_unpublished(workflow), Create(row)):
            engine.send([OutboxTask(row.scope, row.slot)])


def publish(engine: Engine, finish: FinishOutbox) -> None:
    error = {"type": finish.error_type, "step": finish.error_step}
    engine.store.publish_finish(
        {
            "workflow_id": finish.workflow_id,
            "name": finish.name,
            "state": finish.state,
            "generation": finish.generation,
            "finished_at": to_datetime(finish.finished_at).isoformat(),
            "error": None if finish.error_type is None else error,
        }
    )


def _completion(completed: Workflow) -> FinishOutbox:
    assert completed.finished_at is not None
    return _outbox_row(completed, State.COMPLETED, completed.finished_at)


def _outbox_row(ended: Workflow, state: State, finished_at: Millis) -> FinishOutbox:
    """It is keyed by run and generation, so there is one for each finish."""
    copied = ("name", "run", "generation", "finishes", "has_children")
    parent = ("parent_id", "parent_run", "parent_step")
    return FinishOutbox(
        f"{FINISH_SCOPE}{ended.run}.{ended.generation}",
        ONLY_SLOT,
        due_at=finished_at + PATIENCE,
        workflow_id=ended.id,
        state=state,
        finished_at=finished_at,
        **{name: getattr(ended, name) for name in (*copied, *parent)},
    )


def _outcome(workflow: Workflow, ending: Final) -> bytes:
    match ending:
        case Completed(result=data) | Failed(error=data):
            return data
        case Canceled():
            return failures.capture(WorkflowCanceled(f"Workflow {workflow.id} was canceled."))
