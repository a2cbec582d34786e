"""A pool's queue, as a worker that fills its own slots sees it."""

from __future__ import annotations

from typing import NamedTuple

from perdure.model import topology
from perdure.model.clock import Millis, instant
from perdure.store.root import Store


class Received(NamedTuple):
    id: str
    receipt: str
    body: str


class PoolQueue:
    def __init__(self, store: Store, pool: str) -> None:
        name = topology.pool_queue(pool).name
        self._caller = store.caller
        self._url = store.deployment.queue_url_prefix + name
        self._arn = store.deployment.queue_arn_prefix + name

    def receive(self, most: int) -> list[Received]:
        """With no long poll, which would keep the invocation going after its last step."""
        count = min(most, topology.MAX_RECEIVE)
        reply = self._caller.call(
            "sqs", "receive_message", QueueUrl=self._url, MaxNumberOfMessages=count
        )
        return [
            Received(each["MessageId"], each["ReceiptHandle"], each["Body"])
            for each in reply.get("Messages", ())
        ]

    def delete(self, message: Received) -> None:
        self._caller.call(
            "sqs", "delete_message", QueueUrl=self._url, ReceiptHandle=message.receipt
        )

    def within_since(self, workers: int) -> Millis | None:
        """Since when its trigger has kept to this many invocations, or None if it may not."""
        listed = self._caller.call("lambda", "list_event_source_mappings", EventSourceArn=self._arn)
        since = 0
        for mapping in listed["EventSourceMappings"]:
            allowed = mapping.get("ScalingConfig", {}).get("MaximumConcurrency")
            if allowed is None or allowed > workers or mapping["State"] == "Updating":
                return None
            if "LastModified" in mapping:
                since = max(since, instant(mapping["LastModified"], "LastModified"))
        return since
