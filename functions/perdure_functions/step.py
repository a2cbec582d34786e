"""Runs steps. This is the only function in which users' step code runs."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

import perdure
from perdure.engine.core import Engine
from perdure.engine.worker.shares import Shares, TimeSlice
from perdure.engine.worker.slots import Slots
from perdure.engine.worker.worker import Worker
from perdure.model import messages
from perdure.model.messages import Message, QueueProbe, UnreadableMessage, Work
from perdure.store.pool_queue import Received
from perdure_functions import batch, container, loading


def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    own = container.current(loading.with_secrets)
    with own.invocation(context) as engine:
        if (pool := _pool_with_slots(engine, event)) is None:
            return batch.process(engine, event, partial(_handle, engine, own.shares))
        handle = partial(_handle_in_slot, engine, own.shares)
        slots = Slots(engine, own.shares, own.threads(), pool, handle)
        return batch.response(slots.run(batch.received(event), batch.received_at(engine, event)))


def _pool_with_slots(engine: Engine, event: dict[str, Any]) -> str | None:
    """A batch comes from one queue, so any message in it names the pool."""
    for record in event["Records"]:
        with contextlib.suppress(UnreadableMessage):
            if isinstance(work := messages.decode(record["body"]), Work):
                pool = engine.app.pools.get(work.pool)
                return work.pool if pool is not None and pool.per_worker > 1 else None
    return None


def _handle(
    engine: Engine, shares: Shares, message: Message, time_slice: TimeSlice | None = None
) -> None:
    match message:
        case Work():
            engine.use_log_level(message.pool)
            time_slice = time_slice or shares.only_slot(message.pool)
            Worker(engine, message, partial(_client, engine), time_slice).work()
        case QueueProbe():
            engine.pools.probe_arrived(message)
        case _:
            raise UnreadableMessage(f"{type(message).__name__} is not for a pool's queue.")


def _handle_in_slot(
    engine: Engine, shares: Shares, received: Received, time_slice: TimeSlice
) -> bool:
    try:
        _handle(engine, shares, messages.decode(received.body), time_slice)
    except Exception:
        batch.log_failure(engine, received.id)
        return False
    return True


def _client(engine: Engine) -> perdure.Client:
    from perdure.operations import registry  # most steps never ask, so cold starts do not pay

    return perdure.Client(partial(registry.answer, engine), app=engine.app)
