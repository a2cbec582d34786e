"""A deployment's users, who start, signal, stop, rewind, delete and deploy at any moment."""

import dataclasses
import itertools
import json
from functools import partial

from perdure import errors
from perdure.client.client import Client
from perdure.model.clock import SECOND
from perdure.model.records import FINISHED, State, StepKind
from tests.simulation import deadlines, tags
from tests.simulation.application import BULK, POOLS
from tests.simulation.programs import DAY, EVENT_NAMES

# Each action, and the states in which it is worth trying. It is tried in others now and then.
_UNFINISHED = frozenset(State) - FINISHED
_STOPPED = FINISHED | {State.BLOCKED}
_RESUMABLE = frozenset({State.FAILED, State.CANCELED})
ACTIONS = {
    "send_event": _UNFINISHED,
    "send_by_id": _UNFINISHED,
    "cancel": _UNFINISHED,
    "cancel_gracefully": _UNFINISHED,
    "resume": _RESUMABLE,
    "restart": _STOPPED,
    "fork": _STOPPED,
    "reuse_id": frozenset(State),
    "act_on_finish": _UNFINISHED,
    "start_again": frozenset(State),
    "inspect": frozenset(State),
    "in_bulk": frozenset(State),
    "pause_pool": _UNFINISHED,
    "deploy_patch": _UNFINISHED,
    "deploy_mistake": _UNFINISHED,
}
_REFUSALS = (
    errors.EventClosed,
    errors.EventNotFound,
    errors.NotResumable,
    errors.ResumeUnsafe,
    errors.WorkflowConflict,
    errors.WorkflowFailed,
    errors.WorkflowNotFound,
    errors.WorkflowNotRunning,
    errors.WorkflowStillRunning,
)
_REFUSED = object()
_UNKNOWN = object()


class Users:
    """`write()` gives the arguments of a new program."""

    def __init__(self, world, write):
        self._world = world
        self._rng = world.rng
        self._write = write
        self._client = Client(self._transport)
        self._serials = itertools.count()
        self._starts = {}
        self._is_deploying = False

    def start(self, id, **options):
        context = f"start {next(self._serials)}"
        if self._world.has_tags:
            options["tags"] = tags.drawn(self._rng)
        if self._world.has_timeouts:
            options["timeout"] = deadlines.drawn(self._rng)
        starter = self._client.options(id=id, context=context, **options)
        args = self._write()
        self._starts[id] = lambda: starter.start("program", *args)
        self._insist(self._starts[id])

    def start_somehow(self, id):
        rng = self._rng
        ways = [{}] * 6 + [{"start_async": True}] * 3 + [{"create_only": True}]
        options = rng.choice([*ways, {"run_after": rng.choice([1, DAY])}])
        hook = rng.choice([{}] * 5 + [{"on_complete": "settle"}] * 4 + [{"on_complete": "tidy"}])
        retention = {"retention": rng.choice([0, 30, DAY])} if rng.random() < 0.08 else {}
        self.start(id, **options, **hook, **retention)
        if "create_only" in options:
            self.linger()
            self._insist(self._client.begin, id)

    def sender_or_starter(self, id, name, args, has_key, options):
        """A `send_or_start` of one new event. With a key, it insists."""
        value = f"{name} {next(self._serials)}"
        starter = self._client.options(id=id, context=f"start {value}", **options)
        key = value if has_key else None
        call = partial(starter.send_or_start, "program", name, value, args=args, key=key)

        def send():
            while (outcome := self._try(call)) is _UNKNOWN and has_key:
                self._world.scheduler.pause(SECOND)
            is_stored = self._world.monitor.buffered_events[value] == 1
            is_kept = outcome in (_UNKNOWN, _REFUSED) or is_stored
            self._world.scheduler.require(is_kept, f"the event {value} was accepted but not stored")

        return send

    def insist_on(self, op, **parameters):
        """For a request that is safe to repeat. Its result, or None if it is refused."""
        while (outcome := self._try(self._client.call, op, **parameters)) is _UNKNOWN:
            self._world.scheduler.pause(SECOND)
        return None if outcome is _REFUSED else outcome

    def linger(self):
        patience = self._rng.choice([60, 400, 3 * SECOND, 10 * SECOND, 120 * SECOND])
        self._world.scheduler.await_calls(self._rng.choice([1, 2, 4, 7, 12, 20, 35]), patience)

    def meddle(self, actions, count):
        rng = self._rng
        for _ in range(4 * count):
            self.linger()
            rows = [row for row in self._workflows() if not row.parent_id or rng.random() < 0.15]
            if not rows:
                continue
            row = rng.choice(rows)
            apt = [name for name in actions if row.state in ACTIONS[name] or rng.random() < 0.05]
            if apt:
                if rng.random() < 0.25:  # two users at once
                    self._world.scheduler.spawn(partial(getattr(self, rng.choice(apt)), row))
                getattr(self, name := rng.choice(apt))(row)
                if name.startswith("cancel") and rng.random() < 0.5:  # and thinks better of it
                    rng.choice([self.resume, self.resume, self.restart])(row)
                if not (count := count - 1):
                    return

    def has_loose_ends(self, resume):
        return any(self._loose_ends(resume))

    def tie_up(self, resume):
        """Send each event that is awaited, and resume what has stopped short."""
        for row, step in list(self._loose_ends(resume)):
            if step is None:
                self.resume(row, is_determined=True)
            elif step.event_id is None:
                self._send(step.name, id=row.id, name=step.name)
            else:
                self._send(step.name, event_id=step.event_id)

    def clean_up(self):
        for row in self._workflows():
            if row.parent_id is None or row.retention == 0:  # the latter has been orphaned
                self._insist(self._client.cleanup, row.id, force=True)

    # The actions.

    def send_event(self, row):
        name = self._rng.choice(EVENT_NAMES)
        self._send(name, id=row.id, name=name)

    def send_by_id(self, row):
        name = self._rng.choice(EVENT_NAMES)
        if isinstance(event_id := self._try(self._client.create_event, row.id, name), str):
            self._send(name, event_id=event_id)

    def cancel(self, row, graceful=False):
        self._will_stop(row)
        self._try(self._client.cancel, row.id, graceful)

    def cancel_gracefully(self, row):
        self.cancel(row, graceful=True)

    def resume(self, row, is_determined=False):
        """If it asks, the user answers. One who is not determined may also leave it at that."""
        rng, asked = self._rng, []

        def attempt(id, **choices):
            self._world.forced.update([id] if choices.get("force") else [])
            self._world.given_up.update((id, number) for number in choices.get("rerun", ()))
            try:
                self._client.resume(id, **choices)
            except errors.ResumeUnsafe as unsafe:
                asked.append(unsafe)

        self._will_rewind(row)
        self._try(attempt, row.id)
        if not asked or (not is_determined and rng.random() < 0.2):
            return
        # A child's questions are answered with force, since numbers would be the parent's.
        answers = (
            ["force", "keep", "rerun", "rerun"] if asked[0].workflow_id == row.id else ["force"]
        )
        if row.state == State.BLOCKED and "keep" in answers:
            answers.remove("keep")  # it would let a step stand for a call with other arguments
        answer = rng.choice(answers)
        self._world.scheduler.counts[f"answer: {answer}"] += 1
        self._try(attempt, row.id, **{answer: answer == "force" or asked[0].steps})

    def restart(self, row):
        self._will_rewind(row)
        self._try(self._client.restart, row.id, *self._restart_point(row))

    def fork(self, row):
        self._will_rewind(row)
        self._try(self._client.fork, row.id, *self._restart_point(row))

    def fork_with_key(self, row, key):
        self._will_rewind(row)
        self.insist_on("fork", id=row.id, from_step=0, key=key)

    def reuse_id(self, row):
        self._will_stop(row)
        self._try(self._client.cleanup, row.id, force=self._rng.random() < 0.7)
        if row.id in self._starts:
            self.start_somehow(row.id)

    def act_on_finish(self, row):
        """Restart or delete it the moment that it finishes, while its worker is still at work."""
        for _ in range(100):
            row = self._world.mirror.workflows.get(row.id, row)
            if row.state in FINISHED:
                self._rng.choice([self.restart, self.restart, self.reuse_id])(row)
                return
            self._world.scheduler.await_calls(1, SECOND)

    def start_again(self, row):
        if row.id in self._starts:
            self._try(self._starts[row.id])

    def inspect(self, row):
        client = self._client
        read = self._rng.choice([client.status, client.list_steps, client.history, client.export])
        self._try(read, row.id)
        self._try(client.list_workflows, state=self._rng.choice([None, row.state]))

    def in_bulk(self, row):
        self._will_stop(row)
        self._will_rewind(row)
        if row.state in _RESUMABLE:
            self._try(self._client.resume_all, state=row.state)
        else:
            self._try(
                self._client.cleanup_all if row.state in FINISHED else self._client.cancel_all
            )

    def list_by_tags(self, wanted):
        """The ids, or None if the call failed."""
        page = self._try(self._client.list_workflows, tags=wanted)
        return None if page is _UNKNOWN else [status.id for status in page]

    def cancel_all(self):
        self._world.has_stopped = True
        self._try(self._client.cancel_all)

    def pause_pool(self, _):
        pool = self._rng.choice([POOLS[0], *POOLS])
        self._try(self._client.configure, pool.name, 0)
        self._world.scheduler.pause(self._rng.choice([1, 20, 200]) * SECOND)
        self.configure(pool.name, pool.max_parallelism)

    def configure(self, pool, limit):
        self._insist(self._client.configure, pool, limit)

    def deploy_patch(self, _):
        if not self._is_deploying:
            self._deploy(patched=True)

    def deploy_mistake(self, _):
        if not self._is_deploying:
            self._is_deploying = True
            self._deploy(broken=True)
            self._world.scheduler.pause(self._rng.choice([1, 10, 100]) * SECOND)
            self._deploy(broken=False)
            self._is_deploying = False

    # Internals.

    def _deploy(self, **change):
        lambdas, scheduler = self._world.lambdas, self._world.scheduler
        scheduler.counts["done: deploy"] += 1
        scheduler.note("user", f"deploys {change}")
        release = dataclasses.replace(lambdas.releases[-1], **change)
        lambdas.deploy(release, overlap=self._rng.choice([0, SECOND, 20 * SECOND]))

    def _will_stop(self, row):
        self._world.has_stopped = True
        if row.parent_id is not None:
            self._world.excused.add("WorkflowCanceled")

    def _will_rewind(self, row):
        self._world.revived.add(row.id)

    def _restart_point(self, row):
        first = self._rng.choice([None, 0, self._rng.randint(0, row.steps)])
        return first, self._rng.random() < 0.5

    def _workflows(self):
        rows = self._world.mirror.workflows.values()
        return [row for row in rows if row.visible and row.hook_of is None]

    def _loose_ends(self, resume):
        for row in self._workflows():
            if row.state == State.RUNNING:
                steps = self._world.mirror.awaited(row)
                yield from ((row, step) for step in steps if step.kind == StepKind.EVENT)
            elif self._world.mirror.is_asking(row) or (
                resume and row.state in _RESUMABLE and row.parent_id is None
            ):
                yield row, None

    def _send(self, label, **address):
        value = f"{label} {next(self._serials)}"
        sent = value + (BULK if self._rng.random() < 0.03 else "")
        inbox = self._inbox(address)
        if self._rng.random() < 0.5:
            outcome = self._try(self._client.send_event, **address, value=sent)
        else:
            # A key holds for one workflow, so it is not tried again on one that took the id over.
            outcome = _UNKNOWN
            while outcome is _UNKNOWN and inbox == self._inbox(address):
                outcome = self._try(self._client.send_event, **address, value=sent, key=value)
        is_kept = outcome is not None or self._world.monitor.buffered_events[value] == 1
        self._world.scheduler.require(is_kept, f"the event {value} was accepted but not stored")

    def _inbox(self, address):
        row = self._world.mirror.workflows.get(address.get("id"))
        return row and row.inbox

    def _insist(self, operation, *args, **kwargs):
        while self._try(operation, *args, **kwargs) is _UNKNOWN:
            self._world.scheduler.pause(SECOND)

    def _try(self, operation, *args, **kwargs):
        scheduler = self._world.scheduler
        try:
            return operation(*args, **kwargs)
        except _REFUSALS:
            return _REFUSED
        except errors.PerdureError as error:
            is_excused = isinstance(error, errors.Unavailable) and not self._world.weather.is_calm
            scheduler.require(is_excused, f"a client got {error!r}")
            return _UNKNOWN

    def _transport(self, request):
        scheduler = self._world.scheduler
        reply = self._world.lambdas.invoke("invoke", json.loads(json.dumps(request)))
        if reply is None:
            raise errors.Unavailable("The invocation failed.")
        scheduler.counts[f"done: {request['op']}"] += reply.get("result", False) is not False
        outcome = reply["error"]["type"] if "error" in reply else "done"
        scheduler.note(self._world.process.name, f">> {request['op']}: {outcome}")
        return reply
