"""What tells one model request from another, so that no request gets another's answer.

It is what was said, and nothing of how the agent is set up: editing the instructions, a tool's
description or the model's settings blocks no run. Stored journals depend on these forms, and on
that of a tool call, which `tool_arguments.pack` makes.
"""

from __future__ import annotations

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
