"""Workflows, steps and plans as people read them: the state first, then why."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from perdure.cli import screen, wording
from perdure.cli.screen import Part
from perdure.errors import ErrorInfo
from perdure.sdk.views import HistoryEntry, ResumePlan, Status, StepInfo

_COLOURS = {
    "completed": "green",
    "failed": "red",
    "blocked": "magenta",
    "canceled": "yellow",
    "running": "cyan",
}
CELL = 120
NAMED = 10
FACT = 1000
_OPEN_STEPS = 20
_CHILDREN = 20
_STACK_LINES = 30


def state(name: str) -> Part:
    return str(name), _COLOURS.get(name, "")


def error(failure: ErrorInfo, limit: int = CELL) -> str:
    return wording.brief(f"{failure.type}: {failure.message}".removesuffix(": "), limit)


def wait(step: StepInfo) -> str | None:
    until = f" until {wording.moment(step.until)}" if step.until else ""
    return step.waiting_for and step.waiting_for + until


def outcome(step: StepInfo) -> str:
    """What a step waits for, how it failed or what it returned."""
    if cause := step.unreadable.get("result") or step.unreadable.get("error"):
        return wording.brief(f"unreadable: {cause}", CELL)
    if step.state == "completed":
        return "" if step.result is None else wording.value(step.result, CELL)
    failure = error(step.error) if step.error else ""
    if not step.waiting_for:
        return failure
    return f"waits for {wait(step)}" + (failure and f"; last error: {failure}")


def steps(listed: Iterable[StepInfo]) -> None:
    screen.table(
        ["#", "Step", "Kind", "State", "Tries", "Detail"],
        (
            [
                str(step.number),
                step.name,
                step.kind,
                state(step.state),
                str(step.attempts or ""),
                outcome(step),
            ]
            for step in listed
        ),
    )


def plan(planned: ResumePlan, names: dict[int, str]) -> None:
    """A few steps are given with their names, and many as ranges of numbers."""

    def described(numbers: list[int]) -> str:
        if 0 < len(numbers) <= NAMED and names.keys() >= set(numbers):
            return ", ".join(f"{number} ({names[number]})" for number in numbers)
        return _numbers(numbers)

    screen.facts(
        [
            ("Keep", described(planned.keep)),
            ("Rerun", described(planned.rerun)),
            ("Discard", described(planned.discard)),
        ]
    )
    children = planned.children[:_CHILDREN]
    screen.table(
        ["Child", "Workflow", "Keep", "Rerun", "Discard"],
        ([c.id, c.name, *map(_numbers, (c.keep, c.rerun, c.discard))] for c in children),
    )
    if hidden := len(planned.children) - len(children):
        screen.say(f"and {hidden:,} more children, which --json shows")
    for warning in planned.warnings:
        screen.note((f"Warning: {warning}", "yellow"))


def choices(entry: HistoryEntry) -> str:
    """What the operator told a resume to do."""
    lists = {"keep": entry.keep, "rerun": entry.rerun, "result for": entry.results}
    named = [f"{verb} {_numbers(numbers)}" for verb, numbers in lists.items() if numbers]
    return wording.brief("; ".join(named + ["force"] * entry.force), CELL)


def _numbers(numbers: list[int]) -> str:
    return wording.brief(wording.ranges(numbers), FACT) or "nothing"


def workflows(listed: Iterable[Status]) -> None:
    screen.table(
        ["ID", "Workflow", "State", "Age", "Error"],
        (
            [
                each.id,
                each.name,
                state(each.state),
                wording.duration(datetime.now(UTC) - each.created_at),
                error(each.error) if each.error else "",
            ]
            for each in listed
        ),
    )


def workflow(status: Status, full: bool = False) -> None:
    limit, failure = None if full else FACT, status.error
    screen.facts(
        [
            ("ID", status.id),
            ("Workflow", status.name),
            ("State", state(status.state)),
            ("Tags", wording.tags(status.tags) or None),
            ("Waits for", None if status.in_progress else status.waiting_for),
            ("Custom status", _optional(status.custom_status, limit)),
            ("Error", _blamed(failure) if failure else None),
            ("Error data", _optional(failure.data or None, limit) if failure else None),
            ("Result", _result(status, limit)),
            ("Arguments", _optional(status.args, limit)),
            ("Context", _optional(status.context, limit)),
            ("Cancel", "requested, gracefully" if status.cancel_requested else None),
            *(
                ("Failed on_complete", f"{each.on_complete} ({each.id}): {error(each.error)}")
                for each in status.completion_failures
                if each.error
            ),
            ("on_complete of", status.on_complete_for),
            ("Forked from", status.forked_from),
            ("Parent", status.parent_id),
            ("Steps", f"{status.steps:,}"),
            ("Unread events", f"{status.unread_events:,}" if status.unread_events else None),
            ("Generation", str(status.generation) if status.generation else None),
            ("Created", _when(status.created_at)),
            ("Times out", wording.moment(status.timeout_at) if status.timeout_at else None),
            ("Finished", _when(status.finished_at)),
            *_unreadable(status),
        ]
    )
    if status.in_progress:
        screen.say()
        shown = status.in_progress if full else status.in_progress[:_OPEN_STEPS]
        steps(shown)
        if hidden := len(status.in_progress) - len(shown):
            screen.say(f"and {hidden:,} more in progress, which --full shows")
    _stack(failure, full)


def step_in_full(step: StepInfo) -> None:
    screen.facts(
        [
            ("Step", f"{step.number} ({step.name})"),
            ("Kind", step.kind),
            ("State", state(step.state)),
            ("Waits for", wait(step)),
            ("Error", error(step.error, FACT) if step.error else None),
            ("Error data", _optional(step.error.data or None) if step.error else None),
            ("Result", _result(step)),
            ("Arguments", _optional(step.args)),
            ("Progress", _optional(step.progress)),
            ("Attempts", str(step.attempts) if step.attempts else None),
            ("Pool", step.pool),
            ("Child", step.child_id),
            ("Event id", step.event_id),
            ("Created", _when(step.created_at)),
            ("Started", _when(step.started_at)),
            ("Finished", _when(step.completed_at)),
            *_unreadable(step),
        ]
    )
    _stack(step.error, full=True)


def _result(of: Status | StepInfo, limit: int | None = None) -> str | None:
    is_known = of.state == "completed" and "result" not in of.unreadable
    return wording.value(of.result, limit) if is_known else None


def _unreadable(of: Status | StepInfo) -> list[tuple[str, Part]]:
    return [("Unreadable", (f"{name}: {why}", "yellow")) for name, why in of.unreadable.items()]


def _blamed(failure: ErrorInfo) -> str:
    return ("" if failure.step is None else f"at step {failure.step}: ") + error(failure, FACT)


def _optional(data: Any, limit: int | None = None) -> str | None:
    return None if data is None else wording.value(data, limit)


def _when(time: datetime | None) -> str | None:
    if time is None:
        return None
    return f"{wording.moment(time)} ({wording.duration(datetime.now(UTC) - time)} ago)"


def _stack(failure: ErrorInfo | None, full: bool) -> None:
    if failure is None or "Traceback" not in failure.stack:
        return
    lines = failure.stack.rstrip().split("\n")
    if not full and (hidden := len(lines) - _STACK_LINES) > 1:
        # The cause is at the top, and what it led to is at the bottom.
        half = _STACK_LINES // 2
        lines[half:-half] = [f"  ... {hidden:,} more lines, which --full shows"]
    screen.say()
    screen.block("\n".join(lines), style="dim")
