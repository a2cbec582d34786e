"""The app of `resumes.json`, and the story that left it so."""

import asyncio
import sys
from datetime import UTC, datetime
from pathlib import Path

from perdure import App, current_step
from perdure.local import state
from perdure.testing import LocalRuntime

DUMP = Path(__file__).with_name("resumes.json")
app, down, ran = App(), set(), []


@app.action
def do(label: str, memo: str = "") -> None:
    if label in down:
        raise ConnectionError(label)
    ran.append((current_step().workflow_id, label))


@app.workflow
async def loop(ctx):
    errors, verdicts = [], {}
    for item in "abc":
        try:
            await ctx.run(do, f"check {item}")
            verdicts[item] = await ctx.wait_for_event("approval")
            await ctx.run(do, f"pay {item}")
        except ConnectionError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return verdicts


@app.workflow
async def refunded(ctx):
    await ctx.run(do, "charge")
    (error,) = await asyncio.gather(ctx.run(do, "ship"), return_exceptions=True)
    if error is not None:
        await ctx.run(do, "refund")
        raise error


@app.workflow
async def stamped(ctx):
    errors = []
    for item in "abc":
        try:
            await ctx.run(do, f"charge {item}", ctx.now().strftime("%d %b %H:%M"))
        except ConnectionError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def main():
    if DUMP.exists():
        sys.exit(f"{DUMP.name} is frozen.")
    down.update(["check a", "ship", "charge a"])
    with LocalRuntime(app, start=datetime(2026, 1, 1, tzinfo=UTC), seed=1) as runtime:
        client = runtime.client
        for name in app.workflows:
            for left in ("failed", "rewinding", "rewound"):
                handle = client.options(id=f"{name} {left}").start(name)
                for item in "bc" if name == "loop" else "":
                    client.send_event(handle.id, "approval", f"for {item}")
        runtime.run_until_idle()
        client.cleanup("refunded rewound")
        for queue, left in (("work-default", "rewound"), ("replay.fifo", "rewinding")):
            next(each for each in runtime.triggers if each.queue.name == queue).enabled = False
            for run in client.list_workflows(state="failed"):
                if run.id.endswith(left):
                    client.resume(run.id)
            runtime.run_until_idle()
        saved = state.capture(
            runtime.account, runtime.triggers, int(runtime.now().timestamp() * 1000)
        )
    DUMP.write_text(saved.model_dump_json() + "\n")


if __name__ == "__main__":
    main()
