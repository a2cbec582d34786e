"""The rarer things that an agent pays for. Each is a step, so cold replays never repeat it."""

from dataclasses import dataclass, replace

from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.capabilities import AbstractCapability, LocalWorkspace, durable_operation
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.tools import RunContext

from perdure import App, Context
from perdure.integrations.pydantic_ai import PerdureDurability


def fine(messages, info):
    return ModelResponse([TextPart("Fine.")])


def with_workflow(app, model, *capabilities, instructions="Be brief.", **keywords):
    """Registers `ask`, which runs the agent and then waits, so that it must be replayed."""
    capabilities = [*capabilities, PerdureDurability(app)]
    agent = Agent(model, name="a", instructions=instructions, capabilities=capabilities)

    @app.workflow
    async def ask(ctx: Context) -> str:
        result = await agent.run("Well?", **keywords)
        await ctx.sleep(3600)
        return result.output

    return agent


def test_counting_and_compacting(app, ran, client):
    class Provider(FunctionModel):
        async def count_tokens(self, messages, settings, parameters):
            ran["count"] += 1
            return RequestUsage(input_tokens=1)

        async def compact_messages(self, request, *, instructions=None):
            ran[instructions, request.messages[0].parts[0].content] += 1
            return ModelResponse([TextPart("In short.")])

    class Compact(AbstractCapability):
        async def before_model_request(self, ctx, request):
            await request.model.compact_messages(request, instructions="Shorten")
            return request

    limits = UsageLimits(count_tokens_before_request=True, input_tokens_limit=1000)
    with_workflow(app, Provider(fine), Compact(), usage_limits=limits)

    assert client.start("ask").result() == "Fine."
    assert ran == {"count": 1, ("Shorten", "Well?"): 1}


def test_a_background_job_is_polled_on_timers_and_ended_by_a_graceful_cancel(
    app, ran, runtime, client
):
    class Background(FunctionModel):
        def continuation_delay(self, response):
            return 600

        async def cancel_suspended_response(self, response):
            ran["cancel", response.provider_response_id] += 1

    def not_yet(messages, info):
        ran["poll"] += 1
        return ModelResponse([], state="suspended", provider_response_id="job-1")

    with_workflow(app, Background(not_yet))
    handle = client.start("ask")
    runtime.advance(1500)
    client.cancel(handle.id, graceful=True)
    runtime.run_until_idle()

    assert (handle.status().state, ran) == ("canceled", {"poll": 3, ("cancel", "job-1"): 1})


def test_a_capabilitys_own_operation_outlives_an_edit_of_the_instructions(
    app, ran, runtime, client
):
    @dataclass
    class Recall(AbstractCapability):
        id: str = "recall"

        @durable_operation("recall")
        async def before_model_request(
            self, ctx: RunContext, request_context: ModelRequestContext
        ) -> ModelRequestContext:
            ran[request_context.messages[0].parts[0].content] += 1
            return replace(request_context, model_settings={"seed": 7})

    def seed(messages, info):
        return ModelResponse([TextPart(str(info.model_settings["seed"]))])

    with_workflow(app, FunctionModel(seed), Recall())
    handle = client.start("ask")
    runtime.run_until_idle()
    runtime.deploy(edited := App())
    with_workflow(edited, FunctionModel(seed), Recall(), instructions="Be kind.")

    assert (handle.result(), ran) == ("7", {"Well?": 1})


def test_a_workspace_is_read_once(app, runtime, client, tmp_path):
    (rules := tmp_path / "rules.txt").write_text("Be fair.")

    def repeat(messages, info):
        return ModelResponse([TextPart(info.instructions)])

    async def read_rules(run: RunContext) -> str:
        return (await run.workspace.read_bytes("rules.txt")).decode()

    with_workflow(app, FunctionModel(repeat), LocalWorkspace(tmp_path), instructions=read_rules)
    handle = client.start("ask")
    runtime.run_until_idle()
    rules.unlink()

    assert handle.result() == "Be fair."


def test_data_that_looks_like_a_file_or_an_outcome_stays_data(app, client):
    data = [
        {"kind": "image-url", "url": "http://127.0.0.1/a.png", "media_type": "image/png"},
        {"pydantic_ai_outcome": {"kind": "model_retry", "message": "No."}},
    ]

    def compare(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("fetch", {"index": index}) for index in (0, 1)])
        return ModelResponse([TextPart(str([part.content for part in messages[-1].parts] == data))])

    @with_workflow(app, FunctionModel(compare)).tool_plain
    def fetch(index: int) -> dict:
        return data[index]

    assert client.start("ask").result() == "True"
