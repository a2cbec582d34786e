"""Resumes generated programs and compares each with plain asyncio, or tells one seed's story."""

import argparse
import gc
import multiprocessing
import sys
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime

from perdure import App
from perdure.testing import LocalRuntime
from tests.differential import source
from tests.differential.programs import generate
from tests.differential.story import Story, can_run

# A runtime takes a while to start, and slows down as its tables fill.
SEEDS_PER_RUNTIME = 50
START = datetime(2030, 1, 1, tzinfo=UTC)


def run_seeds(seeds):
    programs, reports = [program for program in map(generate, seeds) if can_run(program)], []
    for cold in (False, True):
        waiting = [program for program in programs if program.cold == cold]
        while waiting:
            with LocalRuntime(App(), cold=cold, start=START, seed=0) as runtime:
                while waiting:
                    reports.append(Story(runtime, waiting.pop(0)).run())
                    if reports[-1].violation:
                        break  # what it has left behind must not disturb the next program
    return sorted(reports, key=lambda report: report.program.seed)


def tell(report):
    """The program as it was last deployed, and all that happened to it."""
    lines = enumerate(source.write(report.program).splitlines(), 1)
    return "\n".join([*(f"{number:3}  {line}" for number, line in lines), "", *report.story])


def _reports(seeds, jobs):
    batches = [seeds[at : at + SEEDS_PER_RUNTIME] for at in range(0, len(seeds), SEEDS_PER_RUNTIME)]
    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        for reports in pool.imap(run_seeds, batches):
            yield from reports


def _run(seeds, jobs):
    began, kinds, rules = time.monotonic(), defaultdict(Counter), Counter()
    for report in _reports(seeds, jobs):
        program = report.program
        for kind in (program.kind + " *" * (not program.may_ask), "all"):
            kinds[kind].update(run=1, ask=bool(report.questions), wrong=bool(report.rule))
        if report.rule:
            rules[report.rule] += 1
            first_line = report.violation.splitlines()[0]
            print(f"FAILED seed {program.seed} ({program.kind}): {first_line:.200}", flush=True)
    print(f"\n{'Kind of program':48}{'Run':>6}{'Ask':>6}{'Share':>7}{'Wrong':>7}")
    for kind in sorted(kinds, key=lambda kind: (kind == "all", kind)):
        run, ask, wrong = (kinds[kind][column] for column in ("run", "ask", "wrong"))
        print(f"{kind:48}{run:6,}{ask:6,}{ask / run:7.0%}{wrong:7,}")
    print("* A question counts as wrong.\n")
    for rule, count in rules.most_common():
        print(f"{count:6,}  {rule}")
    skipped = len(seeds) - kinds["all"]["run"]
    print(
        f"Seeds {seeds.start}:{seeds.stop}: {rules.total():,} wrong, {skipped:,} skipped, "
        f"{time.monotonic() - began:.0f} s."
    )
    return bool(rules)


def _range(text):
    first, end = text.split(":")
    return range(int(first), int(end))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=_range, default="0:1000", metavar="FIRST:END")
    parser.add_argument("--trace", type=int, nargs="+", metavar="SEED", help="print its story")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    if options.trace:
        reports = run_seeds(options.trace)
        for report in reports:
            print(f"Seed {report.program.seed}: {report.program.kind}\n{tell(report)}\n")
        return any(report.rule for report in reports)
    gc.freeze()  # or each full collection would walk all of botocore and moto
    gc.set_threshold(50_000)
    return _run(options.seeds, options.jobs)


if __name__ == "__main__":
    sys.exit(main())
