"""Holds back the `on_complete` of a run that was canceled or timed out, until its attempts end.

A cancel does not interrupt an attempt, so the hook could not otherwise know what has happened. It
is created with a start time that no attempt outlasts, and its turns bring that time forward. They
come after the cancel, so by rule 3 a step that they do not see claimed will never start.
"""

from __future__ import annotations

from typing import Any

from perdure.engine.core import Engine
from perdure.errors import ErrorInfo, StepLost
from perdure.model import due_times, step_states, workflow_states
from perdure.model.clock import MINUTE, SECOND, Millis
from perdure.model.keys import HOOK_PREFIX, LAST_NUMBER
from perdure.model.messages import Wake
from perdure.model.records import POOL_KINDS, State, Step, StepState, Workflow
from perdure.model.writes import Update
from perdure.values import failures
from perdure.values.tagged import dumps, loads, tag

LONGEST_HOLD = 15 * MINUTE  # Lambda's longest invocation
# An attempt's outcome wakes the hook. This is for a retry or a lost worker, which do not.
LOOK_EVERY = 10 * SECOND


def hook_id(ended: Workflow) -> str:
    return f"{HOOK_PREFIX}{ended.run}.{ended.generation}"


def was_cut_off(ended: Workflow) -> bool:
    """Whether a cancel ended it. A timeout, or an error in the cleanup, makes that a failure."""
    was_asked = ended.timed_out or ended.cancel_requested
    return ended.state == State.CANCELED or (ended.state == State.FAILED and was_asked)


def is_held(workflow: Workflow) -> bool:
    return workflow.hook_of is not None and workflow.start_at > 0


def find(engine: Engine, ended: Workflow) -> Workflow | None:
    """The hook that is held for this run, if there is one."""
    return find_by_id(engine, hook_id(ended)) if was_cut_off(ended) else None


def find_by_id(engine: Engine, id: str) -> Workflow | None:
    hook = engine.db.get(Workflow, id)
    return hook if hook is not None and hook.state == State.RUNNING and is_held(hook) else None


def wake(engine: Engine, ended: Workflow) -> None:
    """A finished run was woken, perhaps by the outcome that its hook waits for."""
    if (hook := find(engine, ended)) is not None:
        engine.send([Wake(hook.id)])


def take_turn(engine: Engine, hook: Workflow, now: Millis) -> None:
    """Wait on while an attempt runs. Otherwise release the hook."""
    run, generation = _canceled_run(hook)
    for step in engine.db.query(Step, run, (0, LAST_NUMBER), descending=True):
        is_awaited = step.generation <= generation and now < min(step.lease_until, hook.start_at)
        if is_awaited and step.kind in POOL_KINDS and step.state == StepState.RUNNING:
            alarm = due_times.plan_alarm(hook.id, now + LOOK_EVERY, hook.alarm_at, now)
            if (waiting := workflow_states.wait(hook, alarm)) != hook:
                engine.change(workflow_states.commit_turn(hook, waiting, writer=""))
                engine.send(alarm.messages)
            return
    release(engine, hook)


def release(engine: Engine, hook: Workflow) -> None:
    """Let the hook run. If the run was a lone step, the hook is told how that step stands."""
    run_input = engine.run_input(hook)
    fields, writes = loads(engine.payloads.load(run_input.args)), []
    step = engine.db.get(Step, _canceled_run(hook)[0], 0)
    is_pool_step = step is not None and step.kind in POOL_KINDS
    if step is not None and is_pool_step and (step.function or step.name) == fields["workflow"]:
        args = engine.payloads.pack(dumps(fields | _outcome(engine, step)), hook.run, hook.id)
        writes.append(Update(run_input, {"args": args}))
    due_now = due_times.AlarmPlan(None, engine.clock.now(), [])
    released = workflow_states.wait(hook, due_now)._replace(start_at=0)
    engine.change(workflow_states.commit_turn(hook, released, writer=""), *writes)
    engine.send([Wake(hook.id)])


def _canceled_run(hook: Workflow) -> tuple[str, int]:
    run, _, generation = hook.id.removeprefix(HOOK_PREFIX).rpartition(".")
    return run, int(generation)


def _outcome(engine: Engine, step: Step) -> dict[str, Any]:
    """The fields of a `Completion` that say what came of the step."""
    if step.state == StepState.COMPLETED and step.result is not None:
        result = loads(engine.payloads.load(step.result), notes=True)
        return {"step_state": step.state, "result": result}
    # A last attempt that saw the cancel leaves its step pending: see `model.stopped_attempts`.
    is_spent = step.state == StepState.PENDING and not step_states.has_attempts_left(step)
    if (step.state == StepState.FAILED or is_spent) and step.error is not None:
        error = failures.describe(engine.payloads.load(step.error))
    elif step.state == StepState.RUNNING:
        message = f"Attempt {step.attempts} of {step.name} has not reported. It may have happened."
        error = ErrorInfo(StepLost.__name__, message, step=step.number)
    else:
        return {"step_state": str(StepState.CANCELED)}
    return {"step_state": str(StepState.FAILED), "error": tag(error, "The error")}
