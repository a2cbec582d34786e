"""Sends a model's text to the run's stream as it arrives, from inside the request's step."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable
from contextvars import ContextVar
from typing import TypeVar

from pydantic_ai import (
    AgentStreamEvent,
    ModelMessage,
    ModelResponse,
    ModelSettings,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.exceptions import ModelConnectionError
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from perdure import NonRetryableError, current_step

T = TypeVar("T")

_LOOK_EVERY = 0.25  # seconds
# The providers whose every stream ends by saying why.
_GIVE_A_REASON = ("openai", "azure", "anthropic")

_in_request = ContextVar("perdure_in_model_request", default=False)


def is_in_request() -> bool:
    """Whether this is a model request's own step. An agent that a tool runs streams nothing."""
    return _in_request.get()


async def relayed(events: AsyncIterable[AgentStreamEvent]) -> AsyncIterator[AgentStreamEvent]:
    """The same events. On the way, their text goes to the run's stream."""
    step = current_step()
    async for event in events:
        match event:
            case (
                PartStartEvent(part=TextPart(content=text))
                | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
            ) if text:
                step.stream(text)
        yield event


class StreamingModel(WrapperModel):
    """Answers a plain request by streaming it, so that the agent itself need not stream."""

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        request = messages, model_settings, model_request_parameters
        if not _streams_alike(self.wrapped):
            response = await self.wrapped.request(*request)
            if response.text:
                current_step().stream(response.text)
            return response
        async with self.wrapped.request_stream(*request) as streamed:
            async for _ in relayed(streamed):
                pass
        if _broke_off(response := streamed.get()):
            raise ModelConnectionError(
                self.model_name,
                "The model's stream ended before its answer did. If this server never sends a "
                "finish reason, use PerdureDurability(stream=False).",
            )
        return response


def _broke_off(response: ModelResponse) -> bool:
    """A gateway may end a stream early with no error, and Pydantic AI takes that for the answer."""
    has_reason = "finish_reason" in (response.provider_details or {})
    is_whole = has_reason or response.finish_reason == "content_filter"
    return (
        response.provider_name in _GIVE_A_REASON and not is_whole and response.state != "suspended"
    )


def _streams_alike(model: Model) -> bool:
    """Whether the model can stream, and would then give the answer that it gives otherwise."""
    if isinstance(model, FallbackModel):  # it does not fall back once a stream has begun
        return False
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    if isinstance(model, WrapperModel):
        # A wrapper that caches or checks answers may do so only for plain requests.
        kind = type(model)
        is_bypassed = kind.request_stream is WrapperModel.request_stream
        is_alike = kind.request is WrapperModel.request or not is_bypassed
        return is_alike and _streams_alike(model.wrapped)
    return type(model).request_stream is not Model.request_stream


async def run_request(request: Awaitable[T]) -> T:
    """The request's result. If that is no longer wanted, its connection is closed instead."""
    _in_request.set(True)
    step, task = current_step(), asyncio.ensure_future(request)
    try:
        while not (await asyncio.wait([task], timeout=_LOOK_EVERY))[0]:
            if step.is_canceled():
                # Half an answer must not be returned, or a resume would keep it.
                raise NonRetryableError(f"{step.name} was canceled before the model had finished.")
        return task.result()
    finally:
        task.cancel()
        await asyncio.wait([task])
