"""`Client`: every operation on a deployment, from outside. It blocks, and is thread-safe."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from perdure.client import place
from perdure.client.handle import Handle
from perdure.client.polling import DEPLOYED_STREAM, LOCAL_STREAM, Pace, Wait, poll
from perdure.client.starter import Starter
from perdure.client.transport import Transport, parse, request
from perdure.errors import InvalidRequest, WorkflowNotFound
from perdure.model.clock import Duration
from perdure.model.policies import DEFAULT_POOL
from perdure.model.records import FINISHED, State
from perdure.model.tags import Tags
from perdure.replay import archive
from perdure.sdk import wire
from perdure.sdk.app import App, Definition, Function, name_of
from perdure.sdk.event import Event
from perdure.sdk.views import (
    BulkResult,
    CheckReport,
    Chunk,
    CompletionFailure,
    EventWait,
    FunctionInfo,
    HistoryEntry,
    Page,
    ParameterInfo,
    PoolStatus,
    Problem,
    ResumePlan,
    ScheduleStatus,
    Status,
    StepInfo,
    StreamPage,
)

if TYPE_CHECKING:
    import boto3

Order: TypeAlias = Literal["asc", "desc"]
Target: TypeAlias = Function | str
Progress: TypeAlias = Callable[[BulkResult], object]

_REFUSALS_KEPT = 100
IDS_IN_A_REQUEST = 100


class Client(Starter):
    """With `app`, workflows given by name have typed arguments and results too."""

    def __init__(
        self,
        transport: Transport,
        *,
        app: App | None = None,
        wait: Wait = poll,
        stream_pace: Pace = DEPLOYED_STREAM,
    ) -> None:
        super().__init__(self, {})
        self.app = app
        self.transport = transport
        self.wait = wait
        self._stream_pace = stream_pace
        self._seen: dict[str, Definition] = {}

    @classmethod
    def connect(
        cls,
        stack_name: str | None = None,
        *,
        url: str | None = None,
        app: App | None = None,
        construct: str | None = None,
        session: boto3.Session | None = None,
    ) -> Client:
        """Reach a deployed stack, or the dev server at `url`. `construct` picks one of several.

        With neither, it is `PERDURE_STACK`, or `PERDURE_URL`, or the dev server's usual address.
        """
        where = place.choose(stack_name, url)
        pace = LOCAL_STREAM if isinstance(where, place.DevServer) else DEPLOYED_STREAM
        return cls(place.connect(where, construct, session), app=app, stream_pace=pace)

    def call(self, op: str, /, **parameters: Any) -> Any:
        """Any operation, in the invoke function's JSON."""
        return request(self.transport, op, **parameters)

    def remember(self, target: Target) -> Definition | None:
        """Note a function's annotations, so that any handle to one of its runs is typed."""
        if (definition := wire.known(self.app, target)) is not None:
            self._seen[definition.name] = definition
        return definition

    def definition(self, name: str) -> Definition | None:
        return wire.known(self.app, name) or self._seen.get(name)

    def handle(self, id: str) -> Handle[Any]:
        return Handle(self, id)

    def begin(self, id: str) -> None:
        """Let a workflow that was started with `create_only` run."""
        self.call("begin", id=id)

    def status(self, id: str) -> Status:
        return parse(Status, self.call("status", id=id))

    def status_many(self, ids: Iterable[str]) -> dict[str, Status]:
        """Each workflow as a listing shows it, by id. An unknown id is left out."""
        listed, size = wire.ids(ids), IDS_IN_A_REQUEST
        parts = (listed[at : at + size] for at in range(0, len(listed), size))
        replies = (parse(list[Status], self.call("status_many", ids=part)) for part in parts)
        return {status.id: status for reply in replies for status in reply}

    def stream(
        self, id: str, after: str | None = None, *, timeout: Duration | None = None
    ) -> Generator[Chunk, None, None]:
        """Yield what the workflow's steps stream, live, as `Handle.stream` does."""
        return self.handle(id).stream(after, timeout=timeout)

    def read_stream(
        self, id: str, after: str | None = None, limit: int | None = None
    ) -> StreamPage:
        """One page of what has been streamed so far, with no wait."""
        return parse(StreamPage, self.call("stream", id=id, after=after, limit=limit))

    def list_workflows(
        self,
        name: Target | None = None,
        state: State | str | None = None,
        order: Order = "asc",
        limit: int | None = None,
        cursor: str | None = None,
        *,
        tags: Tags | None = None,
    ) -> Page[Status]:
        filters = wire.filters(name, state, tags)
        page = self.call("list_workflows", **filters, order=order, limit=limit, cursor=cursor)
        return parse(Page[Status], page)

    def list_steps(
        self, id: str, order: Order = "asc", limit: int | None = None, cursor: str | None = None
    ) -> Page[StepInfo]:
        page = self.call("list_steps", id=id, order=order, limit=limit, cursor=cursor)
        return parse(Page[StepInfo], page)

    def list_completion_failures(
        self, order: Order = "asc", limit: int | None = None, cursor: str | None = None
    ) -> Page[CompletionFailure]:
        page = self.call("list_completion_failures", order=order, limit=limit, cursor=cursor)
        return parse(Page[CompletionFailure], page)

    def history(self, id: str) -> list[HistoryEntry]:
        """How the workflow stood before each resume or restart, oldest first."""
        return parse(list[HistoryEntry], self.call("history", id=id))

    def send_event(
        self,
        id: str | None = None,
        name: Event[Any] | str | None = None,
        value: Any = None,
        *,
        error: str | BaseException | None = None,
        event_id: str | None = None,
        key: str | None = None,
        even_if_failed: bool = False,
        wait: str | None = None,
    ) -> None:
        """By workflow and name, or by `event_id` alone. A repeated `key` is delivered once.

        With `even_if_failed`, a failed workflow keeps the event for its resume. With `wait`, an id
        from `waits`, the event is sent only if that wait is still open and takes the value.
        """
        event = wire.event(id, name, value, error, event_id, key, even_if_failed)
        self.call("send_event", **event, wait=wait)

    def waits(self, id: str) -> list[EventWait]:
        """The events that the workflow waits for and has not been sent, with their types."""
        return parse(list[EventWait], self.call("waits", id=id))

    def create_event(self, id: str, name: Event[Any] | str) -> str:
        name = name.name if isinstance(name, Event) else name
        return str(self.call("create_event", id=id, name=name))

    def cancel(self, id: str, graceful: bool = False) -> None:
        self.call("cancel", id=id, graceful=graceful)

    def resume(
        self,
        id: str,
        force: bool = False,
        dry_run: bool = False,
        *,
        keep: Iterable[int] = (),
        rerun: Iterable[int] | Literal["failed"] = (),
        results: Mapping[int, Any] | None = None,
    ) -> ResumePlan:
        """Continue a failed or canceled workflow on today's code, rerunning only what failed.

        The steps in `keep` stand. Those in `rerun` are forgotten, and run again when the code asks.
        `results` gives values to failed steps, which then do not run. Where a step is in doubt,
        this raises `ResumeUnsafe`: `keep` or `rerun` answers, and `force` forgets them all.
        """
        choices = wire.choices(keep, rerun, results)
        plan = self.call("resume", id=id, force=force, dry_run=dry_run, **choices)
        return parse(ResumePlan, plan)

    def restart(
        self, id: str, from_step: int | Target | None = None, start_async: bool = False
    ) -> None:
        """Drop the steps from that number, or from the last of that name, and run again."""
        self.call("restart", id=id, from_step=_step(from_step), start_async=start_async)

    def fork(
        self,
        id: str,
        from_step: int | Target | None = None,
        start_async: bool = False,
        *,
        key: str | None = None,
    ) -> Handle[Any]:
        """As `restart`, into a new workflow that outlives the original. One for each `key`."""
        step = _step(from_step)
        forked = self.call("fork", id=id, from_step=step, start_async=start_async, key=key)
        return self.handle(forked["id"])

    def cleanup(self, id: str, force: bool = False) -> bool:
        return bool(self.call("cleanup", id=id, force=force))

    def resume_all(
        self,
        name: Target | None = None,
        state: State | str | None = None,
        before: datetime | None = None,
        dry_run: bool = False,
        *,
        force: bool = False,
        tags: Tags | None = None,
        progress: Progress | None = None,
    ) -> BulkResult:
        """`before` is compared with creation. `progress` gets the totals after each slice."""
        filters = wire.filters(name, state, tags)
        return self._all("resume_all", filters, before, progress, dry_run=dry_run, force=force)

    def cancel_all(
        self,
        name: Target | None = None,
        state: State | str | None = None,
        before: datetime | None = None,
        dry_run: bool = False,
        *,
        graceful: bool = False,
        tags: Tags | None = None,
        progress: Progress | None = None,
    ) -> BulkResult:
        how = {"dry_run": dry_run, "graceful": graceful}
        filters = wire.filters(name, state, tags)
        return self._all("cancel_all", filters, before, progress, **how)

    def cleanup_all(
        self,
        name: Target | None = None,
        state: State | str | None = None,
        before: datetime | None = None,
        dry_run: bool = False,
        *,
        force: bool = False,
        tags: Tags | None = None,
        progress: Progress | None = None,
    ) -> BulkResult:
        filters = wire.filters(name, state, tags)
        return self._all("cleanup_all", filters, before, progress, dry_run=dry_run, force=force)

    def configure(
        self,
        pool: str = DEFAULT_POOL,
        max_parallelism: int | None = None,
        log_level: str | None = None,
        *,
        reset: bool = False,
    ) -> None:
        """Takes effect with no deploy, and outlives deploys until a `reset`. 0 pauses the pool."""
        changes = {"max_parallelism": max_parallelism, "log_level": log_level, "reset": reset}
        self.call("configure", pool=pool, **changes)

    def pools(self) -> list[PoolStatus]:
        return parse(list[PoolStatus], self.call("pools"))

    def schedules(self) -> list[ScheduleStatus]:
        return parse(list[ScheduleStatus], self.call("schedules"))

    def pause_schedule(self, name: str) -> None:
        """Start no more runs until `resume_schedule`, whatever is deployed meanwhile."""
        self.call("pause_schedule", name=name)

    def resume_schedule(self, name: str) -> None:
        """Go on from the next tick. Those of the pause do not run."""
        self.call("resume_schedule", name=name)

    def trigger_schedule(self, name: str, *, id: str | None = None) -> Handle[Any]:
        """Start a run now, even in a pause. A repeat with the same `id` returns the same run.

        Raises `WorkflowStillRunning` if that would be an overlap that the schedule skips.
        """
        return self.handle(self.call("trigger_schedule", name=name, id=id)["id"])

    def functions(self) -> list[FunctionInfo]:
        return parse(list[FunctionInfo], self.call("functions"))

    def parameters(self, workflow: Target) -> list[ParameterInfo]:
        """What the deployed workflow or step takes, with each parameter's type."""
        return parse(list[ParameterInfo], self.call("parameters", workflow=name_of(workflow)))

    def export(self, id: str) -> dict[str, Any]:
        """The journal as JSON. `perdure.testing.replay` takes it, or a file that holds it."""
        return dict(self.call("export", id=id))

    def check(self, app: App, name: Target | None = None) -> CheckReport:
        """Replay the unfinished workflows against `app`, here. Nothing is written; no step runs."""
        if not isinstance(app, App):
            raise InvalidRequest(f"check takes the App to replay against, not {app!r:.80}.")
        checked, problems = 0, []
        for status in self._unfinished(name):
            try:
                journal = self.export(status.id)
            except WorkflowNotFound:
                continue
            checked += 1
            if (error := archive.replay(app, journal)) is not None:
                problems.append(Problem(status.id, status.name, error))
        if name is not None and not checked:
            app.require(name)  # a misspelt name must not pass for a clean bill
        return CheckReport(checked, problems)

    def _unfinished(self, name: Target | None) -> Iterator[Status]:
        for state in (each for each in State if each not in FINISHED):
            page = self.list_workflows(name, state)
            yield from page
            while page.cursor is not None:
                page = self.list_workflows(name, state, cursor=page.cursor)
                yield from page

    def _all(
        self,
        op: str,
        filters: dict[str, Any],
        before: datetime | None,
        progress: Progress | None,
        **how: bool,
    ) -> BulkResult:
        filters = {**filters, "before": before and wire.moment(before, "before")}
        total = BulkResult()
        while True:
            part = parse(BulkResult, self.call(op, **filters, **how, cursor=total.cursor))
            total = BulkResult(
                total.matched + part.matched,
                dict(Counter(total.counts) + Counter(part.counts)),
                (total.refused + part.refused)[:_REFUSALS_KEPT],
                part.cursor,
            )
            if progress is not None:
                progress(total)
            if total.cursor is None:
                return total


def _step(reference: int | Target | None) -> int | str | None:
    if isinstance(reference, bool):
        raise InvalidRequest(f"from_step is a number, a name or a function, not {reference}.")
    if isinstance(reference, int) and reference < 0:
        raise InvalidRequest(f"from_step must not be negative, and is {reference}.")
    return reference if isinstance(reference, int | None) else name_of(reference)
