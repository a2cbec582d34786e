"""Turns the code's calls into commands, and matches each against the journal.

A call gets the step that was recorded for it, or else a reusable step that a rewind has kept, or
else a new step number. A call that contradicts the journal blocks the workflow.
"""

from __future__ import annotations

import asyncio
import logging
import math
import sys
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from perdure.errors import PerdureError
from perdure.model.clock import Duration
from perdure.model.keys import PATCH_PREFIX
from perdure.model.policies import STEPS_WARNING
from perdure.model.records import RunInput, Step, StepKind, Workflow
from perdure.model.tags import tags_of
from perdure.replay.arguments import Arguments, imprint_of
from perdure.replay.commands import NO_OPTIONS, NO_WAIT, Call, Options, Wait, remaining
from perdure.replay.endings import Blocked, Halt
from perdure.replay.journal import Journal
from perdure.replay.randomness import Stream
from perdure.replay.reuse.kept import Line, line_of
from perdure.replay.reuse.rehearsal import Rehearse
from perdure.replay.reuse.reuser import Reuser
from perdure.replay.reuse.trail import Stack, Trail, current_trail, own_stack
from perdure.replay.runner import Runner
from perdure.replay.sources import Salt, Sources
from perdure.sdk.app import App, Definition
from perdure.values.codec import Codec
from perdure.values.tagged import dumps, loads

Log: TypeAlias = Callable[..., None]

_WORTH_AN_IMPRINT = 4096  # bytes of arguments


class Rehearsing(NamedTuple):
    """Makes an execution a rehearsal: it reuses no step, and is told what it would have decided."""

    patches: Collection[str]  # the markers of those that are on
    salt: Salt = ()  # for the draws before its first new call
    keeps_stacks: bool = False


class Sighting(NamedTuple):
    """Where the code made a call, and which exception it was handling."""

    stack: Stack
    line: Line
    item: int
    has_new_args: bool
    has_unstable_args: bool
    handling: BaseException | None


class Issuer:
    """Owns the calls of one execution, and all else that must come out the same in a replay."""

    def __init__(
        self,
        app: App,
        runner: Runner,
        workflow: Workflow,
        run_input: RunInput,
        log: Log,
        rehearse: Rehearse | Rehearsing,
    ) -> None:
        self.app = app
        self.runner = runner
        self.log = log
        self.tags = tags_of(run_input)
        self.journal = Journal(Arguments(runner.load_for_code, run_input.lineage))
        self.position = 0  # how many outcomes the code has seen
        self.call_count = 0
        self.replaying = False
        # Whether the code is past all that an earlier turn saw it do. Only there is a patch new.
        self.at_frontier = True
        self.sources = Sources(run_input.seeds, self.journal, lambda: self.position, self._salt)
        self.sightings: dict[int, Sighting] = {}  # by step, in a rehearsal that keeps stacks
        self.rehearsing = rehearse if isinstance(rehearse, Rehearsing) else None
        self.reuser = None
        if not isinstance(rehearse, Rehearsing):
            self.reuser = Reuser(workflow.id, workflow.resumed_at, self.journal.kept, rehearse)
        self._generation = workflow.generation
        self._open: dict[int, Call] = {}
        self._changed: dict[int, Call] = {}
        self._patches: dict[str, bool] = {}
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
        is_detached: bool = False,
    ) -> Call:
        """Call a step or a child workflow. A detached call is a marker, and gives the run's id."""
        signature, kind = definition.signature, StepKind.MARKER if is_detached else definition.kind
        call = self._new_call(kind, options.name or definition.name, options)
        call.definition, call.wait = definition, wait
        call.decode = loads if is_detached else signature.result.decode
        # Encoding a history again at each of its turns would take a long replay most of its time.
        imprint = self.journal.imprint_for(call)
        if imprint is not None and imprint == imprint_of(definition, args, kwargs):
            call.skips_args = True
            return self._issue(call)
        if self.replaying or self.journal.kept:
            # Stored arguments were checked when they were new. Checking again costs several times
            # what encoding does, and a validator that looks at the clock might now refuse them.
            try:
                call.args = signature.encode_unchecked(args, kwargs)
            except PerdureError:
                pass  # the checked encoding raises what the first run saw
            else:
                if self._is_stored(call):
                    return self._issue(call)
        call.args = signature.encode(args, kwargs)
        if len(call.args) >= _WORTH_AN_IMPRINT:  # taken now, before the code can change them
            call.imprint = imprint_of(definition, args, kwargs)
        return self._issue(call)

    def call_builtin(
        self,
        kind: StepKind,
        name: str | None,
        args: object,
        options: Options,
        wait: Wait = NO_WAIT,
        event_type: Codec | None = None,
    ) -> Call:
        """Make a call that the engine itself answers: a sleep, an event wait or a marker."""
        call = self._new_call(kind, name, options)
        call.args, call.wait, call.event_type = dumps(args), wait, event_type
        call.decode = loads if event_type is None else event_type.accept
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
        if (marker := PATCH_PREFIX + name) not in self._patches:
            self._patches[marker] = self._decide_patch(marker)
        return self._patches[marker]

    def as_rehearsal(self) -> Rehearsing:
        """What a second execution must be told, to come to where this one is."""
        kept = {step.name for step in self.journal.kept if step.is_patch} - self._patches.keys()
        patches = kept.union(marker for marker, is_on in self._patches.items() if is_on)
        return Rehearsing(patches, self.sources.salt or ())

    # Matching.

    def _new_call(self, kind: StepKind, name: str | None, options: Options) -> Call:
        if self.runner.ending is not None:
            raise Halt
        if asyncio._get_running_loop() is not self.runner.loop:
            raise PerdureError("A Context works only inside its own workflow's code.")
        return Call(self.runner.loop, kind, name, options, on_cancel=self._withdraw)

    def _is_stored(self, call: Call) -> bool:
        """Whether the next recorded step has the call's arguments, or else some kept step has."""
        journal = self.journal
        if (step := journal.upcoming()) is None:
            return not call.options.unstable_args and bool(journal.kept.twins(call))
        if step.takes_new_args:
            return journal.has_same_args(step, call)
        return journal.matches(step, call)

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
        trail, kept = self._trail(), self.journal.kept
        call.position, (call.follows, call.task) = self.position, trail.place
        if not call.is_patch:  # a replay does not make a marker again, so it shifts nothing
            self.sources.identify(call)
        # Finding the site walks the stack. Only a new row and the matcher have a use for it.
        if step is None or kept or trail.stack is not None:
            call.site, call.origin = self.runner.loop.site(), trail.origin
        if step is None and kept and self.reuser is not None:
            step = self._reuse(self.reuser, call, trail)
        if step is not None and step.is_rerun:
            call.has_new_args = not self.journal.has_same_args(step, call)
        self.journal.assign(call, step)
        if not call.is_patch:
            trail.move(call.number, -1 if step is None else self.position)
        if trail.stack is not None:
            handling = sys.exception() or trail.handling
            stack = trail.stack + own_stack(self.position)
            line, item = line_of(call), call.options.item
            self.sightings[call.number] = Sighting(
                stack, line, item, call.has_new_args, call.has_unstable_args, handling
            )
        self.sources.called(call)
        self._open[call.number] = self._changed[call.number] = call
        self.call_count += 1
        return call

    def _reuse(self, reuser: Reuser, call: Call, trail: Trail) -> Step | None:
        if call.is_patch:
            return next(iter(self.journal.kept.twins(call).values()), None)
        if isinstance(found := reuser.step_for(call, trail), Blocked):
            self.runner.end(found)
            raise Halt
        return found

    def _salt(self, stream: Stream) -> Salt | None:
        """For an unscoped draw that no recorded call follows. None leaves it to a later draw."""
        if self.reuser is None:
            assert self.rehearsing is not None
            return self.rehearsing.salt if self.journal.cursor <= self.journal.issued else ()
        if self.reuser.is_as_it_was(self.position) or stream.salted_in == self._generation:
            return None
        trail = self._trail()
        # A rehearsal takes this salt, which is how the kept step's own draws were made.
        earlier = self.reuser.salt_at(trail)
        self.sources.salt = old = (earlier[0], self.position) if earlier else ()
        if self.reuser.leads_to_kept_step(trail):
            return old
        return self._generation, self.position

    def _withdraw(self, call: Call) -> None:
        if self._open.pop(call.number, None) is not None:
            call.withdrawn = self.position
            self._changed[call.number] = call

    def _decide_patch(self, marker: str) -> bool:
        """True if the journal has the marker, or if this point is new and so gets one."""
        is_recorded = self.journal.take_patch(marker, self.position)
        trail = self._trail()
        if self.reuser is None:
            assert self.rehearsing is not None
            return marker in self.rehearsing.patches
        if is_recorded:
            return True
        is_new = self.at_frontier and self.journal.upcoming() is None
        if not is_new or self.reuser.has_passed_without(marker, trail):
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

    def _check_room(self) -> None:
        count = self.journal.next_number
        if count >= self.app.guard.steps:
            remedy = "Use ctx.continue_as_new(), ctx.poll() or child workflows. "
            self.runner.run_away(f"{count:,} steps in its journal", "steps", remedy)
            raise Halt
        if count == STEPS_WARNING and not self.replaying:
            workflow_id = self.runner.workflow_id
            self.log(logging.WARNING, "journal is long", workflow_id=workflow_id, steps=count)
