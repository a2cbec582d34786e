"""The commands that only read."""

from __future__ import annotations

import json
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from perdure.cli import advice, display, paging, parsing, screen, wording
from perdure.cli.target import Id, Target
from perdure.client.client import IDS_IN_A_REQUEST
from perdure.errors import InvalidRequest, StepNotFound, WorkflowNotFound
from perdure.model.records import State, StepState
from perdure.sdk.views import CompletionFailure, FunctionInfo, HistoryEntry, Page, Status, StepInfo

Name = Annotated[str | None, typer.Option(metavar="WORKFLOW", help="Only runs of this workflow.")]
InState = Annotated[
    State | None,
    typer.Option(metavar="NAME", case_sensitive=False, help=f"Only these: {', '.join(State)}."),
]
Tag = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only those with this tag.")
]
Limit = Annotated[int, typer.Option(min=0, metavar="N", help="How many to show; 0 for all.")]
Cursor = Annotated[str | None, typer.Option(metavar="TEXT", help="Go on from a --json listing.")]


def status(
    target: Target,
    ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="A workflow's id, or several for a table.")
    ],
    full: Annotated[bool, typer.Option("--full", help="Shorten nothing.")] = False,
) -> None:
    """Show a workflow: its state, what it waits for or why it failed, and what to do next."""
    if len(ids) > 1:
        _statuses(target, list(dict.fromkeys(ids)))
        return

    def for_people(found: Status) -> None:
        display.workflow(found, full)
        screen.say()
        advice.next_moves(target, found)

    target.show(target.client.call("status", id=ids[0]), Status, for_people)


def workflows(
    target: Target,
    name: Name = None,
    state: InState = None,
    tag: Tag = None,
    limit: Limit = 20,
    cursor: Cursor = None,
    oldest: Annotated[bool, typer.Option("--oldest", help="Oldest first.")] = False,
    completion_failures: Annotated[
        bool, typer.Option("--completion-failures", help="List failed runs of on_complete.")
    ] = False,
) -> None:
    """List workflows, newest first."""
    listing = {"order": "asc" if oldest else "desc", "cursor": cursor}
    if completion_failures:
        if name is not None or state is not None or tag:
            raise InvalidRequest("--completion-failures takes neither --name, --state nor --tag.")
        page = paging.gather(target.client, "list_completion_failures", limit, **listing)
        target.show(page, Page[CompletionFailure], _completion_failures)
    else:
        filters = {"name": name, "state": state, "tags": parsing.tags(tag)}
        page = paging.gather(target.client, "list_workflows", limit, **filters, **listing)
        target.show(page, Page[Status], display.workflows)
    _footer(target, page, "Nothing matches")


def steps(
    target: Target,
    id: Id,
    number: Annotated[
        int | None, typer.Argument(min=0, help="Show this step in full, with its stack.")
    ] = None,
    state: Annotated[
        StepState | None,
        typer.Option(
            metavar="NAME", case_sensitive=False, help=f"Only these: {', '.join(StepState)}."
        ),
    ] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
    newest: Annotated[bool, typer.Option("--newest", help="Newest first.")] = False,
) -> None:
    """List a workflow's steps, or show one."""
    client = target.client
    if number is not None:
        target.show(_one_step(target, id, number), StepInfo, display.step_in_full)
        return
    listing: dict[str, Any] = {"id": id, "order": "desc" if newest else "asc", "cursor": cursor}
    page: dict[str, Any]
    if state is None:
        page = paging.gather(client, "list_steps", limit, **listing)
        more = page["cursor"] is not None
    else:
        read = paging.pages(client, "list_steps", **listing)
        matching = (step for each in read for step in each["items"] if step["state"] == state)
        page = {"items": list(islice(matching, limit or None)), "cursor": None}
        more = next(matching, None) is not None
    target.show(page, Page[StepInfo], display.steps)
    _footer(target, page, f"Workflow {id} has no {f'{state} ' if state else ''}steps", more)


def history(target: Target, id: Id) -> None:
    """Show how a workflow stood before each resume or restart, and what was chosen."""

    def for_people(entries: list[HistoryEntry]) -> None:
        screen.table(
            ["When", "Action", "It was", "At step", "Choices", "Error"],
            (
                [
                    wording.moment(each.rewound_at) or "",
                    each.action,
                    display.state(each.state),
                    each.step_name or "",
                    display.choices(each),
                    display.error(each.error) if each.error else "",
                ]
                for each in entries
            ),
        )
        if not entries:
            screen.note(f"Workflow {id} has never been resumed or restarted.")

    target.show(target.client.call("history", id=id), list[HistoryEntry], for_people)


def functions(target: Target) -> None:
    """List the workflows and steps that can be started, with their parameters."""

    def for_people(found: list[FunctionInfo]) -> None:
        rows = ([each.name, each.kind, ", ".join(each.parameters)] for each in found)
        screen.table(["Name", "Kind", "Parameters"], rows)

    target.show(target.client.call("functions"), list[FunctionInfo], for_people)


def export(
    target: Target,
    id: Id,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A new file to write it to."),
    ] = None,
) -> None:
    """Write a workflow's journal as JSON, to replay in tests. It holds all its values."""
    text = json.dumps(target.client.export(id), indent=None if target.json else 1)
    if output is None:
        print(text)
        return
    try:
        with output.open("x", encoding="ascii") as file:
            print(text, file=file)
    except OSError as error:
        raise InvalidRequest(f"Cannot create {output}: {error.strerror}.") from None
    target.report({"file": str(output)}, f"Wrote the journal of {id} to {output}.")


def _statuses(target: Target, ids: list[str]) -> None:
    """Those that exist are shown even if others do not."""
    parts = (ids[at : at + IDS_IN_A_REQUEST] for at in range(0, len(ids), IDS_IN_A_REQUEST))
    found = [each for part in parts for each in target.client.call("status_many", ids=part)]
    target.show(found, list[Status], display.workflows)
    if unknown := sorted(set(ids) - {each["id"] for each in found}):
        raise WorkflowNotFound(f"These ids have no workflow: {', '.join(unknown):.1000}.")


def _one_step(target: Target, id: str, number: int) -> Any:
    total = target.client.status(id).steps
    if number < total:
        order, limit = ("asc", number + 1) if number < total / 2 else ("desc", 0)
        for page in paging.pages(target.client, "list_steps", limit, id=id, order=order):
            for step in page["items"]:
                if step["number"] == number:
                    return step
    raise StepNotFound(
        f"Workflow {id} has no step {number}: it has {wording.count(total, 'step')}, from 0."
    )


def _completion_failures(page: Page[CompletionFailure]) -> None:
    screen.table(
        ["ID, to resume or clean up", "Workflow", "on_complete", "Failed", "Error"],
        (
            [
                each.id,
                each.workflow_id,
                each.on_complete,
                wording.moment(each.failed_at) or "",
                display.error(each.error) if each.error else "",
            ]
            for each in page
        ),
    )


def _footer(target: Target, page: dict[str, Any], nothing: str, more: bool = False) -> None:
    if target.json and not (more and page["cursor"] is None):
        return
    if not page["items"]:
        screen.note(f"{nothing} on {target.label}.")
    elif more or page["cursor"] is not None:
        screen.note(f"These are the first {len(page['items']):,}. --limit 0 shows all.")
