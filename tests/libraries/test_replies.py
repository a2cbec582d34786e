"""What an SDK made, or would take, goes through a workflow as it was."""

import json
import os
from datetime import timedelta
from functools import cache

import anthropic
import openai
import pytest
from anthropic.types import ContentBlock, Message, MessageParam, ParsedMessage
from openai.types.chat import ChatCompletion, ChatCompletionMessageParam, ParsedChatCompletion
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.messages import BinaryContent, ModelMessage
from pydantic_ai.models.test import TestModel

from perdure import App, InvalidArguments
from perdure.testing import LocalRuntime
from tests.behaviour.looking import failure
from tests.libraries.fresh_process import carry_on
from tests.libraries.provider import API_KEY, chat_completion, message

HI = [{"role": "user", "content": "hi"}]
PARIS = '{"city": "Paris"}'
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": PARIS}}
USE = {"type": "tool_use", "id": "t1", "name": "weather", "input": {"z": 1, "city": "Paris"}}
BLOCKS = [
    {"type": "thinking", "thinking": "Hm.", "signature": "s"},
    {"type": "text", "text": "Looking."},
    USE,
]
UNKNOWN_BLOCK = {"type": "hologram", "frames": [1, 2]}


class Place(BaseModel):
    city: str
    country: str | None = None


@cache
def connect(kind, url):
    return kind(base_url=url, api_key=API_KEY)


def gpt():
    return connect(openai.OpenAI, os.environ["PROVIDER_URL"] + "/v1").chat.completions


def claude():
    return connect(anthropic.Anthropic, os.environ["PROVIDER_URL"]).messages


def create():
    return gpt().create(model="m", messages=HI)


def parse():
    return gpt().parse(model="m", messages=HI, response_format=Place)


def claude_create():
    return claude().create(model="m", max_tokens=9, messages=HI)


def claude_parse():
    return claude().parse(model="m", max_tokens=9, messages=HI, output_format=Place)


def portrait(value):
    """All that code could see of a value, but for the type arguments of its classes."""
    if isinstance(value, BaseModel):
        name = type(value).__name__.partition("[")[0]
        state = vars(value) | (value.model_extra or {})
        return [name, sorted(value.model_fields_set), portrait(dict(sorted(state.items())))]
    if isinstance(value, dict):
        return [[key, portrait(part)] for key, part in value.items()]
    return [portrait(part) for part in value] if isinstance(value, list) else repr(value)


REPLIES = {
    "tool calls": (ChatCompletion, create, chat_completion(None, tool_calls=[CALL], reasoning="r")),
    "unknown reason": (ChatCompletion, create, chat_completion(finish_reason="eos")),
    "sloppy provider": (ChatCompletion, create, chat_completion() | {"id": None, "usage": {}}),
    "parsed": (ParsedChatCompletion[Place], parse, chat_completion(PARIS)),
    "parsed, unknown reason": (
        ParsedChatCompletion[Place],
        parse,
        chat_completion(PARIS, finish_reason="eos"),
    ),
    "parsed, no argument": (ParsedChatCompletion, parse, chat_completion(PARIS)),
    "parsed, base class": (ChatCompletion, parse, chat_completion(PARIS)),
    "blocks": (Message, claude_create, message(BLOCKS, stop_reason="tool_use")),
    "unknown block": (Message, claude_create, message([UNKNOWN_BLOCK], stop_reason="bored")),
    "only the blocks": (
        list[ContentBlock],
        lambda: claude_create().content,
        message([USE, UNKNOWN_BLOCK]),
    ),
    "parsed message": (ParsedMessage[Place], claude_parse, message(PARIS)),
    "parsed message, base class": (Message, claude_parse, message(PARIS)),
}


def add_relay(app, name, made, seen):
    """A workflow that gets a reply, sleeps, hands the reply to a step and returns it."""
    annotation, ask, _ = REPLIES[name]

    @app.action(name=f"ask {name}")
    def step() -> annotation:
        made[name] = portrait(reply := ask())
        return reply

    @app.action(name=f"use {name}")
    def use(reply: annotation) -> None:
        seen[name] = portrait(reply)

    @app.workflow(name=name)
    async def relay(ctx) -> annotation:
        reply = await ctx.run(step)
        await ctx.run(use, reply)
        await ctx.sleep(timedelta(hours=1))
        await ctx.run(use, reply)
        return reply


app, MADE, SEEN = App(), {}, {}
for each in REPLIES:
    add_relay(app, each, MADE, SEEN)


def start_all(runtime, provider):
    for name, (_, _, body) in REPLIES.items():
        provider.answer(body, headers={"x-request-id": "req_1", "request-id": "req_1"})
        runtime.client.options(id=name).start(name)
        runtime.run_until_idle()


def finish_all(runtime):
    SEEN.clear()
    return {name: portrait(runtime.client.handle(name).result()) for name in REPLIES}, SEEN


def test_a_reply_comes_back_as_it_was_and_is_paid_for_once(launch, provider):
    runtime = launch(app)
    start_all(runtime, provider)
    results, seen = finish_all(runtime)
    assert seen == MADE
    assert results == MADE
    assert len(provider.requests) == len(REPLIES)
    assert runtime.client.handle("parsed").result().choices[0].message.parsed == Place(city="Paris")
    assert runtime.client.handle("unknown reason").result()._request_id == "req_1"
    shown = runtime.client.status("unknown reason").result
    assert shown["choices"][0]["finish_reason"] == "eos"


def test_a_fresh_process_rebuilds_the_same_replies(provider):
    with LocalRuntime(app) as runtime:
        start_all(runtime, provider)
        assert carry_on(runtime, finish_all) == [MADE, MADE]
    assert len(provider.requests) == len(REPLIES)


def test_an_openai_tool_loop_sends_what_plain_python_would(launch, provider):
    app = App()

    @app.action
    def chat(messages: list[ChatCompletionMessageParam]) -> ChatCompletion:
        return gpt().create(model="m", messages=messages)

    def follow_up(reply):
        said = reply.choices[0].message
        image = {"type": "image_url", "image_url": {"url": "data:,"}}
        return [
            said,
            said.model_dump(),
            {"role": "assistant", "tool_calls": (CALL,)},
            {"role": "tool", "tool_call_id": "c1", "content": "Sunny"},
            {"role": "user", "content": [{"type": "text", "text": "?", "cache": True}, image]},
        ]

    @app.workflow
    async def agent(ctx, messages: list[ChatCompletionMessageParam]) -> None:
        messages += follow_up(await ctx.run(chat, messages))
        await ctx.run(chat, messages)
        await ctx.sleep(60)

    provider.answer(chat_completion(None, tool_calls=[CALL]), times=4)
    chat(HI + follow_up(chat(HI)))
    client = launch(app).client
    client.start(agent, HI).result()
    bodies = [request.body for request in provider.requests]
    assert bodies[2:] == bodies[:2]
    with pytest.raises(InvalidArguments, match=r"'messages' of agent at \[0\]"):
        client.start(agent, [{"role": "narrator", "content": "hi"}])


def test_an_anthropic_tool_loop_sends_what_plain_python_would(launch, provider):
    app = App()

    @app.action
    def chat(messages: list[MessageParam]) -> Message:
        return claude().create(model="m", max_tokens=9, messages=messages)

    def follow_up(reply):
        text = {"type": "text", "text": "Sunny", "cache_control": {"type": "ephemeral"}}
        result = {"type": "tool_result", "tool_use_id": "t1", "content": [text]}
        return [
            {"role": "assistant", "content": reply.content},
            {"role": "assistant", "content": BLOCKS},
            {"role": "user", "content": [result]},
        ]

    @app.workflow
    async def agent(ctx, messages: list[MessageParam]) -> None:
        messages += follow_up(await ctx.run(chat, messages))
        await ctx.run(chat, messages)
        await ctx.sleep(60)

    provider.answer(message(BLOCKS), times=4)
    chat(HI + follow_up(chat(HI)))
    launch(app).client.start(agent, HI).result()
    bodies = [json.dumps(request.json()) for request in provider.requests]
    assert bodies[2:] == bodies[:2]


def test_pydantic_ai_messages_carry_a_conversation_on(launch):
    app, made, seen = App(), [], []
    agent = Agent(TestModel())

    @agent.tool_plain
    def locate(city: str) -> Place:
        return Place(city=city)

    @app.action
    async def turn(history: list[ModelMessage]) -> list[ModelMessage]:
        seen.append(repr(history))
        prompt = ["Where?", BinaryContent(b"\x89PNG", media_type="image/png")]
        messages = (await agent.run(prompt, message_history=history)).all_messages()
        made.append(repr(messages))
        return messages

    @app.workflow
    async def talk(ctx) -> list[ModelMessage]:
        history = await ctx.run(turn, await ctx.run(turn, []))
        await ctx.sleep(60)
        return history

    assert repr(launch(app).client.start(talk).result()) == made[1]
    assert seen == ["[]", made[0]]
    assert "Place(city=" in made[0]


def test_a_reply_under_the_wrong_annotation_is_not_paid_for_again(launch, provider):
    made = []

    def declared(annotation):
        app = App()

        @app.action
        def ask() -> annotation:
            made.append(portrait(reply := parse()))
            return reply

        return app

    provider.answer(chat_completion(PARIS, finish_reason="eos"))
    runtime = launch(declared(Place))
    handle = runtime.client.start("ask")
    assert "It is kept:" in failure(handle).message
    runtime.deploy(declared(ParsedChatCompletion[Place]))
    runtime.client.resume(handle.id)
    assert [portrait(runtime.client.handle(handle.id).result())] == made
    assert len(provider.requests) == 1
