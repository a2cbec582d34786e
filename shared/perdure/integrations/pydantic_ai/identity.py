"""What tells one of an agent's calls from another, so that no call gets another's result.

It is what was said, and nothing of how the agent is set up: editing the instructions, a tool's
description or the model's settings blocks no run. Stored journals depend on these forms.
"""

from __future__ import annotations

from typing import Any

from pydantic_ai import ModelResponse
from pydantic_ai.durable_exec import DynamicToolsetCallToolParams, ToolsetCallToolParams

from perdure.values.signature import fingerprint_json
from perdure.values.tagged import Json

_PREVIEW = 80
# By kind of part. A system prompt is instructions, and a retry prompt is worded by today's code.
_SAID = {
    "user-prompt": ("content",),
    "text": ("content",),
    "tool-call": ("tool_name", "args"),
    "tool-return": ("tool_name", "content"),
    "retry-prompt": ("tool_name",),
}


def of_conversation(messages: list[Json]) -> Json:
    """For a model request, from its messages as JSON. `prompt` is for people to know it by."""
    parts = [part for each in messages for part in each["parts"] if part["part_kind"] in _SAID]
    said = [[part[field] for field in _SAID[part["part_kind"]]] for part in parts]
    prompts = [part["content"] for part in parts if part["part_kind"] == "user-prompt"]
    return {
        "prompt": prompts[-1][:_PREVIEW] if prompts and isinstance(prompts[-1], str) else None,
        "conversation": fingerprint_json(said).hex(),
    }


def of_tool_call(
    params: ToolsetCallToolParams | DynamicToolsetCallToolParams, validated: Json
) -> Json:
    """The arguments as the model gave them, since a default may be new, or be made afresh."""
    run = params.ctx
    responses = (each for each in reversed(run.messages) if isinstance(each, ModelResponse))
    calls = (call for response in responses for call in response.tool_calls)
    asked = next((call for call in calls if call.tool_call_id == run.tool_call_id), None)
    found: dict[str, Any] = {"tool": params.name, "arguments": validated}
    if asked is not None:  # another tool, or a capability, may have made the call
        found.update(arguments=asked.args, id=asked.tool_call_id)
    return found
