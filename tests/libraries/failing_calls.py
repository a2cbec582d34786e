"""Calls that fail with real libraries' exceptions, and what a handler reads from each.

`handle` is ordinary Python. Tests run it around the call itself, and around the call as a step.
"""

import json
import os
import subprocess
import urllib.error
import urllib.request
from typing import Any

import anthropic
import httpx
import httpx2
import openai
import pydantic
import pydantic_ai.exceptions
import requests
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_core import PydanticCustomError

from perdure import App, Context
from tests.libraries.provider import API_KEY, chat_completion

app = App()
CASES = {}
BUSY = {
    "body": {"error": {"type": "rate_limit_error", "message": "Slow down, café.", "code": "busy"}},
    "status": 429,
    "headers": {"Retry-After": "7", "x-request-id": "req_1", "request-id": "req_1"},
}
HI = [{"role": "user", "content": "hi"}]


def case(kind, read, answer=None):
    """`read` is the expressions that a handler evaluates, with the exception as `e`."""

    def add(call):
        CASES[call.__name__] = (call, kind, read.split(";"), answer)
        return call

    return add


def url():
    return os.environ["PROVIDER_URL"]


def client_options(path=""):
    return {"base_url": url() + path, "api_key": API_KEY, "max_retries": 0}


RESPONSE = (
    "type(e.response); e.response.status_code; e.response.headers['retry-after'];"
    "e.response.json(); e.response.text; e.response.content; e.request.url; e.request.method;"
    "e.response.url; e.response.request.url; bool(e.response); e.response.encoding"
)
HTTPX = RESPONSE + "; e.request.url.path; e.response.reason_phrase; e.response.is_client_error"
SDK = HTTPX + "; e.status_code; e.body; e.request_id; e.message; e.type"


@case(httpx.HTTPStatusError, HTTPX, BUSY)
def httpx_status():
    httpx.get(f"{url()}/items?page=2", verify=False).raise_for_status()


@case(httpx2.HTTPStatusError, HTTPX, BUSY)
def httpx2_status():
    httpx2.post(url(), json={}).raise_for_status()


@case(httpx.UnsupportedProtocol, "e.request.url; e.request.method")
def httpx_transport():
    httpx.get("gopher://127.0.0.1/a", verify=False)


@case(requests.HTTPError, RESPONSE + "; e.response.ok; e.response.reason; e.errno", BUSY)
def requests_status():
    requests.get(f"{url()}/items", timeout=60).raise_for_status()


@case(requests.ConnectionError, "e.response; e.request.url; type(e.args[0].reason); e.args[0].url")
def requests_connection():
    requests.get(os.environ["CLOSED_URL"], timeout=60)


@case(json.JSONDecodeError, "e.pos; e.doc; e.msg; e.lineno", {"body": b"<html>"})
def requests_json():
    requests.get(url(), timeout=60).json()


@case(openai.RateLimitError, SDK + "; e.code; e.param", BUSY)
def openai_status():
    with openai.OpenAI(**client_options("/v1")) as client:
        client.chat.completions.create(model="m", messages=HI)


@case(openai.APIConnectionError, "e.request.url; e.body")
def openai_connection():
    with openai.OpenAI(**client_options() | {"base_url": os.environ["CLOSED_URL"]}) as client:
        client.chat.completions.create(model="m", messages=HI)


class Answer(pydantic.BaseModel):
    text: str


@case(
    openai.LengthFinishReasonError,
    "e.completion; e.completion.usage.total_tokens; e.completion.to_dict()",
    {"body": chat_completion('{"te', finish_reason="length")},
)
def openai_length():
    with openai.OpenAI(**client_options("/v1")) as client:
        client.chat.completions.parse(model="m", messages=HI, response_format=Answer)


@case(anthropic.RateLimitError, SDK, BUSY)
async def anthropic_status():
    async with anthropic.AsyncAnthropic(**client_options()) as client:
        await client.messages.create(model="m", max_tokens=9, messages=HI)


@case(pydantic_ai.exceptions.ModelHTTPError, "e.status_code; e.body; e.model_name; e.message", BUSY)
async def pydantic_ai_status():
    async with openai.AsyncOpenAI(**client_options("/v1")) as client:
        await Agent(OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))).run("hi")


@case(
    urllib.error.HTTPError,
    "e.code; e.status; e.reason; e.url; e.headers['retry-after']; e.read(5); e.read(); e.read()",
    BUSY,
)
def urllib_status():
    urllib.request.urlopen(url(), timeout=60)


@case(urllib.error.URLError, "type(e.reason); e.reason.errno; e.reason.filename")
def urllib_reason():
    urllib.request.urlopen("file:///no/such/file")


@case(subprocess.CalledProcessError, "e.returncode; e.cmd; e.stdout; e.stderr")
def subprocess_status():
    subprocess.run(["sh", "-c", "echo out; echo err >&2; exit 3"], check=True, capture_output=True)


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)
    lines: list[Answer]
    size: str
    colour: str

    @pydantic.field_validator("size")
    @classmethod
    def in_stock(cls, size):
        raise ValueError(f"no {size} left")

    @pydantic.field_validator("colour")
    @classmethod
    def in_range(cls, colour):
        raise PydanticCustomError("colour", "We have no {colour}.", {"colour": colour})


VALIDATION = "e.errors(); e.json(); e.title; e.error_count()"


@case(pydantic.ValidationError, VALIDATION)
def pydantic_python():
    Order(count=0, lines=[{}, {"text": (1, 2)}], size="XL", colour="teal")


@case(pydantic.ValidationError, VALIDATION)
def pydantic_json():
    Order.model_validate_json('{"count": "x", "lines": 3}')


@case(PydanticCustomError, "e.type; e.context; e.message()")
def pydantic_custom():
    raise PydanticCustomError("colour", "We have no {colour}.", {"colour": "teal"})


@app.action
async def attempt(name: str) -> None:
    if (started := CASES[name][0]()) is not None:
        await started


async def handle(name, call):
    _, kind, expressions, _ = CASES[name]
    try:
        await call
    except kind as error:
        asked = ["type(e).__name__", "str(e)", *expressions]
        return {each.strip(): repr(eval(each.strip(), {"e": error})) for each in asked}


@app.workflow
async def survey(ctx: Context, names: list[str]) -> dict[str, Any]:
    seen = {name: await handle(name, ctx.run(attempt, name)) for name in names}
    await ctx.wait_for_event("go")
    return seen


def finish(runtime, id):
    assert (error := runtime.client.status(id).error) is None, error.stack
    runtime.client.send_event(id, "go")
    return runtime.client.handle(id).result()
