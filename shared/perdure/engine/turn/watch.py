"""No run is silently stuck: one whose turns cannot be taken is blocked, with the reason.

A blocked workflow shows in listings and metrics, and is tried again at each deploy and each hour.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Sequence
from types import TracebackType

from perdure.engine.core import Engine
from perdure.engine.turn import commit
from perdure.engine.turn.commit import Commit
from perdure.errors import InvalidValue, Unavailable, WorkflowStalled
from perdure.model import topology, tries, workflow_states
from perdure.model.messages import Wake
from perdure.model.records import Workflow
from perdure.model.workflow_states import IN_TURNS, phase
from perdure.store.calling import Conflict
from perdure.store.patience import BRIEF, patience
from perdure.values import failures


class Watch:
    """Wraps all the attempts at one turn. Each begins with `admit`."""

    def __init__(self, engine: Engine, id: str, wakes: Sequence[Wake]) -> None:
        self._engine = engine
        self._wakes = wakes or [Wake(id)]
        self._seen: Workflow | None = None
        self._uncounted: Workflow | None = None  # the row from before this try was counted

    def __enter__(self) -> Watch:
        return self

    def admit(self, workflow: Workflow | None, may_count: bool) -> Workflow | None:
        """The row to take a turn on, or None if no turn is to be taken now."""
        engine, now, stamp = self._engine, self._engine.clock.now(), self._engine.release_stamp
        self._seen = workflow
        if workflow is None or not may_count or self._uncounted is not None:
            return workflow
        if tries.is_resting(workflow, stamp, now):
            return None
        is_counted = tries.is_counted(workflow, stamp, now)
        if not engine.is_fresh() and (is_counted or not engine.has_time()):
            engine.send(self._wakes)  # others in the batch have used time that this one may need
            return None
        if not is_counted:
            return workflow
        if tries.are_used_up(workflow):
            self._block(workflow, _never_finishes(workflow), give_up=True)
            return None
        update = tries.count(workflow, stamp, now)
        engine.db.write(update)
        counted: Workflow = update.after
        self._uncounted, self._seen = workflow, counted
        return counted

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        workflow = self._seen
        is_outage = isinstance(error, Unavailable) and not isinstance(error.__cause__, Conflict)
        if self._uncounted is not None and (error is None or is_outage):
            undo = tries.take_back if is_outage else tries.forget
            with patience(BRIEF), contextlib.suppress(Unavailable):
                self._engine.db.attempt(undo(self._uncounted))
        if is_outage or not isinstance(error, Exception) or workflow is None:
            return False
        is_last = self._uncounted is not None and workflow.tries >= tries.MOST
        if phase(workflow) not in IN_TURNS or not (is_last or isinstance(error, InvalidValue)):
            return False
        cause = f"Workflow {workflow.id} cannot take its next turn. {type(error).__name__}: {error}"
        # The turn may have committed some of its work, in which case the next one blocks.
        try:
            self._block(workflow, WorkflowStalled(cause), give_up=is_last)
        except Conflict:
            self._engine.send(self._wakes)
        return True

    def _block(self, workflow: Workflow, reason: Exception, give_up: bool) -> None:
        engine = self._engine
        error = engine.payloads.pack(failures.capture(reason), workflow.run, workflow.id)
        blocked = workflow_states.block(tries.clear(workflow), error, engine.release_stamp)
        if give_up:
            blocked = tries.give_up(blocked, engine.clock.now())
        if commit.write(engine, workflow, Commit(blocked)).state != workflow.state:
            ids = {"workflow_id": workflow.id, "workflow": workflow.name}
            engine.telemetry.log(
                logging.ERROR, "workflow blocked", **ids, error_type=type(reason).__name__
            )


def _never_finishes(workflow: Workflow) -> WorkflowStalled:
    return WorkflowStalled(
        f"{tries.MOST} turns of workflow {workflow.id} in a row died before they could commit. "
        f"Most likely a replay of its {workflow.steps:,} steps takes more memory than the replay "
        f"function has, or more than {topology.TIMEOUTS['replay']} s; that function's log says "
        "which. Deploy with a larger memory_size, which also gives it more CPU, or with code that "
        "keeps less, and it goes on. ctx.continue_as_new keeps a journal short."
    )
