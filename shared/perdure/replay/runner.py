"""The only way into a workflow's code, and the owner of how that code ends.

The code runs on its own loop and under a deadline, and never sees a fault of the store. Once it
has an ending, it runs no further except to be discarded.
"""

from __future__ import annotations

import asyncio
import contextvars
import functools
import sys
import traceback
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from perdure.model.clock import SECOND, span
from perdure.model.order_log import CANCEL
from perdure.model.records import Payload, RunInput, Step, Workflow
from perdure.replay import endings, mismatches
from perdure.replay.blame import Blame
from perdure.replay.commands import Call
from perdure.replay.endings import Canceled, Continued, Continuing, Ending, Failed, Halt
from perdure.replay.loop import Loop, StartTimer
from perdure.replay.outcomes import Load
from perdure.replay.reuse.trail import Trail, current_trail
from perdure.replay.slips import Slips
from perdure.sdk.app import App
from perdure.sdk.ctrl_c import CtrlC
from perdure.sdk.watchdog import Deadline, DeadlineExceeded
from perdure.values import failures

T = TypeVar("T")

# Code can catch a cancellation and wait again, so discarding it gives up in the end.
_DISCARD_ROUNDS = 20
# What would end a program ends only the run whose code raised it.
_EXITS = (SystemExit, KeyboardInterrupt, asyncio.CancelledError)


class Runner:
    """Runs the tasks of one execution, and records its ending."""

    def __init__(
        self,
        app: App,
        workflow: Workflow,
        run_input: RunInput,
        load: Load,
        start_timer: StartTimer,
        log: Callable[..., None],
    ) -> None:
        self.workflow_id = workflow.id
        self.traceparent = workflow.traceparent
        self.workflow_name = workflow.name
        self.definition = app.find(workflow.name)
        self.blame = Blame()
        module = self.definition.function.__module__ if self.definition else ""
        log = functools.partial(log, workflow_id=workflow.id, workflow=workflow.name)
        slips = Slips(module or "", run_input.strict, log)
        self.loop = Loop(start_timer, self.blame.handling, slips)  # type: ignore[abstract]
        self.deadline = Deadline(span(app.guard.busy, "busy") / SECOND)
        self.ending: Ending | None = None
        self.cancel_delivered = False
        self.has_waited = False
        self.custom_status: bytes | None = None  # as JSON
        self._guard = app.guard
        self._continuations = run_input.continuations
        self._load = load
        self._store_fault: Exception | None = None
        self._main: asyncio.Task[None] | None = None

    # Running the code.

    @property
    def has_started(self) -> bool:
        return self._main is not None

    def start(self, main: Coroutine[Any, Any, None]) -> None:
        """Run the main task until it first waits."""
        # An empty context, or the code would see the variables of whoever took the first turn.
        empty = contextvars.Context()
        empty.run(current_trail.set, Trail())
        self._main = empty.run(self.loop.create_task, main)
        self.enter(self.drain)

    def enter(self, act: Callable[..., None], *args: object) -> None:
        """Call `act` on the workflow's loop and under its deadline, then raise any store fault."""
        self.blame.ignore(sys.exception())
        try:
            with self.loop, self.deadline:
                act(*args)
        except DeadlineExceeded as error:
            self.stall(error)
        except _EXITS as error:  # from a poll's condition, or a validator
            self.end_with(error)
        self.blame.ignore(None)
        if (fault := self._store_fault) is not None:
            self._store_fault = None
            raise fault

    def drain(self) -> None:
        """Within `enter`, run until every task waits. The code has its full time for that."""
        self.deadline.restart()
        try:
            self.loop.drain()
        except Halt:
            pass
        except (Exception, *_EXITS) as error:  # from a bare callback, or a task's sys.exit()
            self.end_with(error)

    def evaluate(self, function: Callable[[], T]) -> T:
        """Call code that makes no durable call, such as a poll's condition, under the deadline."""
        try:
            with self.deadline:
                return function()
        except CtrlC:
            raise
        except _EXITS as error:
            raise RuntimeError("The code tried to exit.") from error

    def cancel(self) -> None:
        """Within `enter`, raise `CancelledError` in the main task, which may still clean up."""
        assert self._main is not None
        self.cancel_delivered = True
        self._main.cancel()
        self.drain()

    def load_for_code(self, payload: Payload) -> bytes:
        """Load a value while the code is on the stack.

        The code could catch a fault of the store, and take a path that no replay would. So it is
        halted, and `enter` raises the fault.
        """
        self.deadline.pause()
        try:
            return self._load(payload)
        except Exception as error:
            self._store_fault = error
            self.end(Canceled(graceful=False))
            raise Halt from None
        finally:
            self.deadline.restart()

    def discard(self) -> None:
        """Unwind every task. The execution has ended by then, so they can make no calls."""
        self.ending = self.ending or Canceled(graceful=False)
        for _ in range(_DISCARD_ROUNDS):
            if not self.loop.cancel_tasks():
                break
            self.enter(self.drain)

    # Ending it.

    def end(self, ending: Ending) -> None:
        """Stop the code. An earlier ending stands."""
        self.ending = self.ending or ending
        self.loop.halt()

    def end_with(self, error: BaseException) -> None:
        """End according to an exception that has escaped from the code."""
        if isinstance(error, CtrlC):
            raise error
        if self.cancel_delivered and isinstance(error, asyncio.CancelledError):
            self.end(Canceled(graceful=True))
        elif (args := Continuing.args_in(error)) is not None:
            self._end_continued(args)
        else:
            fatal = self.blame.fatal(error, self.loop.delivering)
            step = next((number for number in fatal if number != CANCEL), None)
            record = failures.capture(error, step=step)
            self.end(Failed(record, self.blame.widened(fatal, self.loop)))

    def continue_as_new(self, args: bytes) -> NoReturn:
        if asyncio.current_task(self.loop) is self._main:
            raise Continuing(args)  # so that `finally` and `async with` can run their steps
        self._end_continued(args)
        raise Halt

    def note_wait(self) -> None:
        """A sleep or an event wait has ended, so continuing as new is not a busy loop."""
        self.has_waited = True

    def run_away(self, what: str, setting: str, remedy: str = "") -> None:
        """Fail the workflow for reaching the limit that `setting` names in its `Guard`."""
        self.end(endings.runaway(self.workflow_id, what, setting, remedy))

    def stall(self, error: DeadlineExceeded) -> None:
        """Block the workflow for running past its deadline, and say where it was."""
        waiting = ((frame, frame.f_lineno) for frame in self.loop.suspended_frames())
        running = traceback.walk_tb(error.__traceback__)
        where = mismatches.own_lines(running) or mismatches.own_lines(waiting)
        self.end(endings.stalled(self.workflow_id, self.deadline.seconds, where))

    def diverge(self, step: Step, instead: str | Call, way_out: str = mismatches.WAY_OUT) -> None:
        """Block the workflow because its code did `instead` where the journal has `step`."""
        self.block(mismatches.reason(step, self.definition, instead, way_out), step.number)

    def block(self, reason: str, step: int | None = None) -> None:
        """Block the workflow. This replaces any ending, since the wrong code arrived at that."""
        self.ending = endings.mismatch(self.workflow_id, reason, step)
        self.loop.halt()

    def _end_continued(self, args: bytes) -> None:
        limit = self._guard.continuations
        if self.has_waited or self._continuations < limit:
            self.end(Continued(args))
        else:
            self.run_away(f"continued as new {limit:,} times with no wait", "continuations")
