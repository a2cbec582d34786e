"""The commands that say what to fill in: a start's arguments, or an event's value."""

from __future__ import annotations

from typing import Annotated

import typer

from perdure.cli import screen
from perdure.cli.target import Id, Target
from perdure.sdk.views import EventWait, ParameterInfo


def waits(target: Target, id: Id) -> None:
    """List the events that a workflow waits for, with their types."""

    def for_people(found: list[EventWait]) -> None:
        if not found:
            screen.say(f"Workflow {id} waits for no event.")
        rows = ([str(each.step), each.name, each.type, each.id] for each in found)
        screen.table(["#", "Event", "Type", "Wait"], rows)

    target.show(target.client.call("waits", id=id), list[EventWait], for_people)


def parameters(
    target: Target,
    workflow: Annotated[str, typer.Argument(help="The name of a workflow, or of a step.")],
) -> None:
    """List what a workflow takes, with each parameter's type."""

    def for_people(found: list[ParameterInfo]) -> None:
        if not found:
            screen.say(f"{workflow} takes no arguments.")
        rows = (
            [each.name, each.type, "required" if each.required else each.default or "optional"]
            for each in found
        )
        screen.table(["Parameter", "Type", "Default"], rows)

    found = target.client.call("parameters", workflow=workflow)
    target.show(found, list[ParameterInfo], for_people)
