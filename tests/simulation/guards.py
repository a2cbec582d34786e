"""Shows that the simulator can fail: each rule's guard is cut out of a copy of the engine in turn.

A cut is an exact replacement, so it fails loudly once the text that it names has changed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PACKAGES = ("shared/perdure", "functions/perdure_functions")
_SEARCH = 2000


@dataclass(frozen=True)
class Guard:
    """`cuts` are (file, text, replacement). The search for a failing seed starts at `seed`."""

    number: int
    rule: str
    removal: str
    workload: str
    seed: int
    cuts: tuple[tuple[str, str, str], ...]


GUARDS = (
    Guard(
        1,
        "A turn commits only on the run, generation and turn that it read.",
        "The turn is ignored. Guarded twice, by the fence and by a read after a refusal: both go.",
        "events",
        0,
        (
            ("model/workflow_states.py", ', "turn": workflow.turn}', "}"),
            ("engine/turn/commit.py", " or current.turn != before.turn", ""),
        ),
    ),
    Guard(
        2,
        "Whatever wakes a workflow makes it due, and a turn that missed it leaves it due.",
        "A commit no longer compares the count of wakes.",
        "events",
        0,
        (("model/workflow_states.py", ', "wakes": before.wakes}', "}"),),
    ),
    Guard(
        3,
        "After its claim, a worker starts a step only if the workflow still runs that generation.",
        "The worker does not look. Guarded twice, by state and by generation: both go.",
        "chain",
        0,
        (
            (
                "model/step_states.py",
                "return is_current and workflow.state in ACTIVE",
                "return True",
            ),
        ),
    ),
    Guard(
        4,
        "The workflow row's counts are trusted: a journal that reads short is read again.",
        "Calls are not counted against the rows that came back.",
        "fan_out",
        0,
        (("engine/snapshot.py", "    ordinals = [", "    return\n    ordinals = ["),),
    ),
    Guard(
        5,
        "A parent's step takes an outcome only from the child, and the finish, that it awaits.",
        "Any finish of the child will do.",
        "nested",
        0,
        (("engine/turn/children.py", "if not is_awaited or (parent.run", "if (parent.run"),),
    ),
    Guard(
        6,
        "Events are numbered by the workflow row, and each goes to one open wait, in order.",
        "A sender does not check its number. Guarded twice, on the row and the event: both go.",
        "events",
        0,
        (
            ("model/workflow_states.py", ', "events_sent": workflow.events_sent}', "}"),
            ("engine/lifecycle/events.py", "append(Create(event))", "append(Put(event))"),
            ("engine/lifecycle/events.py", "import Check, Create,", "import Put, Check, Create,"),
        ),
    ),
    Guard(
        7,
        "What a finish still owes is fenced by its generation, so it cannot undo a resume.",
        "Children are canceled whatever became of the parent. Guarded twice, by a read and by "
        "the write's condition: both go.",
        "nested",
        0,
        (
            ("engine/lifecycle/cancel.py", ", Check(parent, generation_fence(parent)))", ")"),
            ("engine/lifecycle/cancel.py", "return current if is_same else None", "return current"),
        ),
    ),
    Guard(
        8,
        "Each batch of a rewind is fenced, so one that comes late cannot touch the new run.",
        "Batches are written with no fence.",
        "chain",
        0,
        (("engine/rewind/apply.py", "engine.db.write(fence, *batch)", "engine.db.write(*batch)"),),
    ),
    Guard(
        9,
        "A deletion marks the workflow first, for good, and removes its row last.",
        "The row is removed first.",
        "chain",
        0,
        (
            (
                "engine/lifecycle/delete.py",
                "    if not _purge_journal(engine, workflow, todo):",
                "    engine.db.attempt(Delete(workflow))\n"
                "    if not _purge_journal(engine, workflow, todo):",
            ),
        ),
    ),
    Guard(
        10,
        "No wake-up is swallowed: each send has its own deduplication id, and a lost commit is "
        "tried again.",
        "The id is made from the message.",
        "events",
        0,
        (
            (
                "store/queues.py",
                'f"{self._caller.entropy.getrandbits(96):024x}"',
                'entry["MessageBody"]',
            ),
        ),
    ),
)


def without(guard):
    """The changed files' text, by their paths within the package."""
    texts = {}
    for name, text, replacement in guard.cuts:
        source = texts.get(name) or (ROOT / _PACKAGES[0] / name).read_text()
        if source.count(text) != 1:
            raise LookupError(
                f"Rule {guard.number}: {name} has {text!r} {source.count(text)} times, not once. "
                f"Bring {Path(__file__).name} up to date."
            )
        texts[name] = source.replace(text, replacement)
    return texts


def _first_failure(path, workload, seeds):
    command = ["-m", "tests.simulation.soak", "--first-failure", "--workload", workload]
    done = subprocess.run(
        [sys.executable, *command, "--seeds", f"{seeds.start}:{seeds.stop}"],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": str(path)},
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    failures = [line for line in done.stdout.splitlines() if line.startswith("FAILED seed")]
    if done.returncode and not failures:
        raise RuntimeError("The simulator did not run.")
    return failures[0].removeprefix("FAILED ") if failures else None


def _try(guard):
    """A failure counts only if the same seed passes with the guard in place."""
    with tempfile.TemporaryDirectory() as folder:
        for package in _PACKAGES:
            shutil.copytree(ROOT / package, Path(folder, Path(package).name))
        for name, text in without(guard).items():
            Path(folder, "perdure", name).write_text(text)
        failure = _first_failure(folder, guard.workload, range(guard.seed, guard.seed + _SEARCH))
    if failure is None:
        return False, f"NOT CAUGHT in {_SEARCH:,} seeds."
    seed = int(failure.split()[1].rstrip(":"))
    intact = os.pathsep.join(str((ROOT / package).parent) for package in _PACKAGES)
    if _first_failure(intact, guard.workload, range(seed, seed + 1)) is not None:
        return False, f"NOT SHOWN: seed {seed} of {guard.workload} fails with the guard, too."
    return True, f"Caught by {guard.workload}, {failure}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", type=int, help="by default, all of them")
    wanted, missed = parser.parse_args().rules, 0
    for guard in GUARDS:
        if guard.number in wanted or not wanted:
            is_caught, verdict = _try(guard)
            missed += not is_caught
            print(f"{guard.number:2}. {guard.rule}\n    {guard.removal}\n    {verdict}", flush=True)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
