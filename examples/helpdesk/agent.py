"""The support agent and its workflow. This is the part that is deployed to Lambda."""

from __future__ import annotations

import os
from dataclasses import dataclass
from datetime import timedelta

import httpx
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    ToolDenied,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls

from perdure import App, Context, Pool, Retry, WaitTimeout, current_context, current_step
from perdure.integrations.pydantic_ai import PerdureDurability

app = App(pools=[Pool("llm", max_parallelism=5)])
shop = httpx.AsyncClient(base_url=os.environ["SHOP_URL"])

# Few attempts, so that the example's outage soon fails the run.
BRIEFLY = Retry(max_attempts=2)


@dataclass
class Customer:
    name: str


async def ask_a_person(
    run: RunContext[Customer], requests: DeferredToolRequests
) -> DeferredToolResults:
    """Workflow code: it shows each call that needs approval, and holds nothing while it waits."""
    ctx, results = current_context(), DeferredToolResults()
    assert ctx is not None
    for call in requests.approvals:
        # An event id takes one answer, so a second click cannot approve the next call.
        id = await ctx.create_event("approval")
        ctx.set_custom_status({"id": id, "tool": call.tool_name, "arguments": call.args_as_dict()})
        try:
            approved = await ctx.wait_for_event(event_id=id, type=bool, timeout=timedelta(days=3))
        except WaitTimeout:
            approved = False
        results.approvals[call.tool_call_id] = approved or ToolDenied("It was not approved.")
    ctx.set_custom_status(None)
    return results


agent = Agent(
    os.environ["HELPDESK_MODEL"],
    name="support",
    deps_type=Customer,
    instructions="You help a shop's customers. Look an order up before you refund it. Be brief.",
    capabilities=[
        HandleDeferredToolCalls(ask_a_person),
        PerdureDurability(app, pool="llm", retry=BRIEFLY, tool_options={"retry": BRIEFLY}),
    ],
)


@agent.tool
async def look_up_order(run: RunContext[Customer], order: int) -> dict[str, str]:
    """What the customer bought in that order, and what it cost."""
    return await call_shop("GET", f"/orders/{order}", run.deps)


@agent.tool(requires_approval=True)
async def refund_order(run: RunContext[Customer], order: int) -> dict[str, str]:
    """Pay the customer back in full."""
    return await call_shop("POST", f"/orders/{order}/refund", run.deps)


async def call_shop(method: str, path: str, customer: Customer) -> dict[str, str]:
    # The key is the same for each attempt, and after a resume, so a retry cannot pay twice.
    headers = {"Idempotency-Key": current_step().idempotency_key}
    response = await shop.request(method, path, params={"customer": customer.name}, headers=headers)
    if response.is_client_error:
        raise ModelRetry(response.json()["detail"])
    return dict(response.raise_for_status().json())


@app.workflow
async def ticket(ctx: Context, customer: str, question: str) -> str:
    return (await agent.run(question, deps=Customer(customer))).output
