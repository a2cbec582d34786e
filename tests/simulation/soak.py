"""Runs a range of seeds, every crash point and the large runs, or prints one seed's trace."""

import argparse
import gc
import multiprocessing
import sys
import time
from collections import Counter
from functools import partial

from tests.simulation import (
    bad_days,
    crashes,
    deadlines,
    debts,
    limits,
    rivals,
    schedules,
    slots,
    succession,
)
from tests.simulation.backend import provisioned
from tests.simulation.faults import Fault
from tests.simulation.programs import WORKLOADS
from tests.simulation.stories import run_seed

OPERATIONS = (
    *("start", "begin", "send_event", "create_event", "cancel", "resume", "restart", "fork"),
    *("cleanup", "resume_all", "cancel_all", "cleanup_all", "configure", "deploy"),
    *("status", "list_workflows", "list_steps", "history", "export"),
)
# A range of this many seeds fails unless each of these happened in it.
ENOUGH_SEEDS = 1000
EXPECTED = (
    *(f"fault: {fault}" for fault in Fault),
    *(f"workload: {workload}" for workload in WORKLOADS),
    *(f"done: {operation}" for operation in OPERATIONS),
    *(f"finish: {state}" for state in ("completed", "failed", "canceled")),
    *(f"log: workflow {event}" for event in ("blocked", "continued", "rewound")),
    *("log: step recovered", "log: stale result dropped", "log: step retry"),
    *("seen: chained step", "seen: payload in S3", "seen: blocked on a question"),
    *debts.EXPECTED,
    *limits.EXPECTED,
    *slots.EXPECTED,
    *succession.EXPECTED,
    *deadlines.EXPECTED,
    *rivals.EXPECTED,
    *schedules.EXPECTED,
    *(f"answer: {answer}" for answer in ("keep", "rerun", "force")),
)

_account = None  # forked workers inherit it, each with its own copy of the tables


def _seed(workload, seed):
    return f"seed {seed}", run_seed(_account, seed, workload)


def _crash(point):
    return "{}, {} {}".format(*point), crashes.run_crash(_account, *point)


def _reports(run, cases, jobs, chunk=20):
    if jobs == 1:
        yield from map(run, cases)
        return
    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        yield from pool.imap(run, cases, chunksize=chunk)


def _soak(seeds, options):
    began, counts, calls, failures = time.monotonic(), Counter(), 0, 0
    reports = _reports(partial(_seed, options.workload), seeds, options.jobs)
    for done, (name, report) in enumerate(reports, 1):
        counts += report.counts
        calls += report.calls
        if report.violation is not None:
            failures += 1
            print(f"FAILED {name}: {report.violation.splitlines()[0]:.200}", flush=True)
            if options.first_failure:
                return failures
        if done % 1000 == 0:
            print(f"{done:,} seeds, {time.monotonic() - began:.0f} s", flush=True)
    for name in sorted({*counts, *EXPECTED}):
        print(f"{counts[name]:10,}  {name}")
    print(
        f"Seeds {seeds.start}:{seeds.stop}: {len(seeds) - failures:,} passed, {failures:,} failed, "
        f"{calls:,} calls, {time.monotonic() - began:.0f} s."
    )
    if len(seeds) >= ENOUGH_SEEDS and options.workload is None:
        for name in (name for name in EXPECTED if not counts[name]):
            failures += 1
            print(f"FAILED: this never happened: {name}")
    return failures


def _crash_everywhere(jobs):
    failures = 0
    for story in crashes.STORIES:
        points, longest = crashes.crash_points(_account, story), 0
        for name, report in _reports(_crash, points, jobs):
            longest = max(longest, report.lasted)
            if report.violation is not None:
                failures += 1
                print(f"FAILED {name}: {report.violation.splitlines()[0]:.200}", flush=True)
        usual = crashes.run_crash(_account, story).lasted
        print(
            f"{story}: {len(points)} deaths. It takes {usual / 1000:.0f} s without one, "
            f"and at most {longest / 1000:.0f} s with one."
        )
    return failures


def _day(day):
    return day, bad_days.run_day(_account, day)


def _bad_days(jobs):
    failures = 0
    for day, report in _reports(_day, bad_days.LARGE, jobs, chunk=1):
        if report.violation is not None:
            failures += 1
            print(f"FAILED {day}: {report.violation.splitlines()[0]:.200}", flush=True)
        else:
            print(f"{day}: done in {report.lasted / 1000:.0f} simulated seconds.", flush=True)
    return failures


def _range(text):
    first, end = text.split(":")
    return range(int(first), int(end))


def main():
    global _account
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=_range, metavar="FIRST:END", help="END is not included")
    parser.add_argument("--trace", type=int, metavar="SEED", help="print all that this seed does")
    parser.add_argument("--crashes", action="store_true", help="try every crash point")
    parser.add_argument("--large", action="store_true", help="try large runs on a bad day")
    parser.add_argument("--workload", choices=WORKLOADS, help="in place of each seed's own")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--first-failure", action="store_true", help="stop at the first")
    options = parser.parse_args()
    with provisioned() as _account:
        if options.trace is not None:
            report = run_seed(_account, options.trace, options.workload, tracing=True)
            print("\n".join(report.trace))
            return report.violation is not None
        gc.freeze()  # or each full collection would walk all of botocore and moto
        gc.set_threshold(50_000)
        failures = _soak(options.seeds, options) if options.seeds else 0
        failures += _bad_days(options.jobs) if options.large else 0
        return bool(failures + (_crash_everywhere(options.jobs) if options.crashes else 0))


if __name__ == "__main__":
    sys.exit(main())
