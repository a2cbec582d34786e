"""The manual's middleware with the real SDK, in a process of its own since that patches so much."""

import json
import subprocess
import sys

from tests.docs.test_samples import ROOT, samples

PROGRAM = """
import json
from perdure import Retry, WorkflowFailed
from perdure.testing import LocalRuntime

class Local(sentry_sdk.Transport):
    queued, sent = [], []

    def capture_envelope(self, envelope):
        self.queued += filter(None, [envelope.get_event()])

    def flush(self, timeout, callback=None):
        self.sent += self.queued
        self.queued.clear()

sentry_sdk.init(transport=Local(), auto_enabling_integrations=False, spotlight=False)

@app.action
def reserve():
    sentry_sdk.set_tag("warehouse", "north")

@app.action(retry=Retry(max_attempts=2))
async def charge():
    sentry_sdk.set_tag("provider", "cards")
    raise ConnectionError("The provider is down.")

@app.workflow
async def order(ctx):
    await ctx.run(reserve)
    await ctx.run(charge)

with LocalRuntime(app, cold=True) as runtime:
    runtime.client.options(id="ord-81").start(order)
    runtime.advance(60)
    print(json.dumps(Local.sent, default=str))
"""


def test_sentry_hears_of_each_failed_attempt_once_with_its_own_tags():
    middleware = next(samples(ROOT / "docs" / "tracing.md"))

    printed = subprocess.check_output([sys.executable, "-c", middleware + PROGRAM])

    events = json.loads(printed)
    ids = {"workflow": "order", "workflow_id": "ord-81", "step": "charge", "provider": "cards"}
    tags = [{name: str(value) for name, value in event["tags"].items()} for event in events]
    assert tags == [{**ids, "attempt": "1"}, {**ids, "attempt": "2"}]
    for event in events:
        (error,) = event["exception"]["values"]
        assert (error["type"], error["value"]) == ("ConnectionError", "The provider is down.")
        assert error["stacktrace"]["frames"][-1]["function"] == "charge"
