"""The commands that start a workflow."""

from __future__ import annotations

from typing import Annotated

import typer

from perdure.cli import parsing
from perdure.cli.commands.watch import Watch, report_or_follow
from perdure.cli.run_options import RunOptions, run_option
from perdure.cli.target import Id, Target
from perdure.errors import InvalidArguments, UnknownFunction


def start(
    target: Target,
    workflow: Annotated[str, typer.Argument(help="The name of a workflow, or of a step.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            help="name=text, name:=JSON, name@text-file or name:=@json-file. "
            "Or all at once: a JSON object, @json-file, or - for stdin."
        ),
    ] = None,
    id: Annotated[str | None, run_option("TEXT", "Its id. A repeat returns the same run.")] = None,
    watch: Watch = False,
    start_async: Annotated[
        bool, typer.Option("--async", help="Only enqueue it: do not wait for its first turn.")
    ] = False,
    create_only: Annotated[bool, typer.Option("--create-only", help="Wait for `begin`.")] = False,
    after: Annotated[str | None, run_option("DURATION", "Run after this long, as in 2h.")] = None,
    at: Annotated[
        str | None, run_option("TIME", "Run at this time: UTC, or with an offset.")
    ] = None,
    *,
    run: RunOptions,
    on_complete_state: Annotated[
        list[str] | None,
        run_option("STATE", "Run on_complete only if it ends so: completed, failed or canceled."),
    ] = None,
) -> None:
    """Start a workflow.

    For example: perdure start order customer=Ada quantity:=2 --watch
    """
    options = run.to_json(
        id=id,
        start_async=start_async,
        create_only=create_only,
        run_after=parsing.seconds(after, "--after"),
        run_at=None if at is None else parsing.time(at, "--at").isoformat(),
        on_complete_states=on_complete_state or None,
    )
    given = parsing.arguments(arguments or [])
    try:
        started = target.client.call("start", workflow=workflow, **given, options=options)
    except InvalidArguments as error:
        if not isinstance(error, UnknownFunction):
            error.add_note(_usage(target, workflow))
        raise
    report_or_follow(
        target, started["id"], started, f"Started {workflow} as {started['id']}", watch
    )


def begin(target: Target, id: Id, watch: Watch = False) -> None:
    """Let a workflow that was started with --create-only run."""
    report_or_follow(
        target, id, target.client.call("begin", id=id), f"Workflow {id} has begun.", watch
    )


def _usage(target: Target, workflow: str) -> str:
    known = {each.name: each.parameters for each in target.client.functions()}
    takes = ", ".join(known.get(workflow, ())) or "no arguments"
    return f"{workflow} takes {takes}. Write name=text for text, and name:=JSON for anything else."
