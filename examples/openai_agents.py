"""An agent of the OpenAI Agents SDK as a workflow. docs/agents.md explains it."""

from __future__ import annotations

from typing import Any

from agents import Agent, OpenAIResponsesModel, RunConfig, RunContextWrapper, Runner, function_tool
from openai import AsyncOpenAI, Omit
from openai.types.responses import Response

from perdure import App, Context, Pool, current_context, is_transient

app = App(pools=[Pool("llm", max_parallelism=5)])
openai = AsyncOpenAI(max_retries=0)


# `setup` holds the model, the instructions and the tools, which may change while runs are waiting.
@app.action(pool="llm", retry=True, retry_if=is_transient, unstable_args=["setup"])
async def respond(input: Any, setup: dict[str, Any]) -> Response:
    response: Response = await openai.responses.create(input=input, **setup)
    return response


class DurableClient:
    """Takes the place of the SDK's OpenAI client, and makes each of its requests a step."""

    base_url = openai.base_url

    def __init__(self) -> None:
        self.responses = self

    async def create(self, *, input: Any, **request: Any) -> Response:
        ctx = current_context()
        assert ctx is not None
        setup = {name: value for name, value in request.items() if not isinstance(value, Omit)}
        return await ctx.run(respond, input, setup)


@app.action
def issue_refund(order: int) -> str:
    """STAND-IN for a call to a payment service."""
    return f"Order {order} is refunded."


# A tool is workflow code, so it is async, and does its work in a step. By default the SDK would
# show a failure to the model, and the run would complete with nothing left to resume.
@function_tool(failure_error_function=None)
async def refund(run: RunContextWrapper[Context], order: int) -> str:
    """Refund an order, if a person approves."""
    if not await run.context.wait_for_event(f"approval {order}", bool):
        return "It was not approved."
    return await run.context.run(issue_refund, order)


agent = Agent[Context](
    name="support",
    instructions="You help a shop's customers.",
    model=OpenAIResponsesModel("gpt-5.6-luna", DurableClient()),  # type: ignore[arg-type]
    tools=[refund],
)


@app.workflow
async def answer(ctx: Context, question: str) -> str:
    # Each replay would send its traces again.
    untraced = RunConfig(tracing_disabled=True)
    return str((await Runner.run(agent, question, context=ctx, run_config=untraced)).final_output)
