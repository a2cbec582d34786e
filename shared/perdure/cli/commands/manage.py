"""The commands that change workflows that exist, or their pools."""

from __future__ import annotations

from functools import partial
from typing import Annotated

import typer

from perdure.cli import parsing, screen, selection, wording
from perdure.cli.commands.start import set_going
from perdure.cli.commands.watch import Watch
from perdure.cli.selection import (
    All,
    Before,
    DryRun,
    InState,
    MaybeId,
    Name,
    Selection,
    Sweep,
    Tag,
    Yes,
)
from perdure.cli.target import Id, Target
from perdure.errors import (
    InvalidRequest,
    WorkflowNotRunning,
    WorkflowStillRunning,
)
from perdure.model.records import FINISHED, State
from perdure.sdk.views import PoolStatus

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
    set_going(target, id, answer, f"Restarted {id}{_since(step)}.", watch)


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
    set_going(target, forked["id"], forked, f"Forked {id}{_since(step)} as {forked['id']}", watch)


def cancel(
    target: Target,
    id: MaybeId = None,
    graceful: Annotated[
        bool, typer.Option("--graceful", help="Raise CancelledError in it, so that it can tidy up.")
    ] = False,
    dry_run: DryRun = False,
    all: All = False,
    name: Name = None,
    state: InState = None,
    tag: Tag = None,
    before: Before = None,
    yes: Yes = False,
) -> None:
    """Cancel a workflow and its children. `resume` can continue it later."""
    chosen = Selection(id, all, name, state, parsing.tags(tag), before, yes, dry_run)
    if id is None:
        run = partial(target.client.cancel_all, graceful=graceful)
        selection.apply(target, chosen, Sweep("Cancel", "canceled", "unfinished", run))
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
    id: MaybeId = None,
    force: Annotated[bool, typer.Option("--force", help="Even if it is unfinished.")] = False,
    dry_run: DryRun = False,
    all: All = False,
    name: Name = None,
    state: InState = None,
    tag: Tag = None,
    before: Before = None,
    yes: Yes = False,
) -> None:
    """Delete a finished workflow for good, with its steps, events and children."""
    chosen = Selection(id, all, name, state, parsing.tags(tag), before, yes, dry_run)
    client = target.client
    if id is None:
        run = partial(client.cleanup_all, force=force)
        selection.apply(
            target, chosen, Sweep("Delete", "deleted", "" if force else "finished", run)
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


def pool(
    target: Target,
    name: Annotated[str | None, typer.Argument(help="Only this pool.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="How many steps may run at once.")
    ] = None,
    pause: Annotated[bool, typer.Option("--pause", help="Start no more steps.")] = False,
    reset: Annotated[bool, typer.Option("--reset", help="Back to the code's limit.")] = False,
    log_level: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="DEBUG, INFO, WARNING or ERROR.")
    ] = None,
) -> None:
    """Show the pools and their backlog, or change one's limit with no deploy."""
    client = target.client
    if (changes := pause + reset + (limit is not None)) > 1:
        raise InvalidRequest("Give only one of --limit, --pause and --reset.")
    pools = {each["name"]: each for each in client.call("pools")}
    is_change = changes or log_level is not None
    if name not in pools and (is_change or name is not None):
        problem = "Name the pool to change" if name is None else f"No pool is named {name!r:.80}"
        raise InvalidRequest(f"{problem}. The pools are: {', '.join(pools)}.")
    if name is not None and is_change:
        client.configure(name, 0 if pause else limit, log_level, reset=reset)
        pools = {each["name"]: each for each in client.call("pools")}
    target.show([pools[name]] if name else list(pools.values()), list[PoolStatus], _pools)


def _pools(pools: list[PoolStatus]) -> None:
    def limit(pool: PoolStatus) -> screen.Part:
        if pool.max_parallelism == pool.declared_parallelism != 0:
            return str(pool.max_parallelism)
        return f"{pool.max_parallelism or 'paused'} (code: {pool.declared_parallelism})", "yellow"

    screen.table(
        ["Pool", "Limit", "Per key", "Rate", "Running", "Queued", "Delayed", "Log level"],
        (
            [
                pool.name,
                limit(pool),
                str(pool.max_per_key or ""),
                f"{pool.rate[0]} in {pool.rate[1]:g}s" if pool.rate else "",
                *(f"{number:,}" for number in (pool.running, pool.queued, pool.delayed)),
                pool.log_level or "",
            ]
            for pool in pools
        ),
    )
    for pool in pools:
        if pool.paused_until is not None:
            until, way_out = wording.moment(pool.paused_until), f"perdure pool {pool.name} --reset"
            screen.say(f"A RetryAfter has paused {pool.name} until {until}. To end it: {way_out}")
        if pool.rate_waiting:
            waiting = wording.count(pool.rate_waiting, "step")
            screen.say(f"{pool.name} has {waiting} waiting for its rate ({pool.rate_used:,} used).")


def _restart_point(target: Target, id: str, typed: str | None) -> int | str | None:
    step = parsing.step(typed)
    if isinstance(step, int) and step < 0:
        raise InvalidRequest(f"Steps are numbered from 0, so --from cannot be {step}.")
    if isinstance(step, int) and step > 0 and step >= (total := target.client.status(id).steps):
        screen.note(f"Workflow {id} has only {wording.count(total, 'step')}, so none is dropped.")
    return step


def _since(step: int | str | None) -> str:
    return "" if step is None else f" from step {step}"
