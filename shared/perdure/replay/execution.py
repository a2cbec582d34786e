"""One run of a workflow's code, as the engine sees it: outcomes go in, and calls come out.

The code sees outcomes one at a time, and runs until every task waits before it sees the next. That
holds live and in replay alike, so the same order of outcomes always leads to the same calls.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from perdure.errors import InvalidArguments, InvalidValue
from perdure.model.clock import Millis, to_datetime
from perdure.model.order_log import CANCEL, Entry
from perdure.model.records import Payload, RunInput, Step, StepKind, StepState, Workflow
from perdure.replay import mismatches, outcomes, weights
from perdure.replay.commands import NO_WAIT, Call
from perdure.replay.context import enter_context
from perdure.replay.endings import Blocked, Completed, Continued, Ending, Halt
from perdure.replay.issuer import Issuer, Log, Rehearsing, Sighting
from perdure.replay.outcomes import Load, Raised
from perdure.replay.recent import Recent
from perdure.replay.reuse.trail import current_trail
from perdure.replay.runner import Runner
from perdure.sdk.app import App
from perdure.sdk.watchdog import DeadlineExceeded
from perdure.values.factories import Origin


def silent(*_: object, **__: object) -> None:
    """The `log` of an execution whose logging nobody should see."""


class Execution:
    """Runs a workflow's function, and delivers outcomes to it.

    Call `discard` when done. Otherwise the garbage collector closes the code's coroutines, and
    their `finally` blocks run on whichever loop is running then.
    """

    def __init__(
        self,
        app: App,
        workflow: Workflow,
        run_input: RunInput,
        load: Load,
        log: Log,
        rehearsing: Rehearsing | None = None,
    ) -> None:
        self._runner = Runner(app, workflow, run_input, load, self._start_timer, log)
        rehearse = rehearsing or self._rehearse
        self._issuer = Issuer(app, self._runner, workflow, run_input, log, rehearse)
        self._workflow = workflow
        self._input = run_input
        self._seed: str = json.loads(run_input.seeds)[0][1]  # which a fork and an export keep
        self._began_at: Millis = 0
        self._known_calls = 0
        self._seen: list[tuple[Step | None, Millis]] = []  # while a rehearsal may need them
        self._load = load
        self._values_weight = 0
        self.definition = self._runner.definition
        self.journal = self._issuer.journal
        self.recent = Recent()
        self.latest: Millis = 0  # the latest time that the code has seen

    @property
    def ending(self) -> Ending | None:
        """How the code ended, or None while it waits."""
        return self._runner.ending

    @property
    def cancel_delivered(self) -> bool:
        return self._runner.cancel_delivered

    @property
    def has_waited(self) -> bool:
        """Whether a sleep or an event wait has ended in this run."""
        return self._runner.has_waited

    @property
    def custom_status(self) -> bytes | None:
        """The JSON of what the code last gave `ctx.set_custom_status`."""
        return self._runner.custom_status

    @property
    def open(self) -> Mapping[int, Call]:
        """The calls that wait for an outcome, by step number."""
        return self._issuer.open

    @property
    def calls_made(self) -> int:
        return self.journal.cursor

    @property
    def weight(self) -> int:
        """An estimate of the bytes that keeping this execution in memory takes."""
        values = self._values_weight + self.recent.weight
        return weights.EXECUTION + weights.CALL * self._issuer.call_count + values

    def add_steps(self, steps: Iterable[Step], issued: int, next_number: int) -> None:
        """Take in stored rows, for the code's calls to be matched against."""
        steps, reuser = list(steps), self._issuer.reuser
        if reuser is not None and any(step.ordinal is None for step in steps):
            reuser.load(steps)
        self.journal.extend(steps, issued, next_number)
        self._known_calls = issued

    def take_changed_calls(self) -> list[Call]:
        """The calls made or withdrawn since this was last asked. Their rows may be out of date."""
        return self._issuer.take_changed()

    def take_new_calls(self) -> list[Call]:
        """Those of the changed calls that have no row, in the order in which they were made."""
        new = (call for call in self.take_changed_calls() if call.ordinal >= self._known_calls)
        calls = sorted(new, key=lambda call: call.ordinal)
        self._known_calls = max(self._known_calls, self.journal.cursor)
        return calls

    @property
    def sightings(self) -> Mapping[int, Sighting]:
        """By step. Only a rehearsal that keeps stacks has any."""
        return self._issuer.sightings

    def has_raised(self, number: int) -> bool:
        """Whether the step's outcome reached the code as an exception."""
        return self._runner.blame.has_raised(number)

    def was_ended_by(self, error: BaseException) -> bool:
        return self._runner.blame.ended_the_code(error)

    def allows_rerun(self) -> bool:
        """Ask this before reopening a step. If not, the code has blocked with a question."""
        reuser = self._issuer.reuser
        if reuser is not None and (question := reuser.before_rerun()) is not None:
            self._runner.end(question)
        return self.ending is None

    def has_reusable_after(self, number: int) -> bool:
        """Whether a step that a rewind has kept, and that no call has taken, followed this one."""
        return any(self.journal.kept.after(number))

    def begin(self, at: Millis) -> None:
        """Run the workflow's function until it first waits."""
        self.latest = self._began_at = at
        self._runner.loop.advance(at)
        args = self._load(self._input.args)
        self._values_weight += weights.of_value(args)
        self.recent.note_input(self._input.args, args)
        self._runner.start(self._run(args))
        self._check_ending()

    def replay(
        self, workflow: Workflow, entries: Sequence[Entry], steps: Mapping[int, Step]
    ) -> None:
        """Catch up with the journal. `entries` are the outcomes that the code has yet to see."""
        assert workflow.began_at is not None
        issuer = self._issuer
        issuer.replaying = True
        if not self._runner.has_started:
            issuer.at_frontier = workflow.frontier and not workflow.logged
            self.begin(workflow.began_at)
        for number, at in entries:
            if self.ending is not None:
                break
            issuer.at_frontier = workflow.frontier and issuer.position + 1 == workflow.logged
            if number == CANCEL:
                self.deliver_cancel(at)
            elif number in self.open:
                self.deliver(steps[number], at)
            else:
                self._runner.diverge(steps[number], "no longer waits for it")
        if not isinstance(self.ending, Blocked):
            # The code must have made every recorded call, and seen every recorded outcome.
            missing = self.journal.upcoming()
            if missing is None and (unseen := workflow.logged - issuer.position) > 0:
                missing = steps.get(entries[-unseen][0])
            if missing is not None:
                self._runner.diverge(missing, mismatches.instead(self.ending))
        issuer.replaying = False
        issuer.at_frontier = True

    def deliver(self, step: Step, at: Millis) -> None:
        """Give an open call its step's outcome, and run the code until it waits again."""
        data = outcomes.read(step, self._load)
        if self.journal.kept and self._issuer.reuser is not None:
            self._seen.append((step, at))
            self._issuer.reuser.note_outcome(step, self._issuer.position + 1)
        self._runner.enter(self._deliver, step, at, data)
        self._check_ending()

    def deliver_cancel(self, at: Millis) -> None:
        """Cancel the code gracefully, and run it until it waits again."""
        if self.journal.kept:
            self._seen.append((None, at))
        self._advance(CANCEL, at)
        self._runner.enter(self._runner.cancel)

    def wants_another_round(self, call: Call, step: Step) -> bool:
        """Whether a poll's result fails its condition. A condition that raises ends the poll."""
        condition = call.wait.condition
        if condition is None or step.state != StepState.COMPLETED:
            return False
        data = self._load(step.result or b"")
        try:
            return self._runner.evaluate(lambda: not condition(call.decode(data)))
        except (Exception, DeadlineExceeded):
            return False

    def accepts(self, call: Call, value: Payload) -> bool:
        """Whether an event's value has the type that its wait asks for."""
        data = self._load(value)
        try:
            self._runner.evaluate(lambda: call.decode(data))
        except (Exception, DeadlineExceeded):
            return False
        return True

    def run_away(self, what: str, setting: str, remedy: str = "") -> None:
        """Fail the workflow for reaching the limit that `setting` names in its `Guard`."""
        self._runner.run_away(what, setting, remedy)

    def discard(self) -> None:
        """Unwind the code, which can neither make calls nor log as it goes."""
        self._issuer.replaying = True
        self._runner.discard()
        self._issuer.forget_calls()

    async def _run(self, data: bytes) -> None:
        """The main task: call the workflow's function, and turn what it does into an ending."""
        rehearsing = self._issuer.rehearsing
        keeps_stacks = rehearsing is not None and rehearsing.keeps_stacks
        current_trail.get().make_root(keeps_stacks, lambda: self._issuer.position)
        runner, definition, name = self._runner, self.definition, self._runner.workflow_name
        if definition is None:
            runner.block(f'no workflow is named "{name}". Deploy code that has it.')
            return
        try:
            if definition.kind is StepKind.WORKFLOW:
                try:
                    origin = Origin(self._seed, to_datetime(runner.loop.now))
                    args, kwargs = definition.signature.decode(data, origin)
                except InvalidArguments as error:
                    runner.block(f"its stored arguments no longer fit. {error}")
                    return
                if not self.journal.issued:  # a run that is in flight goes on
                    definition.signature.result.require_storable(f"The result of {name}")
                value = await definition.outermost(enter_context(self._issuer), *args, **kwargs)
                result = definition.signature.result.encode(value, f"The result of {name}")
            else:  # a step that was started on its own is a workflow of one call
                result = await self._issuer.call_encoded(definition, data)
            runner.end(Completed(result))
        except Halt:
            return
        except DeadlineExceeded as error:
            runner.stall(error)
        except BaseException as error:
            if runner.ending is None:
                runner.end_with(error)

    def _deliver(self, step: Step, at: Millis, data: bytes) -> None:
        runner = self._runner
        call = self._issuer.close(step.number)
        has_args = call.definition is not None and not call.skips_args
        self.recent.note_outcome(step, call.args if has_args else None, data)
        if step.accepted and call.event_type is not None:  # its validators have had their say
            call.decode = call.event_type.decode
        if step.reseeds:
            self._issuer.sources.reseed(step.scope, step.reseeds)
        self._advance(step.number, at)
        self._values_weight += weights.of_value(data)
        runner.deadline.pause()  # a large value takes its time, through no fault of the code
        try:
            outcome = outcomes.decode(call, step, data, self._seed)
        except InvalidValue as error:
            runner.diverge(step, f"can no longer read its result ({error})")
            return
        if call.wait.condition is not None:
            outcome = self._end_poll(call, outcome)
        elif call.wait is not NO_WAIT:
            runner.note_wait()
            if call.kind is StepKind.SLEEP and call.wait.is_timeout:
                runner.blame.timed_out(step.number)
        if isinstance(outcome, Raised):
            runner.blame.raised(outcome.error, step.number)
            call.set_exception(outcome.error)
            runner.loop.note_failure(call)
        else:
            call.set_result(outcome)
        runner.drain()

    def _check_ending(self) -> None:
        reuser = self._issuer.reuser
        if reuser is not None and isinstance(self.ending, Completed | Continued):
            self._runner.ending = reuser.at_the_end() or self.ending

    @contextmanager
    def _rehearse(self) -> Iterator[Execution]:
        """A second execution, which has been replayed to the point that this one's code is at."""
        issuer, journal, runner = self._issuer, self.journal, self._runner

        def load(payload: Payload) -> bytes:
            data = runner.load_for_code(payload)
            runner.deadline.pause()
            return data

        code = Execution(
            issuer.app, self._workflow, self._input, load, silent, issuer.as_rehearsal()
        )
        runner.deadline.pause()  # the second execution has a deadline of its own
        try:
            code.add_steps([*journal.made, *journal.kept], journal.cursor, journal.next_number)
            code.begin(self._began_at)
            for step, at in self._seen:
                if step is None:
                    code.deliver_cancel(at)
                elif step.number in code.open:
                    code.deliver(step, at)
            yield code
        finally:
            code.discard()
            runner.deadline.restart()

    def _end_poll(self, call: Call, outcome: object) -> object:
        """A poll's outcome. What its condition raises is not stored, so it is raised again here."""
        if call.wait.condition is not None and not isinstance(outcome, Raised):
            self._runner.deadline.restart()
            try:
                call.wait.condition(outcome)
            except Exception as error:
                return Raised(error)
        return outcome

    def _advance(self, number: int, at: Millis) -> None:
        self._issuer.advance()
        self._runner.loop.advance(at, delivering=number)
        self.latest = max(self.latest, at)

    def _start_timer(self, seconds: float, is_timeout: bool) -> Call:
        return self._issuer.start_timer(seconds, is_timeout)
