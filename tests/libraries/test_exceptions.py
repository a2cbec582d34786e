"""An `except` block reads from a step's exception what it would read from the call's own."""

import asyncio
import socket

import pytest

from perdure.testing import LocalRuntime
from tests.libraries import failing_calls
from tests.libraries.failing_calls import CASES, attempt, finish, handle, survey
from tests.libraries.fresh_process import carry_on


def prepare(provider):
    for _, _, _, answer in CASES.values():
        if answer:
            provider.answer(**answer)


@pytest.fixture
def closed_port(monkeypatch):
    """A port of our own that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        monkeypatch.setenv("CLOSED_URL", f"http://127.0.0.1:{bound.getsockname()[1]}/a")
        yield


@pytest.fixture
def in_plain_python(provider, closed_port):
    async def each():
        return {name: await handle(name, attempt(name)) for name in CASES}

    prepare(provider)
    seen = asyncio.run(each())
    assert None not in seen.values()
    prepare(provider)
    return seen


def test_handlers_see_what_they_see_in_plain_python(launch, in_plain_python):
    runtime = launch(failing_calls.app)
    id = runtime.client.start(survey, list(CASES)).id
    runtime.run_until_idle()
    seen = finish(runtime, id)
    for name, expected in in_plain_python.items():
        assert seen[name] == expected, name


def test_they_see_the_same_in_a_process_that_never_ran_the_steps(in_plain_python):
    with LocalRuntime(failing_calls.app) as runtime:
        id = runtime.client.start(survey, list(CASES)).id
        runtime.run_until_idle()
        assert carry_on(runtime, finish, id) == in_plain_python
