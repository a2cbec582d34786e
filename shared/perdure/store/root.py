"""One deployment's storage and services, as the engine sees them."""

from __future__ import annotations

import json
import random
from collections.abc import Mapping

from perdure.errors import Unavailable
from perdure.model import topology
from perdure.model.clock import Clock
from perdure.store.aws import Aws
from perdure.store.calling import Caller
from perdure.store.database import Database
from perdure.store.indexes import Indexes
from perdure.store.payloads import Payloads
from perdure.store.queues import Queues

_PASSING_ENTRY_CODES = ("InternalException", "InternalFailure", "ThrottlingException")


class Store:
    def __init__(
        self, deployment: topology.Deployment, aws: Aws, clock: Clock, entropy: random.Random
    ) -> None:
        self.deployment = deployment
        self.caller = Caller(aws, clock, entropy)
        self.database = Database(deployment, self.caller)
        self.indexes = Indexes(deployment, self.database)
        self.payloads = Payloads(deployment.bucket, self.caller, self.database)
        self.queues = Queues(deployment.queue_url_prefix, self.caller)

    def publish_finish(self, detail: Mapping[str, object]) -> None:
        entry = {
            "EventBusName": self.deployment.event_bus,
            "Source": topology.EVENT_SOURCE,
            "DetailType": topology.FINISHED_DETAIL_TYPE,
            "Detail": json.dumps({"deployment": self.deployment.name, **detail}),
        }
        for _ in self.caller.tries():
            response = self.caller.call("events", "put_events", Entries=[entry])
            if not response.get("FailedEntryCount"):
                return
            if (code := response["Entries"][0].get("ErrorCode")) not in _PASSING_ENTRY_CODES:
                break
        raise Unavailable(f"EventBridge refused: {code}")

    def align_trigger(self, queue: topology.Queue) -> None:
        """Give the queue's event source mapping its concurrency, batch size and state."""
        source = self.deployment.queue_arn_prefix + queue.name
        listed = self.caller.call("lambda", "list_event_source_mappings", EventSourceArn=source)
        for mapping in listed["EventSourceMappings"]:
            enabled = mapping["State"] not in ("Disabled", "Disabling")
            concurrency = mapping.get("ScalingConfig", {}).get("MaximumConcurrency")
            wanted = (queue.enabled, queue.max_concurrency, queue.batch_size)
            if (enabled, concurrency, mapping["BatchSize"]) != wanted:
                self.caller.call(
                    "lambda",
                    "update_event_source_mapping",
                    UUID=mapping["UUID"],
                    Enabled=queue.enabled,
                    BatchSize=queue.batch_size,
                    ScalingConfig={"MaximumConcurrency": queue.max_concurrency},
                )

    def backlog(self, queue: topology.Queue) -> tuple[int, int, int]:
        """About how many messages are waiting, being handled, and delayed."""
        names = [f"ApproximateNumberOfMessages{end}" for end in ("", "NotVisible", "Delayed")]
        url = self.deployment.queue_url_prefix + queue.name
        found = self.caller.call("sqs", "get_queue_attributes", QueueUrl=url, AttributeNames=names)
        waiting, running, delayed = (int(found["Attributes"].get(name, 0)) for name in names)
        return waiting, running, delayed
