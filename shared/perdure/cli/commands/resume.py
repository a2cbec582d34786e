"""`resume`. A step in doubt is asked about at a terminal, and elsewhere gets commands to paste."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import typer

from perdure.cli import display, paging, screen, selection, wording
from perdure.cli.choices import Chosen
from perdure.cli.commands.watch import Watch, report_or_follow
from perdure.cli.selection import BulkAction, Selection
from perdure.cli.target import Target
from perdure.client.transport import parse
from perdure.errors import InvalidRequest, ResumeUnsafe
from perdure.sdk.views import ResumePlan

_QUESTIONS_SHOWN = 20


def _choice(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel="Choices")


def resume(
    target: Target,
    keep: Annotated[
        list[str] | None, _choice("--keep", "STEPS", "These steps stand, as in 2 or 0-3,7.")
    ] = None,
    rerun: Annotated[
        list[str] | None,
        _choice("--rerun", "STEPS", "Forget these and run them again. Or `failed`, for all such."),
    ] = None,
    result: Annotated[
        list[str] | None,
        _choice("--result", "N=JSON", "Give a failed step this result, in place of running it."),
    ] = None,
    force: Annotated[bool, _choice("--force", "", "Forget every step that is in doubt.")] = False,
    watch: Watch = False,
    *,
    selected: Selection,
) -> None:
    """Continue a failed or canceled workflow on today's code, rerunning only what failed."""
    id, dry_run = selected.id, selected.dry_run
    chosen = Chosen.typed(force, keep or [], rerun or [], result or [])
    if watch and (selected.all or dry_run):
        raise InvalidRequest("--watch goes with neither --all nor --dry-run.")
    if id is None:
        if chosen.names_steps:
            raise InvalidRequest("--keep, --rerun and --result go with an id, not with --all.")
        run = partial(target.client.resume_all, force=force)
        selection.apply(target, selected, BulkAction("Resume", "resumed", "failed", run))
        return
    plan = _resume(target, id, chosen, dry_run)
    if dry_run:
        target.report(plan, "This was a dry run: nothing was changed.")
    else:
        report_or_follow(target, id, plan, f"Resumed {id}.", watch)


def _resume(
    target: Target, id: str, chosen: Chosen, dry_run: bool, doubt: ResumeUnsafe | None = None
) -> Any:
    """Resume, asking until nothing is in doubt. Shows the plan, and returns it as JSON.

    `doubt` is given for a child, whose questions its parent's resume has already met.
    """
    names, is_child = {} if target.json else _step_names(target, id), doubt is not None
    while True:
        if doubt is not None and doubt.workflow_id == id:
            _introduce(target, doubt, is_child)
            chosen.ask(doubt.questions)
        elif doubt is not None:
            _resume(target, doubt.workflow_id, Chosen(), dry_run, doubt)
            screen.say(f"Resumed the child {doubt.workflow_id}.")
        try:
            choices = _parameters(target, id, chosen)
            plan = target.client.call("resume", id=id, dry_run=dry_run, **choices)
        except ResumeUnsafe as error:
            if dry_run or target.json or not sys.stdin.isatty() or not error.questions:
                refusal = error if target.json or not error.questions else _reworded(id, error)
                for line in _ways_out(target, id, chosen, error, dry_run):
                    refusal.add_note(line)
                raise refusal from None
            doubt = error
        else:
            if not target.json:
                display.plan(parse(ResumePlan, plan), names)
            return plan


def _parameters(target: Target, id: str, chosen: Chosen) -> dict[str, Any]:
    rerun: list[int] | str = chosen.rerun
    if chosen.rerun_failed and chosen.rerun:  # the operation takes one or the other
        pages = paging.pages(target.client, "list_steps", id=id)
        failed = {s["number"] for page in pages for s in page["items"] if s["state"] == "failed"}
        rerun = [*chosen.rerun, *failed.difference(chosen.keep, chosen.results)]
    elif chosen.rerun_failed:
        rerun = "failed"
    results = {str(number): value for number, value in chosen.results.items()}
    named = {"keep": chosen.keep, "rerun": rerun, "results": results}
    return {"force": chosen.force, **{name: value for name, value in named.items() if value}}


def _headline(doubt: ResumeUnsafe, is_child: bool) -> str:
    whose = f"{'The child' if is_child else 'Workflow'} {doubt.workflow_id}"
    return f"{whose} needs a decision on {wording.count(len(doubt.steps), 'step')}."


def _reworded(id: str, doubt: ResumeUnsafe) -> ResumeUnsafe:
    """The deployment's message speaks of Python, and its commands do not say where to act."""
    lines = [_headline(doubt, doubt.workflow_id != id)]
    lines += [f"  Step {q.step} ({q.name}) {q.why}." for q in doubt.questions[:_QUESTIONS_SHOWN]]
    if (hidden := len(doubt.questions) - _QUESTIONS_SHOWN) > 0:
        lines.append(f"  And {hidden:,} more, which --json shows.")
    return ResumeUnsafe("\n".join(map(screen.safe, lines)), doubt.workflow_id, doubt.questions)


def _introduce(target: Target, doubt: ResumeUnsafe, is_child: bool) -> None:
    screen.note(_headline(doubt, is_child))
    restart = target.command("restart", doubt.workflow_id, options="--from STEP")
    screen.note("If one undid an earlier step, quit and redo from that step: ", (restart, "bold"))


def _ways_out(
    target: Target, id: str, chosen: Chosen, doubt: ResumeUnsafe, dry_run: bool
) -> list[str]:
    """Each command keeps the choices that were typed, and reaches the same place."""

    def command(id: str, chosen: Chosen) -> str:
        return target.command("resume", id, options=chosen.options() + ["--dry-run"] * dry_run)

    asked = doubt.workflow_id or id
    own = chosen if asked == id else Chosen()
    ways = {}
    if doubt.steps:  # a deployment of an earlier release names none
        ways["To keep them"] = command(asked, replace(own, keep=own.keep + doubt.steps))
        ways["To run them again"] = command(asked, replace(own, rerun=own.rerun + doubt.steps))
    if asked != id:
        ways["After either, resume the parent"] = command(id, chosen)
    ways["To forget every step in doubt"] = command(id, replace(chosen, force=True))
    ways["To redo what was undone"] = target.command("restart", asked, options="--from STEP")
    return [f"{purpose}: {words}" for purpose, words in ways.items()]


def _step_names(target: Target, id: str) -> dict[int, str]:
    """Of the latest steps, where a failure usually is. Read first, since a resume drops some."""
    latest = paging.gather(target.client, "list_steps", 2 * display.NAMED, id=id, order="desc")
    return {step["number"]: step["name"] for step in latest["items"]}
