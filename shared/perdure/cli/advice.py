"""For a workflow that is stopped or stuck, the command that moves it on, ready to paste."""

from __future__ import annotations

import functools

from perdure.cli.target import Target
from perdure.errors import JournalMismatch, ResumeUnsafe
from perdure.model.records import State, StepKind
from perdure.sdk.views import Status, WaitReason

_AT_MOST = 3


def next_moves(target: Target, status: Status) -> None:
    id = status.id
    if status.state in (State.FAILED, State.CANCELED):
        if status.parent_id is not None:
            target.suggest("It is a child. See its parent", "status", status.parent_id)
        else:
            target.suggest("Once the cause is fixed", "resume", id)
    elif status.state == State.CREATED:
        target.suggest("Let it run", "begin", id)
    elif status.error is not None and status.error.type == ResumeUnsafe.__name__:
        target.suggest("It waits for your decision. Give it", "resume", id)
    elif status.state == State.BLOCKED:
        at = None if status.error is None else status.error.step
        purpose = "It goes on by itself once matching code is deployed. Or"
        if at is None:
            target.suggest(f"{purpose} end it", "cancel", id)
        else:
            target.suggest(f"{purpose} redo it from there", "restart", id, options=f"--from {at}")
        if at is not None and status.error and status.error.type == JournalMismatch.__name__:
            target.suggest("Or redo only that step", "resume", id, options=f"--rerun {at}")
            target.suggest("Or let that step stand", "resume", id, options=f"--keep {at}")
    else:
        for (purpose, *words), options in list(_for_waits(target, status).items())[:_AT_MOST]:
            target.suggest(purpose, *words, options=options)


def _for_waits(target: Target, status: Status) -> dict[tuple[str, ...], str]:
    moves: dict[tuple[str, ...], str] = {}
    pools = functools.cache(target.client.pools)
    for step in status.in_progress:
        if step.kind == StepKind.EVENT and step.event_id:
            moves["Send the event", "send", "JSON"] = f"--event-id={step.event_id}"
        elif step.kind == StepKind.EVENT:
            moves["Send the event", "send", status.id, step.name, "JSON"] = ""
        elif step.child_id is not None:
            moves["See the child", "status", step.child_id] = ""
        elif step.pool and step.reason == WaitReason.POOL_PAUSED:
            paused_in_code = {pool.name for pool in pools() if not pool.declared_parallelism}
            way = "--limit N" if step.pool in paused_in_code else "--reset"
            moves["Unpause the pool", "pool", step.pool] = way
    return moves
