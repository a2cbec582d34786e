"""People who answer one wait at once, or ask for one fork again. Only one of each may count."""

import itertools
from collections import Counter
from functools import partial

from perdure.model.clock import SECOND
from perdure.model.records import FINISHED, Workflow
from perdure.model.side_records import BufferedEvent
from perdure.values.tagged import loads

EXPECTED = ("seen: answer stored", "seen: answer refused", "seen: fork with a key")
_ID = "w0"


def program(author, rng):
    """The same question several times over, so that a late answer has a wait to go astray to."""
    timeouts = [rng.choice([None, None, 0.4, 2]) for _ in range(rng.randint(2, 3))]
    return author.node("chain", *(author.node("wait", name="red", timeout=t) for t in timeouts))


class Rivals:
    def __init__(self, world):
        self._world = world
        self._require = world.scheduler.require
        self._counts = world.scheduler.counts
        self._serials = itertools.count()
        self._wait_of = {}  # by the answer's value
        self._answers = Counter()
        self._forks = Counter()
        self._is_staged = False

    def stage(self, users):
        self._is_staged = True
        self._world.network.ambush = self._ambush
        return [partial(self._act, users)] * 2

    def _act(self, users):
        for _ in range(3):
            users.linger()
            row = self._world.mirror.workflows.get(_ID)
            if row is not None and row.state in FINISHED:
                users.fork_with_key(row, "once")
            for wait in users.insist_on("waits", id=_ID) or ():
                self._wait_of[value := f"red answer-{next(self._serials)}"] = wait["id"]
                event = {"id": _ID, "name": "red", "value": value, "key": value}
                users.insist_on("send_event", **event, wait=wait["id"])
                is_stored = self._world.monitor.buffered_events[value]
                self._counts["seen: answer refused"] += not is_stored

    def _ambush(self, process, operation, request):
        """Hold up an answer or a fork at any call, while its rival goes ahead."""
        if process.request.get("op") in ("send_event", "fork"):
            process.sleep(self._world.rng.choice([0, 0, 0, 100, SECOND]))

    def on_commit(self, changes):
        mirror = self._world.mirror
        for old, new in changes if self._is_staged else ():
            if isinstance(new, BufferedEvent) and old is None:
                if wait := self._wait_of.get(mirror.value(new.value)):
                    self._answered(wait)
            elif isinstance(new, Workflow) and new.visible and old is not None and not old.visible:
                _, (source, inbox), *_ = loads(mirror.run_input(new).lineage)
                self._forks[inbox] += 1
                self._counts["seen: fork with a key"] += 1
                self._require(self._forks[inbox] == 1, f"one key forked {source} twice")

    def _answered(self, wait):
        run, generation, number = wait.split(".")
        workflow = self._world.mirror.owner(run)
        step = self._world.mirror.journals[run].get(int(number))
        is_open = step is not None and not step.finished and workflow.generation == int(generation)
        self._answers[wait] += 1
        self._counts["seen: answer stored"] += 1
        self._require(is_open, f"an answer was stored for step {number}, whose wait was over")
        self._require(self._answers[wait] == 1, f"step {number} was answered twice")
