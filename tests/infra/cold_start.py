"""Run with a bundle first on the path. Prints, after each call, whether the app has been imported.

The local runtime only supplies the account and some runs, with an app of its own. The handlers are
called as Lambda calls them, and make their container from the environment.
"""

import json
import os
import sys
from types import SimpleNamespace

from perdure import App, Client, Pool
from perdure.testing import LocalRuntime
from perdure_functions import api, complete, invoke, sweep

CONTEXT = SimpleNamespace(get_remaining_time_in_millis=lambda: 60_000)
app = App(pools=[Pool("llm", 0)])
app.action(name="draft", pool="llm")(lambda topic: topic)
app.action(name="removed", pool="llm")(lambda: None)
seen = {}


def note(what, answer=None):
    seen[what] = ["flows" in sys.modules, answer]


with LocalRuntime(app) as runtime:
    kept, removed = runtime.client.start("draft", "tea").id, runtime.client.start("removed").id
    os.environ.update(runtime.deployment.environment(), PERDURE_APP="flows:app")
    client = Client(lambda request: invoke.handler(request, CONTEXT))

    note("status", [client.status(id).in_progress[0].waiting_for for id in (kept, removed)])
    http = {"method": "GET", "path": f"/workflows/{kept}"}
    event = {"rawPath": http["path"], "requestContext": {"http": http, "stage": "$default"}}
    note("http", api.handler({**event, "headers": {}, "rawQueryString": ""}, CONTEXT)["statusCode"])
    note("reading", [len(client.list_workflows().items), len(client.list_steps(kept).items)])
    note("functions", invoke.handler({"op": "functions"}, CONTEXT)["result"])
    note("configure", client.configure("llm", max_parallelism=3))
    note("sweep", sweep.handler({}, CONTEXT))
    note("pools", [[pool.name, pool.max_parallelism, pool.rate] for pool in client.pools()])
    note("send_event", client.send_event(kept, "hello"))
    note("cancel", client.cancel(removed))
    [owed] = (trigger for trigger in runtime.triggers if trigger.queue.function == "complete")
    records = [{"messageId": "1", "body": body} for body in owed.backlog.bodies()]
    note("complete", [bool(records), complete.handler({"Records": records}, CONTEXT)])
    note("schedules", [[it.name, it.timezone, it.next_at.hour] for it in client.schedules()])
    note("cleanup", client.cleanup(removed))
    note("start", client.start("draft", "coffee").status().name)

print(json.dumps(seen))
