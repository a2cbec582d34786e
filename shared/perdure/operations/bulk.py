"""Resume, cancel or clean up all that match. One call does a slice, and its cursor the next.

A workflow that refuses is counted and passed over. One that was done no longer matches, so running
again after an interruption does only the rest. Each is named by its `birth` too, since another
run, which need not match, may take its id while the slice is under way.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from perdure.engine.core import Engine
from perdure.engine.lifecycle import cancel, delete
from perdure.engine.recovery.resume import resume
from perdure.errors import InvalidRequest, PerdureError, WorkflowNotFound
from perdure.model.choices import Choices
from perdure.model.clock import instant, parse_time
from perdure.model.keys import INPUT_NUMBER, birth_key
from perdure.model.records import FINISHED, RunInput, State, Workflow
from perdure.model.tags import Tags, has_tags
from perdure.operations.cursors import cursor_at, position_of
from perdure.operations.parameter_types import Name, TagFilter
from perdure.operations.selecting import Filters, Matches
from perdure.sdk.views import BulkResult, Refusal

_SLICE = 100


@dataclass(frozen=True)
class _Job:
    done: str
    allowed: Collection[State]
    by_default: Collection[State]
    act: Callable[[Workflow], object]
    # Such a child is taken by itself only when it is asked for by name, or by a tag of its own.
    follows_parent: Callable[[Workflow], bool] = lambda row: row.parent_id is not None


def resume_all(
    engine: Engine,
    name: Name | None = None,
    state: State | None = None,
    before: str | None = None,
    dry_run: bool = False,
    force: bool = False,
    cursor: str | None = None,
    tags: TagFilter | None = None,
) -> BulkResult:
    """Resume the failed workflows that match, or with `state` the canceled ones."""
    job = _Job(
        "resumed",
        allowed=[State.FAILED, State.CANCELED],
        by_default=[State.FAILED],
        act=lambda row: resume(engine, row.id, Choices(force), dry_run, row.birth),
    )
    return _run(engine, job, name, state, tags, before, cursor)


def cancel_all(
    engine: Engine,
    name: Name | None = None,
    state: State | None = None,
    before: str | None = None,
    dry_run: bool = False,
    graceful: bool = False,
    cursor: str | None = None,
    tags: TagFilter | None = None,
) -> BulkResult:
    """Cancel the unfinished workflows that match."""

    def act(row: Workflow) -> None:
        if not dry_run:
            cancel.cancel(engine, row.id, graceful, row.birth)

    def follows_parent(row: Workflow) -> bool:
        if row.parent_id is None:
            return False
        if (parent := engine.db.get(Workflow, row.parent_id)) is None:
            # It is an orphan, or else the transaction that creates them both is half visible.
            return row.retention != 0
        # The children of a failed workflow run on, and no cancel of it can reach them.
        return parent.state != State.FAILED

    unfinished = [each for each in State if each not in FINISHED]
    job = _Job("canceled", unfinished, unfinished, act, follows_parent)
    return _run(engine, job, name, state, tags, before, cursor)


def cleanup_all(
    engine: Engine,
    name: Name | None = None,
    state: State | None = None,
    before: str | None = None,
    dry_run: bool = False,
    force: bool = False,
    cursor: str | None = None,
    tags: TagFilter | None = None,
) -> BulkResult:
    """Delete the finished workflows that match, and with `force` the unfinished ones too."""

    def act(row: Workflow) -> None:
        if not dry_run and not delete.cleanup(engine, row.id, force, row.birth):
            raise WorkflowNotFound(f"Workflow {row.id!r} is gone, or is running again.")

    states = [each for each in State if force or each in FINISHED]
    return _run(engine, _Job("deleted", states, states, act), name, state, tags, before, cursor)


def _run(
    engine: Engine,
    job: _Job,
    name: str | None,
    state: State | None,
    tags: Tags | None,
    before: str | None,
    cursor: str | None,
) -> BulkResult:
    if state is not None and state not in job.allowed:
        raise InvalidRequest(
            f"Workflows that are {state} cannot be {job.done} this way. "
            f"The state must be one of: {', '.join(job.allowed)}."
        )
    if tags is not None and not tags:
        raise InvalidRequest(
            "tags is empty, so every workflow would match. If you mean that, omit it."
        )
    listing = (job.done, name, state, before, *(tags or {}).items())
    end = None if before is None else birth_key(instant(parse_time(before, "before"), "before"))
    states = job.by_default if state is None else [state]
    counts: Counter[str] = Counter()
    refused = []
    after = position_of(cursor, *listing)
    rows = Matches(engine, Filters(name, states, tags), after, "asc", _SLICE)
    cursor = None
    for seen, row in enumerate(rows, 1):
        if end is not None and row.birth >= end:
            break
        if name is not None or not job.follows_parent(row) or _matches_alone(engine, row, tags):
            try:
                job.act(row)
                counts[job.done] += 1
            except PerdureError as error:
                counts[type(error).__name__] += 1
                refused.append(Refusal(row.id, type(error).__name__, str(error)))
        if seen == _SLICE or not engine.has_time():
            cursor = cursor_at(row.birth, *listing)
            break
    if rows.stopped_at is not None and (end is None or rows.stopped_at < end):
        cursor = cursor_at(rows.stopped_at, *listing)
    return BulkResult(counts.total(), dict(counts), refused, cursor)


def _matches_alone(engine: Engine, child: Workflow, tags: Tags | None) -> bool:
    """Whether the child has tags that its parent lacks, so that the parent will not be taken."""
    if tags is None:
        return False
    parent = engine.db.get(RunInput, child.parent_run, INPUT_NUMBER)
    return parent is not None and not has_tags(parent, tags)
