"""A cold replay of 10,000 results that are all in S3: its wall time, and its peak memory.

Run as `python -m benchmarks.large_replay`. The engine and botocore are real. Each GET is answered
after 25 ms, in this process, and nothing is sent.
"""

from __future__ import annotations

import io
import json
import random
import re
import sys
import time
from pathlib import Path
from typing import Any

from botocore.awsrequest import AWSResponse, HTTPHeaders

from perdure import App, Context
from perdure.engine.lifecycle import create
from perdure.engine.snapshot import Snapshot
from perdure.engine.turn.run_state import RunState
from perdure.model import topology
from perdure.model.records import Step, StepKind, StepState
from perdure.replay.endings import Completed
from perdure.store.aws import Aws
from perdure.values import packing
from perdure_functions.container import Container

STEPS = 10_000
RESULT_BYTES = 100_000
GET_SECONDS = 0.025

app = App()
_stored = packing.compress(json.dumps(random.Random(0).randbytes(RESULT_BYTES // 2).hex()).encode())


@app.action
def fetch() -> str:
    raise AssertionError("A replay runs no step.")


@app.workflow
async def crawl(ctx: Context) -> int:
    return sum([len(await ctx.run(fetch)) for _ in range(STEPS)])


def _answer(request: Any, **_: object) -> AWSResponse:
    time.sleep(GET_SECONDS)
    headers = HTTPHeaders.from_dict({"Content-Length": str(len(_stored))})
    return AWSResponse(request.url, 200, headers, io.BytesIO(_stored))


def main() -> bool:
    aws = Aws(on_client=lambda client: client.meta.events.register("before-send", _answer))
    deployment = topology.Deployment("bench", "", "0", "", "", "", "", "bucket", "", "")
    engine = Container(app, deployment, aws).engine
    new, now = create.new_workflow(engine, "crawl", b"{}"), engine.clock.now()
    workflow = new.workflow._replace(began_at=now, steps=STEPS, issued=STEPS, logged=STEPS)
    step = Step(workflow.run, 0, "", StepKind.ACTION, "fetch", StepState.COMPLETED, b"j{}", now)
    steps = {
        n: step._replace(number=n, ordinal=n, position=n, result=b"spayloads/%d" % n)
        for n in range(STEPS)
    }
    began, cpu = time.monotonic(), time.process_time()
    run = RunState(engine, Snapshot(workflow, new.run_input, steps, [(n, now) for n in steps]))
    seconds, cpu = time.monotonic() - began, time.process_time() - cpu
    if (ending := run.execution.ending) != Completed(b"%d" % (STEPS * RESULT_BYTES)):
        raise AssertionError(f"The replay went wrong: {ending}")
    [peak] = re.findall(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
    print(
        f"{STEPS:,} results of {RESULT_BYTES // 1000} KB: {seconds:.0f} s, of which {cpu:.0f} s of "
        f"CPU. The process peaked at {int(peak) // 1000} MB."
    )
    return seconds < topology.TIMEOUTS["replay"]


if __name__ == "__main__":
    sys.exit(not main())
