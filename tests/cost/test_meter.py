"""The meter, on real calls whose bills are worked by hand."""

import pytest
from botocore.exceptions import ClientError

from benchmarks.meter import Meter, Unpriced
from benchmarks.prices import Charge
from perdure.local.account import mocked_account
from perdure.model import topology

RUN = {"run": {"S": "r"}}
OF_RUN = {
    "KeyConditionExpression": "#run = :run",
    "ExpressionAttributeNames": {"#run": "run"},
    "ExpressionAttributeValues": {":run": RUN["run"]},
}


class Metered:
    def __init__(self, account):
        self.account = account
        self.meter = Meter(account.client("dynamodb"))
        account.interceptors.append(self.meter)
        self.client = account.aws("step").client
        self.db = self.client("dynamodb")
        self.steps = {"TableName": account.deployment.steps_table}
        self.workflows = {"TableName": account.deployment.workflows_table}

    def charged(self):
        """Since this was last asked."""
        units = {charge: count for charge, count in self.meter.bill.units.items() if count}
        self.meter.bill.units.clear()
        return units

    def put_steps(self, count, size):
        for number in range(count):
            self.db.put_item(**self.steps, Item=step(number, size))
        self.charged()


@pytest.fixture
def aws():
    with mocked_account() as account:
        yield Metered(account)


def key(number):
    return {**RUN, "number": {"N": str(number)}}


def step(number, size):
    """Within a few bytes of that size."""
    return {**key(number), "args": {"B": bytes(size)}}


def test_an_update_pays_for_the_whole_item_and_a_delete_for_what_it_removes(aws):
    aws.put_steps(1, 2500)
    aws.db.update_item(**aws.steps, Key=key(0), UpdateExpression="REMOVE absent")
    assert aws.charged() == {Charge.WRITE: 3}
    aws.db.delete_item(**aws.steps, Key=key(0))
    assert aws.charged() == {Charge.WRITE: 3}
    aws.db.delete_item(**aws.steps, Key=key(0))
    assert aws.charged() == {Charge.WRITE: 1}


def test_a_transaction_doubles_each_item_but_not_the_indexes(aws):
    aws.put_steps(1, 1500)
    due = {"id": {"S": "w"}, "due_shard": {"S": "0"}, "due_at": {"N": "5"}}
    exists = {"ConditionExpression": "attribute_exists(args)"}
    aws.db.transact_write_items(
        TransactItems=[
            {"Put": {**aws.workflows, "Item": due}},
            {"ConditionCheck": {**aws.steps, "Key": key(0), **exists}},
        ]
    )
    assert aws.charged() == {Charge.WRITE: 2 * 1 + 2 * 2, Charge.INDEX_WRITE: 1}
    aws.db.put_item(**aws.workflows, Item={**due, "due_at": {"N": "6"}})
    assert aws.charged() == {Charge.WRITE: 1, Charge.INDEX_WRITE: 2}


def test_a_failed_condition_is_paid_for(aws):
    aws.put_steps(1, 1500)
    doomed = {**aws.steps, "Key": key(0), "ConditionExpression": "attribute_not_exists(args)"}
    with pytest.raises(ClientError, match="ConditionalCheckFailed"):
        aws.db.delete_item(**doomed)
    assert aws.charged() == {Charge.WRITE: 2}
    innocent = {**aws.steps, "Item": step(1, 10)}
    with pytest.raises(ClientError, match="TransactionCanceled"):
        aws.db.transact_write_items(TransactItems=[{"Delete": doomed}, {"Put": innocent}])
    assert aws.charged() == {Charge.WRITE: 2 * 2 + 2 * 1}


def test_a_query_rounds_up_once_and_a_batch_for_each_key(aws):
    aws.put_steps(10, 500)
    aws.db.query(**aws.steps, **OF_RUN, ConsistentRead=True)
    assert aws.charged() == {Charge.READ: 2}
    keys = {"Keys": [key(0), key(1), key(99)], "ConsistentRead": True}
    aws.db.batch_get_item(RequestItems={aws.steps["TableName"]: keys})
    assert aws.charged() == {Charge.READ: 3}
    aws.db.get_item(**aws.steps, Key=key(99))
    assert aws.charged() == {Charge.READ: 0.5}
    deletions = [{"DeleteRequest": {"Key": key(number)}} for number in range(4)]
    aws.db.batch_write_item(RequestItems={aws.steps["TableName"]: deletions})
    assert aws.charged() == {Charge.WRITE: 4}


def test_what_a_filter_drops_is_paid_for(aws):
    aws.put_steps(10, 1000)
    nothing = "attribute_not_exists(args)"
    page = aws.db.query(**aws.steps, **OF_RUN, FilterExpression=nothing, ConsistentRead=True)
    assert (page["Items"], aws.charged()) == ([], {Charge.READ: 3})


def test_a_batch_of_messages_is_a_send_a_receive_a_delete_and_an_invocation(aws):
    deployment = aws.account.deployment
    aws.account.create_queue(topology.COMPLETION_QUEUE)
    for size, requests in ((100, 1), (7000, 2)):
        entries = [{"Id": str(number), "MessageBody": "x" * size} for number in range(10)]
        url = deployment.queue_url_prefix + "completion"
        aws.client("sqs").send_message_batch(QueueUrl=url, Entries=entries)
        assert aws.charged() == {Charge.SQS: requests}
    record = {"body": "{}", "eventSourceARN": deployment.queue_arn_prefix + "replay.fifo"}
    aws.meter.invoked({"Records": [record] * 10})
    assert aws.meter.bill.dollars_per_million == pytest.approx(0.20 + 2 * 0.50)


def test_events_and_objects(aws):
    entry = {"Source": "s", "DetailType": "t", "Detail": "{}"}
    aws.client("events").put_events(Entries=[entry, entry])
    s3, bucket = aws.client("s3"), {"Bucket": aws.account.deployment.bucket}
    s3.put_object(**bucket, Key="k", Body=b"")
    s3.get_object(**bucket, Key="k")["Body"].close()
    s3.list_objects_v2(**bucket)
    s3.delete_objects(**bucket, Delete={"Objects": [{"Key": "k"}]})
    assert aws.meter.bill.dollars_per_million == pytest.approx(2 * 1.00 + 2 * 5.00 + 0.40)


def test_a_call_with_no_rule_is_not_taken_to_be_free(aws):
    with pytest.raises(Unpriced, match="Scan"):
        aws.db.scan(**aws.steps)
    with pytest.raises(Unpriced, match="ListQueues"):
        aws.client("sqs").list_queues()
    with pytest.raises(Unpriced, match="projection"):
        aws.db.get_item(**aws.steps, Key=key(0), ProjectionExpression="args")
