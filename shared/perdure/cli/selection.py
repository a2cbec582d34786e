"""Which workflows a command changes: those named, or with --all those that match.

Nothing is changed in bulk without a yes, and a yes never covers a workflow started after the count.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any

import typer
from rich import progress

from perdure.cli import parsing, screen, wording
from perdure.cli.exits import Code, Declined
from perdure.cli.target import Target
from perdure.errors import InvalidRequest
from perdure.model.records import State
from perdure.sdk.views import BulkResult

_REFUSALS_SHOWN = 10


def _option(help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Many at once", **more)


@dataclass(frozen=True)
class Selection:
    """The options of a command that changes one workflow, or many."""

    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="The workflow's id.")] = None
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would happen; change nothing.")
    ] = False
    all: Annotated[bool, _option("Every workflow that matches, after a confirmation.", "--all")] = (
        False
    )
    name: Annotated[str | None, _option("Only runs of this workflow.", metavar="WORKFLOW")] = None
    state: Annotated[
        State | None, _option("Only those in this state.", metavar="NAME", case_sensitive=False)
    ] = None
    tag: Annotated[list[str] | None, _option("Only those with this tag.", metavar="KEY=VALUE")] = (
        None
    )
    before: Annotated[
        str | None,
        _option("Only those created before a time (UTC), or an age: 7d.", metavar="TIME"),
    ] = None
    yes: Annotated[bool, _option("Do not ask.", "--yes", "-y")] = False

    def __post_init__(self) -> None:
        if self.all == (self.id is not None):
            raise InvalidRequest("Give either a workflow's id, or --all for all that match.")
        if not self.all and (self.name, self.state, self.tags, self.before) != (None,) * 4:
            raise InvalidRequest("--name, --state, --tag and --before go with --all, not an id.")

    @property
    def tags(self) -> dict[str, str] | None:
        return parsing.tags(self.tag)


@dataclass(frozen=True)
class BulkAction:
    verb: str  # how the question begins
    done: str  # the key that counts successes
    default_state: str  # in words, which workflows it takes with no --state
    run: Callable[..., BulkResult]


def apply(target: Target, selected: Selection, action: BulkAction) -> None:
    before = (
        None if selected.before is None else parsing.time(selected.before, "--before", or_age=True)
    )
    named = "" if selected.name is None else f" named {selected.name}"
    tagged = "" if selected.tags is None else f" tagged {wording.tags(selected.tags)}"
    dated = "" if before is None else f" created before {wording.moment(before)}"

    def described(number: int) -> str:
        kind = f"{selected.state or action.default_state} workflow".strip()
        return f"{wording.count(number, kind)}{named}{tagged}{dated} on {target.label}"

    total = None
    if not selected.yes and not selected.dry_run:
        if not sys.stdin.isatty():
            raise Declined("There is no terminal to confirm on. Add --yes, or try --dry-run.")
        before = min(filter(None, [before, _after_newest(target)]), default=None)
        preview = _run(action, selected, before, "Counting", None, dry_run=True)
        if not (ready := preview.counts.get(action.done, 0)):
            _conclude(target, preview, action, f"{action.done.capitalize()} {described(0)}.")
            return
        total = preview.matched
        others = f" {total - ready:,} more would refuse." if total > ready else ""
        _confirm(f"{action.verb} {described(ready)}?{others}")
    label = "Counting" if selected.dry_run else action.verb
    result = _run(action, selected, before, label, total, selected.dry_run)
    opening = f"Would {action.verb.lower()}" if selected.dry_run else action.done.capitalize()
    _conclude(target, result, action, f"{opening} {described(result.counts.get(action.done, 0))}.")


def _after_newest(target: Target) -> datetime | None:
    """By the deployment's clock, which this machine's may not agree with."""
    newest = target.client.list_workflows(order="desc", limit=1).items
    return newest[0].created_at + timedelta(milliseconds=1) if newest else None


def _confirm(question: str) -> None:
    screen.console(stderr=True).print(screen.line(question, " [y/N] "), end="", soft_wrap=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Declined("Not confirmed. Nothing was changed.")


def _run(
    action: BulkAction,
    selected: Selection,
    before: datetime | None,
    label: str,
    total: int | None,
    dry_run: bool,
) -> BulkResult:
    bar = progress.Progress(
        progress.TextColumn(label),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=screen.console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    task = bar.add_task(label, total=total)
    with bar:
        return action.run(
            selected.name,
            selected.state,
            before,
            dry_run,
            tags=selected.tags,
            progress=lambda so_far: bar.update(task, completed=so_far.matched),
        )


def _conclude(target: Target, result: BulkResult, action: BulkAction, sentence: str) -> None:
    target.report(asdict(result), sentence)
    refusals = {kind: number for kind, number in result.counts.items() if kind != action.done}
    if not refusals:
        return
    if not target.json:
        screen.say("Refused: " + ", ".join(f"{n:,} {kind}" for kind, n in refusals.items()))
        rows = ([each.id, each.message] for each in result.refused[:_REFUSALS_SHOWN])
        screen.table(["ID", "Reason"], rows)
    raise typer.Exit(Code.REFUSED)
