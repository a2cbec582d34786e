"""An agent's test runs cold, where it has most to lose. `everywhere` adds warm, and other APIs."""

import os

import pytest

from perdure.sdk import step_loop
from tests.agents.llm import Anthropic, OpenAI, OpenAIResponses
from tests.behaviour.fixtures import app, broken, client, launch, ran, runtime  # noqa: F401
from tests.libraries.conftest import provider  # noqa: F401

# `make test-agents` runs these.
collect_ignore_glob = [] if os.environ.get("TEST_AGENTS") else ["test_*.py"]

everywhere = pytest.mark.parametrize(
    ("vendor", "cold"),
    [
        (OpenAI, True),
        (OpenAI, False),
        (OpenAIResponses, True),
        (Anthropic, True),
        (Anthropic, False),
    ],
    ids=["openai-cold", "openai-warm", "responses-cold", "anthropic-cold", "anthropic-warm"],
)


@pytest.fixture
def vendor():
    return OpenAI


@pytest.fixture
def cold():
    return True


@pytest.fixture
def runtime_options(cold):
    return {"cold": cold, "record_calls": True}


@pytest.fixture
def llm(vendor, provider):  # noqa: F811
    scripted = vendor(provider)
    yield scripted
    step_loop.run(scripted.client.close(), 60)
