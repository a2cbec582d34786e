"""Workloads, as programs in JSON, and the results that a run with no faults could give for each."""

import itertools

from tests.simulation import deadlines, debts, limits, rivals, slots, succession, tags

DAY = 86_400
EVENT_NAMES = ("red", "blue")

_STEPS = ("act", "act", "pay", "pay", "once", "read", "flaky", "fragile", "report", "launch")
_LIMITS = (
    {"pool": "single"},
    {"pool": "tenants", "limit_key": "a"},
    {"pool": "tenants", "limit_key": "b"},
    {"pool": "metered"},
)


class Author:
    """Writes programs. Every node has its own label, which its steps take and return."""

    def __init__(self, rng):
        self._rng = rng
        self._labels = itertools.count()

    def node(self, do, *parts, **fields):
        label = f"n{next(self._labels)}"
        return {"do": do, "at": label, **fields, **({"of": list(parts)} if parts else {})}

    def step(self, name=None, **options):
        rng = self._rng
        if name is None:
            name = "bulky" if rng.random() < 0.03 else rng.choice(_STEPS)
            unusual = [
                {"inline": True},
                {"run_after": rng.choice([1, 5, DAY])},
                rng.choice(_LIMITS),
            ]
            options = options or (rng.choice(unusual) if rng.random() < 0.2 else {})
        return self.node("step", name=name, **({"options": options} if options else {}))

    def sleep(self):
        return self.node("sleep", seconds=self._rng.choice([0.05, 0.3, 2, 40, DAY]))

    def wait(self, do="wait"):
        timeout = self._rng.choice([None, None, 0.1, 0.4, 2, 30, DAY])
        return self.node(do, name=self._rng.choice(EVENT_NAMES), timeout=timeout)

    def leaf(self):
        makers = [self.step] * 8 + [self.sleep, self.wait, self.wait, self._rarer_leaf]
        return self._rng.choice(makers)()

    def _rarer_leaf(self):
        do = self._rng.choice(["recall", "signal", "ticket", "patch", "poll"])
        return self.wait(do) if do == "signal" else self.node(do, count=2)

    def _several(self, make, most):
        return [make() for _ in range(self._rng.randint(2, most))]

    # The workloads.

    def chain(self):
        return self.node("chain", *self._several(self.step, 4))

    def debts(self):
        return debts.program(self, self._rng)

    def tagged(self):
        return tags.program(self, self._rng)

    def succession(self):
        return succession.program(self, self._rng)

    def deadlines(self):
        return deadlines.program(self, self._rng)

    def long_chain(self):
        """Past a page of the order log."""
        steps = [self.step("act") for _ in range(27)]
        steps[self._rng.randrange(27)] = self.step("fragile")
        return self.node("chain", *steps)

    def fan_out(self):
        branches = self.node("gather", *self._several(self.step, 3))
        return self.node("chain", branches, self.node("recall"))

    def wide_fan_out(self):
        """Past the 100 rows of one transaction."""
        count = self._rng.randint(101, 110)
        wide = self.node("map", name="read", count=count, limit=count)
        return self.node("gather", self.step(self._rng.choice(["act", "fragile"])), wide)

    def race(self):
        runners = self._rng.sample([self.step, self.sleep, self.wait, self.wait], 2)
        race = self.node("race", *(make() for make in runners))
        return self.node("chain", race, self._rng.choice([self.wait(), self.node("recall")]))

    def events(self):
        waits = self.node(self._rng.choice(["chain", "gather"]), self.wait(), self.wait())
        return self.node("gather", waits, self.chain()) if self._rng.random() < 0.5 else waits

    def rivals(self):
        return rivals.program(self, self._rng)

    def saga(self):
        body = self.node("chain", self.step("pay"), self.step(self._rng.choice(["fragile", "act"])))
        return self.node("saga", body, self.step("pay"), reraise=self._rng.random() < 0.5)

    def collecting(self):
        """Goes on past a failure, so that a resume has later steps to keep."""
        later = [self.step, self.step, self.wait, self.sleep, self.nested]
        parts = [self.step("fragile"), *(make() for make in self._rng.sample(later, 2))]
        return self.node("collect", *parts)

    def doubtful(self):
        """A step follows a failure, and is no round of a loop or has arguments that will shift."""
        if self._rng.random() < 0.5:
            return self.node("aftermath", self.step("fragile"), self.step())
        return self.node("collect", self.step("fragile"), self.node("recall"), self.step())

    def conversation(self):
        """Arguments refer to earlier steps, among them those of a handler that a resume drops."""
        rng = self._rng
        first, undo, last = (
            self.node("talk", turns=rng.randint(1, 3), attach_at=rng.randint(1, 4))
            for _ in range(3)
        )
        if rng.random() < 0.3:
            return self.node("chain", first, self.step("fragile"), last)
        saga = self.node("saga", self.step("fragile"), undo, reraise=True)
        return self.node("collect", first, saga, last)

    def nested(self):
        inner = self.node("child", self._rng.choice([self.leaf(), self.step("fragile")]))
        shape = self._rng.choice(["alone", "alone", "child", "gather", "race", "withdrawn"])
        if shape == "alone":
            return inner
        if shape == "withdrawn":  # in the very turn in which the parent fails
            slow = (self.node("child", self.wait()) for _ in range(2))
            return self.node("race", self.step("fragile"), *slow)
        return self.node(shape, inner, *([] if shape == "child" else [self.leaf()]))

    def limited(self):
        options = self._rng.choice(_LIMITS)
        others = self.step("act", **self._rng.choice([options, *_LIMITS]))
        many = self.node("map", name="act", count=3, limit=3, options=options)
        return self.node("gather", many, others)

    def slots(self):
        return slots.program(self, self._rng)

    def leases(self):
        return limits.program(self, self._rng)

    def patched(self):
        return self.node("chain", self.leaf(), self.node("patch"), self.leaf())

    def polling(self):
        return self.node("gather", self.node("poll", count=3), self.leaf())

    def endless(self):
        """Run for several rounds, with `continue_as_new` between them."""
        return self._rng.choice([self.wait, self.wait, self.leaf, self.nested, self._leaving])()

    def _leaving(self):
        """A child that loses a race, and has yet to clean up when the round ends."""
        saga = self.node("saga", self.wait(), self.step("pay"), reraise=True)
        return self.node("race", self.node("child", saga), self.step("act"))

    def generated(self, size=4):
        rng = self._rng
        if size <= 1:
            return self.leaf()
        do = rng.choice(["chain", "chain", "gather", "gather", "race", "saga", "child"])
        if do == "child":
            return self.node(do, self.generated(size - 2))
        if do == "saga":
            return self.node(do, self.generated(size - 1), self.step(), reraise=rng.random() < 0.3)
        left = rng.randint(1, size - 1)
        return self.node(do, self.generated(left), self.generated(size - left))


WORKLOADS = {
    "chain": 9,
    "debts": 3,
    "long_chain": 1,
    "fan_out": 10,
    "wide_fan_out": 1.5,
    "race": 10,
    "events": 10,
    "saga": 8,
    "collecting": 6,
    "doubtful": 5,
    "conversation": 4,
    "nested": 11,
    "tagged": 3,
    "limited": 6,
    "slots": 2,
    "leases": 4,
    "patched": 6,
    "polling": 3,
    "schedules": 2,
    "endless": 6,
    "generated": 8,
    "succession": 3,
    "deadlines": 3,
    "rivals": 2,
}


def allows(node, value):
    """Whether the node could give this value with no faults."""
    parts = node.get("of", ())
    match node["do"]:
        case "step" | "recall" | "patch" | "talk" | "detach":
            return value == node["at"]
        case "chain" | "gather" | "collect" | "aftermath" | "children":
            return len(value) == len(parts) and all(map(allows, parts, value))
        case "race" | "saga":
            return allows(parts[value[0]], value[1])
        case "child":
            return allows(parts[0], value)
        case "map":
            return value == [f"{node['at']}/{index}" for index in range(node["count"])]
        case "wait" | "signal":
            return node["timeout"] is not None if value is None else value.startswith(node["name"])
        case "ticket":
            return value.startswith("ticket")
        case "poll":
            return value is True
        case "sleep":
            return value is None
    raise ValueError(node["do"])
