"""An unchanged agent in a workflow: its steps, its tools, its errors and its approvals."""

import asyncio
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from datetime import date, timedelta
from uuid import UUID, uuid4

import httpx
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel, Field
from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolResults,
    FunctionToolset,
    InstrumentationSettings,
    ModelHTTPError,
    ModelRateLimitError,
    ModelRetry,
    RunContext,
    UserError,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, Instrumentation
from pydantic_ai.exceptions import RunTimedOut
from pydantic_ai.models.test import TestModel
from pydantic_ai.toolsets import DynamicToolset

from perdure import (
    App,
    Context,
    DefinitionError,
    Pool,
    Retry,
    WorkflowFailed,
    current_context,
    current_step,
)
from perdure.integrations.opentelemetry import instrument
from perdure.integrations.pydantic_ai import PerdureDurability
from tests.agents.conftest import everywhere
from tests.agents.support import Customer, support_agent
from tests.behaviour.looking import failure, steps, summary
from tests.libraries.provider import API_KEY


def start(app, client, agent, prompt="Go.", **keywords):
    @app.workflow
    async def ask(ctx: Context) -> str:
        return str((await agent.run(prompt, **keywords)).output)

    return client.start(ask)


class Verdict(BaseModel):
    refund: bool
    by: date


@everywhere
def test_each_request_and_tool_call_is_a_named_step(app, llm, ran, client):
    agent = support_agent(app, llm.model, ran, pool="llm")

    @agent.instructions
    def greeting(run: RunContext[Customer]) -> str:
        return f"The customer is {run.deps.name}."

    @app.workflow
    async def judge(ctx: Context) -> Verdict:
        return (await agent.run("Well?", deps=Customer("Ada"), output_type=Verdict)).output

    llm.calls(("look_up", {"order": 1}), ("refund", {"order": 1}))
    llm.calls(("final_result", {"refund": True, "by": "2031-05-04"}))
    handle = client.start(judge)

    assert handle.result() == Verdict(refund=True, by=date(2031, 5, 4))
    listed = steps(client, handle.id)
    assert [(step.name, step.pool) for step in listed] == [
        ("support.model", "llm"),
        ("support.look_up", "default"),
        ("support.refund", "default"),
        ("support.model", "llm"),
    ]
    assert listed[1].result == {"owner": "Ada"}
    assert (len(llm.requests), ran) == (2, {"look_up 1": 1, "refund 1": 1})
    assert "The customer is Ada." in str(llm.requests[0])
    assert API_KEY not in str(client.export(handle.id))


def test_outside_a_workflow_and_inside_a_step_it_is_a_plain_agent(app, ran, client):
    agent = support_agent(app, TestModel(custom_output_text="Fine."), ran)

    @app.action
    async def consult() -> str:
        return (await agent.run("Well?", deps=Customer("Ada"))).output

    assert asyncio.run(consult()) == "Fine."
    assert client.start(consult).result() == "Fine."
    assert ran == {"look_up 0": 2, "refund 0": 2}


def test_a_model_given_by_name_is_made_where_it_is_used(app, llm, client, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", llm.provider.openai["base_url"])
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    agent = Agent("openai-chat:gpt-test", name="a", capabilities=[PerdureDurability(app)])
    llm.says("A kettle.")
    picture = BinaryContent(b"\x89PNG\xff", media_type="image/png")

    assert start(app, client, agent, ["What is it?", picture]).result() == "A kettle."
    assert picture.data_uri in str(llm.requests[0])


def test_a_named_models_sdk_is_imported_with_the_agent_and_not_by_workflow_code():
    program = """
import sys, perdure, pydantic_ai
from perdure.integrations.pydantic_ai import PerdureDurability
assert "openai" not in sys.modules
for model in ("our-alias", "our:alias", "openai:gpt-test"):
    pydantic_ai.Agent(model, name="a", capabilities=[PerdureDurability(perdure.App())])
assert "openai" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


class Parcel(BaseModel):
    to: str = Field(alias="To")
    on: date
    label: UUID = Field(default_factory=uuid4)


def test_a_tool_gets_its_own_types_and_may_ask_the_model_to_try_again(app, llm, client):
    agent, sent = Agent(llm.model, name="a", capabilities=[PerdureDurability(app)]), []

    @agent.tool_plain
    def ship(parcel: Parcel, note: str) -> str:
        if parcel.on.year < 2030:
            raise ModelRetry("That is in the past.")
        sent.append((parcel.to, parcel.on, note))
        return "shipped"

    for day in ("2001-01-01", "2031-01-01"):
        llm.calls(("ship", {"parcel": {"To": "Oslo", "on": day}, "note": "<red:ff0000>"}))
    llm.says("Shipped.")

    assert start(app, client, agent).result() == "Shipped."
    assert sent == [("Oslo", date(2031, 1, 1), "<red:ff0000>")]
    assert "That is in the past." in str(llm.requests[1])


@everywhere
def test_a_request_is_retried_when_the_provider_says(app, llm, ran, runtime, client):
    support_agent(app, llm.model, ran)
    llm.fails(429, headers={"retry-after": "120"})
    llm.says("Hello.")
    handle = client.start("answer", "Hi.")

    runtime.advance(119)
    assert len(llm.requests) == 1
    assert handle.result() == "Hello."


def test_the_workflow_catches_the_error_that_it_would_without_perdure(app, llm, ran, client):
    agent = support_agent(app, llm.model, ran, retry=Retry(2))

    @app.workflow
    async def careful(ctx: Context) -> tuple[int, bool]:
        try:
            await agent.run("Hi.", deps=Customer("Ada"))
        except ModelHTTPError as error:
            return error.status_code, isinstance(error, ModelRateLimitError)

    llm.fails(429, times=2)
    assert client.start(careful).result() == (429, True)
    llm.fails(400)
    assert client.start(careful).result() == (400, False)
    assert len(llm.requests) == 3


def test_a_tool_is_retried_only_if_it_says_so(app, llm, client):
    agent, keys = Agent(llm.model, name="a", capabilities=[PerdureDurability(app)]), []

    def flaky() -> str:
        keys.append(current_step().idempotency_key)
        raise ConnectionError("down")

    agent.tool_plain(name="once")(flaky)
    agent.tool_plain(name="thrice", metadata={"perdure": {"retry": Retry(3)}})(flaky)
    llm.calls(("once", {}))
    failure(start(app, client, agent))
    llm.calls(("thrice", {}))
    failure(client.start("ask"))

    assert sorted(map(keys.count, set(keys))) == [1, 3]


def test_a_request_can_count_against_a_rate_of_tokens(llm, ran, launch):
    app = App(pools=[Pool("llm", rate=(1000, 60))])
    support_agent(app, llm.model, ran, pool="llm", request_options=lambda run: {"cost": 600})
    runtime = launch(app)
    llm.calls(("look_up", {"order": 1}))
    llm.says("Done.")
    handle = runtime.client.start("answer", "Hi.")

    runtime.advance(50)
    assert len(llm.requests) == 1
    assert handle.result() == "Done."


@pytest.mark.parametrize("durable", [True, False], ids=["in a step", "in the workflow"])
def test_the_usage_of_an_agent_that_a_tool_runs_is_counted(app, llm, client, durable):
    expert = Agent(llm.model, name="expert", capabilities=[PerdureDurability(app)])
    agent = Agent(llm.model, name="a", capabilities=[PerdureDurability(app)])

    @agent.tool(durable=durable)
    async def consult(run: RunContext) -> str:
        return (await expert.run("Well?", usage=run.usage)).output

    @app.workflow
    async def count(ctx: Context) -> int:
        return (await agent.run("Go.")).usage.requests

    llm.calls(("consult", {}))
    if durable:
        llm.provider.answer()
    else:
        llm.says("Hello.")
    llm.says("Done.")
    handle = client.start(count)

    assert handle.result() == 3
    assert summary(client, handle.id)[1][0] == ("a.consult" if durable else "expert.model")


def test_a_toolset_that_is_chosen_for_each_run(app, llm, ran, client):
    def tools_for(run: RunContext[Customer]) -> FunctionToolset:
        def whoami() -> str:
            ran[run.deps.name] += 1
            return run.deps.name

        return FunctionToolset([whoami])

    agent = Agent(
        llm.model,
        name="a",
        deps_type=Customer,
        toolsets=[DynamicToolset(tools_for, id="own")],
        capabilities=[PerdureDurability(app)],
    )
    llm.calls(("whoami", {}))
    llm.says("Ada.")

    assert start(app, client, agent, deps=Customer("Ada")).result() == "Ada."
    assert ran == {"Ada": 1}


@pytest.mark.parametrize("cold", [True, False])
def test_the_agents_spans_are_in_the_runs_trace_and_a_replay_repeats_none(app, llm, client):
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(BatchSpanProcessor(spans, schedule_delay_millis=3_600_000))
    instrument(app, tracing)
    traced = Instrumentation(InstrumentationSettings(tracer_provider=tracing))
    agent = Agent(llm.model, name="a", tools=[today], capabilities=[traced, PerdureDurability(app)])
    llm.calls(("today", {}))
    llm.says("Monday.")

    assert start(app, client, agent).result() == "Monday."
    exported = spans.get_finished_spans()
    tracing.shutdown()

    names = Counter(span.name.split()[0] for span in exported)
    own = {"start": 1, "a.model": 2, "a.today": 1}
    assert names == {**own, "invoke_agent": 1, "chat": 2, "execute_tool": 1}
    assert len({span.context.trace_id for span in exported}) == 1


def today() -> str:
    return "Monday"


# Approvals.


@pytest.fixture
def tokens():
    return []


@pytest.fixture
def cautious(app, llm, ran, tokens):
    """Makes an agent whose refunds wait three days for an answer to a token."""

    def make(id="approvals"):
        def tell_a_person(run, requests, token):
            tokens.append(token)

        def refund() -> str:
            ran["refund"] += 1
            return "refunded"

        approvals = HandleDeferredToolCalls(tell_a_person, id=id, timeout=timedelta(days=3))
        agent = Agent(llm.model, name="a", capabilities=[approvals, PerdureDurability(app)])
        agent.tool_plain(requires_approval=True)(refund)
        llm.calls(("refund", {}))
        llm.says("Done.")
        return agent

    return make


def test_a_tool_waits_days_for_an_approval(app, cautious, tokens, ran, runtime, client):
    handle = start(app, client, cautious())
    runtime.advance(timedelta(days=2))
    assert (handle.status().state, ran) == ("running", {})

    (token,) = tokens
    client.send_event(event_id=token, value={"approvals": {"call_0": True}})
    assert (handle.result(), ran, len(tokens)) == ("Done.", {"refund": 1}, 1)


def test_an_approval_that_never_comes_is_a_denial(app, cautious, llm, ran, client):
    assert (start(app, client, cautious()).result(), ran) == ("Done.", {})
    assert "No answer came within 3 days" in str(llm.requests[-1])


def test_an_approval_survives_an_outage(app, llm, ran, broken, runtime, client):
    async def ask_a_person(run, requests) -> DeferredToolResults:
        approved = await current_context().wait_for_event("approval", bool)
        return requests.build_results(
            approvals={call.tool_call_id: approved for call in requests.approvals}
        )

    capabilities = [HandleDeferredToolCalls(ask_a_person), PerdureDurability(app)]
    agent = Agent(llm.model, name="a", capabilities=capabilities)

    @agent.tool_plain(requires_approval=True)
    def refund() -> str:
        if broken:
            raise ConnectionError("The bank is down.")
        ran["refund"] += 1
        return "refunded"

    broken.add("bank")
    llm.calls(("refund", {}))
    handle = start(app, client, agent)
    client.send_event(handle.id, "approval", True)
    failure(handle)

    broken.clear()
    llm.says("Done.")
    client.resume(handle.id)
    assert (handle.result(), ran) == ("Done.", {"refund": 1})


def test_a_runs_timeout_is_durable(app, cautious, runtime, client):
    agent = cautious()

    @app.workflow
    async def hurried(ctx: Context) -> float:
        began = ctx.now()
        with pytest.raises(RunTimedOut):
            await agent.run("Go.", timeout=3600)
        return (ctx.now() - began).total_seconds()

    assert 3600 <= client.start(hurried).result() < 3700


# Mistakes.


def test_a_token_handler_needs_an_id(app, cautious, tokens, client):
    assert 'id="approvals"' in failure(start(app, client, cautious(id=None))).message
    assert tokens == []


@dataclass
class Connected:
    http: httpx.AsyncClient


@pytest.mark.parametrize("deps_type", [Connected, object])
def test_deps_that_cannot_be_stored_are_refused_before_any_request(app, llm, client, deps_type):
    agent = Agent(llm.model, name="a", deps_type=deps_type, capabilities=[PerdureDurability(app)])

    with pytest.raises(WorkflowFailed, match="keep clients at module level"):
        start(app, client, agent, deps=Connected(httpx.AsyncClient()))
    assert llm.requests == []


@dataclass
class Basket:
    items: list[str] = field(default_factory=list)


def test_a_tool_that_changes_deps_stops_the_run(app, llm, client):
    agent = Agent(llm.model, name="a", deps_type=Basket, capabilities=[PerdureDurability(app)])

    @agent.tool
    def add(run: RunContext[Basket]) -> None:
        run.deps.items.append("tea")

    llm.calls(("add", {}))
    assert "add changed `deps`" in failure(start(app, client, agent, deps=Basket())).message


def test_a_tool_is_told_what_a_step_does_not_have(app, llm, client):
    agent = Agent(llm.model, name="a", capabilities=[PerdureDurability(app)])

    @agent.tool
    def peek(run: RunContext) -> int:
        return len(run.messages)

    llm.calls(("peek", {}))
    assert "RunContext.messages is not available" in failure(start(app, client, agent)).message


def test_a_limit_in_one_process_is_refused_in_favour_of_a_pool(app, client):
    agent = Agent(TestModel(), name="a", max_concurrency=1, capabilities=[PerdureDurability(app)])

    with pytest.raises(WorkflowFailed, match="Limit its requests with a pool"):
        start(app, client, agent)
    assert asyncio.run(agent.run("Go.")).output


def test_mistakes_in_the_capability_show_when_the_agent_is_made(app):
    with pytest.raises(DefinitionError, match="no pool named 'lmm'"):
        PerdureDurability(app, pool="lmm")
    with pytest.raises(UserError, match="tool_options must be a dict of what"):
        PerdureDurability(app, tool_options={"retries": 3})
    with pytest.raises(UserError, match="needs to have a unique `name`"):
        Agent(TestModel(), capabilities=[PerdureDurability(app)])
    Agent(TestModel(), name="twin", capabilities=[PerdureDurability(app)])
    with pytest.raises(DefinitionError, match="already has an agent named 'twin'"):
        Agent(TestModel(), name="twin", capabilities=[PerdureDurability(app)])
