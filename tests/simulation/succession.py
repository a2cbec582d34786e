"""`send_or_start`: a workload whose senders race with each finish, and its checks."""

from functools import partial

from perdure.model.clock import SECOND
from perdure.model.records import FINISHED, State, Workflow
from perdure.model.side_records import BufferedEvent, FinishOutbox
from tests.simulation import tags

EXPECTED = (
    "done: send_or_start",
    "seen: run followed by its finish",
    "seen: run followed after a cancel",
    "seen: run replaced by a sender",
    "seen: start events ignored",
    "seen: leftover dropped",
)
_ID = "w0"
_MOST_AMBUSHES = 2
_DELETING_ACTIONS = {"reuse_id", "act_on_finish", "in_bulk"}


def program(author, rng):
    """It reads a red event or two, or none in time, and then works on while more may come."""
    waits = [author.node("wait", name="red", timeout=rng.choice([None, 0.1, 0.4]))]
    if rng.random() < 0.4:
        waits.append(author.node("wait", name=rng.choice(["red", "blue"]), timeout=0.1))
    work = author.step(rng.choice(["act", "act", "act", "pay", "fragile"]))
    if rng.random() < 0.15:
        work = author.node("child", work)
    body = author.node("chain", *waits, *([work] if rng.random() < 0.8 else []))
    if rng.random() < 0.4:
        return author.node("saga", body, author.step("pay"), reraise=True)
    return body


def stage(world, users, write, actions):
    """Returns the clients that take the place of a plain start."""
    world.has_tags = world.rng.random() < 0.3
    sender = _Sender(world, users, write, may_repeat=not _DELETING_ACTIONS & set(actions))
    world.network.ambush = sender.ambush
    return [sender.send_some] * world.rng.choice([1, 2, 2])


class _Sender:
    """`may_repeat` is false if the id may be cleaned up, since its keys go with it."""

    def __init__(self, world, users, write, may_repeat):
        self._world = world
        self._users = users
        self._write = write
        self._may_repeat = may_repeat
        self._ambushes = 0

    def send_some(self):
        rng, sent = self._world.rng, []
        for _ in range(rng.randint(1, 3)):
            sent.append(self.send())
            self._users.linger()
            row = self._world.mirror.workflows.get(_ID)
            if row is not None and row.state == State.RUNNING and rng.random() < 0.15:
                self._users.cancel_gracefully(row)
                self.send()
        if (repeat := rng.choice(sent)) is not None:
            repeat()

    def send(self):
        """Returns the same call, if its key makes it safe to make again."""
        rng = self._world.rng
        options = rng.choice([{}, {}, {"on_complete": "settle"}, {"run_after": 1}])
        if self._world.has_tags:
            options["tags"] = tags.drawn(rng)
        if not self._may_repeat and rng.random() < 0.2:
            options["retention"] = rng.choice([0, 30])
        name = "red" if rng.random() < 0.85 else "blue"
        has_key = self._may_repeat and rng.random() < 0.7
        call = self._users.sender_or_starter(_ID, name, self._write(), has_key, options)
        call()
        return call if has_key else None

    def ambush(self, process, operation, request):
        """Hold up a finish while a sender acts, or an ordinary event while the run finishes."""
        world, rng = self._world, self._world.rng
        if operation not in ("UpdateItem", "TransactWriteItems"):
            return
        if process.request.get("op") == "send_event":
            process.sleep(rng.choice([0, 300, SECOND]))
        elif "finished_at" in str(request) and self._ambushes < _MOST_AMBUSHES:
            self._ambushes += 1
            row = world.mirror.workflows.get(_ID)
            if row is not None and rng.random() < 0.6:
                plain = partial(self._users.send_event, row)
                world.scheduler.spawn(rng.choice([self.send, self.send, plain]))
                process.sleep(rng.choice([5, 30, 300]))


def is_leftover(event, workflow):
    return workflow is not None and event.start is None and event.series < workflow.series


def unseen_finish(old, new, changes):
    """The row as it finished, if the same transaction has made it the next run's."""
    if old is None or new is None or new.series == old.series or old.state in FINISHED:
        return None
    owed = next((row for _, row in changes if isinstance(row, FinishOutbox)), None)
    return owed and old._replace(state=owed.state, generation=owed.generation)


class Checks:
    def __init__(self, world):
        self._world = world
        self._require = world.scheduler.require
        self._counts = world.scheduler.counts
        self._untouched = set()  # inboxes where no start event has come or gone since the run began
        self._sent_at_cancel = {}

    def on_commit(self, changes):
        for old, new in changes:
            if isinstance(new or old, BufferedEvent):
                self._event(old, new, changes)
        for old, new in changes:
            if isinstance(new, Workflow):
                self._workflow(old, new, changes)

    def _event(self, old, new, changes):
        event, workflows = new or old, self._world.mirror.workflows.values()
        workflow = next((each for each in workflows if each.inbox == event.inbox), None)
        if event.start is not None:
            self._untouched.discard(event.inbox)
        elif new is not None:
            self._require(not is_leftover(new, workflow), "an event was stored for an earlier run")
        elif is_leftover(old, workflow) and workflow.visible:
            self._counts["seen: leftover dropped"] += 1
            rows = (row for _, row in changes if getattr(row, "event_number", None) == old.number)
            is_taken = any(row.run == workflow.run for row in rows)
            self._require(not is_taken, "a run took an event that was sent to an earlier one")

    def _workflow(self, old, new, changes):
        if (finish := unseen_finish(old, new, changes)) is not None:
            self._followed(finish)
        elif old is not None and new.birth != old.birth:
            self._counts["seen: run replaced by a sender"] += 1
            is_over = old.state in (State.COMPLETED, State.CANCELED)
            self._require(is_over, f"{old.id} was replaced while it was {old.state}")
        elif old is not None and old.state not in FINISHED and new.state in FINISHED:
            self._ended(old, new)
        if old is None or new.series > old.series:
            self._untouched.add(new.inbox)
        elif new.cancel_requested and not old.cancel_requested:
            self._sent_at_cancel[new.inbox] = new.events_sent

    def _followed(self, finish):
        is_canceled = finish.state == State.CANCELED
        how = "after a cancel" if is_canceled else "by its finish"
        self._counts[f"seen: run followed {how}"] += 1
        is_futile = finish.inbox in self._untouched and not is_canceled
        self._require(not is_futile, f"{finish.id} was run again for events that it ignores")
        self._require(finish.state != State.FAILED, f"the failed run of {finish.id} was followed")

    def _ended(self, old, new):
        unread = [each for each in self._world.mirror.buffered_events(new) if each.start]
        is_graceful = old.cancel_requested and new.turn > old.turn
        if unread and new.state == State.COMPLETED:
            self._counts["seen: start events ignored"] += 1
            self._require(new.inbox in self._untouched, f"{new.id} stranded a start event")
        elif unread and new.state == State.CANCELED and is_graceful:
            is_older = all(each.number < self._sent_at_cancel[new.inbox] for each in unread)
            self._require(is_older, f"{new.id} stranded an event that came after its cancel")
