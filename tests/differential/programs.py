"""What a seed stands for: a batch of items, the work for each, and how it comes to fail."""

import random
from dataclasses import dataclass, replace

SHAPES = {"chain": 2, "gather": 3, "taskgroup": 2, "map": 2, "loop": 9, "queue": 3, "semaphore": 2}
FUNCTIONS = ("check", "reserve", "ship", "mail", "charge")
# Arguments that are new in each run, and those that follow from how the other items fared.
FRESH = ("time", "isotime", "uuid", "early uuid", "random")
SHARED = ("counter", "previous")


@dataclass(frozen=True)
class Part:
    """One piece of the work for an item."""

    kind: str  # step, child, pair, fallback, approval, sleep, number or log
    function: str = ""
    word: str = ""  # a constant argument
    memo: str = ""  # a further argument: one of `source.MEMOS`
    joined: bool = False  # the arguments are formatted into one string
    anonymous: bool = False  # the call does not name its item
    gates: bool = False  # a rejection skips the rest of the item's work
    inner: bool = False  # it is done twice, in a loop
    condition: str = ""
    otherwise: str = ""  # the function to call when `condition` is false

    @property
    def name(self):
        """What labels call it. No two parts of a program have the same."""
        return "-".join(filter(None, [self.function, self.word]))


@dataclass(frozen=True)
class Program:
    seed: int
    shape: str
    items: str
    parts: tuple[Part, ...]
    collects: bool  # it goes on after an item fails, and raises at the end
    ending: str  # what it then raises: the first error, a group, one `from` the first, or a count
    helper: bool = False  # an item's work is a function of its own
    scoped: bool = False
    width: int = 1  # the limit of a map or a semaphore
    compensation: str = ""  # a refund or an alert, and where
    afterwards: str = ""  # a step between the last item and the raise: index, summary or alert
    edit: str = ""  # what the deploy before the first resume changes
    second_failure: str = ""
    has_source: bool = True
    cold: bool = False
    # These three are set as its story goes on.
    edited: bool = False
    fallback_in_doubt: bool = False  # a resume reruns the failure that a fallback step handled
    unstable: bool = False  # the call whose string was changed has `unstable_args`

    @property
    def depends_on_failure(self):
        return bool(self.afterwards) or any(
            part.memo in SHARED or "errors" in part.condition for part in self.parts
        )

    @property
    def plain(self):
        """Every call names its item, and takes no time and no id."""
        return not any(part.anonymous or part.memo in FRESH for part in self.parts)

    @property
    def hides_its_loop(self):
        """Without the source, a branch that only a later item takes could be after the loop."""
        return self.shape == "loop" and not self.has_source

    @property
    def complication(self):
        if self.compensation:
            return "compensation"
        if self.fallback_in_doubt:
            return "a fallback's cause is rerun"
        if self.depends_on_failure:
            return "depends on the failure"
        return self.edit and f"edit: {self.edit}"

    @property
    def kind(self):
        """Its row in the report."""
        if self.scoped:
            return f"scoped, {self.complication}" if self.complication else "scoped"
        if self.complication:
            return self.complication
        if self.hides_its_loop:
            return "loop, with no source to read"
        return f"{self.shape}, {'plain' if self.plain else 'with times, ids or anonymous calls'}"

    @property
    def may_ask(self):
        """False where a question is a fault in itself."""
        if self.complication:
            return True
        if self.scoped or self.shape == "chain":
            return False
        return not self.plain or self.hides_its_loop or self.shape in ("queue", "semaphore")


def generate(seed):
    rng = random.Random(seed)
    shape = _pick(rng, SHAPES)
    collects = shape in ("loop", "queue") or (
        shape in ("gather", "map", "semaphore") and rng.random() < 0.6
    )
    items = "abcde"[: _pick(rng, {2: 4, 3: 5, 4: 1, 5: 1})]
    troubles = {"": 11, "edit": 4, "compensation": 2 * (shape != "map"), "dependence": 3 * collects}
    trouble = {_pick(rng, troubles) for _ in range(_pick(rng, {1: 6, 2: 1}))}
    plain = rng.random() < 0.35
    if shape == "map":
        parts = [_mapped(rng, plain) for _ in range(1 if collects else rng.randint(1, 2))]
    else:
        count = _pick(rng, {1: 1, 2: 5, 3: 3 * (len(items) < 4)})
        parts = [_part(rng, items, plain) for _ in range(count)]
        if not _reached_by_all(parts):
            parts.insert(0, _step(rng))

    afterwards = compensation = edit = ""
    if "dependence" in trouble:
        afterwards = rng.choice(["index", "summary", "alert", *[""] * 4 * (shape != "map")])
        if not afterwards:
            parts.insert(rng.randint(1, len(parts)), _dependent(rng))
    if "edit" in trouble:
        edits = {"moved lines": 3, "changed string": 3, "corrected argument": 3}
        edit = _pick(rng, {**edits, "added call": 3, "own bug": 6 * (shape == "chain")})
        if edit == "changed string":
            parts = _with_memo(rng, parts, "text")
        elif edit == "corrected argument":
            parts = _with_memo(rng, parts, "address")
    if "compensation" in trouble or (edit == "own bug" and rng.random() < 0.5):
        outside = ["refund after the handler", "refund at the end"] * collects
        compensation = rng.choice(["refund in the handler", "alert in the handler", *outside])
        if "refund" in compensation:
            parts.insert(0, Part("step", "charge"))

    return Program(
        seed,
        shape,
        items,
        _told_apart(parts),
        collects,
        ending=_pick(rng, {"first": 4, "group": 3, "cause": 2, "count": 1}) if collects else "",
        helper=shape not in ("chain", "loop", "queue") or rng.random() < 0.5,
        scoped=shape != "map" and rng.random() < 0.25,
        width=rng.choice([1, 2, 2, 5] if shape == "map" else [1, 2, 2]),
        compensation=compensation,
        afterwards=afterwards,
        edit=edit,
        second_failure=_pick(rng, {"": 14, "at once": 3, "after the resume": 3}),
        has_source=rng.random() >= 0.1,
        cold=rng.random() < 0.1,
    )


def edited(program, failed):
    """The program as it is deployed after the call `failed` has."""
    parts = list(program.parts)
    if program.edit == "added call":
        rng = random.Random(program.seed)
        added = Part("step", rng.choice(FUNCTIONS), "added")
        # A call that is added where the run has already been needs `ctx.patched`. So this one is
        # for the failed item, or for those after it too, and follows the part that failed.
        if program.shape != "map":
            later_too = program.shape in ("chain", "loop") and rng.random() < 0.5
            added = replace(added, condition=f"item {'>=' if later_too else '=='} {failed.item!r}")
        last = max(at for at, p in enumerate(parts) if failed.function in (p.function, p.otherwise))
        parts.insert(last + 1, added)
    return replace(program, parts=tuple(parts), edited=True)


def _pick(rng, weights):
    return rng.choices(list(weights), list(weights.values()))[0]


def _step(rng, **more):
    return Part("step", rng.choice(FUNCTIONS), joined=rng.random() < 0.3, **more)


def _mapped(rng, plain):
    memo = "" if plain else rng.choice(["", "time", "uuid"])
    return replace(_step(rng, memo=memo), kind=_pick(rng, {"step": 6, "child": 1}), joined=True)


def _part(rng, items, plain):
    kinds = {"step": 12, "approval": 5, "sleep": 1, "child": 1, "pair": 1, "fallback": 1}
    kind = _pick(rng, kinds if plain else {**kinds, "number": 4, "log": 1})
    memo = rng.choice(["", "", "result"])
    if not plain and kind in ("step", "child") and rng.random() < 0.6:
        memo = rng.choice(FRESH)
    part = replace(_step(rng, memo=memo), kind=kind)
    if kind in ("number", "log"):
        part = Part(kind, kind, anonymous=True)
    elif kind in ("approval", "sleep"):
        function = "pay" if kind == "approval" else kind
        part = replace(part, function=function, anonymous=not plain and rng.random() < 0.8)
    match _pick(rng, {"": 7, "inner": 1.5, "branch": 1.5}):
        case "inner":
            return replace(part, inner=True)
        case "branch":
            some = "".join(sorted(rng.sample(items, rng.randint(1, len(items) - 1))))
            otherwise = rng.choice(["", rng.choice(FUNCTIONS)])
            return replace(part, condition=f"item in {some!r}", otherwise=otherwise)
    return replace(part, gates=kind == "approval" and rng.random() < 0.5)


def _dependent(rng):
    match _pick(rng, {"counter": 4, "previous": 2, "only a counter": 1, "condition": 3}):
        case "only a counter":
            return Part("log", "log", memo="counter", anonymous=True)
        case "condition":
            return _step(rng, word="late", condition=rng.choice(["errors", "not errors"]))
        case memo:
            return _step(rng, memo=memo)


def _reached_by_all(parts):
    """The positions of the steps that no branch or rejection skips."""
    gate = next((at for at, part in enumerate(parts) if part.gates), len(parts))
    steps = (at for at, part in enumerate(parts[:gate]) if part.kind in ("step", "child"))
    return [at for at in steps if not parts[at].condition]


def _with_memo(rng, parts, memo):
    """Give the memo to a step that every item reaches, which is added if there is none."""
    sure = [at for at in _reached_by_all(parts) if parts[at].memo not in SHARED]
    if not sure:
        return [_step(rng, memo=memo), *parts]
    chosen = rng.choice(sure)
    return [replace(part, memo=memo) if at == chosen else part for at, part in enumerate(parts)]


def _told_apart(parts):
    """A function that is called a second time gets a constant argument."""
    used, apart = set(), []
    for at, part in enumerate(parts):
        functions = {part.function, part.otherwise} - {""}
        again = bool(functions & used) and not part.word
        apart.append(replace(part, word=f"again{at}") if again else part)
        used |= functions
    return tuple(apart)
