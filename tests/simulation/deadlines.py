"""Runs with a `timeout`, and the detached runs that they start: a workload, and its checks."""

from perdure.model.clock import SECOND
from perdure.model.order_log import CANCEL
from perdure.model.records import FINISHED, State, Step, StepKind, Workflow

EXPECTED = ("seen: timed out", "seen: timed out twice", "seen: detached start")
# An alarm's time is trusted by a turn whose own clock is up to a second behind it.
_ALARM_LEAD = SECOND
_ALARM_GRACE = 30 * SECOND


def program(author, rng):
    def abandoning():
        """The cancel reaches the first child's call, and the second is never withdrawn."""
        return author.node("children", author.wait(), author.leaf())

    def cleaning_up():
        return author.node("saga", author.wait(), author.step("pay"), reraise=True)

    body = rng.choice([abandoning, cleaning_up, author.events, author.chain, author.nested])()
    parts = [body, *([author.node("detach")] if rng.random() < 0.5 else [])]
    return author.node("chain", *rng.sample(parts, len(parts)))


def drawn(rng):
    return rng.choice([0.05, 0.2, 0.2, 1, 1, 8, 3600])


def has_timed_out(mirror, workflow):
    return workflow.state == State.FAILED and mirror.error_type(workflow) == "WorkflowTimeout"


class Checks:
    def __init__(self, world):
        self._world = world
        self._require = world.scheduler.require
        self._counts = world.scheduler.counts
        self._began = {}  # by inbox: no later than the start or rewind that the time counts from
        self._canceled_by_user = set()  # the runs whose code was last given such a cancel
        self._timed_out = set()

    def on_commit(self, changes):
        for old, new in changes:
            if isinstance(new, Workflow) and new.timeout is not None and new.visible:
                self._workflow(old, new)
            elif isinstance(new, Step) and old is None and new.name.startswith("start:"):
                self._detached(new, changes)

    def _workflow(self, old, new):
        world, mirror = self._world, self._world.mirror
        first = max(new.created_at, new.start_at) if old is None else 0  # a fork's is not known
        began = self._began.setdefault(new.inbox, first)
        if old is not None and new.rewinding and not old.rewinding:
            self._began[new.inbox] = max(began, old.finished_at or 0)
        order = [number for number, _ in mirror.order(new)]
        is_same_journal = old is not None and old.visible and old.run == new.run
        if is_same_journal and CANCEL in order[old.logged :]:
            self._canceled(old, new)
        if new.state == State.RUNNING and CANCEL not in order:
            latest = max(new.timeout_at + _ALARM_GRACE, world.scheduler.now + 2 * SECOND)
            is_due = new.due_at is not None and new.due_at <= latest + world.weather.skew
            self._require(is_due, f"nothing would wake {new.id} for its timeout")
        if old is not None and old.state not in FINISHED and has_timed_out(mirror, new):
            self._ended(new)

    def _canceled(self, old, new):
        world = self._world
        if old.cancel_requested:
            self._canceled_by_user.add(new.run)
            return
        self._canceled_by_user.discard(new.run)
        early = self._began[new.inbox] + new.timeout - world.scheduler.now
        margin = world.weather.skew and 2 * world.weather.skew + _ALARM_LEAD
        self._require(early <= margin, f"{new.id} timed out {early} ms early")

    def _ended(self, workflow):
        mirror, id = self._world.mirror, workflow.id
        self._counts["seen: timed out"] += 1
        self._counts["seen: timed out twice"] += workflow.inbox in self._timed_out
        self._timed_out.add(workflow.inbox)
        self._require(workflow.run not in self._canceled_by_user, f"{id}'s cancel became a timeout")
        unwanted = [] if workflow.unwanted is None else mirror.value(workflow.unwanted)
        for step in mirror.awaited(workflow):
            is_child = step.child_id is not None and step.generation == workflow.generation
            is_left = is_child and not step.finished and step.number not in unwanted
            self._require(not is_left, f"{id} timed out, and left a child running")

    def _detached(self, step, changes):
        if step.kind == StepKind.MARKER and step.born >= 0:  # a fork's copy has started nothing
            self._counts["seen: detached start"] += 1
            created = [new.id for old, new in changes if isinstance(new, Workflow) and not old]
            is_real = self._world.mirror.value(step.result) in created
            self._require(is_real, f"{step.workflow_id} was given the id of no new run")
