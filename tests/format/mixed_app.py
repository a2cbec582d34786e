"""An app that runs on the first release and on today's code, and hands its state between them.

Run with that release's source on the path, it is the older side: for each line of JSON that it is
given, it does an act on a state, and prints the state that results.
"""

import asyncio
import json
import random
import sys
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from pydantic import BaseModel

from perdure import App, Context, PerdureError, Pool, current_step
from perdure.local import state
from perdure.testing import LocalRuntime

IS_TODAYS = hasattr(Context, "set_custom_status")
WORKFLOWS = ("fan", "chat", "parent", "quick")
LARGE = random.Random(0).randbytes(30_000).hex()

app, ran = App([Pool("metered", 5, rate=(100, 60))]), []


class Reply(BaseModel):
    text: str
    mood: str = "calm"  # left unset, which the first release cannot read a note of


@app.action
def do(label: str, history: list[Reply]) -> Reply:
    """It has one attempt, so a claim that is lost fails its workflow."""
    ran.append(f"{current_step().workflow_id} {label}")
    if IS_TODAYS:
        current_step().stream(label)
    return Reply(text=f"{len(history)} {LARGE[:600]} {label}")


@app.workflow
async def fan(ctx) -> int:
    metered = ctx.options(pool="metered", **({"cost": 2} if IS_TODAYS else {}))
    calls = [ctx.run(do, "a", []), ctx.run(do, "b", []), metered.run(do, "c", [])]
    await ctx.wait_for_event("go")
    return len(await asyncio.gather(*calls, ctx.run(do, "d", [])))


@app.workflow
async def chat(ctx) -> int:
    history = []
    for turn in range(4):
        if IS_TODAYS:
            ctx.set_custom_status(turn)
        history.append(await ctx.run(do, f"turn {turn}", history))
        if turn == 1:
            await ctx.wait_for_event("go")
    return sum(reply.text.startswith(str(turn)) for turn, reply in enumerate(history))


@app.workflow
async def parent(ctx) -> int:
    await ctx.wait_for_event("go")
    return await ctx.run_workflow(quick)


@app.workflow
async def quick(ctx) -> int:
    await ctx.options(pool="metered").run(do, "only", [])
    return 4


@app.workflow
async def nap(ctx, seconds: int) -> str:
    """With seconds, it completes and never looks at its events."""
    if not seconds:
        return await ctx.wait_for_event("go")
    await ctx.sleep(seconds)
    return "rested"


@app.workflow
async def session(ctx, notes: int) -> str:
    if not notes:
        return await ctx.wait_for_event("go")
    await ctx.run(do, "last words", [])
    return "over"


@app.workflow
async def delegate(ctx) -> str:
    """Only today's code runs this."""
    other = await ctx.start_workflow(nap, 0)
    await ctx.wait_for_event("go")
    await ctx.send_event(other, "go", "delegated")
    return other


@contextmanager
def deployment(saved, app=app):
    """Yields a runtime on this state, and a function that gives the state again."""
    start = datetime(2026, 1, 1, tzinfo=UTC)
    if saved is not None:
        saved = state.parse(saved.encode())
        start = datetime.fromtimestamp(saved.saved_at / 1000, UTC)
    with LocalRuntime(app, start=start) as runtime:
        if saved is not None:
            state.restore(saved, runtime.account, runtime.triggers, saved.saved_at)

        def save():
            now = int(runtime.now().timestamp() * 1000)
            return state.capture(runtime.account, runtime.triggers, now).model_dump_json()

        yield runtime, save


def start_all(client, age):
    for name in WORKFLOWS:
        client.options(id=f"{age} {name}").start(name)


def say_go(client, age):
    for name in ("fan", "chat", "parent"):
        with suppress(PerdureError):  # it has finished, or is of the other release's format
            client.send_event(f"{age} {name}", "go", LARGE, key="go")


def _begin(runtime):
    start_all(runtime.client, "old")


def _serve(runtime):
    """Everything that the release can be asked to do to today's runs, and one run of its own."""
    client = runtime.client
    say_go(client, "old")
    say_go(client, "new")
    for name in WORKFLOWS:
        for operation in (client.cancel, client.cleanup, client.restart, client.export):
            try:
                operation(f"new {name}")
            except PerdureError as error:
                assert "Upgrade Perdure" in str(error), error
            else:
                raise AssertionError(f"The release did not refuse to {operation.__name__}.")
    later = client.options(id="later quick").start("quick")
    runtime.advance(10 * 60)
    assert later.status().result == 4


def _begin_sessions(runtime):
    client = runtime.client
    client.options(id="over").start(nap, 1).result()
    client.options(id="napping").start(nap, 60)
    client.options(id="closing").start(session, 1)  # whose step stays in its queue


def _idle(runtime):
    """It also takes events, and deletes what has finished."""
    with suppress(PerdureError):
        runtime.client.send_event("over", "go", "from the release")
    runtime.advance(10 * 60)
    for id in ("over", "napping", "closing"):
        with suppress(PerdureError):
            runtime.client.cleanup(id)
    try:
        runtime.client.call("start", workflow="quick", options={"timeout": 60})
    except PerdureError as error:
        assert "timeout" in str(error), error
    else:
        raise AssertionError("The release has ignored an option that it does not know.")


_ACTS = {"begin": _begin, "serve": _serve, "begin sessions": _begin_sessions, "idle": _idle}

if __name__ == "__main__":
    assert not IS_TODAYS
    for line in sys.stdin:
        act, given = json.loads(line)
        ran.clear()
        with deployment(given) as (runtime, save):
            _ACTS[act](runtime)
            print(json.dumps([save(), ran]), flush=True)
