"""What a commit writes when the code has ended: a finish, a new journal, or both."""

from __future__ import annotations

from perdure.engine.core import Effects
from perdure.engine.lifecycle import continuation, finish, send_or_start
from perdure.engine.turn import timeout, unawaited
from perdure.engine.turn.changes import Changes
from perdure.model import succession
from perdure.model.records import Workflow
from perdure.replay.endings import Canceled, Completed, Continued, Failed, Final
from perdure.values.tagged import dumps


def finished(
    changes: Changes, workflow: Workflow, ending: Final, by_worker: bool, effects: Effects
) -> Workflow:
    engine, run = changes.engine, changes.run
    unwanted = run.withdrawn_children() if isinstance(ending, Failed) else []
    if isinstance(ending, Canceled) and workflow.timed_out:
        ending = timeout.failure(workflow)
        unwanted = sorted({*run.withdrawn_children(), *run.steps.children})
    if isinstance(ending, Completed):
        unawaited.report(changes, effects)
    if unwanted:
        workflow = workflow._replace(unwanted=changes.pack(dumps(unwanted)))
    if isinstance(ending, Failed) or not succession.unread_starts(workflow):
        return finish.finish(engine, workflow, run.run_input, ending, effects, by_worker)
    # The row may be the next run's, so it cannot be what says that this finish is unpublished.
    ended = finish.finish(engine, workflow, run.run_input, ending, effects, by_worker=False)
    run.inbox.sync(engine.db, run.workflow, changes.events_taken)
    return send_or_start.follow(engine, ended, run.run_input, run.inbox.unread, effects)


def continued(
    changes: Changes, workflow: Workflow, ending: Continued, effects: Effects
) -> Workflow:
    run = changes.run
    unawaited.report(changes, effects)
    in_a_row = 0 if run.execution.has_waited else run.run_input.continuations + 1
    old = run.run_input._replace(continuations=in_a_row)
    return continuation.continue_as_new(
        changes.engine, workflow, old, ending.args, changes.now, effects
    )
