"""The commands that put something in: a new workflow, or an event."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from perdure.cli import exits, parsing, screen
from perdure.cli.commands.watch import Watch, follow
from perdure.cli.target import Id, Target
from perdure.errors import InvalidArguments, InvalidRequest, InvalidValue, UnknownFunction
from perdure.model.records import State, StepKind


def _option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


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
    id: Annotated[str | None, _option("TEXT", "Its id. A repeat returns the same run.")] = None,
    watch: Watch = False,
    start_async: Annotated[
        bool, typer.Option("--async", help="Only enqueue it: do not wait for its first turn.")
    ] = False,
    create_only: Annotated[bool, typer.Option("--create-only", help="Wait for `begin`.")] = False,
    after: Annotated[str | None, _option("DURATION", "Run after this long, as in 2h.")] = None,
    at: Annotated[str | None, _option("TIME", "Run at this time: UTC, or with an offset.")] = None,
    timeout: Annotated[str | None, _option("DURATION", "Fail it after this long.")] = None,
    retention: Annotated[
        str | None, _option("DURATION", "Delete it so long after it ends.")
    ] = None,
    pool: Annotated[str | None, _option("NAME", "The pool for its steps.")] = None,
    limit_key: Annotated[str | None, _option("KEY", "Its key for the pool's max_per_key.")] = None,
    on_complete: Annotated[str | None, _option("STEP", "A step to run when it ends.")] = None,
    on_complete_state: Annotated[
        list[str] | None, _option("STATE", "Only if it ends so: completed, failed or canceled.")
    ] = None,
    tag: Annotated[list[str] | None, _option("KEY=VALUE", "A tag to find it by.")] = None,
    context: Annotated[str | None, _option("JSON", "A value for on_complete.")] = None,
) -> None:
    """Start a workflow.

    For example: perdure start order customer=Ada quantity:=2 --watch
    """
    options = {
        "id": id,
        "start_async": start_async,
        "create_only": create_only,
        "run_after": parsing.seconds(after, "--after"),
        "run_at": None if at is None else parsing.time(at, "--at").isoformat(),
        "retention": parsing.seconds(retention, "--retention"),
        "pool": pool,
        "limit_key": limit_key,
        "on_complete": on_complete,
        "context": None if context is None else parsing.value(context, "--context"),
    }
    if tag:  # left out otherwise, for a deployment that is older than these options
        options["tags"] = parsing.tags(tag)
    if on_complete_state:
        options["on_complete_states"] = on_complete_state
    if timeout is not None:  # left out otherwise, for a deployment that is older than it
        options["timeout"] = parsing.seconds(timeout, "--timeout")
    given = parsing.arguments(arguments or [])
    try:
        started = target.client.call("start", workflow=workflow, **given, options=options)
    except InvalidArguments as error:
        if not isinstance(error, UnknownFunction):
            error.add_note(_usage(target, workflow))
        raise
    set_going(target, started["id"], started, f"Started {workflow} as {started['id']}", watch)


def begin(target: Target, id: Id, watch: Watch = False) -> None:
    """Let a workflow that was started with --create-only run."""
    set_going(target, id, target.client.call("begin", id=id), f"Workflow {id} has begun.", watch)


def send(
    target: Target,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ID NAME [VALUE]",
            help="The workflow's id, the event's name, and JSON, @json-file or - for stdin.",
        ),
    ] = None,
    text: Annotated[str | None, _option("STRING", "Send this text as the value.")] = None,
    error: Annotated[str | None, _option("MESSAGE", "Raise EventError in the workflow.")] = None,
    event_id: Annotated[
        str | None, _option("ID", "An id from create_event, in place of ID and NAME.")
    ] = None,
    key: Annotated[str | None, _option("TEXT", "A repeated key is delivered once.")] = None,
    even_if_failed: Annotated[
        bool, typer.Option("--even-if-failed", help="A failed workflow keeps it for its resume.")
    ] = False,
    wait: Annotated[str | None, _option("ID", "Answer only this wait, from `waits`.")] = None,
) -> None:
    """Send a workflow an event.

    For example: perdure send order-1 approval true
    """
    words = words or []
    needed = 2 if event_id is None else 0
    if not needed <= len(words) <= needed + 1:
        raise InvalidRequest("Write `send ID NAME [VALUE]`, or `send --event-id ID [VALUE]`.")
    address, values = dict(zip(("id", "name"), words[:needed], strict=False)), words[needed:]
    if len(values) + (text is not None) + (error is not None) > 1:
        raise InvalidRequest("Give only one of a value, --text and --error.")
    with exits.advising(InvalidValue, "To send plain text, use --text."):
        value = parsing.value(values[0], "The value") if values else text
    warning = _unawaited(target, **address) if address and not target.json else None
    event = {"value": value, "error": error, "event_id": event_id, "key": key, "wait": wait}
    sent = target.client.call(
        "send_event", **address, **event, even_if_failed=even_if_failed or None
    )
    target.report(sent, f"Sent {address['name']} to {address['id']}." if address else "Sent.")
    if warning:
        screen.note((warning, "yellow"))


def set_going(target: Target, id: str, answer: Any, sentence: str, watch: bool) -> None:
    """With --json, one document is printed: the answer, or the status at the end of the watch."""
    if not watch:
        target.report(answer, sentence)
        target.suggest("Follow it", "watch", id)
        return
    # A script that is interrupted still needs the id.
    (screen.note if target.json else screen.say)(sentence)
    follow(target, id)


def _usage(target: Target, workflow: str) -> str:
    known = {each.name: each.parameters for each in target.client.functions()}
    takes = ", ".join(known.get(workflow, ())) or "no arguments"
    return f"{workflow} takes {takes}. Write name=text for text, and name:=JSON for anything else."


def _unawaited(target: Target, id: str, name: str) -> str | None:
    """An early event is kept, so a mistyped name would otherwise look like success."""
    status = target.client.status(id)
    if status.state == State.FAILED:
        return "The workflow has failed, so the event is kept until it is resumed."
    open_steps = status.in_progress
    awaited = dict.fromkeys(step.name for step in open_steps if step.kind == StepKind.EVENT)
    if name in awaited:
        return None
    others = f" It waits for: {', '.join(awaited):.300}." if awaited else ""
    return f"The workflow is not waiting for {name} now, so the event is kept until it is.{others}"
