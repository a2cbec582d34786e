"""The manual's how-to for the OpenAI Agents SDK, against the provider on loopback."""

import importlib
import sys

import pytest

from perdure.sdk import step_loop
from tests.agents.llm import response
from tests.behaviour.looking import failure, summary
from tests.libraries.provider import API_KEY


@pytest.fixture
def example(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.openai["base_url"])
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    module = importlib.import_module("examples.openai_agents")
    yield module
    step_loop.run(module.openai.close(), 60)
    del sys.modules[module.__name__]


@pytest.mark.parametrize("cold", [False, True], ids=["warm", "cold"])
def test_approvals_outages_and_new_instructions_cost_nothing_twice(example, provider, launch):
    runtime, refunded, down = launch(example.app), [], {2}
    client = runtime.client

    def issue_refund(order):
        if order in down:
            raise ConnectionError("The bank is down.")
        refunded.append(order)
        return "refunded"

    runtime.stub(example.issue_refund, issue_refund)
    provider.answer(response("", [(f"c{n}", "refund", f'{{"order": {n}}}') for n in (1, 2)]))
    handle = client.start(example.answer, "Refund orders 1 and 2.")
    runtime.advance(2 * 24 * 3600)
    assert (handle.status().state, refunded) == ("running", [])

    for order in (1, 2):
        client.send_event(handle.id, f"approval {order}", True)
    assert "The bank is down." in failure(handle).message

    down.clear()
    provider.answer(status=503, times=5)
    client.resume(handle.id)
    assert "503" in failure(handle).message

    example.agent.instructions = "Be kind."
    provider.answer(response("Both are refunded.", []))
    client.resume(handle.id)

    assert (handle.result(), refunded) == ("Both are refunded.", [1, 2])
    assert len(provider.requests) == 1 + 5 + 1
    assert provider.requests[-1].json()["instructions"] == "Be kind."
    assert summary(client, handle.id).count(("respond", "completed")) == 2
