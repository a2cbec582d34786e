"""Reads a journal, and checks it against the counts on the workflow's row, which is read first.

Rule 4. A Query can see half of a transaction, or a later one. Either is a `StaleRead`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from perdure.model.keys import page_number
from perdure.model.order_log import CANCEL, PAGE_ENTRIES, Entry, LogPage, unpack_entries
from perdure.model.records import Payload, RunInput, Step, Workflow
from perdure.model.side_records import PlanRow
from perdure.store.calling import StaleRead
from perdure.store.database import Database


class Snapshot(NamedTuple):
    workflow: Workflow
    run_input: RunInput
    steps: dict[int, Step]
    entries: list[Entry]
    plan: Payload | None = None


def read(db: Database, workflow: Workflow) -> Snapshot:
    return assemble(workflow, db.journal(workflow.run))


def assemble(workflow: Workflow, rows: Iterable[Step | RunInput | LogPage | PlanRow]) -> Snapshot:
    run_input, plan = None, None
    steps: dict[int, Step] = {}
    pages: list[LogPage] = []
    for row in rows:
        if isinstance(row, Step):
            steps[row.number] = row
        elif isinstance(row, LogPage):
            pages.append(row)
        elif isinstance(row, RunInput):
            run_input = row
        else:
            plan = row.plan
    if run_input is None or (workflow.rewinding and plan is None):
        raise StaleRead(f"The journal of {workflow.id} has no input or plan row.")
    entries = entries_from(workflow, pages, 0)
    check_calls(workflow, steps.values(), 0)
    check_outcomes(workflow, entries, steps)
    return Snapshot(workflow, run_input, steps, entries, plan)


def entries_from(workflow: Workflow, pages: Iterable[LogPage], start: int) -> list[Entry]:
    by_number = {page.number: page.entries for page in pages}
    wanted = range(start // PAGE_ENTRIES, workflow.logged // PAGE_ENTRIES)
    if any(page_number(page) not in by_number for page in wanted):
        raise StaleRead(f"The order log of {workflow.id} lacks a page.")
    data = b"".join(by_number[page_number(page)] for page in wanted) + workflow.tail
    return unpack_entries(data)[start % PAGE_ENTRIES :]


def check_calls(workflow: Workflow, steps: Iterable[Step], first: int) -> None:
    """Every call from `first` on has its row, and no later turn has added one."""
    ordinals = [step.ordinal for step in steps if step.ordinal is not None]
    known = sum(first <= ordinal < workflow.issued for ordinal in ordinals)
    if known != workflow.issued - first or (known != len(ordinals) and not workflow.rewinding):
        raise StaleRead(f"The journal of {workflow.id} does not have its {workflow.issued} steps.")


def check_outcomes(workflow: Workflow, entries: Iterable[Entry], steps: dict[int, Step]) -> None:
    for number, _ in entries:
        if number != CANCEL and (number not in steps or not steps[number].finished):
            raise StaleRead(f"Step {number} of {workflow.id} does not show its outcome.")
