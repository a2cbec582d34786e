"""The measurements of `histories`, for a Pydantic AI agent whose model is a function.

`python -m benchmarks.pydantic_ai_history [TURNS]` prints them, and the agent's CPU with no Perdure.
"""

from __future__ import annotations

import asyncio
import sys
import time

from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.models.function import AgentInfo, FunctionModel

from benchmarks import histories, real_work
from perdure import App, Context
from perdure.integrations.pydantic_ai import PerdureDurability

app = App()


def reply(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """Its instructions are the number of turns to take."""
    turn = len(messages) // 2
    if str(turn) == info.instructions:
        return ModelResponse([TextPart(str(turn))])
    thought = TextPart(real_work.text(turn, real_work.PAYLOAD_BYTES // 2))
    return ModelResponse([thought, ToolCallPart("search", {"query": f"query {turn}"})])


def search(query: str) -> str:
    return real_work.text(query, real_work.PAYLOAD_BYTES // 2)


agent = Agent(
    FunctionModel(reply),
    name="researcher",
    tools=[search],
    capabilities=[PerdureDurability(app, stream=False)],
)


async def converse(turns: int) -> int:
    limits = UsageLimits(request_limit=None)
    return int((await agent.run("Look.", instructions=str(turns), usage_limits=limits)).output)


@app.workflow
async def research(_: Context, turns: int) -> int:
    return await converse(turns)


if __name__ == "__main__":
    turns = int(sys.argv[1]) if sys.argv[1:] else 50
    print(histories.measure(app, research, turns), flush=True)
    began = time.process_time()
    asyncio.run(converse(turns))
    print(f"With no Perdure, the agent takes {time.process_time() - began:.1f} s of CPU.")
