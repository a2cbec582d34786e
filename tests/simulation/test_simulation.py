"""A quick share of what `make soak` and `make guards` do."""

import os
import subprocess
import sys

import pytest

from tests.simulation import crashes, guards
from tests.simulation.checking import passes
from tests.simulation.stories import run_seed


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_no_seed_breaks_a_guarantee(account, first):
    for seed in range(first, first + 50):
        passes(run_seed, account, seed)


@pytest.mark.parametrize("story", crashes.STORIES)
def test_a_death_at_any_call_loses_nothing(account, story):
    # An odd stride takes deaths before and after a call in turn. `make soak` tries them all.
    for point in crashes.crash_points(account, story)[::5]:
        passes(crashes.run_crash, account, *point)


def test_a_seed_gives_one_trace_whatever_the_hash_seed_and_whatever_ran_before(account):
    seed = 43
    run_seed(account, seed + 1)
    trace = run_seed(account, seed, "generated", tracing=True).trace
    assert sum("!!" in line for line in trace) > 10
    command = ["-m", "tests.simulation.soak", "--trace", str(seed), "--workload", "generated"]
    for hash_seed in ("1", "2"):
        printed = subprocess.check_output(
            [sys.executable, *command],
            cwd=guards.ROOT,
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            text=True,
        )
        assert printed.splitlines() == trace


@pytest.mark.parametrize("guard", guards.GUARDS, ids=lambda guard: f"rule {guard.name}")
def test_each_guard_can_still_be_cut_out(guard):
    for name, text in guards.without(guard).items():
        compile(text, name, "exec")
