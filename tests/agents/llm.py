"""Scripts the provider on loopback, for Pydantic AI's real OpenAI and Anthropic models."""

import itertools
import json
import re

from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.libraries.provider import chat_completion, message


class _Scripted:
    """Each reply is queued for a coming request, and is streamed a word at a time."""

    def __init__(self, provider):
        self.provider = provider
        self._ids = (f"call_{number}" for number in itertools.count())

    @property
    def requests(self):
        return [request.json() for request in self.provider.requests]

    def says(self, text):
        self._stream(self.events(_words(text), []))

    def calls(self, *calls):
        """Each call is a tool's name and its arguments."""
        numbered = [(next(self._ids), name, json.dumps(args)) for name, args in calls]
        self._stream(self.events([], numbered))

    def breaks_off(self, text, *, cleanly):
        """The stream ends after the text: as though it were whole, or with a lost connection."""
        events = self.events(_words(text), [])[: -self.closing_events]
        lost = {} if cleanly else {"content-length": "1000000", "connection": "close"}
        self._stream(events, lost)

    def fails(self, status, times=1, headers=None):
        self.provider.answer(status=status, times=times, headers=headers)

    def _stream(self, events, headers=None):
        headers = {"content-type": "text/event-stream", **(headers or {})}
        self.provider.answer("".join(events).encode(), headers=headers)


def _words(text):
    return re.findall(r"\s*\S+", text)


class OpenAI(_Scripted):
    closing_events = 2

    def __init__(self, provider):
        super().__init__(provider)
        self.client = AsyncOpenAI(**provider.openai)
        self.model = OpenAIChatModel("gpt-test", provider=OpenAIProvider(openai_client=self.client))

    def events(self, words, calls):
        def chunk(delta, finish=None, **rest):
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            body = chat_completion() | {"object": "chat.completion.chunk", "usage": None}
            return f"data: {json.dumps(body | {'choices': [choice]} | rest)}\n\n"

        tool_calls = [
            {"index": at, "id": id, "type": "function", "function": {"name": name, "arguments": a}}
            for at, (id, name, a) in enumerate(calls)
        ]
        return [
            *(chunk({"content": word}) for word in words),
            *(chunk({"tool_calls": [call]}) for call in tool_calls),
            chunk({}, "tool_calls" if calls else "stop", usage=chat_completion()["usage"]),
            "data: [DONE]\n\n",
        ]


def response(text, calls):
    """A reply of OpenAI's Responses API. Each call is an id, a name, and arguments as JSON."""
    content = [{"type": "output_text", "text": text, "annotations": []}]
    said = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
    items = [said] if text else []
    items += [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": args}
        for id, name, args in calls
    ]
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1_700_000_000,
        "model": "gpt-test",
        "status": "completed",
        "output": [item | {"status": "completed"} for item in items],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


class OpenAIResponses(OpenAI):
    closing_events = 1

    def __init__(self, provider):
        super().__init__(provider)
        provider = OpenAIProvider(openai_client=self.client)
        self.model = OpenAIResponsesModel("gpt-test", provider=provider)

    def events(self, words, calls):
        whole = response("".join(words), calls)
        begun = whole | {"status": "in_progress", "output": []}
        place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
        found = [
            _event("response.created", response=begun),
            *(_event("response.output_text.delta", delta=word, **place) for word in words),
        ]
        for at, item in enumerate(whole["output"] if calls else ()):
            found.append(_event("response.output_item.added", output_index=at, item=item))
        return [*found, _event("response.completed", response=whole)]


def _event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n"


class Anthropic(_Scripted):
    closing_events = 3

    def __init__(self, provider):
        super().__init__(provider)
        self.client = AsyncAnthropic(**provider.anthropic)
        self.model = AnthropicModel(
            "claude-test", provider=AnthropicProvider(anthropic_client=self.client)
        )

    def events(self, words, calls):
        def block(index, start, deltas):
            yield _event("content_block_start", index=index, content_block=start)
            yield from (_event("content_block_delta", index=index, delta=each) for each in deltas)
            yield _event("content_block_stop", index=index)

        found = [_event("message_start", message=message([], stop_reason=None))]
        if words:
            deltas = [{"type": "text_delta", "text": word} for word in words]
            found += block(0, {"type": "text", "text": ""}, deltas)
        for at, (id, name, args) in enumerate(calls):
            start = {"type": "tool_use", "id": id, "name": name, "input": {}}
            found += block(at, start, [{"type": "input_json_delta", "partial_json": args}])
        ending = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
        return [
            *found,
            _event("message_delta", delta=ending, usage={"output_tokens": 2}),
            _event("message_stop"),
        ]
