"""Starts a workflow, and takes its first turn at once unless the options put that off.

The same id with the same workflow and arguments is the same run, so a start is safe to repeat.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from perdure.engine.core import Engine
from perdure.engine.lifecycle import create, delete
from perdure.engine.lifecycle.create import NewWorkflow
from perdure.engine.snapshot import Snapshot
from perdure.engine.turn.commit import Commit
from perdure.engine.turn.run_state import RunState
from perdure.engine.turn.turn import Turn
from perdure.errors import Unavailable, WorkflowConflict, WorkflowFailed, WorkflowNotRunning
from perdure.model import workflow_states
from perdure.model.messages import Wake
from perdure.model.options import Options
from perdure.model.records import FINISHED, State, Workflow
from perdure.replay.endings import Blocked, Ending, Failed
from perdure.store.calling import Conflict, WriteConflict
from perdure.values import failures


def start(
    engine: Engine,
    name: str,
    args: bytes,
    options: Options,
    on_accept: Callable[[], None] = lambda: None,
) -> str:
    """`on_accept` runs once the code has accepted the start, before it is stored, perhaps twice."""

    def attempt() -> str:
        if options.id is not None and is_started(engine, options.id, name, args):
            on_accept()
            return options.id
        new = create.from_options(engine, name, args, options)
        if options.start_async or options.create_only or new.workflow.start_at:
            on_accept()
            _create(engine, new, Commit(new.workflow))
            engine.send(new.messages())
        else:
            _FirstTurn(engine, new, on_accept).run()
        return new.workflow.id

    return engine.retry_on_conflict(f"start {name}", attempt)


def is_started(engine: Engine, id: str, name: str, args: bytes) -> bool:
    """Whether this very run exists. If not, the id is free."""
    if (existing := delete.owner_of_id(engine, id)) is None:
        return False
    if existing.origin != create.origin_of(name, args):
        other = "other arguments" if existing.name == name else f"the workflow {existing.name}"
        raise WorkflowConflict(
            f"The id {id!r} belongs to a run with {other}. Use another id, or clean that run up."
        )
    return True


def begin(engine: Engine, id: str) -> None:
    """Let a workflow that was only created run. One that has begun is left as it is."""

    def attempt() -> None:
        workflow = engine.workflow(id)
        if workflow.state in FINISHED and workflow.began_at is None:
            raise WorkflowNotRunning(f"Workflow {id!r} was {workflow.state} before it began.")
        if workflow.state == State.CREATED:
            engine.change(workflow_states.begin(workflow, engine.clock.now()))
            engine.send([Wake(id)])

    engine.retry_on_conflict(f"begin workflow {id}", attempt)


def refuse_failure(name: str, ending: Ending | None, nothing: str) -> None:
    """A synchronous first turn that raises is the caller's error."""
    if isinstance(ending, Failed | Blocked):
        info = failures.describe(ending.error)
        raise WorkflowFailed(f"{name} raised {info.type}: {info.message}\n{nothing}", info)


def _create(engine: Engine, new: NewWorkflow, first: Commit) -> None:
    writes = [*new.writes(first.workflow), *first.effects.writes]
    try:
        engine.db.write(*writes, stale_after=first.stale_after)
    except WriteConflict as conflict:
        existing = engine.db.get(Workflow, new.workflow.id) if conflict.uncertain else None
        if existing is None or existing.inbox != new.workflow.inbox:
            raise
    new.report(engine)


class _FirstTurn(Turn):
    """A turn whose first commit creates the workflow, so that a failure leaves nothing stored."""

    def __init__(self, engine: Engine, new: NewWorkflow, on_accept: Callable[[], None]) -> None:
        super().__init__(engine, new.workflow)
        self._new = new
        self._on_accept = on_accept
        self._is_stored = False

    def run(self) -> None:
        run = RunState(self._engine, Snapshot(self._workflow, self._new.run_input, {}, []))
        try:
            self.play(run, is_warm=False)
        except (Conflict, Unavailable):
            if not self._is_stored:
                raise
            self._engine.send([Wake(self._workflow.id)])

    def review(self, run: RunState) -> None:
        if not self._is_stored:
            refuse_failure(self._workflow.name, run.execution.ending, "Nothing was stored.")
            self._on_accept()

    def write(self, before: Workflow, prepared: Commit) -> Workflow:
        if self._is_stored:
            return super().write(before, prepared)
        row = prepared.workflow._replace(turn=1)
        _create(self._engine, self._new, replace(prepared, workflow=row))
        self._is_stored = True
        return row
