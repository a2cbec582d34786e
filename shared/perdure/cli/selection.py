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


def _option(help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Many at once", **more)


MaybeId = Annotated[str | None, typer.Argument(metavar="[ID]", help="The workflow's id.")]
All = Annotated[bool, _option("Every workflow that matches, after a confirmation.", "--all")]
Name = Annotated[str | None, _option("Only runs of this workflow.", metavar="WORKFLOW")]
InState = Annotated[
    State | None, _option("Only those in this state.", metavar="NAME", case_sensitive=False)
]
Tag = Annotated[list[str] | None, _option("Only those with this tag.", metavar="KEY=VALUE")]
Before = Annotated[
    str | None, _option("Only those created before a time (UTC), or an age: 7d.", metavar="TIME")
]
Yes = Annotated[bool, _option("Do not ask.", "--yes", "-y")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen; change nothing.")]

_REFUSALS_SHOWN = 10


@dataclass(frozen=True)
class Selection:
    id: str | None
    all: bool
    name: str | None
    state: State | None
    tags: dict[str, str] | None
    before: str | None
    yes: bool
    dry_run: bool

    def __post_init__(self) -> None:
        if self.all == (self.id is not None):
            raise InvalidRequest("Give either a workflow's id, or --all for all that match.")
        if not self.all and (self.name, self.state, self.tags, self.before) != (None,) * 4:
            raise InvalidRequest("--name, --state, --tag and --before go with --all, not an id.")


@dataclass(frozen=True)
class Sweep:
    """`verb` is how the question begins, and `done` is the key that counts successes."""

    verb: str
    done: str
    usual: str
    run: Callable[..., BulkResult]


def apply(target: Target, chosen: Selection, sweep: Sweep) -> None:
    before = None if chosen.before is None else parsing.time(chosen.before, "--before", or_age=True)
    named = "" if chosen.name is None else f" named {chosen.name}"
    tagged = "" if chosen.tags is None else f" tagged {wording.tags(chosen.tags)}"
    dated = "" if before is None else f" created before {wording.moment(before)}"

    def described(number: int) -> str:
        kind = f"{chosen.state or sweep.usual} workflow".strip()
        return f"{wording.count(number, kind)}{named}{tagged}{dated} on {target.label}"

    total = None
    if not chosen.yes and not chosen.dry_run:
        if not sys.stdin.isatty():
            raise Declined("There is no terminal to confirm on. Add --yes, or try --dry-run.")
        before = min(filter(None, [before, _after_newest(target)]), default=None)
        preview = _run(sweep, chosen, before, "Counting", None, dry_run=True)
        if not (ready := preview.counts.get(sweep.done, 0)):
            _conclude(target, preview, sweep, f"{sweep.done.capitalize()} {described(0)}.")
            return
        total = preview.matched
        others = f" {total - ready:,} more would refuse." if total > ready else ""
        _confirm(f"{sweep.verb} {described(ready)}?{others}")
    label = "Counting" if chosen.dry_run else sweep.verb
    result = _run(sweep, chosen, before, label, total, chosen.dry_run)
    opening = f"Would {sweep.verb.lower()}" if chosen.dry_run else sweep.done.capitalize()
    _conclude(target, result, sweep, f"{opening} {described(result.counts.get(sweep.done, 0))}.")


def _after_newest(target: Target) -> datetime | None:
    """By the deployment's clock, which this machine's may not agree with."""
    newest = target.client.list_workflows(order="desc", limit=1).items
    return newest[0].created_at + timedelta(milliseconds=1) if newest else None


def _confirm(question: str) -> None:
    screen.console(stderr=True).print(screen.line(question, " [y/N] "), end="", soft_wrap=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Declined("Not confirmed. Nothing was changed.")


def _run(
    sweep: Sweep,
    chosen: Selection,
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
        return sweep.run(
            chosen.name,
            chosen.state,
            before,
            dry_run,
            tags=chosen.tags,
            progress=lambda so_far: bar.update(task, completed=so_far.matched),
        )


def _conclude(target: Target, result: BulkResult, sweep: Sweep, sentence: str) -> None:
    target.report(asdict(result), sentence)
    refusals = {kind: number for kind, number in result.counts.items() if kind != sweep.done}
    if not refusals:
        return
    if not target.json:
        screen.say("Refused: " + ", ".join(f"{n:,} {kind}" for kind, n in refusals.items()))
        rows = ([each.id, each.message] for each in result.refused[:_REFUSALS_SHOWN])
        screen.table(["ID", "Reason"], rows)
    raise typer.Exit(Code.REFUSED)
