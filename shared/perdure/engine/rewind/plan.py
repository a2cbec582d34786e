"""Decides what a rewind keeps, reruns and drops. Values in, values out.

The order log is cut at the first outcome that must change. Calls made before the cut keep their
place. Later steps become reusable, and outcomes seen after the cut are redelivered in their old
order and at their old times. So nothing that is kept is paid for again.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from perdure.engine.snapshot import Snapshot
from perdure.model import step_states, workflow_states
from perdure.model.clock import Millis
from perdure.model.order_log import CANCEL, PAGE_ENTRIES, Entry, pack_entries
from perdure.model.records import Evidence, State, Step, StepKind, StepState, Workflow
from perdure.model.writes import Update
from perdure.replay.reuse.trail import rejoined
from perdure.values import packing


@dataclass(frozen=True)
class Plan:
    """It is stored as JSON while it is carried out, so its fields keep their names."""

    cut: int  # entries of the order log that are kept
    issued: int  # calls that keep their place
    pages: int  # that the order log had
    drop: list[int]
    fatal: list[int]
    received: list[int]  # failures that the code has seen, and that stay
    echoes: list[Entry]  # outcomes to redeliver
    moves: list[tuple[int, int, str]]  # steps that followed a dropped one, and their new places
    reruns_failures: bool = False  # it is a resume
    force: bool = False
    evidence: list[tuple[int, str]] = field(default_factory=list)
    again: list[int] = field(default_factory=list)  # completed, and to be run under a new key
    results: list[tuple[int, str]] = field(default_factory=list)  # given in place of failures
    reseeds: list[int] = field(default_factory=list)  # see `Step.reseeds`
    new_ids_from: int | None = None  # random values past this many outcomes must be new
    generation: int = 0
    at: Millis = 0

    def encode(self) -> bytes:
        return json.dumps(asdict(self), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes) -> Plan:
        return cls(**json.loads(data))

    def rewound(self, step: Step) -> Step | None:
        """What the row becomes, or None if it is dropped. Applying this twice changes nothing."""
        number, look_up = step.number, self._look_up
        if number in look_up["drop"]:
            return None
        is_unseen_failure = step.state == StepState.FAILED and number not in look_up["received"]
        # A finish stops the children that still run, without marking their rows as withdrawn.
        may_have_been_stopped = step.withdrawn is not None or step.kind == StepKind.WORKFLOW
        if number in look_up["results"]:
            result = packing.compress(look_up["results"][number].encode())
            step = step_states.supply_result(step, result, self.at)
        elif number in look_up["fatal"] or (
            is_unseen_failure and (self.reruns_failures or may_have_been_stopped)
        ):
            born = self.generation if number in look_up["again"] else step.born
            step = step_states.rerun(step)._replace(born=born)
        elif number in look_up["echoes"]:
            step = step_states.redeliver(step, *look_up["echoes"][number])
        if step.ordinal is None or step.ordinal >= self.issued:
            step = step_states.make_reusable(step, self.cut)
        if number in look_up["evidence"] and step.evidence != Evidence.ANY_ARGS:
            step = step._replace(evidence=look_up["evidence"][number])
        if number in look_up["reseeds"]:
            step = step._replace(reseeds=self.generation)
        if number in look_up["moves"]:
            step = step.placed(*look_up["moves"][number])
        if self.force and step.kind == StepKind.WORKFLOW and not step.finished:
            step = step._replace(force=True)
        return step

    @cached_property
    def _look_up(self) -> dict[str, Any]:
        """Each list, as a set or a dict by step number."""
        return {
            **{
                name: set(getattr(self, name))
                for name in ("drop", "fatal", "received", "again", "reseeds")
            },
            "results": dict(self.results),
            "evidence": dict(self.evidence),
            "moves": {number: place for number, *place in self.moves},
            "echoes": {n: (rank, at) for rank, (n, at) in enumerate(self.echoes, self.cut)},
        }


def calls_of(journal: Snapshot) -> list[Step]:
    """The steps that have a call, in the order of the calls."""
    calls = (step for step in journal.steps.values() if step.ordinal is not None)
    return sorted(calls, key=lambda step: step.ordinal or 0)


def cut_before(
    journal: Snapshot, outcomes: Collection[int], calls: Collection[int]
) -> tuple[int, int]:
    """How many outcomes, and how many calls, came before the first of any of these."""
    seen = (at for at, (number, _) in enumerate(journal.entries) if number in outcomes)
    made = (step.position for step in calls_of(journal) if step.number in calls)
    cut = min([*seen, *made], default=len(journal.entries))
    moved = (step for step in calls_of(journal) if step.position > cut or step.number in calls)
    return cut, min((step.ordinal or 0 for step in moved), default=journal.workflow.issued)


def handlers(journal: Snapshot, blamed: set[int]) -> list[int]:
    """Steps issued while one of these was being handled, or in turn one of those."""
    causes, found = set(blamed), []
    for step in calls_of(journal):
        if causes.intersection(step.handling):
            causes.add(step.number)
            found.append(step.number)
    return found


def new_plan(
    journal: Snapshot, cut: int, issued: int, drop: Collection[int], blamed: set[int], **how: Any
) -> Plan:
    gone = blamed.union(drop)
    seen = (number for number, _ in journal.entries)
    earlier = (step.number for step in journal.steps.values() if step.echo_rank is not None)
    kept = {*seen, *earlier} - gone
    return Plan(
        cut,
        issued,
        pages=len(journal.entries) // PAGE_ENTRIES,
        drop=sorted(drop),
        fatal=sorted(blamed - {CANCEL}),
        received=sorted(each for each in kept if journal.steps[each].state == StepState.FAILED),
        echoes=[entry for entry in journal.entries[cut:] if entry[0] not in gone],
        moves=_moves(journal, set(drop)),
        generation=journal.workflow.generation + 1,
        **how,
    )


def _moves(journal: Snapshot, drop: set[int]) -> list[tuple[int, int, str]]:
    moves = []
    for step in journal.steps.values():
        (follows, task), passed = step.place, {step.number}
        while step.number not in drop and follows in drop and follows not in passed:
            passed.add(follows)
            follows, earlier = journal.steps[follows].place
            task = rejoined(earlier, task)
        if len(passed) > 1:
            moves.append((step.number, follows, task))
    return moves


def will_rerun(plan: Plan, step: Step, was_stopped: bool) -> bool:
    rewound = plan.rewound(step)
    if rewound is None or rewound.finished:
        return False
    if step.withdrawn is not None and step.withdrawn <= plan.cut:
        return False
    if rewound.state == StepState.RUNNING:
        # A running step is left to finish. So is a child, unless a cancel has reached it.
        return step.kind == StepKind.WORKFLOW and (was_stopped or step.withdrawn is not None)
    return True


def rewind_of(journal: Snapshot, plan: Plan, now: Millis) -> Update:
    """The change of the workflow's row that starts the rewind."""
    workflow = journal.workflow
    kept = set(journal.steps).difference(plan.drop)
    return workflow_states.rewind(
        workflow,
        now,
        # With no call and no outcome left, the code starts afresh, at today's time.
        began_at=workflow.began_at if kept or plan.cut else None,
        steps=max(kept, default=-1) + 1,
        issued=plan.issued,
        frontier=workflow.frontier or plan.cut < workflow.logged or plan.issued < workflow.issued,
        logged=plan.cut,
        resumed_at=workflow.resumed_at if plan.new_ids_from is None else plan.new_ids_from,
        tail=pack_entries(journal.entries[plan.cut - plan.cut % PAGE_ENTRIES : plan.cut]),
    )


def carried_out(workflow: Workflow) -> Update:
    if workflow.state == State.CANCELED:
        return workflow_states.finish_canceled_rewind(workflow)
    return workflow_states.finish_rewind(workflow)


def applied(journal: Snapshot, plan: Plan, workflow: Workflow) -> Snapshot:
    """The plan's changes, made in memory. `apply.preview` adds those of `detach`."""
    rewound = (plan.rewound(step) for step in journal.steps.values())
    steps = {step.number: step for step in rewound if step is not None}
    return Snapshot(
        carried_out(workflow).after, journal.run_input, steps, journal.entries[: plan.cut]
    )
