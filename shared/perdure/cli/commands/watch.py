"""Follows a workflow until it stops. The exit code says how it ended."""

from __future__ import annotations

import time
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from perdure.cli import advice, display, paging, parsing, screen, wording
from perdure.cli.commands.stream import LIVE, Printer, Reader, Timeout
from perdure.cli.exits import Code
from perdure.cli.target import Id, Target
from perdure.client.polling import BACKING_OFF
from perdure.client.transport import parse
from perdure.errors import WaitTimeout
from perdure.model.clock import span
from perdure.model.records import FINISHED, POOL_KINDS, State
from perdure.sdk.views import Chunk, Status, StepInfo, WaitReason

Watch = Annotated[bool, typer.Option("--watch", "-w", help="Then follow it, as `watch` does.")]

_STOPPED = FINISHED | {State.BLOCKED}
_OPEN = ("pending", "running")
# Of the steps that finished before watching began, this many are shown.
_RECENT = 20


def watch(target: Target, id: Id, timeout: Timeout = None) -> None:
    """Follow a workflow's steps and output until it stops. Exits with 0 only if it completes."""
    follow(target, id, parsing.seconds(timeout, "--timeout"))


def report_or_follow(target: Target, id: str, answer: Any, sentence: str, watch: bool) -> None:
    """With --json, one document is printed: the answer, or the status at the end of the watch."""
    if not watch:
        target.report(answer, sentence)
        target.suggest("Follow it", "watch", id)
        return
    # A script that is interrupted still needs the id.
    (screen.note if target.json else screen.say)(sentence)
    follow(target, id)


def follow(target: Target, id: str, seconds: float | None = None) -> None:
    """What the `watch` command and the `--watch` option both do. It gives up after `seconds`."""
    follower = _Follower(target, id)
    patience = None if seconds is None else span(seconds, "timeout")
    try:
        has_stopped = target.client.wait(follower.tick, patience, LIVE) or follower.look()
    finally:
        follower.printer.end_line()
    if not has_stopped:
        status = follower.status
        raise WaitTimeout(
            f"Workflow {id} is still {status.state}. It waits for {status.waiting_for}."
        )
    target.show(follower.document, Status, _ending)
    if follower.status.state != State.COMPLETED:
        advice.next_moves(target, follower.status)
        raise typer.Exit(Code.FAILED)


class _Follower:
    def __init__(self, target: Target, id: str) -> None:
        self._target = target
        self._id = id
        self._shown: dict[int, object] = {}
        # Before this cursor every step has finished, so those pages are not read again.
        self._settled: str | None = None
        self._pauses = BACKING_OFF.pauses(None, time.monotonic())
        self._look_at = 0.0
        self._custom_status: Any = None
        self._reader = Reader(target, id)
        self.printer = Printer(margin="  | ")
        self.document: dict[str, Any] = {}

    @property
    def status(self) -> Status:
        return parse(Status, self.document)

    def tick(self) -> bool:
        """The steps are read less and less often. Output is not, while a step may be running."""
        if time.monotonic() >= self._look_at:
            return self.look()
        if any(step["kind"] in POOL_KINDS for step in self.document["in_progress"]):
            self._show_output()
        return False

    def look(self) -> bool:
        before, now = self.document, self._target.client.call("status", id=self._id)
        self.document = now
        # Straight after a resume, the failed step's row has yet to be reset.
        is_early = not self._shown and _is_due(now)
        if not self._target.json and not is_early:
            self._show_news(before, now)
        self._look_at = time.monotonic() + next(self._pauses)
        return now["state"] in _STOPPED

    def _show_news(self, before: dict[str, Any], now: dict[str, Any]) -> None:
        if before and _is_rewritten(before, now):
            self._settled = None
        first_news = 0 if self._shown else now["steps"] - _RECENT
        changed = self._changed_steps(first_news)
        # It is read after the steps, so that a step's end is never shown before its last output.
        self._show_output(first_news)
        for step in changed:
            self._say(*_line(step))
        if now.get("custom_status") != self._custom_status:
            self._custom_status = now["custom_status"]
            shown = wording.value(self.status.custom_status, display.FACT)
            self._say(_clock(), f"Custom status: {shown}")
        is_idle = now["state"] not in FINISHED and not now["in_progress"] and not _is_due(now)
        if is_idle and any(now.get(key) != before.get(key) for key in ("state", "reason")):
            self._say(_clock(), f"The workflow waits for {now['waiting_for']}")

    def _changed_steps(self, first_news: int) -> list[StepInfo]:
        changed, all_finished = [], True
        client = self._target.client
        for page in paging.pages(client, "list_steps", cursor=self._settled, id=self._id):
            for step in page["items"]:
                number, is_open = step["number"], step["state"] in _OPEN
                all_finished &= not is_open
                seen = _news(step)
                if self._shown.get(number) != seen and (is_open or number >= first_news):
                    changed.append(parse(StepInfo, step))
                self._shown[number] = seen
            if all_finished and page["cursor"] is not None:
                self._settled = page["cursor"]
        return changed

    def _show_output(self, first_news: int = 0) -> None:
        # An older deployment has neither custom statuses nor streams.
        if self._target.json or "custom_status" not in self.document:
            return
        awaited = {step["number"] for step in self.document["in_progress"]}
        for chunk in self._reader.new_chunks():
            if chunk["step"] >= first_news or chunk["step"] in awaited:
                self.printer.show(parse(Chunk, chunk))

    def _say(self, *parts: screen.Part) -> None:
        self.printer.end_line()
        screen.say(*parts)


def _is_due(status: dict[str, Any]) -> bool:
    """Whether the workflow only waits for its next turn."""
    if "reason" not in status:  # an older deployment
        return status["state"] == State.RUNNING and not status["in_progress"]
    return bool(status["reason"] == WaitReason.NEXT_TURN)


def _news(step: dict[str, Any]) -> list[object]:
    """A step gets a new line when any of these changes."""
    # Only its time tells one round of a poll from the next.
    next_round = step["until"] if step.get("reason") == WaitReason.POLL else None
    return [step["created_at"], step["state"], step["attempts"], step.get("reason"), next_round]


def _is_rewritten(before: dict[str, Any], now: dict[str, Any]) -> bool:
    """A resume, a restart or `continue_as_new` can change steps that had finished."""
    return now["steps"] < before["steps"] or any(
        now[k] != before[k] for k in ("generation", "args")
    )


def _clock(at: datetime | None = None) -> screen.Part:
    return (at or datetime.now(UTC)).astimezone(UTC).strftime("%H:%M:%SZ  "), "dim"


def _line(step: StepInfo) -> tuple[screen.Part, ...]:
    detail = display.outcome(step)
    is_retried = step.attempts > 1 or (step.error is not None and step.state in _OPEN)
    tries = f" ({wording.count(step.attempts, 'attempt')})" if is_retried else ""
    return (
        _clock(step.completed_at),
        f"{step.number} {step.name} ",
        display.state(step.state),
        f"{tries}: {detail}" if detail else tries,
    )


def _ending(status: Status) -> None:
    detail = f": {display.error(status.error, display.FACT)}" if status.error else ""
    if cause := status.unreadable.get("result"):
        detail = f", but its result is unreadable: {cause}"
    elif status.state == State.COMPLETED:
        detail = f": {wording.value(status.result, display.FACT)}"
    screen.say(f"Workflow {status.id} ", display.state(status.state), detail)
