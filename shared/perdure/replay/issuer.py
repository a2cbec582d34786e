"""Turns the code's calls into commands, and matches each against the journal.

A call gets the step that was recorded for it, or else a reusable step that a rewind has kept, or
else a new step number. A call that contradicts the journal blocks the workflow.
"""

from __future__ import annotations

import asyncio
import logging
import math
import random
import uuid
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

from perdure.errors import PerdureError
from perdure.model.clock import Duration, Millis
from perdure.model.keys import PATCH_PREFIX
from perdure.model.policies import STEPS_WARNING
from perdure.model.records import RunInput, Step, StepKind
from perdure.replay import mismatches
from perdure.replay.arguments import Arguments
from perdure.replay.commands import NO_OPTIONS, NO_WAIT, Call, Options, Wait, remaining
from perdure.replay.endings import Halt
from perdure.replay.journal import Journal
from perdure.replay.randomness import Randomness
from perdure.replay.reuse.trail import Trail, current_trail
from perdure.replay.runner import Runner
from perdure.sdk.app import App, Definition
from perdure.values.tagged import dumps, loads

Log: TypeAlias = Callable[..., None]


class Issuer:
    """Owns the calls of one execution, and all else that must come out the same in a replay."""

    def __init__(self, app: App, runner: Runner, run_input: RunInput, log: Log) -> None:
        self.app = app
        self.runner = runner
        self.log = log
        self.journal = Journal(Arguments(runner.load_for_code, run_input.lineage))
        self.position = 0  # how many outcomes the code has seen
        self.call_count = 0
        self.replaying = False
        # Whether the code is past all that an earlier turn saw it do. Only there is a patch new.
        self.at_frontier = True
        self._open: dict[int, Call] = {}
        self._changed: dict[int, Call] = {}
        self._patches: dict[str, bool] = {}
        self._randomness = Randomness(run_input.seeds, self._note_random)
        # The positions at which the code last used the time or any random value, and `ctx.random`.
        # A resume may change those values, and so the arguments that are made from them.
        self._drew_at = self._rolled_at = -1
        self._fallback_trail = Trail()  # for callbacks that were given a context of their own

    # What the execution calls.

    @property
    def open(self) -> Mapping[int, Call]:
        """The calls that wait for an outcome, by step number."""
        return MappingProxyType(self._open)

    def take_changed(self) -> list[Call]:
        """The calls made or withdrawn since this was last asked."""
        changed = list(self._changed.values())
        self._changed.clear()
        return changed

    def close(self, number: int) -> Call:
        """Remove an open call, whose outcome has arrived."""
        self._changed.pop(number, None)
        return self._open.pop(number)

    def advance(self) -> None:
        """Count an outcome that the code is about to see."""
        self.position += 1

    def forget_calls(self) -> None:
        self._open.clear()
        self._changed.clear()

    def call_encoded(self, definition: Definition, args: bytes) -> Call:
        """Call a step with arguments that are encoded already. Its result stays encoded too."""
        call = self._new_call(definition.kind, definition.name, NO_OPTIONS)
        call.definition, call.args, call.decode = definition, args, bytes
        return self._issue(call)

    # What the context calls, from inside the loop.

    def call_function(
        self,
        definition: Definition,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        options: Options,
        wait: Wait = NO_WAIT,
    ) -> Call:
        """Call a step or a child workflow."""
        signature = definition.signature
        call = self._new_call(definition.kind, options.name or definition.name, options)
        call.definition, call.wait, call.decode = definition, wait, signature.result.decode
        call.function = definition.name
        if self.replaying and not options.unstable_args:
            # Proving that arguments survive storage costs several times what encoding them does,
            # and recorded arguments were proved when they were new.
            try:
                call.args = signature.encode_unchecked(args, kwargs)
            except PerdureError:
                pass  # the checked encoding raises what the first run saw
            else:
                if (recorded := self._recorded_as(call)) is not None:
                    return self._open_call(call, recorded)
        call.args = signature.encode(args, kwargs)
        return self._issue(call)

    def call_builtin(
        self,
        kind: StepKind,
        name: str | None,
        args: object,
        options: Options,
        wait: Wait = NO_WAIT,
        decode: Callable[[bytes], Any] = loads,
    ) -> Call:
        """Make a call that the engine itself answers: a sleep, an event wait or a marker."""
        call = self._new_call(kind, name, options)
        call.args, call.wait, call.decode = dumps(args), wait, decode
        return self._issue(call)

    def start_timer(
        self, duration: Duration, is_timeout: bool, options: Options = NO_OPTIONS
    ) -> Call:
        length = None if duration == math.inf else remaining(duration, "A sleep")
        name = options.name or ("timeout" if is_timeout else "sleep")
        args = {"seconds": None if length is None else length / 1000}
        wait = Wait(span=length, is_timeout=is_timeout)
        return self.call_builtin(StepKind.SLEEP, name, args, options, wait)

    def patched(self, name: str) -> bool:
        """Whether this run takes the patched path. The first answer holds for the whole run."""
        if name not in self._patches:
            self._patches[name] = self._decide_patch(PATCH_PREFIX + name)
        return self._patches[name]

    def now(self) -> Millis:
        self._drew_at = self.position
        return self.runner.loop.now

    def uuid4(self) -> uuid.UUID:
        self._drew_at = self.position
        return self._randomness.uuid4()

    @property
    def random(self) -> random.Random:
        return self._randomness.random

    # Matching.

    def _new_call(self, kind: StepKind, name: str | None, options: Options) -> Call:
        if self.runner.ending is not None:
            raise Halt
        if asyncio._get_running_loop() is not self.runner.loop:
            raise PerdureError("A Context works only inside its own workflow's code.")
        return Call(self.runner.loop, kind, name, options, on_cancel=self._withdraw)

    def _recorded_as(self, call: Call) -> Step | None:
        """The next recorded step, if it is this call."""
        step = self.journal.upcoming()
        return step if step is not None and self.journal.matches(step, call) else None

    def _issue(self, call: Call) -> Call:
        """Open a call, which must be the next in the journal unless the journal has run out."""
        recorded = self.journal.upcoming()
        if recorded is None:
            self._check_room()
            call.handling = self.runner.blame.handling()
        elif not self.journal.matches(recorded, call):
            self.runner.diverge(recorded, call)
            raise Halt
        return self._open_call(call, recorded)

    def _open_call(self, call: Call, step: Step | None) -> Call:
        trail = self._trail()
        # Finding the site walks the stack. Only a new row and the matcher have a use for it.
        if step is None or self.journal.has_reusable:
            call.site = self.runner.loop.site()
        if step is None and self.journal.has_reusable:
            step = self._reuse(call, trail)
        self.journal.assign(call, step, trail)
        call.position = self.position
        self._open[call.number] = self._changed[call.number] = call
        self.call_count += 1
        self._randomness.reach(self.journal.cursor)
        return call

    def _reuse(self, call: Call, trail: Trail) -> Step | None:
        """The reusable step that this call gets. Blocks rather than risk paying for one twice."""
        matcher = self.journal.reusable
        step = matcher.take(call, trail)
        if step is None and (
            twin := matcher.lookalike(call, trail, self._drew_at, self._rolled_at)
        ):
            self.runner.diverge(twin, call, mismatches.DRIFT)
            raise Halt
        return step

    def _withdraw(self, call: Call) -> None:
        if self._open.pop(call.number, None) is not None:
            call.withdrawn = self.position
            self._changed[call.number] = call

    def _decide_patch(self, marker: str) -> bool:
        """True if the journal has the marker, or if this point is new and so gets one."""
        is_recorded = self.journal.take_patch(marker, self.position)
        trail = self._trail()
        if is_recorded:
            return True
        is_new = self.at_frontier and self.journal.upcoming() is None
        if not is_new or self.journal.reusable.passed_without(marker, trail):
            return False
        call = self.call_builtin(StepKind.MARKER, marker, {}, NO_OPTIONS)
        del self._open[call.number]  # it needs a row, but nothing waits for its outcome
        call.set_result(None)
        return True

    def _trail(self) -> Trail:
        """Where the running task is in its own sequence of calls."""
        trail = current_trail.get(self._fallback_trail)
        trail.catch_up()
        return trail

    def _note_random(self) -> None:
        self._drew_at = self._rolled_at = self.position

    def _check_room(self) -> None:
        count = self.journal.next_number
        if count >= self.app.guard.steps:
            remedy = "Use ctx.continue_as_new(), ctx.poll() or child workflows. "
            self.runner.run_away(f"{count:,} steps in its journal", "steps", remedy)
            raise Halt
        if count == STEPS_WARNING and not self.replaying:
            workflow_id = self.runner.workflow_id
            self.log(logging.WARNING, "journal is long", workflow_id=workflow_id, steps=count)
