"""The commands that send an event: to a run that exists, or to one that is started if need be."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from perdure.cli import exits, parsing, screen
from perdure.cli.commands.watch import Watch, report_or_follow
from perdure.cli.run_options import RunOptions, run_option
from perdure.cli.target import Id, Target
from perdure.errors import InvalidRequest, InvalidValue
from perdure.model.records import State, StepKind

Text = Annotated[str | None, typer.Option(metavar="STRING", help="Send this text as the value.")]
Key = Annotated[str | None, typer.Option(metavar="TEXT", help="A repeated key is delivered once.")]


def send(
    target: Target,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ID NAME [VALUE]",
            help="The workflow's id, the event's name, and JSON, @json-file or - for stdin.",
        ),
    ] = None,
    text: Text = None,
    error: Annotated[
        str | None, typer.Option(metavar="MESSAGE", help="Raise EventError in the workflow.")
    ] = None,
    event_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="An id from create_event, in place of ID and NAME."),
    ] = None,
    key: Key = None,
    even_if_failed: Annotated[
        bool, typer.Option("--even-if-failed", help="A failed workflow keeps it for its resume.")
    ] = False,
    wait: Annotated[
        str | None, typer.Option(metavar="ID", help="Answer only this wait, from `waits`.")
    ] = None,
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
    value = _value(values[0]) if values else text
    warning = _unawaited(target, **address) if address and not target.json else None
    event = {"value": value, "error": error, "event_id": event_id, "key": key, "wait": wait}
    sent = target.client.call(
        "send_event", **address, **event, even_if_failed=even_if_failed or None
    )
    target.report(sent, f"Sent {address['name']} to {address['id']}." if address else "Sent.")
    if warning:
        screen.note((warning, "yellow"))


def send_or_start(
    target: Target,
    workflow: Annotated[str, typer.Argument(help="The name of the workflow.")],
    id: Id,
    event: Annotated[str, typer.Argument(help="The event's name.")],
    value: Annotated[str | None, typer.Argument(help="JSON, @json-file or - for stdin.")] = None,
    text: Text = None,
    key: Key = None,
    watch: Watch = False,
    arg: Annotated[
        list[str] | None, run_option("NAME=TEXT", "An argument, written as for `start`.")
    ] = None,
    *,
    run: RunOptions,
) -> None:
    """Send an event to the run with this id, starting one if none is unfinished.

    For example: perdure send-or-start chat chat-ada message --text Hello --arg user=ada
    """
    if value is not None and text is not None:
        raise InvalidRequest("Give a value or --text, not both.")
    sent = text if value is None else _value(value)
    options = run.to_json()
    start = {"workflow": workflow, **parsing.arguments(arg or []), "options": options}
    answer = target.client.call("send_or_start", id=id, event=event, value=sent, key=key, **start)
    if not target.json and target.client.status(id).state == State.FAILED:
        screen.note(("The workflow has failed, and keeps unread events for its resume.", "yellow"))
    report_or_follow(target, id, answer, f"Sent {event} to {id}.", watch)


def _value(word: str) -> Any:
    with exits.advising(InvalidValue, "To send plain text, use --text."):
        return parsing.value(word, "The value")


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
