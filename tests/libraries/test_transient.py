"""`is_transient` with the errors that real libraries raise against a server on loopback."""

import asyncio
import socket
import subprocess
import sys
import urllib.request
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache

import anthropic
import boto3
import httpx
import httpx2
import openai
import pytest
import requests
import time_machine
from botocore.config import Config
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from perdure import NonRetryableError, Retry, RetryAfter, StepLost, is_transient
from tests.libraries.provider import API_KEY

HI = [{"role": "user", "content": "hi"}]
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
_session = cache(boto3.Session)


def sdk_options(url, timeout):
    # Loading the certificates takes longer than the rest of a test.
    http = httpx2.Client(verify=False)
    return {
        "base_url": url,
        "api_key": API_KEY,
        "max_retries": 0,
        "timeout": timeout,
        "http_client": http,
    }


def with_httpx(url, timeout=60):
    httpx.get(url, timeout=timeout, verify=False).raise_for_status()


def with_requests(url, timeout=60):
    requests.get(url, timeout=timeout).raise_for_status()


def with_urllib(url, timeout=60):
    urllib.request.build_opener().open(url, timeout=timeout).read()


def with_openai(url, timeout=60, stream=False):
    with openai.OpenAI(**sdk_options(url, timeout)) as client:
        list(client.chat.completions.create(model="m", messages=HI, stream=stream))


def with_anthropic(url, timeout=60, stream=False):
    with anthropic.Anthropic(**sdk_options(url, timeout)) as client:
        list(client.messages.create(model="m", max_tokens=9, messages=HI, stream=stream))


def with_botocore(url, timeout=60):
    config = Config(retries={"total_max_attempts": 1}, read_timeout=timeout)
    client = _session().client("sqs", endpoint_url=url, config=config)
    try:
        client.list_queues()
    finally:
        client.close()


def with_pydantic_ai(url, timeout=60):
    async def ask():
        options = sdk_options(url, timeout) | {"http_client": httpx2.AsyncClient(verify=False)}
        async with openai.AsyncOpenAI(**options) as client:
            model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
            await Agent(model).run("hi")

    asyncio.run(ask())


CALLS = [with_httpx, with_requests, with_urllib, with_openai, with_anthropic, with_botocore]
each_library = pytest.mark.parametrize("call", [*CALLS, with_pydantic_ai])


def error_of(call, *args, **kwargs):
    with pytest.raises(Exception) as raised:
        call(*args, **kwargs)
    if isinstance(raised.value, urllib.error.HTTPError):
        raised.value.close()
    return raised.value


@each_library
def test_the_status_decides(provider, call):
    verdicts = {}
    for status in (400, 401, 404, 408, 409, 422, 429, 500, 503, 529):
        provider.answer(status=status)
        verdicts[status] = is_transient(error_of(call, provider.url))

    assert [each for each in verdicts if verdicts[each] is True] == [408, 409, 429, 500, 503, 529]
    assert [each for each in verdicts if verdicts[each] is False] == [400, 401, 404, 422]


@each_library
def test_it_waits_as_long_as_the_server_asks(provider, call):
    def verdict(status, headers):
        provider.answer(status=status, headers=headers)
        error = error_of(call, provider.url)
        with time_machine.travel(NOON, tick=False):
            return is_transient(error)

    assert verdict(429, {"Retry-After": "7"}) == timedelta(seconds=7)
    assert verdict(503, {"Retry-After": "Tue, 01 Jan 2030 12:30:00 GMT"}) == timedelta(minutes=30)
    assert verdict(429, {"retry-after-ms": "1500", "Retry-After": "2"}) == timedelta(seconds=1.5)
    assert verdict(403, {"Retry-After": "7"}) is False


@pytest.mark.parametrize(
    "value", ["0", "-3", "nan", "inf", "soon", "", "Mon, 01 Jan 2001 00:00:00 GMT", "1 Foo 99999"]
)
def test_a_wait_that_is_over_or_unreadable_leaves_the_usual_backoff(provider, value):
    provider.answer(status=429, headers={"Retry-After": value, "retry-after-ms": value})
    assert is_transient(error_of(with_httpx, provider.url)) is True


@each_library
def test_no_connection_and_no_answer_are_transient(provider, call):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert is_transient(error_of(call, f"http://127.0.0.1:{closed.getsockname()[1]}")) is True
    provider.hang()
    assert is_transient(error_of(call, provider.url, timeout=0.01)) is True


@pytest.mark.parametrize(
    ("code", "verdict"),
    [("ThrottlingException", True), ("RequestLimitExceeded", True), ("AccessDenied", False)],
)
def test_aws_throttles_with_status_400(provider, code, verdict):
    provider.answer({"__type": f"com.amazonaws.sqs#{code}", "message": "No."}, status=400)
    assert is_transient(error_of(with_botocore, provider.url)) is verdict


@pytest.mark.parametrize(
    ("call", "kind", "verdict"),
    [
        (with_anthropic, "overloaded_error", True),
        (with_anthropic, "invalid_request_error", False),
        (with_openai, "server_error", True),
        (with_openai, "invalid_request_error", False),
    ],
)
def test_a_stream_can_fail_after_its_status(provider, call, kind, verdict):
    event = f'event: error\ndata: {{"type": "error", "error": {{"type": "{kind}"}}}}\n\n'
    provider.answer(event.encode(), headers={"content-type": "text/event-stream"})
    assert is_transient(error_of(call, provider.url, stream=True)) is verdict


def test_a_users_own_mistakes_are_not_transient(provider):
    provider.answer(b"<html>")
    errors = [
        error_of(lambda: requests.get(provider.url, timeout=60).json()),
        error_of(with_requests, "no-scheme"),
        error_of(with_httpx, "gopher://127.0.0.1/"),
        error_of(lambda: _session().client("sqs", endpoint_url=provider.url).send_message()),
        KeyError("choices"),
        FileNotFoundError("prompt.txt"),
    ]
    assert [is_transient(error) for error in errors] == [False] * 6


def test_an_error_is_judged_by_its_cause_and_a_group_by_its_members(provider):
    @dataclass
    class Wrapped(Exception):
        reason: str = "the provider"

    def caused(error, cause):
        error.__cause__ = cause
        return error

    provider.answer(status=429, headers={"Retry-After": "7"})
    busy, wait = error_of(with_openai, provider.url), timedelta(seconds=7)
    in_handler, looped = KeyError("a bug in the except block"), Wrapped()
    in_handler.__context__ = busy

    assert is_transient(caused(RuntimeError(), caused(Wrapped(), busy))) == wait
    assert is_transient(caused(NonRetryableError(), busy)) is False
    assert is_transient(in_handler) is False
    assert is_transient(caused(looped, looped)) is False
    assert is_transient(ExceptionGroup("", [TimeoutError(), busy, RetryAfter(3)])) == wait
    assert is_transient(ExceptionGroup("", [busy, KeyError()])) is False
    assert is_transient(StepLost()) is True


def test_it_imports_none_of_the_libraries():
    code = (
        "import sys, perdure; perdure.is_transient(OSError());"
        "print({'httpx', 'requests', 'openai', 'anthropic', 'botocore'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_step_waits_out_a_rate_limit_and_gives_up_on_a_bad_request(app, runtime, provider):
    starts = []

    @app.action(retry=Retry(5, initial_backoff=1, jitter=False), retry_if=is_transient)
    def ask() -> None:
        starts.append(runtime.now())
        with_openai(provider.url)

    provider.answer(status=429, headers={"Retry-After": "40"})
    provider.answer(status=500)
    provider.answer(status=400)
    handle = runtime.client.start(ask)
    runtime.advance(timedelta(minutes=5))

    assert handle.status().error.type == "BadRequestError"
    assert [(each - starts[0]).total_seconds() for each in starts] == [0, 40, 42]
