"""Replays one journal cold, in a process that holds only what the replay function would.

Run as `python -m benchmarks.replayer FOLDER`, on a folder that `Run.save` has filled.
"""

from __future__ import annotations

import itertools
import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from botocore.awsrequest import AWSResponse, HTTPHeaders

from benchmarks.workloads import app
from perdure.engine import snapshot
from perdure.engine.turn.run_state import RunState
from perdure.model.records import Workflow
from perdure.model.topology import Deployment
from perdure.replay.endings import Completed
from perdure.store.aws import Aws
from perdure.store.models import Item, journal_row
from perdure_functions.container import Container


class Replayer:
    """Its client is answered with the folder's bodies, in order and over again. Nothing is sent."""

    def __init__(self, folder: Path) -> None:
        self._files = itertools.cycle(sorted(folder.glob("*.json")))
        aws = Aws(on_client=lambda client: client.meta.events.register("before-send", self._answer))
        deployment = Deployment("bench", "", "0", "table", "table", "table", "table", "", "", "")
        self._engine = Container(app, deployment, aws).engine

    def from_wire(self) -> RunState:
        return RunState(self._engine, snapshot.read(self._engine.db, self._workflow()))

    def read_items(self) -> tuple[Workflow, list[Item]]:
        return self._workflow(), list(self._engine.db.pages({"TableName": "table"}))

    def from_items(self, workflow: Workflow, items: list[Item]) -> RunState:
        return RunState(self._engine, snapshot.assemble(workflow, map(journal_row, items)))

    def _workflow(self) -> Workflow:
        return self._engine.workflow("any")

    def _answer(self, request: Any, **_: object) -> AWSResponse:
        body = next(self._files).read_bytes()
        return AWSResponse(request.url, 200, HTTPHeaders(), SimpleNamespace(stream=lambda: [body]))


def main(folder: Path) -> dict[str, float]:
    replayer = Replayer(folder)
    from_wire = min(_seconds_per_step(replayer.from_wire) for _ in range(3))
    peak = _peak_megabytes()
    workflow, items = replayer.read_items()
    from_items = min(
        _seconds_per_step(lambda: replayer.from_items(workflow, items))
        for _ in range(max(5, 20_000 // workflow.steps))
    )
    return {"from_items": from_items, "from_wire": from_wire, "peak_megabytes": peak}


def _seconds_per_step(replay: Callable[[], RunState]) -> float:
    began = time.process_time()
    run = replay()
    spent = time.process_time() - began
    steps, ending = run.workflow.steps, run.execution.ending
    run.discard()
    if ending != Completed(b"%d" % steps):
        raise AssertionError(f"The replay went wrong: {ending}")
    return spent / steps


def _peak_megabytes() -> float:
    """Not `ru_maxrss`, which starts from the size of the process that started this one."""
    [kilobytes] = re.findall(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]))))
