"""Pydantic AI's own suite for durable engines. Every cell is `supported`."""

import pytest
from pydantic_ai.durable_exec import conformance
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from perdure import App, Context, WorkflowFailed
from perdure.integrations.pydantic_ai import PerdureDurability
from perdure.testing import LocalRuntime
from tests.behaviour.looking import steps


class Engine:
    """It recovers a run by forking it, which replays the kept steps in a new execution."""

    name = "Perdure"

    def __init__(self, app, client):
        self.app, self.client = app, client

    def durability(self):
        return PerdureDurability(self.app)

    async def run(self, agent, prompt):
        @self.app.workflow
        async def ask(ctx: Context, prompt: str) -> str:
            # The suite keeps an event of the run's loop in a global, and clears it before each
            # execution that it knows of. Here every turn is a new execution.
            conformance._first_unit_returned.clear()
            return (await agent.run(prompt)).output

        self.agent_name = agent.name
        return self._finished(self.client.start(ask, prompt).id)

    async def recover(self, run, *, after=None):
        first_dropped = None if after is None else self._actions(run.id)[after].number
        return self._finished(self.client.fork(run.id, first_dropped).id)

    def _actions(self, id):
        return [step for step in steps(self.client, id) if step.kind == "action"]

    def _finished(self, id):
        try:
            output = self.client.handle(id).result()
        except WorkflowFailed as failed:
            output = failed
        names = {"completed": [], "failed": []}
        for step in self._actions(id):
            names[step.state].append(step.name.removeprefix(self.agent_name))
        return EngineRun(id, output, names["completed"], failed=names["failed"])


class TestPerdure(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")
        with LocalRuntime(app := App(), cold=True) as runtime:
            yield Engine(app, runtime.client)
