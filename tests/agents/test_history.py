"""A Pydantic AI agent's conversation is stored once, whatever is then done with its run."""

import json

import pytest
from pydantic_ai import (
    Agent,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel

from perdure import WorkflowFailed
from perdure.integrations.pydantic_ai import PerdureDurability
from perdure.testing import replay
from tests.histories.chat import stored_bytes, text

TURNS = 8


@pytest.fixture
def runtime_options():
    return {"cold": True}


class Researcher:
    """Searches `TURNS` times for each prompt. Its model checks the history that it gets."""

    def __init__(self, app):
        self.down_at, self.requests = None, 0
        capabilities = [PerdureDurability(app, retry=False, stream=False)]
        agent = Agent(FunctionModel(self._reply), name="researcher", capabilities=capabilities)

        @agent.tool_plain
        def search(turn: int) -> str:
            return text(("found", turn))

        @app.workflow
        async def research(ctx, rounds: int, earlier: str = "[]") -> str:
            history = ModelMessagesTypeAdapter.validate_json(earlier)
            result = await agent.run("Go on.", message_history=history)
            if rounds > 1:
                await ctx.continue_as_new(rounds - 1, result.all_messages_json().decode())
            return result.output

    def _reply(self, messages, _info):
        parts = [part for message in messages for part in message.parts]
        found = [part.content for part in parts if isinstance(part, ToolReturnPart)]
        turn = len(found)
        assert found == [text(("found", each)) for each in range(turn)]
        if turn == self.down_at:
            raise ConnectionError("The model is down.")
        self.requests += 1
        if turn % TURNS == 0 and isinstance(parts[-1], ToolReturnPart):
            return ModelResponse([TextPart(f"{turn} searches")])
        return ModelResponse([TextPart(text(turn)), ToolCallPart("search", {"turn": turn})])


@pytest.fixture
def researcher(app):
    return Researcher(app)


def test_a_turn_stores_and_exports_little_more_than_it_adds(app, client, runtime, researcher):
    handle = client.start("research", 1)

    assert handle.result() == f"{TURNS} searches"
    exported = client.export(handle.id)
    assert stored_bytes(runtime) < 5000 + 1200 * TURNS
    assert len(json.dumps(exported["steps"][-3:-1])) < 6000  # the last turn, of 2 KB of text
    replay(app, exported)


def test_a_resume_a_restart_and_a_fork_give_the_model_its_history(client, runtime, researcher):
    researcher.down_at = 6
    handle = client.start("research", 1)
    with pytest.raises(WorkflowFailed, match="The model is down"):
        handle.result()
    researcher.down_at = None

    client.resume(handle.id)
    assert (handle.result(), researcher.requests) == (f"{TURNS} searches", TURNS + 1)
    client.restart(handle.id, 2 * 6)
    assert (handle.result(), researcher.requests) == (f"{TURNS} searches", TURNS + 4)
    fork = client.fork(handle.id, 2 * 7, start_async=True)
    client.cleanup(handle.id)
    assert (fork.result(), researcher.requests) == (f"{TURNS} searches", TURNS + 6)

    client.cleanup(fork.id)
    assert stored_bytes(runtime) == 0


def test_a_continued_run_stores_its_history_once_more_and_no_oftener(client, runtime, researcher):
    handle = client.start("research", 2)

    assert handle.result() == f"{2 * TURNS} searches"
    runtime.run_until_idle()
    assert stored_bytes(runtime) < 2 * 2500 * TURNS + 1200 * TURNS
