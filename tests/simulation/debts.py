"""Debts that must never be dropped, a finish to publish or an S3 object to delete, and a workload.

Each debt changes hands within a call or two, where chance seldom puts a user or a sweep. So the
workload holds those calls up, and has a user act meanwhile.
"""

from functools import partial

from perdure.model.clock import SECOND
from perdure.model.keys import FINISH_SCOPE
from perdure.model.records import DELETING, FINISHED, State, Workflow
from perdure.model.side_records import FinishOutbox, PendingUpload

EXPECTED = (
    "seen: finish published by its worker",
    "seen: finish left to the outbox",
    "seen: unpublished finish found by a wake",
    "seen: upload settled amid a deletion",
)
_MOST_ACTS = 3


def program(author, rng):
    names = [rng.choice(["act", "act", "pay", "bulky"]) for _ in range(rng.randint(1, 2))]
    return author.node("chain", *map(author.step, names))


class Ambush:
    """Sees each call before it is made."""

    def __init__(self, world, users):
        self._world = world
        self._users = users
        self._acts = 0

    def __call__(self, process, operation, request):
        rng, users = self._world.rng, self._users
        names = request.get("ExpressionAttributeNames", {}).values()
        is_update = operation == "UpdateItem"
        if is_update and "inline_only" in names:
            if rng.random() < 0.5 and self._act(users.reuse_id):
                self._await_deletion(process)
        elif process.function == "step" and (
            operation == "PutEvents" or (is_update and "unpublished" in names)
        ):
            if rng.random() < 0.6:
                self._act(rng.choice([users.restart, users.restart, users.reuse_id]))
            process.sleep(rng.choice([0, 0, 300, SECOND, 3 * SECOND]))
            if not self._world.weather.is_calm and rng.random() < 0.15:
                process.die()

    def _act(self, action):
        row = self._world.mirror.workflows.get("w0")
        if row is None or self._acts == _MOST_ACTS:
            return False
        self._acts += 1
        self._world.scheduler.spawn(partial(action, row))
        return True

    def _await_deletion(self, process):
        for _ in range(100):
            if any(row.state == DELETING for row in self._world.mirror.workflows.values()):
                self._world.scheduler.counts["seen: upload settled amid a deletion"] += 1
                return
            process.sleep(5)


def on_commit(world, process, changes):
    for old, new in changes:
        if isinstance(new or old, Workflow):
            _check_finish(world, process, old, new, changes)
            _check_listing(world, old, new)
            _check_retention(world, process, old, new)
        elif isinstance(old, PendingUpload) and new is None:
            _check_object(world, old)


def _check_finish(world, process, old, new, changes):
    require, counts = world.scheduler.require, world.scheduler.counts
    if new is not None and new.unpublished:
        require((new.due_at or 0) > 0, f"{new.id} is unpublished, and not due")
        require(new.state == State.COMPLETED, f"{new.id} is {new.state}, with a finish unpublished")
        return
    if old is None or not old.unpublished:
        return
    finish = (old.id, old.generation)
    rows = (row for _, row in changes if isinstance(row, FinishOutbox))
    if any((row.workflow_id, row.generation) == finish for row in rows):
        counts["seen: finish left to the outbox"] += 1
        counts["seen: unpublished finish found by a wake"] += process.function == "replay"
        return
    counts["seen: finish published by its worker"] += 1
    events = world.network.published
    is_out = any((event["workflow_id"], event["generation"]) == finish for event in events)
    require(is_out, f"nothing owes the finish of {old.id} any more, and it is not published")


def _check_retention(world, process, old, new):
    """A finished workflow that was due for its finish must not be taken to have expired."""
    is_marked = old and new and old.state in FINISHED and new.state == DELETING
    if is_marked and process.function == "replay" and old.parent_id is None:
        world.scheduler.require(old.retention is not None, f"{old.id} expired with no retention")


def _check_listing(world, old, new):
    """A purge reads once whether to list, so a mark that comes after that would be missed."""
    if old and new and old.state == DELETING:
        is_same = old.inline_only == new.inline_only
        world.scheduler.require(is_same, f"{old.id} was left an object after its deletion began")


def _check_object(world, upload):
    if upload.slot not in world.network.objects or upload.owner.startswith(FINISH_SCOPE):
        return
    owner = world.mirror.workflows.get(upload.workflow_id)
    is_unlisted = (
        owner is not None and upload.owner in (owner.run, owner.inbox) and owner.inline_only
    )
    world.scheduler.require(not is_unlisted, f"no deletion would look for {upload.slot}")
