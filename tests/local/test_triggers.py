"""Queues and their triggers behave as SQS and Lambda do, on a frozen clock."""

import itertools

import boto3
import pytest
import time_machine
from aws_lambda_powertools.utilities.data_classes import SQSEvent
from botocore.exceptions import ClientError
from moto.sqs.models import Message

from perdure.local.triggers import Triggers
from perdure.model.clock import Clock
from perdure.model.messages import Alarm, encode
from perdure.model.policies import Pool
from perdure.model.topology import REPLAY_QUEUE


class Queues:
    def __init__(self, account, traveller, **options):
        self.triggers = Triggers(account, **options)
        self.triggers.deploy([Pool("default", 3)])
        self.by_name = {trigger.queue.name: trigger for trigger in self.triggers}
        self.sqs = account.client("sqs")
        self.prefix = account.deployment.queue_url_prefix
        self.shift = traveller.shift
        self.ids = map(str, itertools.count())

    def send(self, name, body, **more):
        self.sqs.send_message(QueueUrl=self.prefix + name, MessageBody=body, **more)

    def send_fifo(self, body, **more):
        more = {"MessageDeduplicationId": next(self.ids), **more}
        self.send("replay.fifo", body, MessageGroupId=body[0], **more)

    def take(self, failing=(), acknowledge=True):
        if not (batch := self.triggers.receive(Clock().now())):
            return []
        trigger, event = batch
        records = list(SQSEvent(event).records)
        failures = [{"itemIdentifier": r.message_id} for r in records if r.body in failing]
        if acknowledge:
            trigger.acknowledge(event, {"batchItemFailures": failures})
        return [record.body for record in records]


@pytest.fixture
def traveller():
    with time_machine.travel(2_000_000_000, tick=False) as traveller:
        yield traveller


@pytest.fixture
def queues(account, traveller):
    return Queues(account, traveller, hold_alarms=True)


def test_a_fifo_batch_mixes_groups_and_a_group_in_flight_waits(queues):
    for body in [f"a{n}" for n in range(8)] + ["b0", "b1", "b2", "c0"]:
        queues.send_fifo(body)
    first = queues.take(acknowledge=False)
    assert first == [f"a{n}" for n in range(8)] + ["b0", "b1"]
    assert [queues.take(), queues.take()] == [["c0"], []]
    queues.shift(REPLAY_QUEUE.visibility_seconds)
    assert [queues.take(), queues.take()] == [first, ["b2"]]


def test_a_failed_item_returns_after_its_visibility_then_goes_to_dead_letters(queues):
    queues.send_fifo("a-bad")
    queues.send_fifo("b-good")
    assert queues.take(failing=["a-bad"]) == ["a-bad", "b-good"]
    for _ in range(REPLAY_QUEUE.max_receives - 1):
        queues.shift(REPLAY_QUEUE.visibility_seconds - 1)
        assert queues.take() == []
        queues.shift(1)
        assert queues.take(failing=["a-bad"]) == ["a-bad"]
    queues.send_fifo("a-next")
    queues.shift(REPLAY_QUEUE.visibility_seconds)
    assert queues.take() == ["a-next"]
    assert queues.by_name["replay.fifo"].dead_letters.bodies() == ["a-bad"]
    assert queues.triggers.next_at() is None


def test_a_deduplication_id_is_remembered_for_five_minutes_after_deletion(queues):
    delivered = []
    for wait in (0, 299, 1):
        queues.shift(wait)
        queues.send_fifo("a", MessageDeduplicationId="same")
        delivered.append(queues.take())
    assert delivered == [["a"], [], ["a"]]


def test_a_fifo_message_cannot_be_delayed(queues):
    with pytest.raises(ClientError, match="DelaySeconds"):
        queues.send_fifo("a", DelaySeconds=1)


def test_an_alarm_is_held_to_its_millisecond(queues):
    at = Clock().now() + 2_250
    queues.send("completion", encode(Alarm("w", at)), DelaySeconds=2)
    assert queues.triggers.next_at() == at
    queues.shift(2)
    assert queues.take() == []
    queues.shift(0.25)
    assert queues.take() == [encode(Alarm("w", at))]


def test_queues_are_taken_in_turn(queues):
    for n in range(2):
        queues.send("work-default", f"pool{n}")
        queues.send("work-_inline", f"inline{n}")
    assert [queues.take() for _ in range(4)] == [["inline0"], ["pool0"], ["inline1"], ["pool1"]]


def test_a_function_configures_its_trigger_through_lambdas_api(queues, account):
    api, trigger = account.aws("invoke").client("lambda"), queues.by_name["work-default"]
    (mapping,) = api.list_event_source_mappings(EventSourceArn=trigger.arn)["EventSourceMappings"]
    assert (mapping["State"], mapping["ScalingConfig"]) == ("Enabled", {"MaximumConcurrency": 3})
    queues.send("work-default", "waits")
    api.update_event_source_mapping(UUID=mapping["UUID"], Enabled=False)
    queues.triggers.deploy([Pool("default", 3), Pool("new")])
    assert queues.take() == []
    with pytest.raises(ClientError, match="ValidationException"):
        api.update_event_source_mapping(UUID=trigger.uuid, ScalingConfig={"MaximumConcurrency": 1})
    api.update_event_source_mapping(
        UUID=trigger.uuid, Enabled=True, ScalingConfig={"MaximumConcurrency": 2}
    )
    trigger.running = 2
    assert queues.take() == []
    trigger.running = 1
    assert queues.take() == ["waits"]


def test_messages_are_lost_to_a_purge_and_to_old_age(queues):
    queues.send("work-default", "purged")
    queues.by_name["work-default"].purge()
    queues.send("work-default", "expired")
    queues.shift(4 * 24 * 3600)
    queues.send("work-default", "fresh")
    assert [queues.take(), queues.take()] == [["fresh"], []]


def test_every_message_can_be_delivered_twice(account, traveller):
    queues = Queues(account, traveller, copies=2)
    queues.send("work-default", "x")
    assert [queues.take() for _ in range(3)] == [["x"], ["x"], []]


def test_sending_and_receiving_do_not_walk_the_queue(queues, monkeypatch):
    for n in range(50):
        queues.send("work-default", str(n))
    seen = set()
    with monkeypatch.context() as patch:
        patch.setattr(Message, "visible", property(lambda message: not seen.add(message.body)))
        queues.send("work-default", "last")
        assert queues.take() == ["0"]
    assert seen == {"0"}


def test_an_ordinary_client_sees_the_same_queue_and_a_long_poll_returns(queues):
    client, url = boto3.client("sqs"), queues.prefix + "work-default"
    assert "Messages" not in client.receive_message(QueueUrl=url, WaitTimeSeconds=20)
    queues.send("work-default", "x")
    (message,) = client.receive_message(QueueUrl=url)["Messages"]
    counts = client.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    assert counts["ApproximateNumberOfMessagesNotVisible"] == "1"
    client.change_message_visibility(
        QueueUrl=url, ReceiptHandle=message["ReceiptHandle"], VisibilityTimeout=0
    )
    assert queues.take() == ["x"]


def test_a_missing_queue_is_the_error_that_sqs_gives(queues):
    with pytest.raises(queues.sqs.exceptions.QueueDoesNotExist):
        queues.send("work-missing", "x")
