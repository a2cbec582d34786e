"""Checks every write at the moment that it commits, so a trace ends where things went wrong."""

from collections import Counter

from perdure.model import tries
from perdure.model.clock import SECOND
from perdure.model.order_log import LogPage
from perdure.model.records import (
    ACTIVE,
    DELETING,
    FINISHED,
    POOL_KINDS,
    RunInput,
    State,
    Step,
    StepKind,
    StepState,
    Workflow,
)
from perdure.model.side_records import (
    BufferedEvent,
    EventToken,
    PlanRow,
    PoolSettings,
    RewindRecord,
)
from tests.simulation import audit, debts, histories, succession, tags
from tests.simulation.application import hook_key
from tests.simulation.mirror import describe, name_of
from tests.simulation.scheduler import START

_CANCELS = ("cancel", "cancel_all")
# An alarm's time is trusted by a turn whose own clock is up to a second behind it.
_ALARM_LEAD = SECOND


class Monitor:
    def __init__(self, world):
        self._world = world
        self._mirror = world.mirror
        self._require = world.scheduler.require
        self._orders = {}
        self._endings = {}
        self._emptied = set()
        self._ending = set()  # the runs that this transaction may end
        self._actions = {}
        self._rewinders = set()
        self._posted_at = {}
        self.credits = Counter()  # what the ledger must hold
        self.finishes = set()
        self.buffered_events = Counter()

    def on_commit(self, process, items):
        changes = self._mirror.apply(items)
        self._ending = {old.run for old, _ in changes if isinstance(old, Workflow)}
        scheduler = self._world.scheduler
        if scheduler.trace is not None:
            for old, new in changes:
                scheduler.note(process.name, f"  {describe(old, new, START)}")
        debts.on_commit(self._world, process, changes)
        self._world.limits.on_commit(process, changes)
        self._world.schedules.on_commit(process, changes)
        histories.on_commit(self._world, changes)
        tags.on_commit(self._world, changes)
        self._world.succession.on_commit(changes)
        self._world.deadlines.on_commit(changes)
        self._world.rivals.on_commit(changes)
        for old, new in changes:
            match new or old:
                case Workflow():
                    self._workflow(process, old, new)
                    if finish := succession.unseen_finish(old, new, changes):
                        self._owe(finish)
                case Step():
                    self._step(process, old, new)
                case RunInput() | LogPage() | PlanRow():
                    self._journal_row(old, new)
                case BufferedEvent():
                    self._letter(old, new, changes)
                case RewindRecord() if new:
                    self._actions[new.inbox] = new.action
                case PoolSettings(slot=pool, max_parallelism=0):
                    self._world.runs.paused_at.setdefault(pool, scheduler.now)
                case PoolSettings(slot=pool):
                    self._world.runs.paused_at.pop(pool, None)

    def _workflow(self, process, old, new):
        require, id = self._require, (new or old).id
        if new is None:
            require(old.state == DELETING, f"{id} was removed while {old.state}")
            left = self._mirror.journals[old.run] or self._mirror.inboxes[old.inbox]
            require(not left, f"{id} was removed before its other rows")
            return
        if old is not None:
            self._transition(process, old, new)
        if new.state in FINISHED and (old is None or old.state not in FINISHED):
            self._finished(process, new)
        if new.state == State.BLOCKED and (old is None or old.state != State.BLOCKED):
            is_behind = self._world.lambdas.releases[-1].patched and not process.release.patched
            is_excused = process.release.broken or is_behind or self._has_kept_dying(new)
            if self._mirror.is_asking(new):  # only steps that a rewind has kept can be in doubt
                self._world.scheduler.counts["seen: blocked on a question"] += 1
                is_excused = any(step.ordinal is None for step in self._mirror.steps(new))
            require(is_excused, f"{id} was blocked by matching code")
        if new.state == DELETING:
            self._endings.setdefault((id, new.finishes), State.CANCELED)
        elif new.visible:
            order, key = self._mirror.order(new), (new.run, new.generation)
            known = self._orders.get(key, [])
            require(order[: len(known)] == known, f"the order of {id}'s outcomes was rewritten")
            self._orders[key] = order
            audit.check_is_watched(self._world, new)

    def _has_kept_dying(self, workflow):
        is_stalled = self._mirror.error_type(workflow) == "WorkflowStalled"
        return is_stalled and self._world.lambdas.deaths >= tries.MOST

    def _transition(self, process, old, new):
        require, id = self._require, new.id
        require(new.inbox == old.inbox, f"{id} was overwritten by another workflow")
        require(new.turn >= old.turn, f"the turn of {id} went back")
        require(new.generation >= old.generation, f"the generation of {id} went back")
        require(old.state != DELETING or new.state == DELETING, f"{id} came back from deletion")
        if old.state in FINISHED:
            is_same = (new.state, new.logged, new.issued) == (old.state, old.logged, old.issued)
            require(is_same or new.generation > old.generation, f"{id} changed after it finished")
        if new.rewinding and not old.rewinding and process.request.get("id") == id:
            require(process not in self._rewinders, f"one request rewound {id} twice")
            self._rewinders.add(process)
        is_stopped = new.state == State.CANCELED and old.state != new.state
        if new.cancel_requested > old.cancel_requested or (is_stopped and not old.cancel_requested):
            parent = self._mirror.owner(new.parent_run)
            is_cascade = process.function == "complete" or process.request.get("op") in _CANCELS
            if parent is not None and is_cascade and process.request.get("id") != id:
                require(parent.state not in ACTIVE, f"{id} was canceled under a running parent")

    def _finished(self, process, workflow):
        self._owe(workflow)
        audit.check_ending(self._world, workflow, process.release)

    def _owe(self, workflow):
        mirror = self._mirror
        self._world.scheduler.counts[f"finish: {workflow.state}"] += 1
        self._endings[workflow.id, workflow.finishes] = workflow.state
        self._require(workflow.hook_of is None, f"on_complete of {workflow.hook_of} failed")
        self.finishes.add((workflow.id, workflow.generation, workflow.state))
        if (run_input := mirror.run_input(workflow)).on_complete == "settle":
            context = mirror.value(run_input.context)
            self.credits[hook_key(context, workflow.id, workflow.generation, workflow.state)] += 1

    def _journal_row(self, old, new):
        """Returns the row's workflow, unless its journal is being deleted."""
        row = new or old
        workflow = self._mirror.owner(row.run)
        if workflow is None or workflow.state == DELETING:
            # The turn that ends a journal writes its last rows in the same transaction.
            is_last = row.run not in self._emptied and row.run in self._ending
            self._require(old is not None or is_last, f"{name_of(row)} was recreated")
            if new is None:
                self._emptied.add(row.run)
            return None
        if new is None and not isinstance(old, PlanRow):
            self._require(workflow.rewinding, f"{name_of(old)} was deleted from a live journal")
        return workflow

    def _step(self, process, old, new):
        workflow = self._journal_row(old, new)
        if new is None:
            if workflow is not None and self._actions.get(workflow.inbox) == "resume":
                forced = self._world.forced  # force also reaches children
                is_forced = workflow.id in forced or (forced and workflow.parent_id)
                is_allowed = old.handling or is_forced or self._is_given_up(old)
                self._require(is_allowed, f"a resume dropped {name_of(old)} without being told to")
            return
        if new.state == StepState.RUNNING and new.token not in (None, old and old.token):
            self._world.runs.claimed(process, new)
        elif new.token is not None and old is not None and new.generation != old.generation:
            self._world.runs.reopened(new)
        if old is not None and old.state == StepState.RUNNING and old.token is not None:
            is_over = (new.state, new.token) != (old.state, old.token)
            if is_over and process is not self._world.runs.holder(old):
                self._world.runs.expired(old)
        if old is None:
            if workflow is not None and workflow.visible:
                self._check_is_new(workflow, new)
        elif old.finished:
            self._check_stays(workflow, old, new)
        elif new.finished:
            self._outcome(process, workflow, old, new)
        if old is not None:
            is_same = new.born == old.born or self._is_given_up(old)
            self._require(is_same, f"{name_of(old)} was overwritten")

    def _is_given_up(self, step):
        return (step.workflow_id, step.number) in self._world.given_up

    def _check_is_new(self, workflow, step):
        if step.kind in POOL_KINDS or step.kind == StepKind.WORKFLOW:
            args = step.digest or step.args
            twins = [s for s in self._mirror.steps(workflow) if (s.digest or s.args) == args]
            twins = [s for s in twins if s.name == step.name]
            self._require(len(twins) == 1, f"{step.name} has a second row, {name_of(step)}")

    def _check_stays(self, workflow, old, new):
        if (new.state, new.result, new.error) == (old.state, old.result, old.error):
            return
        is_next_round = new.rounds == old.rounds + 1
        may_reset = old.state == StepState.FAILED or self._is_given_up(old)
        is_reset = may_reset and workflow is not None and workflow.rewinding
        self._require(is_next_round or is_reset, f"the outcome of {name_of(old)} was changed")

    def _outcome(self, process, workflow, old, new):
        world, require = self._world, self._require
        succeeded = new.state == StepState.COMPLETED
        if new.kind in POOL_KINDS and succeeded:
            world.runs.recorded(process, old)
            if new.kind == StepKind.MUTATION and not new.hook:
                self.credits[new.idempotency_key] = 1
        elif new.kind == StepKind.WORKFLOW:
            ending = self._endings.get((new.child_id, new.child_finishes))
            is_true = ending is not None and succeeded == (ending == State.COMPLETED)
            require(is_true, f"{name_of(new)} took an outcome that its child does not have")
        elif new.kind == StepKind.SLEEP or (new.kind == StepKind.EVENT and not succeeded):
            self._check_timer(workflow, new)

    def _check_timer(self, workflow, timer):
        if workflow is None or timer.deadline is None:
            return
        world = self._world
        margin = world.weather.skew and world.weather.skew + _ALARM_LEAD
        early = timer.deadline - world.scheduler.now
        self._require(early <= margin, f"{name_of(timer)} rang {early} ms early")
        for event in self._mirror.buffered_events(workflow) if timer.kind == StepKind.EVENT else ():
            was_in_time = self._posted_at[event.inbox, event.number] < timer.deadline - margin
            is_for_it = event.answers in (None, f"{timer.run}.{timer.born}.{timer.number}")
            if event.name == timer.name and was_in_time and is_for_it:
                self._require(False, f"{name_of(timer)} timed out, though its event had come")

    def _is_open(self, identity):
        run, born, number = identity.split(".")
        step = self._mirror.journals[run].get(int(number))
        is_there = step is not None and step.born == int(born) and step.ordinal is not None
        return is_there and not step.finished and step.withdrawn is None

    def _letter(self, old, new, changes):
        require, mirror, row = self._require, self._mirror, new or old
        workflow = next((w for w in mirror.workflows.values() if w.inbox == row.inbox), None)
        if new is not None:
            key = (new.inbox, new.number)
            require(key not in self._posted_at, f"two events have the number {new.number}")
            # The margin is the longest that a transaction stays in flight.
            self._posted_at[key] = self._world.scheduler.now + 200
            self.buffered_events[value := mirror.value(new.value).partition("|")[0]] += 1
            require(self.buffered_events[value] == 1, f"the event {value} was stored twice")
            is_open = workflow is not None and workflow.state not in (*FINISHED, DELETING)
            is_open |= new.start is not None and workflow.state == State.FAILED
            require(is_open, f"the event {value} was stored for a workflow that had ended")
            return
        is_voided = any(isinstance(was, EventToken) and now is None for was, now in changes)
        is_voided |= succession.is_leftover(old, workflow)
        if workflow is None or workflow.state == DELETING or is_voided:
            return
        steps = (now for _, now in changes if isinstance(now, Step))
        wait = next((step for step in steps if step.event_number == old.number), None)
        if wait is None:
            is_late = old.answers is not None and not self._is_open(old.answers)
            require(is_late, f"{name_of(old)} was consumed by no wait")
            return
        is_its_own = old.answers in (None, f"{wait.run}.{wait.born}.{wait.number}")
        require(is_its_own, f"{name_of(old)} answered another question")
        require(wait.withdrawn is None and wait.result == old.value, f"{name_of(old)} went astray")
        if wait.run == workflow.run:
            is_logged = any(number == wait.number for number, _ in mirror.order(workflow))
            require(is_logged, f"{name_of(old)} was consumed but not delivered")
        older = [each for each in mirror.buffered_events(workflow) if each.number < old.number]
        is_first = wait.event_id is not None or all(each.name != old.name for each in older)
        require(is_first, f"{name_of(old)} overtook an older event")
