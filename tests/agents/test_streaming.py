"""The model's text reaches the run's stream, and a cancel stops the model."""

import asyncio

import pytest
from pydantic_ai import Agent, ModelResponse, TextPart
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel

from perdure import Context, current_step
from perdure.integrations.pydantic_ai import PerdureDurability
from tests.agents.conftest import everywhere
from tests.agents.llm import Anthropic, OpenAI, OpenAIResponses
from tests.agents.support import Customer, support_agent


def streamed(client, handle):
    return [(chunk.step, chunk.attempt, chunk.value) for chunk in client.stream(handle.id)]


@everywhere
def test_tokens_go_to_the_stream(app, llm, ran, client):
    support_agent(app, llm.model, ran)
    llm.calls(("look_up", {"order": 1}))
    llm.says("It is yours.")
    handle = client.start("answer", "Whose?")

    assert streamed(client, handle) == [(2, 1, "It"), (2, 1, " is"), (2, 1, " yours.")]
    assert handle.result() == "It is yours."


@pytest.mark.parametrize("vendor", [OpenAI, OpenAIResponses, Anthropic])
@pytest.mark.parametrize("cleanly", [False, True])
def test_half_an_answer_is_never_the_answer(app, llm, ran, client, cleanly):
    support_agent(app, llm.model, ran)
    llm.breaks_off("It is", cleanly=cleanly)
    llm.says("It is not.")
    handle = client.start("answer", "Is it safe?")

    assert handle.result() == "It is not."
    assert [attempt for _, attempt, _ in streamed(client, handle)] == [1, 1, 2, 2, 2]


def test_an_agent_that_streams_for_itself(app, llm, ran, client):
    seen = []

    async def watch(run, events):
        seen.extend([event.event_kind async for event in events])

    agent = support_agent(app, llm.model, ran, event_stream_handler=watch)

    @app.workflow
    async def listen(ctx: Context) -> str:
        async with agent.run_stream("Whose?", deps=Customer("Ada")) as result:
            return await result.get_output()

    llm.calls(("look_up", {"order": 1}))
    llm.says("It is yours.")
    handle = client.start(listen)

    assert handle.result() == "It is yours."
    assert [text for *_, text in streamed(client, handle)] == ["It", " is", " yours."]
    assert (seen.count("function_tool_call"), seen.count("part_start")) == (1, 2)


def test_streaming_can_be_turned_off(app, llm, ran, client):
    support_agent(app, llm.model, ran, stream=False)
    handle = client.start("answer", "Hi.")

    assert (handle.result(), streamed(client, handle)) == ("Hello.", [])
    assert not llm.requests[0].get("stream")


def whole(messages, info):
    return ModelResponse([TextPart("All at once.")])


def test_a_model_that_cannot_stream_gives_one_chunk(app, ran, client):
    support_agent(app, FunctionModel(whole), ran)
    assert streamed(client, client.start("answer", "Hi.")) == [(0, 1, "All at once.")]


def test_a_fallback_model_still_judges_whole_answers(app, llm, ran, client):
    def is_curt(response: ModelResponse) -> bool:
        return response.text == "Hello."

    support_agent(app, FallbackModel(llm.model, FunctionModel(whole), fallback_on=is_curt), ran)
    assert streamed(client, client.start("answer", "Hi.")) == [(0, 1, "All at once.")]


def test_each_model_that_is_fallen_back_on_has_its_own_step(app, llm, client):
    spare = FunctionModel(whole)
    durability = PerdureDurability(app, retry=False, models={"spare": spare})
    agent = Agent(llm.model, name="a", capabilities=[ModelFallback(spare), durability])

    @app.workflow
    async def ask(ctx: Context) -> str:
        return (await agent.run("Hi.")).output

    llm.breaks_off("Some", cleanly=False)
    handle = client.start(ask)

    assert streamed(client, handle) == [(0, 1, "Some"), (1, 1, "All at once.")]
    assert handle.result() == "All at once."


def test_a_cancel_stops_the_model_and_a_resume_asks_again(app, ran, runtime, client):
    async def ramble(messages, info):
        ran["request"] += 1
        yield "Once"
        if ran["request"] == 1:
            current_step().client.cancel(current_step().workflow_id)
            try:
                await asyncio.Event().wait()
            finally:
                ran["closed"] += 1
        yield " upon a time."

    support_agent(app, FunctionModel(stream_function=ramble), ran)
    handle = client.start("answer", "A story?")
    runtime.run_until_idle()
    assert (handle.status().state, ran) == ("canceled", {"request": 1, "closed": 1})
    assert "was canceled before" in client.list_steps(handle.id).items[0].error.message

    client.resume(handle.id)
    assert handle.result() == "Once upon a time."


def test_a_resume_while_the_canceled_request_is_closing_asks_again(app, ran, runtime, client):
    async def ramble(messages, info):
        ran["request"] += 1
        yield "Once"
        if ran["request"] == 1:
            id = current_step().workflow_id
            client.cancel(id)
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.to_thread(runtime.run_until_idle)
                ran[handle.status().state] += 1
                client.resume(id)
                await asyncio.to_thread(runtime.run_until_idle)
        yield " upon a time."

    support_agent(app, FunctionModel(stream_function=ramble), ran)
    handle = client.start("answer", "A story?")
    runtime.run_until_idle()

    assert (handle.status().state, ran) == ("completed", {"request": 2, "canceled": 1})
    assert handle.result() == "Once upon a time."
