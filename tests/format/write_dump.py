"""Writes `dump.json`, and in `ran.json` what had run by then: `python -m tests.format.write_dump`.

The dump stands for the state of users' deployments. Writing it again hides any change that would
break them, so that takes `--overwrite`. A new format gets a dump of its own, beside this one.
"""

import json
import random
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from perdure import Unavailable
from perdure.engine.background import sweeper
from perdure.local import state
from perdure.model.clock import instant
from perdure.testing import LocalRuntime
from tests.format.frozen_app import SOON, Tally, app, world

DUMP = Path(__file__).with_name("dump.json")
RAN = DUMP.with_name("ran.json")
# Too large for a row, even when it is compressed.
LARGE = random.Random(1).randbytes(26_000).hex()


def build(runtime):
    client = runtime.client

    def start(id, *call, **options):
        client.options(id=id, **options).start(*call)

    def hold(queue):
        next(each for each in runtime.triggers if each.queue.name == queue).enabled = False

    runtime.create_tables(Tally)
    hold("work-behind")
    start("asleep", "sleeper", timedelta(days=3).total_seconds())
    start("napping", "sleeper", SOON.total_seconds())
    start("completed", "sleeper", 0, on_complete="count")
    start("created", "sleeper", 0, create_only=True)
    start("scheduled", "sleeper", 0, run_after=timedelta(days=1))
    for id in ("waiting", "canceled", "woken"):
        start(id, "waiter")
    for id in ("failed", "rewinding"):
        start(id, "fragile", 1)
    start("retrying", "fragile", 2)
    start("varied", "varied", LARGE)
    start("fanning", "fan")
    start("parent", "parent")
    start("gated", "tenants")
    start("blocked", "drifting")
    start("polling", "poller")
    start("canceling", "tidy")
    start("orphaned", "fatal")
    start("queued", "note", "late", pool="behind")
    runtime.run_until_idle()
    client.cancel("canceled")
    client.resume("failed")
    client.send_event("varied", "early", "kept", key="once")
    world.bad_deploy = True
    client.send_event("blocked", "go", "unblocked")
    runtime.advance(timedelta(minutes=3))

    # From here on, what is sent to a queue that is held stays there.
    hold("completion")
    start("continued", "endless", 0)
    start("expiring", "instant", "", retention=1)
    runtime.advance(timedelta(minutes=1))
    hold("replay.fifo")
    client.resume("rewinding")
    client.cancel("canceling", graceful=True)
    client.send_event("woken", "go", "awake")
    start("finishing", "instant", "four", on_complete="count", context="ours")
    with mock.patch.object(sweeper, "_SLICE", 1):  # as if there were hundreds to sweep
        runtime.sweep()

    def die_after_upload(call, proceed):
        reply = proceed()
        return runtime.kill_worker() if call.operation == "PutObject" else reply

    runtime.account.interceptors.append(die_after_upload)
    with suppress(Unavailable):
        start("stillborn", "instant", LARGE[:20_000])


def main(arguments):
    if DUMP.exists() and arguments != ["--overwrite"]:
        sys.exit(f"{DUMP.name} is frozen. If no release has its format yet, pass --overwrite.")
    with LocalRuntime(app, cold=True, start=datetime(2026, 1, 1, tzinfo=UTC), seed=1) as runtime:
        world.runtime, world.trouble = runtime, True
        with relative_stacks():
            build(runtime)
        saved = state.capture(runtime.account, runtime.triggers, instant(runtime.now(), "now"))
    DUMP.write_text(a_row_a_line(saved.model_dump()) + "\n")
    RAN.write_text(json.dumps({"ran": world.ran, "first_keys": world.first_keys}, indent=1) + "\n")


def relative_stacks():
    """Stored stacks would otherwise name the folder of whoever wrote the dump."""
    original, root = traceback.StackSummary.format_frame_summary, f"{DUMP.parents[2]}/"

    def shortened(*args, **kwargs):
        return original(*args, **kwargs).replace(root, "")

    return mock.patch.object(traceback.StackSummary, "format_frame_summary", shortened)


def a_row_a_line(value):
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(json.dumps(row, sort_keys=True) for row in value) + "\n]"
    if isinstance(value, dict) and value:
        members = (f"{json.dumps(name)}: {a_row_a_line(part)}" for name, part in value.items())
        return "{\n" + ",\n".join(members) + "\n}"
    return json.dumps(value)


if __name__ == "__main__":
    main(sys.argv[1:])
