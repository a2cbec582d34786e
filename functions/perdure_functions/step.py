"""Runs steps. This is the only function in which users' step code runs."""

from __future__ import annotations

from functools import partial
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

import perdure
from perdure.engine.core import Engine
from perdure.engine.worker.worker import Worker
from perdure.model.messages import Message, QueueProbe, UnreadableMessage, Work
from perdure_functions import batch, loading
from perdure_functions.container import invocation


def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    with invocation(context, loading.with_secrets) as engine:
        return batch.process(engine, event, partial(_handle, engine))


def _handle(engine: Engine, message: Message) -> None:
    match message:
        case Work():
            engine.use_log_level(message.pool)
            Worker(engine, message, partial(_client, engine)).work()
        case QueueProbe():
            engine.pools.probe_arrived(message)
        case _:
            raise UnreadableMessage(f"{type(message).__name__} is not for a pool's queue.")


def _client(engine: Engine) -> perdure.Client:
    from perdure.operations import registry  # most steps never ask, so cold starts do not pay

    return perdure.Client(partial(registry.answer, engine), app=engine.app)
