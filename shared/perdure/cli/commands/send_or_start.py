"""`perdure send-or-start`: an event for the run with an id, which is started if need be."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from perdure.cli import exits, parsing, screen
from perdure.cli.commands.start import set_going
from perdure.cli.commands.watch import Watch
from perdure.cli.target import Id, Target
from perdure.errors import InvalidRequest, InvalidValue
from perdure.model.records import State

_NEW_RUN = "For a run that it starts"


def _for_new_run(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=_NEW_RUN)


def send_or_start(
    target: Target,
    workflow: Annotated[str, typer.Argument(help="The name of the workflow.")],
    id: Id,
    event: Annotated[str, typer.Argument(help="The event's name.")],
    value: Annotated[str | None, typer.Argument(help="JSON, @json-file or - for stdin.")] = None,
    text: Annotated[
        str | None, typer.Option(metavar="STRING", help="Send this text as the value.")
    ] = None,
    key: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A repeated key is delivered once.")
    ] = None,
    watch: Watch = False,
    arg: Annotated[
        list[str] | None, _for_new_run("NAME=TEXT", "An argument, written as for `start`.")
    ] = None,
    tag: Annotated[list[str] | None, _for_new_run("KEY=VALUE", "A tag to find it by.")] = None,
    timeout: Annotated[str | None, _for_new_run("DURATION", "Fail it after this long.")] = None,
    retention: Annotated[
        str | None, _for_new_run("DURATION", "Delete it so long after it ends.")
    ] = None,
    pool: Annotated[str | None, _for_new_run("NAME", "The pool for its steps.")] = None,
    limit_key: Annotated[str | None, _for_new_run("KEY", "Its key for max_per_key.")] = None,
    on_complete: Annotated[str | None, _for_new_run("STEP", "A step to run when it ends.")] = None,
    context: Annotated[str | None, _for_new_run("JSON", "A value for on_complete.")] = None,
) -> None:
    """Send an event to the run with this id, starting one if none is unfinished.

    For example: perdure send-or-start chat chat-ada message --text Hello --arg user=ada
    """
    if value is not None and text is not None:
        raise InvalidRequest("Give a value or --text, not both.")
    with exits.advising(InvalidValue, "To send plain text, use --text."):
        sent = text if value is None else parsing.value(value, "The value")
    options = {
        "tags": parsing.tags(tag),
        "timeout": parsing.seconds(timeout, "--timeout"),
        "retention": parsing.seconds(retention, "--retention"),
        "pool": pool,
        "limit_key": limit_key,
        "on_complete": on_complete,
        "context": None if context is None else parsing.value(context, "--context"),
    }
    start = {"workflow": workflow, **parsing.arguments(arg or []), "options": options}
    answer = target.client.call("send_or_start", id=id, event=event, value=sent, key=key, **start)
    if not target.json and target.client.status(id).state == State.FAILED:
        screen.note(("The workflow has failed, and keeps unread events for its resume.", "yellow"))
    set_going(target, id, answer, f"Sent {event} to {id}.", watch)
