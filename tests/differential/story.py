"""One program's story on the real engine: it fails, and an operator resumes it until it ends."""

import random
from dataclasses import dataclass, field, replace

from perdure import App, Context, PerdureError, ResumeUnsafe
from tests.differential import programs, reference, source
from tests.differential.oracle import Oracle, Violation
from tests.differential.world import (
    ANONYMOUS_STEPS,
    CLOSING_STEPS,
    ITEM_STEPS,
    STEPS,
    World,
)

# The first release has no scopes and takes no answers, so there a story ends at its first question.
TAKES_ANSWERS = hasattr(Context, "scope")
HOUR = 3600
MOST_STOPS = 80
MOST_RESUMES = 8
CRASHES = ("message failed", "Handler raised")


@dataclass
class Report:
    program: programs.Program
    story: list[str] = field(default_factory=list)
    resumes: int = 0
    questions: int = 0
    rule: str = ""  # the one that was broken
    violation: str = ""


def can_run(program):
    return TAKES_ANSWERS or not (program.scoped or program.ending == "count")


class Story:
    def __init__(self, runtime, program):
        self.runtime, self.client, self.program = runtime, runtime.client, program
        self.id = f"batch-{program.seed}"
        self.rng = random.Random(f"story {program.seed}")
        self.report = Report(program)
        self.say = self.report.story.append
        # An added call goes after the one that failed, so that one has to name its item.
        can_fail = (*ITEM_STEPS, *ANONYMOUS_STEPS * (program.edit != "added call"))
        self.world = World(self.report.story, can_fail)
        self.oracle = Oracle(self.world)
        self.can_fail = can_fail
        self.thrifty = self.rng.random() < 0.8  # or else the operator pays again when asked
        self.rejects = True
        self.asked = set()
        self.status = None

    def run(self):
        try:
            self._run()
        except (Violation, PerdureError) as error:
            self.report.rule = error.rule if isinstance(error, Violation) else "an operation failed"
            self.report.violation = str(error)
            self.say(f"VIOLATION {error}")
        source.unload(self.program)
        return self.report

    def _run(self):
        self.break_something()
        self.deploy()
        self.client.options(id=self.id, start_async=True).start("batch")
        for _ in range(MOST_STOPS):
            status = self._settle()
            if status.state == "completed":
                return self._completed(status.result)
            if status.state == "running":
                self._waiting(status)
            elif not (self._failed if status.state == "failed" else self._blocked)(status.error):
                self.client.cleanup(self.id, force=True)
                return None
        raise Violation("never ends", f"it is still {status.state}: {status.waiting_for}")

    def _settle(self):
        """Run all that is due, and return the status."""
        self.runtime.run_until_idle()
        crashes = [line for line in self.runtime.logs if line["message"] in CRASHES]
        self.runtime.logs.clear()
        if crashes:
            self.say(crashes[0]["exception"])
            raise Violation("the engine raised", crashes[0]["exception"].splitlines()[-1])
        self.status = self.client.status(self.id)
        return self.status

    def break_something(self):
        if self.program.edit in ("corrected argument", "own bug"):
            return
        _, world = reference.run(self.program, approves=lambda label: False)
        calls = sum(call.function in self.can_fail for call in world.calls)
        # Early failures leave more behind them, and a refund needs a charge before it.
        first = min(self.rng.randrange(calls), self.rng.randrange(calls))
        first = min(first + ("refund" in self.program.compensation), calls - 1)
        second = [first + self.rng.randint(1, 3)] * (self.program.second_failure == "at once")
        self.world.fail(first, *second)

    def deploy(self):
        app, module = App(), source.load(self.program, self.world.names())
        text = source.write(self.program)
        for name in (name for name in STEPS if name in text):
            app.action(module[name])
        for function in source.children(self.program):
            app.workflow(module[f"{function}_in_child"])
        app.workflow(module["batch"])
        self.runtime.deploy(app)

    def _waiting(self, status):
        waits = [step for step in status.in_progress if step.kind == "event"]
        if not waits or self.rng.random() < 0.2:
            self.runtime.advance(60)
            return
        for wait in waits[: self.rng.choice([1, len(waits)])]:
            event = self.world.event(approves=not self.rejects or self.rng.random() < 0.75)
            self.say(f"    event {wait.name!r}: {event}")
            self.client.send_event(self.id, wait.name, event)

    def _failed(self, error):
        self.say(f"failed: {error.type}: {error.message}")
        expected = ["ConnectionError", "ExceptionGroup", "RuntimeError"]
        if error.type not in expected + ["KeyError"] * (not self.program.edited):
            raise Violation("failed by itself", f"{error.type}: {error.message}")
        self.oracle.check_notes(self.world.got)
        if self.report.resumes == MOST_RESUMES:
            raise Violation("never ends", f"it has failed {MOST_RESUMES + 1} times")
        self.runtime.advance(HOUR)
        first = self.report.resumes == 0
        again = first and self.program.second_failure == "after the resume"
        self.world.fail(*[self.rng.randrange(3)] * again)
        if first and self.program.edit:
            failed = next((call for call in self.world.calls if call.receipt is None), None)
            self.program = self.report.program = programs.edited(self.program, failed)
            self.say(f"deploy: {self.program.edit}")
            self.deploy()
        if self._reruns_a_handled_failure():
            self.program = self.report.program = replace(self.program, fallback_in_doubt=True)
        self.report.resumes += 1
        self.asked.clear()
        # An error that does not lead to the failed steps leaves the operator to name them.
        return self.resume(rerun="failed") if self.program.ending == "count" else self.resume()

    def _reruns_a_handled_failure(self):
        """A failed fallback leads back to the failure that it handled. So does rerun="failed"."""
        if self.program.ending == "count":
            return bool(self.world.unreachable)
        fallbacks = {part.function for part in self.program.parts if part.kind == "fallback"}
        failed = (call for call in self.world.calls if call.receipt is None)
        return any(c.function in fallbacks and c.words in self.world.unreachable for c in failed)

    def resume(self, **choices):
        """Resume, and answer what is asked beforehand. False if the story cannot go on."""
        self.say(f"resume({', '.join(f'{name}={value}' for name, value in choices.items())})")
        before = self.status.generation, len(self.world.calls)
        try:
            plan = self.client.resume(self.id, **choices)
        except ResumeUnsafe as unsafe:
            question = unsafe
        else:
            self.say(f"    keep {plan.keep}, rerun {plan.rerun}, discard {plan.discard}")
            return True
        if (self._settle().generation, len(self.world.calls)) != before:
            raise Violation("acted while it asked", question)
        return self._answer(question, **choices)

    def _blocked(self, error):
        self.say(f"blocked: {error.type}: {error.message}")
        self.oracle.check_calls()
        if error.type == "ResumeUnsafe":
            try:
                self.client.resume(self.id, dry_run=True)
            except ResumeUnsafe as unsafe:
                question = unsafe
            else:
                raise Violation("bad question", "a dry run of the blocked run asks nothing")
            return self._answer(question)
        if not TAKES_ANSWERS:
            self.report.questions += 1
            return False
        # Any edit of an argument that the journal holds blocks a run, resumed or not.
        if self.program.edit != "changed string" or self.oracle.text_may_differ:
            raise Violation("blocked with no question", error.message)
        self.report.questions += 1
        self.oracle.text_may_differ = True
        self.program = replace(self.program, unstable=True)
        self.say("deploy: unstable_args")
        self.deploy()
        return True

    def _answer(self, question, keep=(), rerun=()):
        self.say(f"asks: {question}")
        self.report.questions += 1
        self.oracle.check_calls()
        if not TAKES_ANSWERS:
            return False
        if not self.program.may_ask:
            raise Violation("needless question", question)
        steps = {step.number: step for step in self.client.list_steps(self.id, limit=100)}
        self._check_question(question, steps)
        if rerun == "failed":
            rerun = [number for number, step in steps.items() if step.state == "failed"]
        keep, rerun = set(keep), set(rerun)
        for number in question.steps:
            step = steps[number]
            (keep if self._stands(step) else rerun).add(number)
            if step.name == "refund" and step.result:
                refunded = self.world.effects[step.result].words[-1]
                rerun |= {each.number for each in steps.values() if each.result == refunded}
        keep -= rerun
        self.oracle.kept |= {steps[number].result for number in keep}
        self.oracle.forgotten |= {steps[number].result for number in rerun}
        # Whoever approved a payment that has been made does not reject it when asked again.
        self.rejects &= not any(steps[number].kind == "event" for number in rerun)
        return self.resume(keep=sorted(keep), rerun=sorted(rerun))

    def _check_question(self, question, steps):
        if question.workflow_id != self.id or not question.steps:
            raise Violation("bad question", f"it names no step of this run: {question}")
        for each in question.questions:
            step = steps.get(each.step)
            if step is None or step.name != each.name or not each.why:
                raise Violation("bad question", f"{each} is not a step with a reason")
            if step.result in self.oracle.forgotten - {None}:
                raise Violation("bad question", f"{each} has been forgotten")
            if step.result is not None and (step.result, each.why) in self.asked:
                raise Violation("bad question", f"{each} has been answered")
            self.asked.add((step.result, each.why))

    def _stands(self, step):
        """What an operator who knows the program says about a step."""
        if step.state != "completed" or step.name in (*CLOSING_STEPS, "refund"):
            return False
        return self.thrifty

    def _completed(self, got):
        self.say("completed")
        if not self.report.resumes:
            raise Violation("never failed", "the fault was not reached, so this tests nothing")
        expected = reference.run(self.program, lambda label: got.get(label, "").startswith("yes"))
        self.oracle.check_end(got, *expected)
