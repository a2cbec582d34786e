"""How an agent's run grows from 50 to 500 turns, each of which adds 2 KB to its history.

`python -m benchmarks.histories [TURNS]` prints the measurements, for dicts and for pydantic models.
"""

from __future__ import annotations

import json
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from benchmarks import real_work
from benchmarks.figures import Figure
from benchmarks.rig import rig
from perdure import App, Context
from perdure.engine import snapshot
from perdure.engine.turn.run_state import RunState
from perdure.replay import archive
from perdure.replay.endings import Completed
from perdure_functions.container import Container

_FEW, _MANY = 50, 500
_LINEAR = 1.1 * _MANY / _FEW
_REPLAY_SECONDS = 5

app = App()


class Message(BaseModel):
    role: str
    content: str
    name: str | None = None


class Request(BaseModel):
    model: str
    messages: list[Message]


@app.action
def complete(request: Request) -> str:
    return real_work.text(len(request.messages), real_work.PAYLOAD_BYTES // 2)


@app.action
def search(query: str) -> str:
    return real_work.text(query, real_work.PAYLOAD_BYTES // 2)


@app.workflow
async def typed_agent(ctx: Context, turns: int) -> int:
    messages = [Message(role="user", content="Why was my order late?")]
    for _ in range(turns):
        reply = await ctx.run(complete, Request(model="large", messages=messages))
        found = await ctx.run(search, reply[:40])
        messages.append(Message(role="assistant", content=reply))
        messages.append(Message(role="tool", content=found, name="search"))
    return len(messages) // 2


_AGENTS: dict[str, tuple[App, Callable[..., Any]]] = {
    "dicts": (real_work.app, real_work.agent),
    "models": (app, typed_agent),
}


class Measured(NamedTuple):
    stored_bytes: int
    export_bytes: int
    replay_bytes: int  # the most that Python had allocated, beyond the journal's rows
    replay_seconds: float
    check_seconds: float


def measure(app: App, agent: Callable[..., Any], turns: int) -> Measured:
    with rig(app) as bench:
        bill, id = bench.usage.bill, bench.client.start(agent, turns).id
        bench.drain()
        stored, exported = bill.table_bytes + bill.bucket_bytes, bench.client.export(id)
        engine = Container(app, bench.account.deployment, bench.account.aws("replay")).engine
        journal = snapshot.read(engine.db, engine.workflow(id))

        def replay() -> None:
            run = RunState(engine, journal)
            ending = run.execution.ending
            run.discard()
            if ending != Completed(b"%d" % turns):
                raise AssertionError(f"The replay went wrong: {ending}")

        def check() -> None:
            if (problem := archive.replay(app, exported)) is not None:
                raise AssertionError(f"The check went wrong: {problem}")

        size = len(json.dumps(exported))
        return Measured(stored, size, _peak_bytes(replay), _seconds(replay), _seconds(check))


def _seconds(act: Callable[[], None]) -> float:
    began = time.process_time()
    act()
    return time.process_time() - began


def _peak_bytes(act: Callable[[], None]) -> int:
    tracemalloc.start()
    try:
        act()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def histories() -> Iterator[Figure]:
    """An agent of 500 turns, against one of 50. Growth is linear if it is ten times as large."""
    few, many = (measure(*_AGENTS["dicts"], turns) for turns in (_FEW, _MANY))
    for label, small, large in zip(
        ("Stored", "Export", "Replay's memory"), few, many, strict=False
    ):
        sizes = f"{small / 1e6:.2f} MB, then {large / 1e6:.2f} MB"
        yield Figure(label, large / small, "{:.1f} times", _LINEAR, sizes)
    yield Figure("A cold replay's CPU", many.replay_seconds, "{:.1f} s", _REPLAY_SECONDS)
    yield Figure("A check's CPU", many.check_seconds, "{:.1f} s", _REPLAY_SECONDS)


if __name__ == "__main__":
    for name, agent in _AGENTS.items():
        print(name, measure(*agent, int(sys.argv[1]) if sys.argv[1:] else _FEW), flush=True)
