"""Writes the dump of format 2, and what goes with it: `python -m tests.format.write_dump_2`.

Until format 2 is released, `--overwrite` writes them again, with today's code. After that, they
stand for the state of users' deployments, as `dump.json` does for format 1.
"""

import json
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from unittest import mock

from perdure import Unavailable
from perdure.local import state
from perdure.model.clock import instant
from perdure.store.models import SHAPES
from perdure.testing import LocalRuntime
from tests.format import write_dump
from tests.format.frozen_app_2 import ATTACHMENT, HOUR, OPENING, app, world

DUMP = write_dump.DUMP.with_name("dump_2.json")
# The steps that had run, two exported journals, and each record's attributes with their defaults.
NOTES = DUMP.with_name("notes_2.json")
TRACEPARENT = f"00-{'1' * 32}-{'2' * 16}-01"


def build(runtime):
    client = runtime.client

    def start(id, *call, **options):
        client.options(id=id, **options).start(*call)

    def say(id, user, message):
        client.options(id=id).send_or_start("session", "message", message, args=[user], key=message)

    def hold(queue):
        next(each for each in runtime.triggers if each.queue.name == queue).enabled = False

    def die_at(operation, has_happened):
        def intercept(call, proceed):
            if call.operation != operation:
                return proceed()
            runtime.account.interceptors.remove(intercept)
            if has_happened:
                proceed()
            return runtime.kill_worker()

        runtime.account.interceptors.append(intercept)

    hold("work-behind")
    client.pause_schedule("paused")
    runtime.sweep()
    start("chatting", "chat", OPENING)
    start("queued", "chat", OPENING, "behind")
    start("throttled", "translate", "one")
    start("costly", "costly")
    for id in ("failed", "resumed", "rewinding"):
        start(id, "billing")
    hooks = {"on_complete": "announce", "on_complete_states": ["completed"]}
    with mock.patch.object(app, "tracer", mock.Mock(start_trace=lambda *_: TRACEPARENT)):
        start("order", "order", tags={"customer": "acme"}, **hooks)
    start("limited", "patient", timeout=HOUR, **hooks)
    start("timed out", "patient", timeout=60)
    say("succeeded", "ann", "first")
    say("stalled", "bob", "first")
    runtime.run_until_idle()
    start("paused", "translate", "two")
    client.cancel("chatting")
    fork = client.fork("chatting", 12, key="once").id
    client.resume("chatting")
    client.send_event("failed", "go", even_if_failed=True)
    client.create_event("chatting", "unused")
    say("succeeded", "ann", "slow")
    say("succeeded", "cy", "last")
    say("stalled", "cy", "second")
    runtime.advance(timedelta(minutes=3))
    world.trouble = False
    client.resume("resumed", rerun=[1])
    runtime.run_until_idle()
    world.trouble = True
    journals = {id: client.export(id) for id in ("chatting", "resumed")}

    # From here on, what is sent to a queue that is held stays there.
    start("dictating", "dictate")
    start("cut off", "dictate", on_complete="announce")
    start("answered", "listener")
    runtime.run_until_idle()
    hold("completion")
    start("continued", "endless", 0)
    runtime.advance(2)
    hold("replay.fifo")
    die_at("PutEvents", has_happened=False)
    start("unpublished", "note", "quietly")
    runtime.run_until_idle()
    client.resume("rewinding")
    client.cancel("cut off")  # its on_complete waits for the attempt that seems to be running
    client.send_event("answered", "go", "this wait", wait=client.waits("answered")[0].id)
    start("canceled", "listener")
    client.cancel("canceled")
    die_at("PutObject", has_happened=True)
    with suppress(Unavailable):
        start("stillborn", "note", ATTACHMENT)
    return {"fork": fork, "journals": journals}


def attributes():
    """Of each record, as `name` or `name=default`. It is known by its table and those it needs."""
    return [
        [shape.table.name]
        + [f"{n}={shape.defaults[n]!r}" if n in shape.defaults else n for n in record._fields]
        for record, shape in SHAPES.items()
    ]


def _absent_records(saved):
    stored = {name for record in SHAPES for name in record._fields}
    for record, shape in SHAPES.items():
        needed = set(record._fields) - shape.defaults.keys()
        rows = saved.rows[shape.table.name]
        if not any(needed <= row.keys() & stored <= set(record._fields) for row in rows):
            yield record.__name__


def main(arguments):
    if DUMP.exists() and arguments != ["--overwrite"]:
        sys.exit(f"{DUMP.name} is frozen. If no release has its format yet, pass --overwrite.")
    with LocalRuntime(app, cold=True, start=datetime(2027, 1, 1, tzinfo=UTC), seed=1) as runtime:
        world.runtime, world.trouble = runtime, True
        with write_dump.relative_stacks():
            notes = build(runtime)
        saved = state.capture(runtime.account, runtime.triggers, instant(runtime.now(), "now"))
    if absent := list(_absent_records(saved)):
        sys.exit(f"The dump would have no row of {', '.join(absent)}. Have `build` leave one.")
    DUMP.write_text(write_dump.a_row_a_line(saved.model_dump()) + "\n")
    notes |= {"ran": world.ran, "attributes": attributes()}
    NOTES.write_text(json.dumps(notes, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
