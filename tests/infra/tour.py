"""Takes every function down every path that makes another kind of call, or emits a metric."""

import asyncio
import json
import random
from urllib.parse import urlencode

from perdure import App, Client, Completion, Context, Pool, Retry, current_step
from perdure.local.gateway import http_event
from perdure.model import messages
from perdure_functions.routes import ROUTES

app = App(pools=[Pool("paused", 0), Pool("metered", rate=(1, 10))])
# Too large for a row, and it does not compress.
LARGE = random.Random(0).randbytes(40_000).hex()


@app.query
def echo(value: str) -> str:
    return value


@app.action(retry=Retry(max_attempts=2))
def refuse(completion: Completion | None = None) -> None:
    raise ValueError("no")


@app.action
def relay(request: dict) -> str:
    return json.dumps(current_step().client.call(request.pop("op"), **request))


@app.workflow
async def large(ctx: Context, times: int = 1) -> str:
    return LARGE * times


@app.workflow
async def approval(ctx: Context, note: str) -> None:
    await ctx.run_workflow(large)
    await ctx.wait_for_event(event_id=await ctx.create_event("approved"))
    await ctx.run(echo, note)


@app.workflow
async def stuck(ctx: Context) -> None:
    """Two open steps, too far apart to be read in one Query."""
    first = ctx.options(pool="paused").run(echo, "first")
    await asyncio.gather(*(ctx.sleep(0) for _ in range(40)))
    await asyncio.gather(first, ctx.options(pool="paused").run(echo, "last"))


@app.workflow
async def poller(ctx: Context) -> None:
    beside = ctx.options(pool="paused").run(echo, "keeps the worker from taking the turn")
    await asyncio.gather(beside, ctx.poll(echo, until=lambda _: False, every=60, timeout=90)(LARGE))


@app.workflow
async def parent(ctx: Context, again: bool) -> None:
    """Leaves a child running, when it continues as new and when it ends."""
    await ctx.run_workflow(large)
    await asyncio.wait([ctx.run_workflow(approval, "")], timeout=1)
    if again:
        await ctx.continue_as_new(False)


app.schedule(echo, "*/5 * * * *", name="often", args=["tick"])


def take(runtime):
    for client in (runtime.client, _in_a_step(runtime), _over_http(runtime)):
        _operations(runtime, client)
    _background(runtime, runtime.client)


def _in_a_step(runtime):
    def transport(request):
        return {"result": json.loads(runtime.client.start(relay, request).result())}

    return Client(transport)


def _over_http(runtime):
    def transport(request):
        op = request.pop("op")
        given = {name: value for name, value in request.items() if value is not None}
        route = next(r for r in ROUTES if r.op == op and given.keys() >= set(r.in_path))
        path = route.path.format_map(given)
        rest = {name: given[name] for name in route.parameters if name in given}
        if not route.has_body:
            path, rest = f"{path}?{urlencode(rest)}".replace("=True", "=true"), None
        body = b"" if rest is None else json.dumps(rest).encode()
        event = http_event(route.method, path, body, {"content-type": "application/json"})
        response = runtime.http(event)
        assert response["statusCode"] == route.status, response["body"]
        return {"result": json.loads(response["body"] or "null")}

    return Client(transport)


def _operations(runtime, client):
    id = _approved(runtime, client)
    client.list_workflows()
    client.list_workflows(name="approval")
    client.list_workflows(state="completed")
    client.restart(client.list_steps(id).items[0].child_id)
    client.restart(id, from_step=1)
    client.create_event(id, "other")
    client.cancel(id)
    client.restart(id)
    client.cancel(id)
    client.history(id)
    client.restart(id, from_step=0)
    client.cleanup(id, force=True)
    client.start("echo", "")
    for limit in (3, 4):
        client.configure(max_parallelism=limit)
    client.pools()
    client.pause_schedule("often")
    client.resume_schedule("often")
    client.trigger_schedule("often")
    runtime.run_until_idle()
    client.schedules()


def _approved(runtime, client, **options):
    id = client.options(**options).start("approval", LARGE).id
    runtime.run_until_idle()
    client.send_event(event_id=client.status(id).in_progress[0].event_id)
    runtime.run_until_idle()
    assert client.status(id).state == "completed"
    return id


def _background(runtime, client):
    id = _approved(runtime, client, retention=60, start_async=True, on_complete=refuse)
    for step in (2, 0):
        client.restart(id, from_step=step, start_async=True)
        runtime.run_until_idle()
        client.cancel(id)
    assert client.start(large, 80).result() == LARGE * 80
    client.start(parent, True)
    client.start(poller)
    client.start(stuck)
    client.start(refuse)
    runtime.run_until_idle()
    # A finish and a step whose messages are lost are left to the sweeper.
    client.start(large)
    client.start(echo, "lost")
    runtime.purge_queues()
    runtime.advance(600)

    # The second step waits in line, and is called when the first one's turn has expired.
    client.options(pool="metered").start_many(echo, ["first", "second"])
    runtime.advance(20)
    # A deploy changes a trigger that was configured, and the sweeper puts it back.
    runtime.triggers.deploy({**app.pools, "default": Pool("default", 9)}.values())
    runtime.sweep()

    # The sweeper hands on a shard with hundreds of due rows; making that many would take too long.
    for table in ("workflows", "config"):
        runtime.account.client("sqs").send_message(
            QueueUrl=f"{runtime.deployment.queue_url_prefix}completion",
            MessageBody=messages.encode(messages.Sweep(table, "0", 0, "")),
        )
    runtime.run_until_idle()
    assert runtime.dead_letters() == []
