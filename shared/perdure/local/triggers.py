"""Event source mappings: they make Lambda's events of messages, and delete what succeeded."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from botocore.exceptions import ClientError

from perdure.local.account import Account, Call, Reply
from perdure.local.moto_patches import Backlog
from perdure.model import messages, topology
from perdure.model.clock import Millis
from perdure.model.policies import MAX_PARALLELISM, Pool

Event = dict[str, Any]


class Trigger:
    """`running` counts the invocations that it has in progress; whoever runs them keeps it."""

    def __init__(self, account: Account, queue: topology.Queue, copies: int, hold: bool) -> None:
        account.create_queue(queue)
        self.queue = queue
        self.enabled = queue.enabled
        self.max_concurrency = queue.max_concurrency
        self.batch_size = queue.batch_size
        self.running = 0
        self.arn = account.deployment.queue_arn_prefix + queue.name
        self.uuid = str(uuid.uuid5(uuid.NAMESPACE_URL, self.arn))
        self._url = account.deployment.queue_url_prefix + queue.name
        self._region = account.region
        self._sqs = account.client("sqs")
        self.backlog = Backlog(
            account.region, account.queue_name(queue.name), _ring_at if hold else _no_hold, copies
        )
        self.dead_letters = Backlog(account.region, account.queue_name(queue.dead_letter_name))

    def next_at(self) -> Millis | None:
        """When it can next deliver, as things stand."""
        full = self.max_concurrency is not None and self.running >= self.max_concurrency
        return self.backlog.next_at() if self.enabled and not full else None

    def receive(self) -> Event | None:
        received = self._sqs.receive_message(
            QueueUrl=self._url,
            MaxNumberOfMessages=self.batch_size,
            MessageSystemAttributeNames=["All"],
            MessageAttributeNames=["All"],
        )
        records = [self._record(message) for message in received.get("Messages", ())]
        return {"Records": records} if records else None

    def acknowledge(self, event: Event, response: Any) -> None:
        """As in Lambda, a response that names an unknown message fails the whole batch."""
        failures = (response or {}).get("batchItemFailures") or ()
        failed = {failure.get("itemIdentifier") for failure in failures}
        receipts = {record["messageId"]: record["receiptHandle"] for record in event["Records"]}
        if failed <= receipts.keys():
            for message_id, receipt in receipts.items():
                if message_id not in failed:
                    self._sqs.delete_message(QueueUrl=self._url, ReceiptHandle=receipt)

    def purge(self) -> None:
        self._sqs.purge_queue(QueueUrl=self._url)

    def describe(self) -> Reply:
        limit = self.max_concurrency
        return {
            "UUID": self.uuid,
            "EventSourceArn": self.arn,
            "BatchSize": self.batch_size,
            "State": "Enabled" if self.enabled else "Disabled",
            **({} if limit is None else {"ScalingConfig": {"MaximumConcurrency": limit}}),
        }

    def _record(self, message: dict[str, Any]) -> dict[str, Any]:
        return {
            "messageId": message["MessageId"],
            "receiptHandle": message["ReceiptHandle"],
            "body": message["Body"],
            "attributes": message["Attributes"],
            "messageAttributes": {
                name: {key[0].lower() + key[1:]: value for key, value in attribute.items()}
                for name, attribute in message.get("MessageAttributes", {}).items()
            },
            "md5OfBody": message["MD5OfBody"],
            "eventSource": "aws:sqs",
            "eventSourceARN": self.arn,
            "awsRegion": self._region,
        }


class Triggers:
    """All of a deployment's triggers. They answer the functions' calls to Lambda's API.

    `copies` is how often each message is delivered. `hold_alarms` keeps an alarm in its queue for
    the last part of a second, which its handler cannot sleep through on a clock that stands still.
    """

    def __init__(self, account: Account, *, copies: int = 1, hold_alarms: bool = False) -> None:
        self._account = account
        self._copies = copies
        self._hold_alarms = hold_alarms
        self._triggers: list[Trigger] = []
        self._turn = 0
        account.interceptors.append(self._answer)

    def __iter__(self) -> Iterator[Trigger]:
        return iter(self._triggers)

    def deploy(self, pools: Iterable[Pool]) -> None:
        """As in CloudFormation, a trigger is only updated if its declaration has changed."""
        existing = {trigger.queue.name: trigger for trigger in self}
        for queue in topology.queues(pools):
            if (trigger := existing.get(queue.name)) is None:
                hold = self._hold_alarms and queue == topology.COMPLETION_QUEUE
                self._triggers.append(Trigger(self._account, queue, self._copies, hold))
            elif trigger.queue != queue:
                trigger.queue, trigger.enabled = queue, queue.enabled
                trigger.max_concurrency = queue.max_concurrency
                trigger.batch_size = queue.batch_size

    def next_at(self) -> Millis | None:
        return min((at for trigger in self if (at := trigger.next_at()) is not None), default=None)

    def receive(self, now: Millis, full: Container[str] = ()) -> tuple[Trigger, Event] | None:
        """A batch from the next queue that has one, in turn. Functions that are `full` get none."""
        for _ in self._triggers:
            trigger = self._triggers[self._turn % len(self._triggers)]
            self._turn += 1
            if trigger.queue.function in full:
                continue
            # A receive comes back empty when all that it found went to dead letters.
            while (at := trigger.next_at()) is not None and at <= now:
                if event := trigger.receive():
                    return trigger, event
        return None

    def _answer(self, call: Call, proceed: Callable[[], Reply]) -> Reply:
        if call.operation == "ListEventSourceMappings":
            arn = call.params.get("EventSourceArn")
            return {"EventSourceMappings": [t.describe() for t in self if arn in (None, t.arn)]}
        if call.operation != "UpdateEventSourceMapping":
            return proceed()
        trigger = next((each for each in self if each.uuid == call.params["UUID"]), None)
        if trigger is None:
            raise _refusal(call, "ResourceNotFoundException", "No such event source mapping.")
        if "ScalingConfig" in call.params:
            limit = call.params["ScalingConfig"].get("MaximumConcurrency")
            if not (limit is None or topology.MIN_TRIGGER_CONCURRENCY <= limit <= MAX_PARALLELISM):
                raise _refusal(call, "ValidationException", f"MaximumConcurrency is {limit}.")
            trigger.max_concurrency = limit
        trigger.enabled = call.params.get("Enabled", trigger.enabled)
        trigger.batch_size = call.params.get("BatchSize", trigger.batch_size)
        return trigger.describe()


def _refusal(call: Call, code: str, message: str) -> ClientError:
    return ClientError({"Error": {"Code": code, "Message": message}}, call.operation)


def _no_hold(body: str) -> Millis:
    return 0


def _ring_at(body: str) -> Millis:
    try:
        message = messages.decode(body)
    except messages.UnreadableMessage:
        return 0
    return message.at if isinstance(message, messages.Alarm) else 0
