"""The user's code: steps that report to the simulator, and one workflow that runs any program."""

import asyncio
import random
import zlib
from dataclasses import dataclass
from functools import cache
from typing import Any

from greenlet import getcurrent
from pynamodb.attributes import NumberAttribute, UnicodeAttribute
from pynamodb.models import Model

from perdure import App, Completion, Context, Pool, Retry, Transaction, current_step
from perdure.errors import Unavailable, WaitTimeout
from perdure.model.policies import Guard
from tests.simulation import limits, schedules, slots
from tests.simulation.backend import LEDGER
from tests.simulation.faults import Fault

POOLS = (
    Pool("default", 4),
    Pool("single", 1),
    Pool("tenants", 4, max_per_key=1),
    Pool("metered", 4, rate=(2, 10)),
    Pool("wide", 1000),
    *slots.POOLS,
    *limits.POOLS,
)
TIMEOUT = 60
# Too large for a row, even compressed.
BULK = "|" + random.Random(0).randbytes(26_000).hex()
# Compressed, these are 20 KB and 5 KB, which stay in their rows.
HEAVY, WORDY = BULK[:35_000], BULK[:8_700]
BRIEF = BULK[-5_000:]  # which opens every conversation
ATTACHMENT = BULK[:15_400]  # so that even what is new in a step's arguments goes to S3


class Account(Model):
    class Meta:
        table_name = LEDGER

    key = UnicodeAttribute(hash_key=True)
    balance = NumberAttribute()


class Declined(Exception):
    pass


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Release:
    """`patched` adds a step behind `ctx.patched`. `broken` adds one with no such guard."""

    patched: bool = False
    broken: bool = False
    job: schedules.Job | None = None

    @property
    def app(self):
        return _build(self)


def hook_key(context, workflow_id, generation, state):
    return f"finish {context} {workflow_id} {generation} {state}"


def _work(label, durations=(0, 5, 30, 200, 200, 7000)):
    """What every step does. Returns how often a step with this label has now run."""
    process = getcurrent().process
    world = process.world
    with world.runs.running(process, current_step(), label) as count:
        process.sleep(world.rng.choice(durations))
        if world.weather.strikes(Fault.DEATH_IN_STEP, process.name):
            process.die()
    return count


def _credit(tx, key):
    tx.update(Account(key), [Account.balance.add(1)])


def act(label: str, extra: str = "") -> str:
    _work(label)
    return label


def once(label: str) -> str:
    return act(label)


def slow(label: str) -> str:
    _work(label, (2000, 8000, 20_000))
    return label


def novel(label: str) -> str:
    return act(label)


def read(label: str) -> str:
    return act(label)


def bulky(label: str, extra: str = "") -> str:
    return act(label) + BULK


def heavy(label: str) -> str:
    return act(label) + HEAVY


def wordy(label: str, extra: str) -> str:
    return act(label)


def _reply_to(label):
    return f"{label}|{random.Random(label).randbytes(300).hex()}"


def say(label: str, history: list[str], attachment: str) -> str:
    """One turn of a conversation. Its label says which, and so what it must have been given."""
    talk, _, turn = label.partition("/")
    is_right = history == [BRIEF, *(_reply_to(f"{talk}/{n}") for n in range(int(turn)))]
    getcurrent().process.world.scheduler.require(is_right, f"{label} was given another history")
    return _reply_to(act(label))


def flaky(label: str) -> str:
    if _work(label) == 1:
        raise Declined(label)
    return label


def fragile(label: str) -> str:
    """It has no retries, so its first failure needs a resume."""
    return flaky(label)


def report(label: str) -> str:
    act(label)
    current_step().report_progress(label)
    return label


def probe(label: str) -> int:
    return _work(label)


def pay(tx: Transaction, label: str) -> str:
    _credit(tx, current_step().idempotency_key)
    return act(label)


def signal(tx: Transaction, label: str, name: str) -> str:
    step = current_step()
    tx.send_event(step.workflow_id, name, f"{name} {step.idempotency_key}")
    return pay(tx, label)


def answer(tx: Transaction, label: str, event_id: str) -> str:
    tx.send_event(event_id=event_id, value=f"ticket {current_step().idempotency_key}", key=event_id)
    return pay(tx, label)


def launch(tx: Transaction, label: str) -> str:
    tx.start("read", current_step().idempotency_key)
    return pay(tx, label)


def settle(tx: Transaction, done: Completion) -> None:
    _work("on_complete")
    _credit(tx, hook_key(done.context, done.workflow_id, done.generation, done.state))


def tidy(done: Completion) -> None:
    _work("on_complete")
    if done.state == "completed":
        try:
            current_step().client.cleanup(done.workflow_id)
        except Unavailable:
            return  # the simulator's last cleanup sees to it


class _Interpreter:
    """Runs a program of `programs`. `seen` lists the outcomes in order, with their times."""

    def __init__(self, ctx, release):
        self.ctx = ctx
        self.release = release
        self.seen = []

    async def run(self, node):
        value = await getattr(self, f"_{node['do']}")(node)
        self.seen.append(f"{node['at']}@{self.ctx.now():%M:%S.%f}"[:-3])
        return value

    async def _call(self, name, label, *args, **options):
        value = (await self.ctx.options(**options).run(name, label, *args)).partition("|")[0]
        if value != label:
            raise WrongResult(f"{label} got {value}")
        return value

    def _step(self, node):
        extra = {"bulky": [BULK], "wordy": [WORDY]}.get(node["name"], [])
        return self._call(node["name"], node["at"], *extra, **node.get("options", {}))

    def _recall(self, node):
        """Its arguments depend on all that came before, so any other order would block a replay."""
        memory = f"{zlib.crc32(' '.join(self.seen).encode())} {self.ctx.random.random()}"
        return self._call("act", node["at"], memory)

    async def _talk(self, node):
        history = [BRIEF]
        for turn in range(node["turns"]):
            label, attachment = f"{node['at']}/{turn}", ATTACHMENT * (turn == node["attach_at"])
            history.append(await self.ctx.run("say", label, history, attachment))
        return node["at"]

    async def _chain(self, node):
        return [await self.run(each) for each in node["of"]]

    async def _collect(self, node):
        values, errors = [], []
        for each in node["of"]:
            try:
                values.append(await self.run(each))
            except Declined as error:
                errors.append(error)
        if errors:
            raise errors[0] from ExceptionGroup("all that failed", errors)
        return values

    async def _aftermath(self, node):
        values = await asyncio.gather(*map(self.run, node["of"]), return_exceptions=True)
        await self._call("pay", node["at"])
        for value in values:
            if isinstance(value, BaseException):
                raise value
        return values

    def _gather(self, node):
        return asyncio.gather(*map(self.run, node["of"]))

    async def _race(self, node):
        tasks = [asyncio.create_task(self.run(each)) for each in node["of"]]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        winner = min(map(tasks.index, done))
        return [winner, tasks[winner].result()]

    def _map(self, node):
        labels = [f"{node['at']}/{index}" for index in range(node["count"])]
        ctx = self.ctx.options(**node.get("options", {}))
        return ctx.map(node["name"], labels, limit=node["limit"])

    def _sleep(self, node):
        return self.ctx.sleep(node["seconds"], name=node["at"])

    async def _wait(self, node):
        try:
            value = await self.ctx.wait_for_event(node["name"], timeout=node["timeout"])
        except WaitTimeout:
            return None
        return value.partition("|")[0]

    async def _signal(self, node):
        await self._call("signal", node["at"], node["name"])
        return await self._wait(node)

    async def _ticket(self, node):
        event_id = await self.ctx.create_event("ticket")
        await self._call("answer", node["at"], event_id)
        return await self.ctx.wait_for_event(event_id=event_id)

    async def _child(self, node):
        return (await self.ctx.run_workflow("program", node["of"][0]))["values"][0]

    async def _children(self, node):
        calls = [self.ctx.run_workflow("program", each) for each in node["of"]]
        return [(await call)["values"][0] for call in calls]

    async def _detach(self, node):
        await self.ctx.start_workflow("read", node["at"])
        return node["at"]

    async def _saga(self, node):
        body, undo = node["of"]
        try:
            return [0, await self.run(body)]
        except (Declined, asyncio.CancelledError) as error:
            value = await self.run(undo)
            if node["reraise"] or not isinstance(error, Declined):
                raise
            return [1, value]

    async def _patch(self, node):
        if self.release.patched and self.ctx.patched(node["at"]):
            return await self._call("novel", node["at"])
        return await self._call("act", node["at"])

    async def _poll(self, node):
        poll = self.ctx.poll("probe", until=lambda count: count >= node["count"], every=2)
        return await poll(node["at"]) >= node["count"]


@cache
def _build(release):
    # The guard counts real seconds, of which a busy machine can take many.
    app = App(POOLS, guard=Guard(busy=600))
    for action in (act, slow, bulky, flaky, report, say):
        app.action(retry=Retry(3, initial_backoff=1), timeout=TIMEOUT)(action)
    for action in (once, fragile, heavy, wordy, *([novel] if release.patched else [])):
        app.action(timeout=TIMEOUT)(action)
    app.action(retry=Retry(30, initial_backoff=1, base=1), timeout=TIMEOUT)(tidy)
    limits.register(app, _work, TIMEOUT)
    for query in (read, probe):
        app.query(timeout=TIMEOUT)(query)
    for mutation in (pay, signal, answer, launch, settle):
        app.mutation(timeout=TIMEOUT)(mutation)

    @app.workflow
    async def program(ctx: Context, node: Any, rounds: int = 1, earlier: Any = None) -> Any:
        # Only runs with a journal meet the mistake, so that a rollback suits every run.
        if release.broken and ctx._issuer.journal.upcoming() is not None:
            await ctx.run(read, "inserted")
        interpreter = _Interpreter(ctx, release)
        values = [*(earlier or []), await interpreter.run(node)]
        if rounds > 1:
            await ctx.continue_as_new(node, rounds - 1, values)
        return {"values": values, "seen": interpreter.seen, "luck": ctx.random.random()}

    if release.job is not None:
        release.job.declare(app)
    return app
