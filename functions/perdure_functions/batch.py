"""Handles a batch of SQS messages, and reports only those that failed, to be delivered again."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Callable
from typing import Any

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    SqsFifoPartialProcessor,
    process_partial_response,
)
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

from perdure.engine.core import Engine
from perdure.model import messages
from perdure.model.clock import Millis
from perdure.model.messages import Message
from perdure.store.pool_queue import Received


def process(
    engine: Engine,
    event: dict[str, Any],
    handle: Callable[[Message], object],
    *,
    fifo: bool = False,
) -> dict[str, Any]:
    def handle_record(record: SQSRecord) -> None:
        try:
            handle(messages.decode(record.body))
        except Exception:
            log_failure(engine, record.message_id)
            raise

    # After a failure in a FIFO batch, the rest of that group fails too, but no other group does.
    processor = (
        SqsFifoPartialProcessor(skip_group_on_error=True) if fifo else BatchProcessor(EventType.SQS)
    )
    processor.raise_on_entire_batch_failure = False
    return dict(process_partial_response(event, handle_record, processor))


def received(event: dict[str, Any]) -> list[Received]:
    return [
        Received(record["messageId"], record["receiptHandle"], record["body"])
        for record in event["Records"]
    ]


def received_at(engine: Engine, event: dict[str, Any]) -> Millis:
    """No later than when the trigger took the batch, which was before any cold start."""
    times = (
        record.get("attributes", {}).get("ApproximateFirstReceiveTimestamp", engine.clock.now())
        for record in event["Records"]
    )
    return max(map(int, times))


def response(failed: list[Received]) -> dict[str, Any]:
    return {"batchItemFailures": [{"itemIdentifier": message.id} for message in failed]}


def log_failure(engine: Engine, message_id: str) -> None:
    """Call this while its exception is being handled."""
    fields = {"message_id": message_id, "exception": traceback.format_exc()}
    engine.telemetry.log(logging.ERROR, "message failed", **fields)
