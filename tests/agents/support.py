"""A support agent with two tools, as a user would write it."""

from dataclasses import dataclass

from pydantic_ai import Agent, RunContext

from perdure import Context
from perdure.integrations.pydantic_ai import PerdureDurability


@dataclass
class Customer:
    name: str


def support_agent(app, model, ran, broken=(), instructions="Be brief.", **options):
    """Registers the workflow `answer`. `ran` counts the tools' runs, and those in `broken` fail."""
    agent = Agent(
        model,
        name="support",
        deps_type=Customer,
        instructions=instructions,
        capabilities=[PerdureDurability(app, **options)],
    )

    def use(label):
        ran[label] += 1
        if label in broken:
            raise ConnectionError(f"{label} is down")

    @agent.tool
    def look_up(run: RunContext[Customer], order: int) -> dict[str, str]:
        use(f"look_up {order}")
        return {"owner": run.deps.name}

    @agent.tool_plain
    async def refund(order: int) -> str:
        use(f"refund {order}")
        return "refunded"

    @app.workflow
    async def answer(ctx: Context, question: str) -> str:
        return (await agent.run(question, deps=Customer("Ada"))).output

    return agent
