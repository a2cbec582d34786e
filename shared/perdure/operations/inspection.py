"""The operations that only read."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Annotated, Any, TypeVar

from pydantic import Field

from perdure.engine.core import Engine
from perdure.engine.rewind import apply
from perdure.errors import ValueTooLarge
from perdure.model.clock import to_datetime
from perdure.model.keys import INPUT_NUMBER, REWIND_PREFIX, all_with
from perdure.model.records import RunInput, State, Step, Workflow
from perdure.model.records import StepState as Stored
from perdure.model.side_records import RewindRecord
from perdure.operations.cursors import cursor_at, position_of
from perdure.operations.describing import Describer, moment, read_and_describe
from perdure.operations.parameter_types import DEFAULT_PAGE, Limit, Name, Order, TagFilter
from perdure.operations.selecting import Filters, Matches, with_inputs
from perdure.replay import archive
from perdure.sdk.outline import functions_of
from perdure.sdk.views import (
    CompletionFailure,
    FunctionInfo,
    HistoryEntry,
    Outcome,
    Page,
    Status,
    StepInfo,
)
from perdure.store.calling import StaleRead
from perdure.store.shards import HOOK_TROUBLE
from perdure.values import failures
from perdure.values.tagged import loads, split_notes

R = TypeVar("R")
T = TypeVar("T")

MAX_IN_PROGRESS = 1000
MAX_STATUSES = 100
# A page ends early once its values add up to this much.
_PAGE_BYTES = 48 * 2**20
_OPEN = {"state": {Stored.PENDING, Stored.RUNNING}, "withdrawn": None}


def status(engine: Engine, id: Name) -> Status:
    """A workflow's state, arguments and outcome, and the steps that it waits for."""

    def read(describer: Describer) -> Status:
        workflow = engine.workflow(id)
        run_input = engine.run_input(workflow)
        steps: Iterable[Step] = ()
        if workflow.finished_at is None:
            numbers = (workflow.oldest_open, workflow.steps - 1)
            steps = engine.db.query(Step, workflow.run, numbers, where=_OPEN)
        awaited = islice((step for step in steps if step.ordinal is not None), MAX_IN_PROGRESS)
        return describer.status(workflow, run_input, list(awaited))

    return read_and_describe(engine, f"read workflow {id}", read)


def status_many(
    engine: Engine, ids: Annotated[list[Name], Field(max_length=MAX_STATUSES)]
) -> list[Status]:
    """These workflows as a listing shows them, in the order given. Unknown ids are left out."""

    def read(describer: Describer) -> list[Status]:
        rows = engine.db.get_many(Workflow, [(id,) for id in dict.fromkeys(ids)])
        statuses: list[Status] = []
        for row, run_input in with_inputs(engine, [row for row in rows if row.visible]):
            if describer.loaded >= _PAGE_BYTES:
                raise ValueTooLarge(
                    f"The values of the first {len(statuses)} workflows fill a reply of "
                    f"{_PAGE_BYTES:,} bytes. Ask for fewer ids at a time."
                )
            statuses.append(describer.status(row, run_input, None))
        return statuses

    return read_and_describe(engine, "read workflows", read)


def result(engine: Engine, id: Name) -> Outcome:
    """Only a workflow's state and outcome: one read, for polling."""

    def read() -> Outcome:
        row, load = engine.workflow(id), engine.payloads.load
        value, notes = split_notes(loads(load(row.result or b"jnull"), notes=True))
        error = None if row.error is None else failures.describe(load(row.error))
        return Outcome(row.name, State(row.state), value, error, notes or None)

    return engine.retry_on_conflict(f"read workflow {id}", read)


def list_workflows(
    engine: Engine,
    name: Name | None = None,
    state: State | None = None,
    order: Order = "asc",
    limit: Limit = DEFAULT_PAGE,
    cursor: str | None = None,
    tags: TagFilter | None = None,
) -> Page[Status]:
    """Workflows in order of creation, without their steps in progress. All the tags must match."""
    listing = ("workflows", name, state, order, *(tags or {}).items())
    after = position_of(cursor, *listing)
    filters = Filters(name, None if state is None else [state], tags)

    def read(describer: Describer) -> Page[Status]:
        matches = Matches(engine, filters, after, order, limit + 1)
        rows = list(islice(matches, limit + 1))
        inputs = engine.db.get_many(RunInput, [(row.run, INPUT_NUMBER) for row in rows[:limit]])
        by_run = {run_input.run: run_input for run_input in inputs}
        if len(by_run) != len(rows[:limit]):
            raise StaleRead("A workflow was deleted or continued while it was being listed.")
        page = _page(
            rows,
            limit,
            describer,
            lambda row: describer.status(row, by_run[row.run], None),
            lambda row: cursor_at(row.birth, *listing),
        )
        if page.cursor is None and matches.stopped_at is not None:
            return Page(page.items, cursor_at(matches.stopped_at, *listing))
        return page

    return read_and_describe(engine, "list workflows", read)


def list_steps(
    engine: Engine,
    id: Name,
    order: Order = "asc",
    limit: Limit = DEFAULT_PAGE,
    cursor: str | None = None,
) -> Page[StepInfo]:
    """A workflow's steps, by number."""
    listing = ("steps", id, order)
    after = position_of(cursor, *listing)

    def read(describer: Describer) -> Page[StepInfo]:
        workflow = engine.workflow(id)
        first, last = 0, workflow.steps - 1
        if after is not None and order == "asc":
            first = int(after) + 1
        elif after is not None:
            last = min(last, int(after) - 1)
        steps = engine.db.query(
            Step, workflow.run, (first, last), descending=order == "desc", limit=limit + 1
        )
        return _page(
            list(steps),
            limit,
            describer,
            lambda step: describer.step(workflow, step),
            lambda step: cursor_at(str(step.number), *listing),
        )

    return read_and_describe(engine, f"list the steps of workflow {id}", read)


def list_completion_failures(
    engine: Engine, order: Order = "asc", limit: Limit = DEFAULT_PAGE, cursor: str | None = None
) -> Page[CompletionFailure]:
    """Runs of `on_complete` that failed, or whose function the deployed code lacks."""
    listing, describer = ("completions", order), Describer(engine)
    after = position_of(cursor, *listing)
    rows = Matches(engine, Filters(states=[HOOK_TROUBLE]), after, order, limit + 1)

    def describe(row: Workflow) -> CompletionFailure:
        error = describer.error(row.error)
        return CompletionFailure(
            row.id, row.hook_of or "", row.name, error, moment(row.finished_at)
        )

    found = list(islice(rows, limit + 1))
    return _page(found, limit, describer, describe, lambda row: cursor_at(row.birth, *listing))


def history(engine: Engine, id: Name) -> list[HistoryEntry]:
    """How the workflow stood before each resume or restart, oldest first."""
    describer = Describer(engine)
    return [
        HistoryEntry(
            row.generation,
            State(row.state),
            describer.error(row.error),
            row.step_name,
            moment(row.finished_at),
            row.action,
            to_datetime(row.rewound_at),
            **(describer.value(row.choices) or {}),
        )
        for row in engine.db.query(RewindRecord, engine.workflow(id).inbox, all_with(REWIND_PREFIX))
    ]


def export(engine: Engine, id: Name) -> dict[str, Any]:
    """The workflow's journal with all its values, for `perdure.testing.replay`."""

    def read() -> dict[str, Any]:
        journal = apply.preview_rewind(engine, engine.workflow(id))
        rows = journal.workflow, journal.run_input, journal.steps.values(), journal.entries
        values = (each for s in journal.steps.values() for each in (s.args, s.result, s.error))
        with engine.payloads.reading_ahead(values):
            return archive.dump(*rows, engine.payloads.load)

    return engine.retry_on_conflict(f"export workflow {id}", read)


def functions(engine: Engine) -> list[FunctionInfo]:
    """The workflows and steps of the deployed code."""
    return functions_of(engine.outline)


def _page(
    rows: list[R],
    limit: int,
    describer: Describer,
    describe: Callable[[R], T],
    cursor_after: Callable[[R], str],
) -> Page[T]:
    """`rows` has one more than `limit`, if there is a next page."""
    items: list[T] = []
    while len(items) < min(limit, len(rows)) and describer.loaded < _PAGE_BYTES:
        items.append(describe(rows[len(items)]))
    return Page(items, cursor_after(rows[len(items) - 1]) if len(items) < len(rows) else None)
