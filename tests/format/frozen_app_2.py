"""The code that wrote `dump_2.json`. Once format 2 is released, it must not be edited to fit."""

import asyncio
import random
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from perdure import App, Completion, Context, Pool, Retry, RetryAfter, current_step

TURNS, PAUSE_AT = 16, 13
HOUR = timedelta(hours=1)

app = App(pools=[Pool("behind", 5), Pool("throttled", 5), Pool("tokens", 5, rate=(10, HOUR))])


@dataclass
class World:
    """`trouble` is on while the dump is written. `ran` has each step that reached its end."""

    runtime: Any = None
    trouble: bool = False
    ran: list[str] = field(default_factory=list)


world = World()


class Message(BaseModel):
    content: str
    role: str = "assistant"  # where it is left unset, the value is stored with a note of that


class Declined(Exception):
    def __init__(self, message, code):
        super().__init__(message)
        self.code = code


def text(seed, size):
    return random.Random(seed).randbytes(size // 2).hex()


OPENING = text("opening", 8000)
ATTACHMENT = text("attachment", 16_000)  # too large for a row, even when it is compressed


def done(label=""):
    step = current_step()
    world.ran.append(f"{step.workflow_id} {step.name} {label}".strip())


@app.action
def note(label: str) -> str:
    done(label)
    return label


def history_at(turn):
    replies = (Message(content=text(each, 300)) for each in range(turn))
    return [Message(content=OPENING, role="user"), *replies]


@app.action
def ask(history: list[Message], attachment: str) -> Message:
    turn = len(history) - 1
    assert history == history_at(turn) and history[-1].model_fields_set >= {"content"}
    current_step().stream(turn)
    done(turn)
    return Message(content=text(turn, 300))


@app.action(retry=Retry(max_attempts=2))
def dictate() -> int:
    step = current_step()
    step.stream(f"attempt {step.attempt}")
    if world.trouble:
        step.report_progress(7)
        world.runtime.kill_worker()
    done()
    return step.last_progress


@app.action(pool="throttled", retry=Retry(max_attempts=2))
def translate(word: str) -> str:
    if world.trouble:
        raise RetryAfter(HOUR, pause_pool=True)
    done()
    return word.upper()


@app.action
def charge(customer: str, reference: str) -> str:
    if world.trouble and customer == "bob":
        raise Declined("No funds.", 51)
    done(customer)
    return reference


@app.query
def span() -> str | None:
    done()
    return current_step().traceparent


@app.action
def announce(completion: Completion) -> None:
    world.ran.append(f"announced {completion.workflow_id} {completion.state}")


@app.workflow
async def chat(ctx: Context, opening: str, pool: str | None = None) -> int:
    """The steps from `PAUSE_AT` on wait: for an event, or else in the pool."""
    history = [Message(content=opening, role="user")]
    for turn in range(TURNS):
        ctx.set_custom_status({"turn": turn, "draft": ATTACHMENT * (pool is not None)})
        if turn == PAUSE_AT and pool is None:
            await ctx.wait_for_event("go")
        placed = ctx.options(pool=pool) if turn >= PAUSE_AT else ctx
        history.append(await placed.run(ask, history, ATTACHMENT * (turn == 5)))
    return len(history)


@app.workflow
async def costly(ctx: Context) -> float:
    await asyncio.gather(*(ctx.sleep(1) for _ in range(24)))  # a page of the order log
    began = ctx.now()
    calls = [ctx.options(pool="tokens", cost=6).run(note, label) for label in "abc"]
    await asyncio.gather(*calls)
    return (ctx.now() - began) // HOUR


@app.workflow
async def billing(ctx: Context) -> bool:
    """Its random ids and times are arguments, so a replay that differs in them is blocked."""
    same, errors = [], []
    for customer in ("ann", "bob", "cy"):
        with ctx.scope(customer):
            reference = f"{ctx.uuid4()} {ctx.now()}"
            try:
                same.append(await ctx.run(charge, customer, reference) == reference)
            except Declined as error:
                errors.append(error)
    if errors:
        raise errors[0]
    await ctx.wait_for_event("go")
    return same == [True] * 3


@app.workflow
async def listener(ctx: Context) -> str:
    return await ctx.wait_for_event("go", str)


@app.workflow
async def order(ctx: Context) -> list[Any]:
    other = await ctx.start_workflow(listener)
    ctx.set_custom_status(other)
    heard = await ctx.run_workflow(listener)
    await ctx.send_event(other, "go", f"passed on {heard}")
    return [heard, await ctx.run(span)]


@app.workflow
async def session(ctx: Context, user: str) -> str:
    """Takes one message, and so leaves any other to the id's next run."""
    message = await ctx.wait_for_event("message", str)
    await ctx.options(pool="behind" if message == "slow" else None).run(charge, user, message)
    await ctx.run(note, message)
    return f"{user}: {message}"


@app.workflow
async def patient(ctx: Context) -> str:
    try:
        return await ctx.wait_for_event("go", str)
    except asyncio.CancelledError:
        await ctx.run(note, "cleanup")
        raise


@app.workflow
async def endless(ctx: Context, lap: int) -> str:
    if lap == 0:
        await ctx.continue_as_new(1)
    return await ctx.wait_for_event("go", str)


app.schedule(note, "2 0 * * *", name="nightly", args=["tick"])
app.schedule(note, "* * * * *", name="paused", args=["never"])
