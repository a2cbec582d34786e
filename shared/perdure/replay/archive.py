"""A journal as one JSON document, and its replay against any app. No step runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from perdure.errors import ErrorInfo, InvalidValue
from perdure.model.formats import FORMAT, READABLE
from perdure.model.order_log import Entry
from perdure.model.records import Payload, RunInput, Step, Workflow
from perdure.replay.endings import Blocked
from perdure.replay.execution import Execution, silent
from perdure.replay.exported_arguments import Loader, exported_form, stored_form
from perdure.sdk.app import App
from perdure.values import failures, packing
from perdure.values.tagged import dumps, loads

_WORKFLOW_FIELDS = ("id", "name", "state", "began_at", "steps", "issued", "frontier", "logged")
_INPUT_FIELDS = ("args", "seeds", "continuations", "lineage", "strict", "tags")
# What matching a call with a kept step needs. They are exported where they are set.
_RESUME_FIELDS = (
    "generation",
    "resumed_at",
    "follows",
    "task",
    "site",
    "origin",
    "born",
    "scope",
    "scope_index",
    "times",
    "salt",
    "reseeds",
    "evidence",
    "is_rerun",
    "started_at",
    "event_id",
    "event_number",
    "echo_rank",
    "echo_at",
)
_STEP_FIELDS = (
    "number",
    "ordinal",
    "position",
    "kind",
    "name",
    "state",
    "attempts",
    "accepted",
    "completed_at",
)
_OUTCOMES = ("result", "error")


def dump(
    workflow: Workflow,
    run_input: RunInput,
    steps: Iterable[Step],
    entries: list[Entry],
    load: Callable[[Payload], bytes],
) -> dict[str, Any]:
    """A run as JSON, with its values loaded. Users keep these files, so the keys never change."""

    steps = list(steps)
    loader = Loader(run_input, {step.number: step for step in steps}, load)
    is_rewound = workflow.generation > 0 or run_input.lineage is not None

    def fields(row: Any, names: Iterable[str]) -> dict[str, Any]:
        defaults = row._field_defaults
        extra = (name for name in _RESUME_FIELDS if is_rewound and name in defaults)
        names = [*names, *(name for name in extra if getattr(row, name) != defaults[name])]
        values = ((name, getattr(row, name)) for name in names)
        return {
            name: loads(loader.load(value), notes=True) if isinstance(value, bytes) else value
            for name, value in values
            if value is not None
        }

    return {
        "format": FORMAT,
        "workflow": fields(workflow, _WORKFLOW_FIELDS),
        "launch": fields(run_input, _INPUT_FIELDS),
        "steps": [
            fields(step, _STEP_FIELDS) | exported_form(step, loader) | fields(step, _OUTCOMES)
            for step in steps
        ],
        "order": [list(entry) for entry in entries],
    }


def replay(app: App, archive: Any) -> ErrorInfo | None:
    """Why the workflow would block under this app, or None if it would not."""
    try:
        if archive["format"] not in READABLE:
            raise ValueError(f"format {archive['format']!r}")
        blank = {"run": "", "inbox": "", "origin": "", "birth": "", "created_at": 0}
        workflow = Workflow(**{**blank, **archive["workflow"]})
        run_input = RunInput(**{"run": "", **_packed(archive["launch"])})
        steps = {step.number: step for step in map(_step, archive["steps"])}
        entries = [(int(number), int(at)) for number, at in archive["order"]]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InvalidValue(f"This is not a journal that Perdure exported ({error!r}).") from None
    load = Loader(run_input, steps, packing.expand).load
    execution = Execution(app, workflow, run_input, load, silent)
    try:
        execution.add_steps(steps.values(), workflow.issued, workflow.steps)
        begun = workflow if workflow.began_at else workflow._replace(began_at=0, frontier=True)
        execution.replay(begun, entries, steps)
        ending = execution.ending
        return failures.describe(ending.error) if isinstance(ending, Blocked) else None
    finally:
        execution.discard()


def _packed(fields: dict[str, Any]) -> dict[str, Any]:
    values = {
        name: packing.compress(dumps(fields[name]))
        for name in ("args", *_OUTCOMES)
        if name in fields
    }
    return {**fields, **values}


def _step(fields: dict[str, Any]) -> Step:
    blank = {"run": "", "workflow_id": "", "created_at": 0}
    others = {name: value for name, value in fields.items() if name not in ("args", "args_from")}
    args, digest = stored_form(fields)
    return Step(**{**blank, **_packed(others), "args": args, "digest": digest})
