"""Puts the commands together."""

from __future__ import annotations

import errno
import io
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from perdure.cli.commands import (
    develop,
    forms,
    inspect,
    manage,
    pool,
    resume,
    schedule,
    send,
    start,
    stream,
    watch,
)
from perdure.cli.option_groups import with_groups
from perdure.cli.target import PLACE_OPTIONS

_COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Develop": {
        "init": develop.init,
        "demo": develop.demo,
        "dev": develop.dev,
        "check": with_groups(develop.check),
    },
    "Run": {
        "start": with_groups(start.start),
        "begin": with_groups(start.begin),
        "send": with_groups(send.send),
        "send-or-start": with_groups(send.send_or_start),
        "schedule": with_groups(schedule.schedule),
    },
    "Inspect": {
        "list": with_groups(inspect.workflows),
        "status": with_groups(inspect.status),
        "steps": with_groups(inspect.steps),
        "watch": with_groups(watch.watch),
        "stream": with_groups(stream.stream),
        "history": with_groups(inspect.history),
        "waits": with_groups(forms.waits),
        "functions": with_groups(inspect.functions),
        "parameters": with_groups(forms.parameters),
        "export": with_groups(inspect.export),
        "console": with_groups(develop.console),
    },
    "Repair": {
        "resume": with_groups(resume.resume),
        "restart": with_groups(manage.restart),
        "fork": with_groups(manage.fork),
        "cancel": with_groups(manage.cancel),
        "cleanup": with_groups(manage.cleanup),
        "pool": with_groups(pool.pool),
    },
}


def main(arguments: Sequence[str] | None = None) -> None:
    for output in (sys.stdout, sys.stderr):
        if isinstance(output, io.TextIOWrapper):
            # A legacy code page should cost a character, not the command.
            output.reconfigure(errors="backslashreplace")
    program = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    program.callback()(_root)
    for panel, commands in _COMMANDS.items():
        for name, command in commands.items():
            program.command(name, rich_help_panel=panel)(command)
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        program(_command_first(words), prog_name="perdure")
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        sys.exit(f"Error: {error.strerror}.")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"perdure {version('perdure')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Durable workflows for Python on Lambda, DynamoDB and SQS.

    New here? Try `perdure demo`, then `perdure init`.

    Commands reach the dev server, or with --stack NAME a deployment.
    """


def _command_first(words: list[str]) -> list[str]:
    """Lets `perdure --stack prod list` work too, which a shell alias needs."""
    valued = {f"--{name}" for name in PLACE_OPTIONS}
    at = 0
    while at < len(words) and words[at].partition("=")[0] in {*valued, "--json"}:
        at += 2 if words[at] in valued else 1
    return [*words[at : at + 1], *words[:at], *words[at + 1 :]]
