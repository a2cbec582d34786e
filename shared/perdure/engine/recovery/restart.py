"""Restart and fork: run again from a step that the user chooses, in place or in a copy."""

from __future__ import annotations

import contextlib
import logging

from perdure.engine.core import Engine
from perdure.engine.rewind import apply
from perdure.engine.rewind.fork import copy_journal
from perdure.engine.rewind.plan import (
    Plan,
    applied,
    handlers,
    may_have_acted,
    new_plan,
    rewind_of,
)
from perdure.engine.snapshot import Snapshot
from perdure.engine.turn import deliver, first_turn, turn
from perdure.engine.turn.changes import Changes
from perdure.engine.turn.run_state import RunState
from perdure.errors import StepNotFound, Unavailable
from perdure.model.messages import Wake
from perdure.model.order_log import CANCEL
from perdure.model.records import FINISHED, State
from perdure.replay.endings import Failed

_STOPPED = FINISHED | {State.BLOCKED}


def restart(engine: Engine, id: str, from_step: int | str | None, start_async: bool) -> None:
    def attempt() -> None:
        journal = apply.finish_rewind_and_read(
            engine, apply.stopped(engine, id, "restarted", _STOPPED)
        )
        plan, _ = _plan_restart(engine, journal, from_step, start_async)
        apply.begin(engine, journal, plan, "restart")

    engine.retry_on_conflict(f"restart workflow {id}", attempt)
    _get_going(engine, id, start_async)


def fork(engine: Engine, id: str, from_step: int | str | None, start_async: bool) -> str:
    def attempt() -> str:
        journal = apply.preview_rewind(engine, apply.stopped(engine, id, "forked", _STOPPED))
        # The events that wait in the original's inbox stay there.
        emptied = journal.workflow._replace(events_sent=0, events_taken=0)
        journal = journal._replace(workflow=emptied)
        _, rewound = _plan_restart(engine, journal, from_step, start_async)
        return copy_journal(engine, rewound)

    new_id = engine.retry_on_conflict(f"fork workflow {id}", attempt)
    _get_going(engine, new_id, start_async)
    return new_id


def _plan_restart(
    engine: Engine, journal: Snapshot, from_step: int | str | None, start_async: bool
) -> tuple[Plan, Snapshot]:
    workflow, first = journal.workflow, first_to_drop(journal, from_step)
    if first and first >= workflow.steps:
        fields = {"workflow_id": workflow.id, "step": first, "steps": workflow.steps}
        engine.telemetry.log(logging.WARNING, "restart point is past the last step", **fields)
    plan = for_restart(journal, first)
    rewound = applied(journal, plan, rewind_of(journal, plan, engine.clock.now()).after)
    if not start_async:
        _try_out(engine, rewound)
    return plan, rewound


def for_restart(journal: Snapshot, first: int | None) -> Plan:
    """Drop the steps from number `first` on. A graceful cancel stays only if it was acted on."""
    steps = journal.steps.values()
    dropped = [step for step in steps if first is not None and step.number >= first]
    cleanup = [journal.steps[number] for number in handlers(journal, {CANCEL})]
    positions = [step.position for step in dropped if step.ordinal is not None]
    cancels = [at for at, (number, _) in enumerate(journal.entries) if number == CANCEL]
    is_acted_on = any(map(may_have_acted, cleanup))
    cut = min([*positions, *([] if is_acted_on else cancels), len(journal.entries)])
    moved = [*dropped, *(step for step in steps if step.position > cut)]
    ordinals = [step.ordinal for step in moved if step.ordinal is not None]
    # The clean-up of a cancel that is forgotten must run again if it is needed again.
    is_kept = any(at < cut for at in cancels)
    drop = {step.number for step in (dropped if is_kept else (*dropped, *cleanup))}
    return new_plan(journal, cut, min(ordinals, default=journal.workflow.issued), drop, {CANCEL})


def first_to_drop(journal: Snapshot, from_step: int | str | None) -> int | None:
    """A name means the last step of that name, or of the function with that name."""
    if not isinstance(from_step, str):
        return from_step
    steps = journal.steps.values()
    if named := [step.number for step in steps if from_step in (step.name, step.function)]:
        return max(named)
    names = ", ".join(dict.fromkeys(step.name for step in steps)) or "none"
    raise StepNotFound(
        f"Workflow {journal.workflow.id!r} has no step named {from_step!r}. "
        f"Its steps are: {names:.600}."
    )


def _try_out(engine: Engine, journal: Snapshot) -> None:
    """Run the first turn in memory, and raise if it would fail."""
    run, now = RunState(engine, journal, is_silent=True), engine.clock.now()
    try:
        run.begin(now)
        deliver.advance(Changes(engine, run, now, is_trial=True))
        if isinstance(ending := run.execution.ending, Failed):
            first_turn.refuse_failure(journal.workflow.name, ending, "Nothing was changed.")
    finally:
        run.discard()


def _get_going(engine: Engine, id: str, start_async: bool) -> None:
    # The rewind is stored, so the caller must not be told that it failed.
    with contextlib.suppress(Unavailable):
        if not start_async:
            turn.take_turn(engine, id)
            return
    engine.send([Wake(id)])
