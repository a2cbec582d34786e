"""The commands that restart, fork, cancel or delete workflows."""

from __future__ import annotations

from functools import partial
from typing import Annotated

import typer

from perdure.cli import parsing, screen, selection, wording
from perdure.cli.commands.watch import Watch, report_or_follow
from perdure.cli.selection import BulkAction, Selection
from perdure.cli.target import Id, Target
from perdure.errors import InvalidRequest, WorkflowNotRunning, WorkflowStillRunning
from perdure.model.records import FINISHED, State

FromStep = Annotated[
    str | None,
    typer.Option(
        "--from",
        "--from-step",
        metavar="STEP",
        help="The first step to drop: a number, or a name for the last of that name.",
    ),
]
Async = Annotated[bool, typer.Option("--async", help="Only enqueue it, with no trial turn.")]


def restart(
    target: Target,
    id: Id,
    from_step: FromStep = None,
    start_async: Async = False,
    watch: Watch = False,
) -> None:
    """Drop a workflow's steps from one on, and run it again. With no --from, only replay it."""
    step = _restart_point(target, id, from_step)
    answer = target.client.call("restart", id=id, from_step=step, start_async=start_async)
    report_or_follow(target, id, answer, f"Restarted {id}{_since(step)}.", watch)


def fork(
    target: Target,
    id: Id,
    from_step: FromStep = None,
    start_async: Async = False,
    watch: Watch = False,
    key: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A repeated key gives the same fork.")
    ] = None,
) -> None:
    """As restart, but in a new workflow. The original stays as it is."""
    step = _restart_point(target, id, from_step)
    forked = target.client.call("fork", id=id, from_step=step, start_async=start_async, key=key)
    report_or_follow(
        target, forked["id"], forked, f"Forked {id}{_since(step)} as {forked['id']}", watch
    )


def cancel(
    target: Target,
    graceful: Annotated[
        bool, typer.Option("--graceful", help="Raise CancelledError in it, so that it can tidy up.")
    ] = False,
    *,
    selected: Selection,
) -> None:
    """Cancel a workflow and its children. `resume` can continue it later."""
    id, dry_run = selected.id, selected.dry_run
    if id is None:
        run = partial(target.client.cancel_all, graceful=graceful)
        selection.apply(target, selected, BulkAction("Cancel", "canceled", "unfinished", run))
    elif not dry_run:
        was_blocked = graceful and target.client.status(id).state == State.BLOCKED
        answer = target.client.call("cancel", id=id, graceful=graceful)
        words = f"Asked {id} to stop." if graceful else f"Canceled {id}."
        if was_blocked:
            words = f"Canceled {id}. It was blocked, so its cleanup steps did not run."
        target.report(answer, words)
    elif (now := target.client.status(id).state) in FINISHED:
        raise WorkflowNotRunning(f"Workflow {id!r} cannot be canceled: its state is {now}.")
    else:
        target.report(None, f"Would cancel {id}.")


def cleanup(
    target: Target,
    force: Annotated[bool, typer.Option("--force", help="Even if it is unfinished.")] = False,
    *,
    selected: Selection,
) -> None:
    """Delete a finished workflow for good, with its steps, events and children."""
    id, dry_run = selected.id, selected.dry_run
    client = target.client
    if id is None:
        run = partial(client.cleanup_all, force=force)
        selection.apply(
            target, selected, BulkAction("Delete", "deleted", "" if force else "finished", run)
        )
        return
    if not dry_run and client.cleanup(id, force):
        target.report(True, f"Deleted {id}.")
        return
    # The operation answers False for an unknown id and for an unfinished workflow alike.
    now = client.status(id).state
    if not dry_run or not (force or now in FINISHED):
        raise WorkflowStillRunning(
            f"Workflow {id!r} was not deleted: its state is {now}. Cancel it first, or add --force."
        )
    target.report(True, f"Would delete {id}.")


def _restart_point(target: Target, id: str, typed: str | None) -> int | str | None:
    step = parsing.step(typed)
    if isinstance(step, int) and step < 0:
        raise InvalidRequest(f"Steps are numbered from 0, so --from cannot be {step}.")
    if isinstance(step, int) and step > 0 and step >= (total := target.client.status(id).steps):
        screen.note(f"Workflow {id} has only {wording.count(total, 'step')}, so none is dropped.")
    return step


def _since(step: int | str | None) -> str:
    return "" if step is None else f" from step {step}"
