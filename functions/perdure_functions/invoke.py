"""Answers `{"op": ..., ...}` with `{"result": ...}` or `{"error": ...}`, for any language's SDK."""

from __future__ import annotations

import json
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from perdure.client.remote import MAX_PAYLOAD_BYTES
from perdure.operations import registry
from perdure_functions.container import invocation


def handler(event: Any, context: LambdaContext) -> dict[str, Any]:
    with invocation(context) as engine:
        engine.use_log_level()
        # Nobody reads the reply to an asynchronous call: only raising gets it retried, then kept.
        if isinstance(event, dict) and event.pop("raise_errors", False):
            reply = {"result": registry.perform(engine, event)}
        else:
            reply = registry.answer(engine, event)
        if len(body := json.dumps(reply).encode()) > MAX_PAYLOAD_BYTES:
            return {"reply": engine.payloads.put_reply(body)}
        return reply
