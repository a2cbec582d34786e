"""Follows a workflow until it stops. The exit code says how it ended."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from perdure.cli import advice, display, paging, parsing, screen, wording
from perdure.cli.exits import Code
from perdure.cli.target import Id, Target
from perdure.client.session import parse
from perdure.errors import WaitTimeout
from perdure.model.clock import span
from perdure.model.records import FINISHED, State
from perdure.sdk.views import Status, StepInfo, WaitReason

Watch = Annotated[bool, typer.Option("--watch", "-w", help="Then follow it, as `watch` does.")]

_STOPPED = FINISHED | {State.BLOCKED}
_OPEN = ("pending", "running")
# Of the steps that finished before watching began, this many are shown.
_RECENT = 20


def watch(
    target: Target,
    id: Id,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Give up after this long, as in 10m.")
    ] = None,
) -> None:
    """Follow a workflow's steps until it stops. Exits with 0 only if it completes."""
    follow(target, id, parsing.seconds(timeout, "--timeout"))


def follow(target: Target, id: str, seconds: float | None = None) -> None:
    """What the `watch` command and the `--watch` option both do. It gives up after `seconds`."""
    follower = _Follower(target, id)
    if not target.client.wait(follower.look, None if seconds is None else span(seconds, "timeout")):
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
        self.document: dict[str, Any] = {}

    @property
    def status(self) -> Status:
        return parse(Status, self.document)

    def look(self) -> bool:
        before, now = self.document, self._target.client.call("status", id=self._id)
        self.document = now
        # Straight after a resume, the failed step's row has yet to be reset.
        is_early = not self._shown and _is_due(now)
        if not self._target.json and not is_early:
            if before and _is_rewritten(before, now):
                self._settled = None
            self._show_steps(first_news=0 if self._shown else now["steps"] - _RECENT)
            is_idle = now["state"] not in FINISHED and not now["in_progress"] and not _is_due(now)
            if is_idle and any(now.get(key) != before.get(key) for key in ("state", "reason")):
                screen.say(_clock(), f"The workflow waits for {now['waiting_for']}")
        return now["state"] in _STOPPED

    def _show_steps(self, first_news: int) -> None:
        all_finished = True
        client = self._target.client
        for page in paging.pages(client, "list_steps", cursor=self._settled, id=self._id):
            for step in page["items"]:
                number, is_open = step["number"], step["state"] in _OPEN
                all_finished &= not is_open
                seen = _news(step)
                if self._shown.get(number) != seen and (is_open or number >= first_news):
                    _show(parse(StepInfo, step))
                self._shown[number] = seen
            if all_finished and page["cursor"] is not None:
                self._settled = page["cursor"]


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


def _clock(time: datetime | None = None) -> screen.Part:
    return (time or datetime.now(UTC)).astimezone(UTC).strftime("%H:%M:%SZ  "), "dim"


def _show(step: StepInfo) -> None:
    detail = display.outcome(step)
    is_retried = step.attempts > 1 or (step.error is not None and step.state in _OPEN)
    tries = f" ({wording.count(step.attempts, 'attempt')})" if is_retried else ""
    screen.say(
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
