"""Shows that the simulator can fail: each rule's guard is cut out of a copy of the engine in turn.

A cut is an exact replacement, so it fails loudly once the text that it names has changed.
"""

import argparse
import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.simulation import rules

ROOT = Path(__file__).parents[2]
_PACKAGES = ("shared/perdure", "functions/perdure_functions")
_SEARCH = 2000


GUARDS = tuple(
    guard
    for module in pkgutil.iter_modules(rules.__path__)
    for guard in importlib.import_module(f"{rules.__name__}.{module.name}").GUARDS
)


def without(guard):
    """The changed files' text, by their paths within the package."""
    texts = {}
    for name, text, replacement in guard.cuts:
        source = texts.get(name) or (ROOT / _PACKAGES[0] / name).read_text()
        if source.count(text) != 1:
            raise LookupError(
                f"Rule {guard.name}: {name} has {text!r} {source.count(text)} times, not once. "
                f"Bring tests/simulation/rules up to date."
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
    parser.add_argument("rules", nargs="*", help="by default, all of them")
    wanted, missed = parser.parse_args().rules, 0
    if unknown := set(wanted) - {guard.name for guard in GUARDS}:
        parser.error(f"There is no rule {', '.join(sorted(unknown))}.")
    for guard in GUARDS:
        if guard.name in wanted or not wanted:
            is_caught, verdict = _try(guard)
            missed += not is_caught
            print(f"{guard.name}. {guard.rule}\n    {guard.removal}\n    {verdict}", flush=True)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
