"""The commands for work on one's own machine. Each loads its heavy parts only when it runs."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from perdure.cli import display, exits, parsing, scaffold, screen, wording
from perdure.cli.commands.inspect import Name
from perdure.cli.exits import Code
from perdure.cli.target import Target
from perdure.client.place import DEV_PORT
from perdure.errors import InvalidRequest, InvalidValue
from perdure.sdk.ctrl_c import marking_ctrl_c
from perdure.sdk.views import CheckReport, Problem

Reference = Annotated[str, typer.Argument(metavar="APP", help="The App, as package.module:app.")]
Port = Annotated[
    int, typer.Option(min=0, max=65535, metavar="N", help="On 127.0.0.1. 0 takes a free one.")
]

_LARGEST_JOURNAL = 2**30


def init(
    directory: Annotated[Path, typer.Argument(help="Where to put it.")] = Path(),
) -> None:
    """Make a small project: a workflow, its test and a CDK app. Never overwrites."""
    with exits.reported():
        created = scaffold.create(directory)
    for path in created:
        screen.say(("Created ", "green"), str(path))
    screen.say()
    screen.say("README.md takes you through a failure and a resume. It begins with:")
    if directory != Path():
        screen.say((f"  cd {shlex.quote(str(directory))}", "bold"))
    screen.say(("  perdure dev workflows:app", "bold"))


def demo(
    file: Annotated[
        str | None, typer.Argument(help="A text file with a customer's message, or - for stdin.")
    ] = None,
) -> None:
    """Watch a workflow fail and resume. Needs no AWS account."""
    with exits.reported(), exits.needing_local_extra("demo"):
        from perdure.cli.commands.demo import tell

        tell(file)


def dev(
    app: Reference,
    port: Port = DEV_PORT,
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the runs here across restarts.")
    ] = None,
    workers: Annotated[int, typer.Option(min=1, metavar="N", help="Steps at once.")] = 8,
    passthrough: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SERVICE",
            help="Your calls to it reach real AWS, with your credentials. May be repeated.",
        ),
    ] = None,
) -> None:
    """Run an app on this machine, with the console. Saving a file reloads it and keeps the runs."""
    with exits.reported(), exits.needing_local_extra("dev"):
        from perdure.local.dev import run

        real = [name.strip() for each in passthrough or () for name in each.split(",")]
        run(
            _importable(app),
            port=port,
            state=state,
            workers=workers,
            passthrough=real,
            say=screen.block,
        )


def console(target: Target, port: Port = DEV_PORT + 1) -> None:
    """Serve the web console for a deployment, on this machine and with your credentials."""
    from perdure.console import run

    if target.json:
        raise InvalidRequest("The console is for people: it takes no --json.")
    # A wrong stack or address should show here, and not later as a broken page.
    target.client.functions()
    screen.say(f"Connected to {target.label}.")
    run(target.client, port=port, say=screen.block)


def check(
    target: Target,
    app: Reference,
    journals: Annotated[
        list[str] | None,
        typer.Argument(help="Files from `export`, to check in place of the live workflows."),
    ] = None,
    name: Name = None,
) -> None:
    """Before a deploy, replay the unfinished workflows on this code. Fails if any would block."""
    from perdure.replay.archive import replay
    from perdure.sdk.app import load_app

    if journals and name is not None:
        raise InvalidRequest("--name chooses among live workflows, so it takes no files.")
    # What the app prints is not part of the report.
    with contextlib.redirect_stdout(sys.stderr), marking_ctrl_c():
        loaded = load_app(_importable(app))
        loaded.validate()
        if not journals:
            report = target.client.check(loaded, name)
        else:
            report = CheckReport(len(journals), [])
            for path in journals:
                journal = parsing.document(path, _LARGEST_JOURNAL)
                with exits.advising(InvalidValue, f"The file is {path}."):
                    if error := replay(loaded, journal):
                        report.problems.append(Problem(path, journal["workflow"]["name"], error))
    what = wording.count(report.checked, "journal" if journals else "unfinished workflow")
    where = "" if journals else f" on {target.label}"
    verdict = f"{len(report.problems):,}" if report.problems else "none"
    if not target.json:
        for problem in report.problems:
            reason = display.error(problem.error, display.FACT)
            screen.say((f"{problem.id} ({problem.name}): ", "bold"), reason)
    target.report(asdict(report), f"Checked {what}{where}: {verdict} would block.")
    if report.problems:
        raise typer.Exit(Code.FAILED)


def _importable(reference: str) -> str:
    """An installed command, unlike `python -m`, does not look in the current directory."""
    module, _, attribute = reference.partition(":")
    dotted = re.sub(r"[/\\]", ".", module.removesuffix(".py")).strip(".")
    if dotted != module:
        raise InvalidRequest(
            f"Name the app by its module, not its file, as in {dotted}:{attribute or 'app'}"
        )
    sys.path.insert(0, os.getcwd())
    return reference
