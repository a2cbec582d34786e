"""A pool's queue, as a worker that fills its own slots sees it."""

from __future__ import annotations

from typing import NamedTuple

from perdure.model import topology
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

    def is_triggered_at_most(self, workers: int) -> bool:
        """Whether its trigger keeps to this many invocations. One that is being updated may not."""
        listed = self._caller.call("lambda", "list_event_source_mappings", EventSourceArn=self._arn)
        return all(
            mapping["State"] != "Updating"
            and 0 < mapping.get("ScalingConfig", {}).get("MaximumConcurrency", 0) <= workers
            for mapping in listed["EventSourceMappings"]
        )
