"""Restart and fork: run again from a step that the user chooses, in place or in a copy."""

from __future__ import annotations

import contextlib
import json
import logging

from perdure.engine.core import Engine
from perdure.engine.recovery.resume import child_plans, reruns
from perdure.engine.rewind import apply
from perdure.engine.rewind.fork import copy_journal
from perdure.engine.rewind.plan import (
    Plan,
    calls_of,
    cut_before,
    handlers,
    new_plan,
    rewind_of,
)
from perdure.engine.snapshot import Snapshot
from perdure.engine.turn import deliver, first_turn, turn
from perdure.engine.turn.changes import Changes
from perdure.engine.turn.run_state import RunState
from perdure.errors import StepNotFound, Unavailable, WorkflowConflict
from perdure.model.keys import FORK_PREFIX
from perdure.model.messages import Wake
from perdure.model.order_log import CANCEL
from perdure.model.records import FINISHED, State
from perdure.model.side_records import ForkKey
from perdure.replay.endings import Blocked, Failed

_STOPPED = FINISHED | {State.BLOCKED}


def restart(engine: Engine, id: str, from_step: int | str | None, start_async: bool) -> None:
    def attempt() -> None:
        journal = apply.finish_rewind_and_read(
            engine, apply.require_stopped(engine.workflow(id), "restarted", _STOPPED)
        )
        plan, rewound = _plan_restart(engine, journal, from_step, start_async)
        if start_async and plan.drop:  # or paid steps would go, and the workflow stay blocked
            _try_out(engine, rewound, (Blocked,))
        list(child_plans(engine, reruns(engine, journal, plan), force=False))  # for its refusals
        apply.begin(engine, journal, plan, "restart")

    engine.retry_on_conflict(f"restart workflow {id}", attempt)
    _get_going(engine, id, start_async)


def fork(
    engine: Engine, id: str, from_step: int | str | None, start_async: bool, key: str | None = None
) -> str:
    def attempt() -> str:
        original, unused = engine.workflow(id), None
        if key is not None:
            unused = ForkKey(original.inbox, FORK_PREFIX + key, "", json.dumps(from_step))
            if (used := engine.db.get(ForkKey, unused.inbox, unused.slot)) is not None:
                if used.from_step != unused.from_step:
                    raise WorkflowConflict(f"The key {key!r} has forked {id!r} from another step.")
                return used.fork_id
        journal = apply.preview_rewind(engine, apply.require_stopped(original, "forked", _STOPPED))
        # The events that wait in the original's inbox stay there.
        emptied = journal.workflow._replace(events_sent=0, events_taken=0)
        journal = journal._replace(workflow=emptied)
        _, rewound = _plan_restart(engine, journal, from_step, start_async)
        return copy_journal(engine, rewound, unused)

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
    rewinding = rewind_of(journal, plan, engine.clock.now()).after
    rewound = apply.preview(engine, journal, plan, rewinding)
    if not start_async:
        _try_out(engine, rewound, (Failed, Blocked))
    return plan, rewound


def for_restart(journal: Snapshot, first: int | None) -> Plan:
    """Drop step `first` and every later call. A graceful cancel stays only if it was acted on."""
    # After a resume, a step's number no longer says when the code makes its call.
    kept = [step for step in journal.steps.values() if step.ordinal is None]
    in_order = [step.number for step in (*calls_of(journal), *kept)]
    drop = set(in_order[in_order.index(first) :] if first in in_order else ())
    cancels = [at for at, (number, _) in enumerate(journal.entries) if number == CANCEL]
    after_cancel = [step for step in calls_of(journal) if cancels and step.position > cancels[0]]
    is_acted_on = any(step.may_have_acted for step in after_cancel)
    cut, issued = cut_before(journal, () if is_acted_on else [CANCEL], drop)
    if cancels and cancels[0] >= cut:  # its clean-up must run again if it is needed again
        drop.update(handlers(journal, {CANCEL}))
    return new_plan(journal, cut, issued, drop, {CANCEL}, new_ids_from=_shift(journal, cut))


def _shift(journal: Snapshot, cut: int) -> int | None:
    """Random values repeat, but not past the point where they could go to other calls.

    That is a failure that is dropped with steps after it, or anywhere once a resume has kept some.
    """
    if journal.workflow.resumed_at is not None:
        return cut - 1
    last_call = max((step.position for step in calls_of(journal)), default=0)
    outcomes = enumerate(journal.entries[cut:last_call], cut)
    failed = (at for at, (n, _) in outcomes if n != CANCEL and journal.steps[n].error is not None)
    return next(failed, None)


def first_to_drop(journal: Snapshot, from_step: int | str | None) -> int | None:
    """A name means the last step of that name, or of the function with that name."""
    if isinstance(from_step, int):
        return from_step if from_step in journal.steps else _next_after(journal, from_step)
    if from_step is None:
        return None
    steps = calls_of(journal)
    if named := [step.number for step in steps if from_step in (step.name, step.function)]:
        return named[-1]
    names = ", ".join(dict.fromkeys(step.name for step in steps)) or "none"
    raise StepNotFound(
        f"Workflow {journal.workflow.id!r} has no step named {from_step!r}. "
        f"Its steps are: {names:.600}."
    )


def _next_after(journal: Snapshot, gone: int) -> int:
    """A rewind may have left a gap in the numbers, and given later numbers to earlier calls."""
    first = min((number for number in journal.steps if number > gone), default=gone)
    numbers = [step.number for step in calls_of(journal)]
    if first in numbers and min(numbers[numbers.index(first) :]) < first:
        raise StepNotFound(
            f"Workflow {journal.workflow.id!r} no longer has step {gone}, and its steps are not "
            "numbered in the order of their calls. List them, and give the one that you mean."
        )
    return first


def _try_out(engine: Engine, journal: Snapshot, refused: tuple[type, ...]) -> None:
    """Run the first turn in memory, and raise if it would end in one of these ways."""
    run, now = RunState(engine, journal, is_silent=True), engine.clock.now()
    try:
        run.begin(now)
        deliver.advance(Changes(engine, run, now, is_trial=True))
        if isinstance(ending := run.execution.ending, refused):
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
