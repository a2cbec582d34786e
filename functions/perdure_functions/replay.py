"""Takes workflows' turns. All of one workflow's messages in a batch share one turn."""

from __future__ import annotations

import contextlib
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from perdure.engine.turn.turn import take_turn
from perdure.model import messages
from perdure.model.messages import Message, UnreadableMessage, Wake
from perdure_functions import batch, loading
from perdure_functions.container import invocation


def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    wakes: dict[str, list[Wake]] = {}
    for record in event["Records"]:
        with contextlib.suppress(UnreadableMessage):  # it fails by itself, below
            if isinstance(wake := messages.decode(record["body"]), Wake):
                wakes.setdefault(wake.workflow_id, []).append(wake)

    with invocation(context, loading.at_once) as engine:
        engine.use_log_level()

        def handle(message: Message) -> None:
            if not isinstance(message, Wake):
                raise UnreadableMessage(f"{type(message).__name__} is not for the replay queue.")
            if own := wakes.pop(message.workflow_id, None):
                take_turn(engine, message.workflow_id, own)

        return batch.process(engine, event, handle, fifo=True)
