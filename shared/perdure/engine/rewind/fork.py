"""Copies a rewound journal into a new workflow, which outlives the original."""

from __future__ import annotations

from perdure.engine.core import Engine
from perdure.engine.lifecycle import create, delete, events
from perdure.engine.snapshot import Snapshot
from perdure.model import references, step_states, workflow_states
from perdure.model.keys import page_number
from perdure.model.order_log import PAGE_ENTRIES, LogPage, pack_entries
from perdure.model.records import COPIED, DRAFT, Payload, State, Step, StepKind, Workflow
from perdure.model.side_records import ForkKey
from perdure.model.tags import tags_of
from perdure.model.writes import Check, Create, Put, Write
from perdure.replay.arguments import lineage
from perdure.replay.randomness import seeds_from
from perdure.sdk import tracing
from perdure.store import sizes
from perdure.store.calling import LostRace
from perdure.store.database import batches
from perdure.store.payloads import INLINE_BYTES, is_pointer
from perdure.values.tagged import dumps, loads


def copy_journal(engine: Engine, journal: Snapshot, key: ForkKey | None = None) -> str:
    """Nobody sees the new workflow until it is whole, and has used up its `key`. Returns its id."""
    source, old = journal.workflow, journal.run_input
    new = create.new_workflow(engine, source.name, engine.payloads.load(old.args))
    new = new.tagged(engine, tags_of(old))
    draft = workflow_states.draft_fork(new.workflow._replace(retention=source.retention))
    if source.traceparent is not None:
        draft = tracing.joined(engine.app.tracer, draft)
    run_input = new.run_input._replace(
        context=engine.payloads.copy(old.context, draft.inbox, draft.id),
        on_complete=old.on_complete,
        on_complete_states=old.on_complete_states,
        strict=old.strict,
        retry=old.retry,
        pool=old.pool,
        limit_key=old.limit_key,
        seeds=seeds_from(engine.token(128), source.issued, old.seeds),
        lineage=lineage(old.lineage, *((each.id, each.inbox) for each in (draft, source))),
    )
    still_draft = {"run": draft.run, "state": DRAFT}
    steps = journal.steps.values()
    copies = [row for step in steps for row in _copy_step(engine, step, source, draft)]
    for page, entries in enumerate(batches(journal.entries, PAGE_ENTRIES)):
        if len(entries) == PAGE_ENTRIES:
            copies.append(LogPage(draft.run, page_number(page), pack_entries(entries)))
    # The keys are new, so this is refused only as the repeat of a write that happened.
    engine.db.attempt(*create.NewWorkflow(draft, run_input).writes())
    for batch in sizes.transactions(map(Put, copies)):
        engine.db.write(Check(draft, still_draft), *batch)
    writes: list[Write] = [Put(workflow_states.publish_fork(draft, source), still_draft)]
    if key is not None:  # a deletion of the original would miss a row written after it
        writes += [Create(key._replace(fork_id=draft.id)), Check(source, _undeleted(source))]
    if not engine.db.attempt(*writes):
        stored = engine.db.get(Workflow, draft.id)
        if stored is not None and stored.state == DRAFT:  # it need not wait for its expiry
            delete.expire(engine, stored)
        if stored is None or not stored.visible:
            raise LostRace("The fork's draft is gone, or its key has been used.")
    new.report(engine)
    return draft.id


def _undeleted(workflow: Workflow) -> dict[str, object]:
    return {"inbox": workflow.inbox, "state": frozenset(State)}


def _copy_step(
    engine: Engine, step: Step, original: Workflow, fork: Workflow
) -> list[tuple[object, ...]]:
    """A copy that shares nothing with the original: no payload, child, claim or event id."""
    source = step if step.finished else step_states.reset(step)
    result, error = (
        engine.payloads.copy(payload, fork.run, fork.id)
        for payload in (source.result, source.error)
    )
    row = source._replace(
        run=fork.run,
        workflow_id=fork.id,
        args=_copy_args(engine, source.args, fork),
        result=result,
        error=error,
        born=COPIED,
        generation=COPIED,
        child_id=None,
        event_id=step.event_id and step.event_id.replace(original.inbox, fork.inbox),
        event_number=None,
    )
    if step.kind != StepKind.MARKER or row.event_id is None:
        return [row]
    token = events.token_for(row.event_id, fork, loads(engine.payloads.load(step.args))["name"])
    result = engine.payloads.pack(dumps(row.event_id), fork.run, fork.id)
    return [row._replace(result=result), token]


def _copy_args(engine: Engine, args: Payload, fork: Workflow) -> Payload:
    """Steps keep their numbers, so references lead to the fork's own copies."""
    if (reference := references.parse(args)) is not None:
        pieces = _copy_args(engine, reference.pieces, fork)
        return reference._replace(run=fork.run, pieces=pieces).pack()
    if is_pointer(args) or len(args) > INLINE_BYTES:  # a preview leaves long ones in memory
        return engine.payloads.pack(engine.payloads.load(args), fork.run, fork.id)
    return args
