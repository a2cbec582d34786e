"""Sends messages, in batches. One that cannot be sent is given up: the sweeper stands in for it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any

from perdure.errors import Unavailable
from perdure.model import messages, topology
from perdure.model.clock import SECOND, Millis
from perdure.model.messages import MAX_DELAY, Alarm, Delayed, Message, QueueProbe, Wake, Work
from perdure.store.calling import Caller, PermanentAwsError
from perdure.store.database import batches

_BATCH = 10


class Queues:
    def __init__(self, url_prefix: str, caller: Caller) -> None:
        self._url_prefix = url_prefix
        self._caller = caller

    def send(self, outgoing: Iterable[Message | Delayed]) -> list[str]:
        """Returns the reason for each queue that did not take all of its messages."""
        by_queue: dict[str, list[dict[str, Any]]] = {}
        for each in outgoing:
            message, delay = each if isinstance(each, Delayed) else (each, 0)
            by_queue.setdefault(_queue_of(message), []).append(self._entry(message, delay))
        problems = []
        for queue, entries in by_queue.items():
            try:
                for batch in batches(entries, _BATCH):
                    self._send_batch(queue, batch)
            except (Unavailable, PermanentAwsError) as error:
                problems.append(f"{queue}: {error}")
        return problems

    def _entry(self, message: Message, delay: Millis) -> dict[str, Any]:
        entry: dict[str, Any] = {"MessageBody": messages.encode(message)}
        if isinstance(message, Wake):
            entry["MessageGroupId"] = hashlib.sha256(message.workflow_id.encode()).hexdigest()[:32]
            # SQS would drop a repeated id for five minutes, even once the first has been handled.
            entry["MessageDeduplicationId"] = f"{self._caller.entropy.getrandbits(96):024x}"
        elif delay > 0:
            # An alarm's handler waits out the last fraction of a second; a worker holds a slot.
            seconds = delay // SECOND if isinstance(message, Alarm) else -(-delay // SECOND)
            entry["DelaySeconds"] = min(seconds, MAX_DELAY // SECOND)
        return entry

    def _send_batch(self, queue: str, batch: list[dict[str, Any]]) -> None:
        entries = [{**entry, "Id": str(index)} for index, entry in enumerate(batch)]
        for _ in self._caller.tries():
            response = self._caller.call(
                "sqs", "send_message_batch", QueueUrl=self._url_prefix + queue, Entries=entries
            )
            failed = {entry["Id"]: entry.get("Code") for entry in response.get("Failed", ())}
            entries = [entry for entry in entries if entry["Id"] in failed]
            if not entries:
                return
        raise Unavailable(f"SQS kept refusing {len(entries)} messages: {failed[entries[0]['Id']]}")


def _queue_of(message: Message) -> str:
    if isinstance(message, Wake):
        return topology.REPLAY_QUEUE.name
    if isinstance(message, Work | QueueProbe):
        return topology.pool_queue(message.pool).name
    return topology.COMPLETION_QUEUE.name
