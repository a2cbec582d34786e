"""One run of a workflow's code. It sees outcomes one at a time, live and in replay alike."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from perdure.errors import InvalidArguments, InvalidValue, PerdureError
from perdure.model.clock import SECOND, Millis, span
from perdure.model.keys import PATCH_PREFIX
from perdure.model.policies import STEPS_WARNING
from perdure.model.records import (
    CANCEL,
    Entry,
    Payload,
    RunInput,
    Step,
    StepKind,
    StepState,
    Workflow,
)
from perdure.replay import endings, journal, mismatches, outcomes, weights
from perdure.replay.arguments import Arguments
from perdure.replay.blame import Blame
from perdure.replay.commands import NO_WAIT, Call, Options
from perdure.replay.context import Context
from perdure.replay.endings import Blocked, Canceled, Completed, Continued, Ending, Failed, Halt
from perdure.replay.loop import Loop
from perdure.replay.outcomes import Load, Outcome, Raised
from perdure.replay.randomness import Randomness
from perdure.replay.reuse.trail import Trail, current_trail
from perdure.sdk.app import App
from perdure.sdk.watchdog import Deadline, DeadlineExceeded
from perdure.values import failures

Log = Callable[..., None]
Given = tuple[tuple[Any, ...], dict[str, Any]]

_DISCARD_ROUNDS = 20


class Execution:
    """Call `discard` when done: a dropped coroutine's `finally` would run on another's loop."""

    def __init__(
        self, app: App, workflow: Workflow, run_input: RunInput, load: Load, log: Log
    ) -> None:
        self.app = app
        self.workflow_id = workflow.id
        self.name = workflow.name
        self.definition = app.find(workflow.name)
        self.journal = journal.Journal(Arguments(self._load_for_code, run_input.lineage))
        self.randomness = Randomness(run_input.seeds, self._note_roll)
        self.blame = Blame()
        self.loop = Loop(self._start_timer, self.blame.handling)  # type: ignore[abstract]
        self.log = log
        self.ending: Ending | None = None
        self.open: dict[int, Call] = {}
        # Calls made or withdrawn since the engine last looked, whose rows may be out of date.
        self.touched: dict[int, Call] = {}
        self.position = 0
        self.latest: Millis = 0
        self.weight = weights.EXECUTION
        self.replaying = False
        self.cancel_delivered = False
        self.has_waited = False
        self._at_frontier = True
        self._drew_at = self._rolled_at = -1
        self._no_trail = Trail()  # for callbacks that were given a context of their own
        self._fault: Exception | None = None
        self._input = run_input
        self._load = load
        self._patches: dict[str, bool] = {}
        self._deadline = Deadline(span(app.guard.busy, "busy") / SECOND)
        self._main: asyncio.Task[None] | None = None

    @property
    def calls_made(self) -> int:
        return self.journal.cursor

    def add_steps(self, steps: Iterable[Step], issued: int, next_number: int) -> None:
        """Take in stored rows, for the code's calls to be matched against."""
        self.journal.extend(steps, issued, next_number)

    def take_changed_calls(self) -> list[Call]:
        """The calls made or withdrawn since this was last asked. Their rows may be out of date."""
        changed = list(self.touched.values())
        self.touched.clear()
        return changed

    def has_reusable_after(self, number: int) -> bool:
        """Whether a step that a rewind has kept, and that no call has taken, followed this one."""
        return self.journal.reusable.follow(number)

    def begin(self, at: Millis) -> None:
        self.loop.now = self.latest = at
        args = self._load(self._input.args)
        self.weight += weights.of_value(args)
        # An empty context, or the code would see the variables of whoever took the first turn.
        empty = contextvars.Context()
        empty.run(current_trail.set, Trail())
        self._main = empty.run(self.loop.create_task, self._run(args))
        self._enter(self._drain)

    def replay(
        self, workflow: Workflow, entries: Sequence[Entry], steps: Mapping[int, Step]
    ) -> None:
        """Catch up with the stored order. `entries` are those past `position`."""
        assert workflow.began_at is not None
        self.replaying = True
        if self._main is None:
            self._at_frontier = workflow.frontier and not workflow.logged
            self.begin(workflow.began_at)
        frontier = workflow.logged if workflow.frontier else None
        for batch in outcomes.load_all(entries, steps, self._load):
            self._enter(self._deliver_all, batch, frontier)
        if not isinstance(self.ending, Blocked):
            missing = self.journal.upcoming()
            if missing is None and self.position < workflow.logged:
                missing = steps.get(entries[self.position - workflow.logged][0])
            if missing is not None:
                self._diverged(missing, mismatches.instead(self.ending))
        self.replaying = False
        self._at_frontier = True

    def deliver(self, step: Step, at: Millis) -> None:
        self._enter(self._deliver, *outcomes.load_one(step, at, self._load))

    def deliver_cancel(self, at: Millis) -> None:
        self._enter(self._cancel, at)

    def wants_another_round(self, call: Call, step: Step) -> bool:
        """Whether a poll's result fails its condition. A condition that raises ends the poll."""
        if call.wait.condition is None or step.state != StepState.COMPLETED:
            return False
        data = self._load(step.result or b"")
        try:
            with self._deadline:
                return not call.wait.condition(call.decode(data))
        except (Exception, DeadlineExceeded):
            return False

    def discard(self) -> None:
        self.ending = self.ending or Canceled(graceful=False)
        self.replaying = True
        for _ in range(_DISCARD_ROUNDS):
            if not self.loop.cancel_tasks():
                break
            self._enter(self._drain)
        self.open.clear()
        self.touched.clear()

    # What the context calls, from inside the loop.

    def new_call(self, kind: StepKind, name: str | None, options: Options) -> Call:
        if self.ending is not None:
            raise Halt
        if asyncio._get_running_loop() is not self.loop:
            raise PerdureError("A Context works only inside its own workflow's code.")
        return Call(self, kind, name, options)

    def issue(self, call: Call, unchecked: Given | None = None) -> Call:
        """Enter a call. `unchecked` are its arguments, if they were encoded the quick way."""
        recorded = self.journal.upcoming()
        if recorded is None or not self.journal.matches(recorded, call):
            if unchecked is not None:
                assert call.definition is not None
                call.args = call.definition.signature.encode(*unchecked)
            if recorded is None:
                self._check_room()
                call.handling = self.blame.handling()
            elif not self.journal.matches(recorded, call):
                self._diverged(recorded, call)
                raise Halt
        if (trail := current_trail.get(self._no_trail)).youngest is not None:
            trail.catch_up()
        if recorded is None or self.journal.reusable.rows:
            call.site = self.loop.site()
        if recorded is None and self.journal.reusable.rows:
            recorded = self._adopt(call, trail)
        self.journal.assign(call, recorded, trail)
        call.position = self.position
        self.open[call.number] = self.touched[call.number] = call
        self.weight += weights.CALL
        if self.journal.cursor >= self.randomness.next_change:
            self.randomness.reach(self.journal.cursor)
        return call

    def note_draw(self) -> None:
        """The code has asked for the time or a random value, which a resume may change."""
        self._drew_at = self.position

    def _note_roll(self) -> None:
        self._drew_at = self._rolled_at = self.position

    def withdraw(self, call: Call) -> None:
        if self.open.pop(call.number, None) is not None:
            call.withdrawn = self.position
            self.touched[call.number] = call

    def patched(self, name: str) -> bool:
        if name not in self._patches:
            marker = PATCH_PREFIX + name
            found = self.journal.take_patch(marker, self.position)
            is_new = not found and self._at_frontier and self.journal.upcoming() is None
            (trail := current_trail.get(self._no_trail)).catch_up()
            if is_new := is_new and not self.journal.reusable.passed_without(marker, trail):
                call = self.new_call(StepKind.MARKER, marker, Options())
                call.args = b"{}"
                del self.open[self.issue(call).number]
                call.set_result(None)
            self._patches[name] = found or is_new
        return self._patches[name]

    def continue_as_new(self, args: bytes) -> NoReturn:
        if asyncio.current_task(self.loop) is self._main:
            raise endings.Continuing(args)  # so that `finally` and `async with` can run their steps
        self._end(self._continued(args))
        raise Halt

    def run_away(self, what: str, setting: str, remedy: str = "") -> None:
        self._end(endings.runaway(self.workflow_id, what, setting, remedy))

    # Internals.

    async def _run(self, data: bytes) -> None:
        definition = self.definition
        if definition is None:
            self._block(f'no workflow is named "{self.name}". Deploy code that has it.')
            return
        try:
            if definition.kind is StepKind.WORKFLOW:
                try:
                    args, kwargs = definition.signature.decode(data)
                except InvalidArguments as error:
                    self._block(f"its stored arguments no longer fit. {error}")
                    return
                value = await definition.function(Context(self), *args, **kwargs)
                result = definition.signature.result.encode(value, f"The result of {self.name}")
            else:
                call = self.new_call(definition.kind, definition.name, Options())
                call.definition, call.args, call.decode = definition, data, bytes
                result = await self.issue(call)
            self._end(Completed(result))
        except Halt:
            return
        except DeadlineExceeded as error:
            self._stalled(error)
        except BaseException as error:
            if self.ending is None:
                self._end(self._ending_for(error))

    def _ending_for(self, error: BaseException) -> Ending:
        if self.cancel_delivered and isinstance(error, asyncio.CancelledError):
            return Canceled(graceful=True)
        if (args := endings.Continuing.args_in(error)) is not None:
            return self._continued(args)
        fatal = self.blame.fatal(error, self.loop.delivering)
        step = next((number for number in fatal if number != CANCEL), None)
        return Failed(failures.capture(error, step=step), self.blame.widened(fatal, self.loop))

    def _continued(self, args: bytes) -> Ending:
        limit = self.app.guard.continuations
        if self.has_waited or self._input.continuations < limit:
            return Continued(args)
        what = f"continued as new {limit:,} times with no wait"
        return endings.runaway(self.workflow_id, what, "continuations")

    def _adopt(self, call: Call, trail: Trail) -> Step | None:
        matcher, draws = self.journal.reusable, (self._drew_at, self._rolled_at)
        step = matcher.take(call, trail)
        if step is None and (twin := matcher.lookalike(call, trail, *draws)):
            self._diverged(twin, call, mismatches.DRIFT)
            raise Halt
        return step

    def _enter(self, act: Callable[..., None], *args: object) -> None:
        """The only way into the workflow's code."""
        self.blame.outside = sys.exception()
        try:
            with self.loop, self._deadline:
                act(*args)
        except DeadlineExceeded as error:
            self._stalled(error)
        self.blame.outside = None
        if (fault := self._fault) is not None:
            self._fault = None
            raise fault

    def _drain(self) -> None:
        self._deadline.restart()
        try:
            self.loop.drain()
        except Halt:
            pass
        except (Exception, SystemExit) as error:  # from a bare callback, or a task's sys.exit()
            self._end(self._ending_for(error))

    def _load_for_code(self, payload: Payload) -> bytes:
        """The store's trouble is raised past the workflow's code, which must never see it."""
        self._deadline.pause()
        try:
            return self._load(payload)
        except Exception as error:
            self._fault = error
            self._end(Canceled(graceful=False))
            raise Halt from None
        finally:
            self._deadline.restart()

    def _advance(self, number: int, at: Millis) -> None:
        self.position += 1
        self.loop.now, self.loop.delivering = at, number
        if at > self.latest:
            self.latest = at

    def _deliver_all(self, batch: list[Outcome], frontier: int | None) -> None:
        for step, at, data in batch:
            if self.ending is not None:
                break
            self._at_frontier = self.position + 1 == frontier
            if step is None:
                self._cancel(at)
            elif step.number in self.open:
                self._deliver(step, at, data)
            else:
                self._diverged(step, "no longer waits for it")

    def _deliver(self, step: Step, at: Millis, data: bytes) -> None:
        number = step.number
        call = self.open.pop(number)
        self.touched.pop(number, None)
        self._advance(number, at)
        self.weight += weights.of_value(data)
        self._deadline.pause()  # a large value takes its time, through no fault of the code
        try:
            outcome = outcomes.decode(call, step, data)
        except InvalidValue as error:
            self._diverged(step, f"can no longer read its result ({error})")
            return
        if call.wait is not NO_WAIT:
            outcome = self._end_wait(call, outcome)
        if type(outcome) is Raised:
            self.blame.raised(outcome.error, number)
            call.set_exception(outcome.error)
            self.loop.failed.append(call)
        else:
            call.set_result(outcome)
        self._drain()

    def _end_wait(self, call: Call, outcome: object) -> object:
        if call.wait.condition is None:
            self.has_waited = True
            if call.kind is StepKind.SLEEP and call.wait.is_timeout:
                self.blame.timed_out(call.number)
        elif type(outcome) is not Raised:
            self._deadline.restart()
            try:
                call.wait.condition(outcome)
            except Exception as error:
                return Raised(error)
        return outcome

    def _cancel(self, at: Millis) -> None:
        assert self._main is not None
        self._advance(CANCEL, at)
        self.cancel_delivered = True
        self._main.cancel()
        self._drain()

    def _start_timer(self, seconds: float, is_timeout: bool) -> Call:
        return Context(self)._timer(seconds, is_timeout)

    def _check_room(self) -> None:
        count = self.journal.next_number
        if count >= self.app.guard.steps:
            remedy = "Use ctx.continue_as_new(), ctx.poll() or child workflows. "
            self.run_away(f"{count:,} steps in its journal", "steps", remedy)
            raise Halt
        if count == STEPS_WARNING and not self.replaying:
            self.log(logging.WARNING, "journal is long", workflow_id=self.workflow_id, steps=count)

    def _end(self, ending: Ending) -> None:
        self.ending = self.ending or ending
        self.loop.halted = True

    def _diverged(self, step: Step, instead: str | Call, way_out: str = mismatches.WAY_OUT) -> None:
        self._block(mismatches.reason(step, self.definition, instead, way_out), step.number)

    def _block(self, reason: str, step: int | None = None) -> None:
        self.ending = endings.mismatch(self.workflow_id, reason, step)
        self.loop.halted = True

    def _stalled(self, error: DeadlineExceeded) -> None:
        waiting = ((frame, frame.f_lineno) for frame in self.loop.suspended_frames())
        running = traceback.walk_tb(error.__traceback__)
        where = mismatches.own_lines(running) or mismatches.own_lines(waiting)
        self._end(endings.stalled(self.workflow_id, self._deadline.seconds, where))
