"""The tables, bucket and queues of the topology: encrypted, and with the data kept by default."""

from __future__ import annotations

from collections.abc import Iterable

from aws_cdk import Duration, RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from perdure.model import topology
from perdure_cdk import findings

_LONGEST_RETENTION = Duration.days(14)
# As far back as DynamoDB's point-in-time recovery goes, so a restored row can find its payload.
_RECOVERY_WINDOW = Duration.days(35)


class Storage(Construct):
    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        prefix: str,
        queues: Iterable[topology.Queue],
        removal_policy: RemovalPolicy,
        key: kms.IKey | None,
    ) -> None:
        super().__init__(scope, id)
        self._prefix = prefix
        self.key = key
        self._queue_encryption = sqs.QueueEncryption.KMS if key else sqs.QueueEncryption.SQS_MANAGED
        self.tables = {table.name: self._table(table, removal_policy) for table in topology.TABLES}
        self.bucket = self._bucket(removal_policy)
        self.queues: dict[topology.Queue, sqs.Queue] = {}
        self.dead_letters: dict[str, sqs.Queue] = {}
        for queue in queues:
            self.queues[queue] = self._queue(queue)
        stack = Stack.of(self)
        self.queue_arn_prefix = stack.format_arn(service="sqs", resource=prefix)
        self.queue_url_prefix = (
            f"https://sqs.{stack.region}.{stack.url_suffix}/{stack.account}/{prefix}"
        )

    def add_dead_letters(self, name: str, *, fifo: bool = False) -> sqs.Queue:
        queue = self.dead_letters[name] = sqs.Queue(
            self,
            name,
            queue_name=self._prefix + name,
            fifo=fifo or None,
            retention_period=_LONGEST_RETENTION,
            encryption=self._queue_encryption,
            encryption_master_key=self.key,
            enforce_ssl=True,
        )
        return queue

    def _queue(self, queue: topology.Queue) -> sqs.Queue:
        dead = self.add_dead_letters(queue.dead_letter_name, fifo=queue.fifo)
        return sqs.Queue(
            self,
            queue.name,
            queue_name=self._prefix + queue.name,
            fifo=queue.fifo or None,
            # These two are high-throughput mode, without which FIFO stops at 300 calls a second.
            deduplication_scope=sqs.DeduplicationScope.MESSAGE_GROUP if queue.fifo else None,
            fifo_throughput_limit=(
                sqs.FifoThroughputLimit.PER_MESSAGE_GROUP_ID if queue.fifo else None
            ),
            visibility_timeout=Duration.seconds(queue.visibility_seconds),
            retention_period=_LONGEST_RETENTION,
            dead_letter_queue=sqs.DeadLetterQueue(queue=dead, max_receive_count=queue.max_receives),
            encryption=self._queue_encryption,
            encryption_master_key=self.key,
            enforce_ssl=True,
        )

    def _table(self, table: topology.Table, removal_policy: RemovalPolicy) -> dynamodb.Table:
        encryptions = dynamodb.TableEncryption
        made = dynamodb.Table(
            self,
            table.name,
            partition_key=_attribute(table.partition),
            sort_key=_attribute(table.sort) if table.sort else None,
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            # Not AWS_MANAGED: a new account gets that key on first use, and tables race for it.
            encryption=encryptions.CUSTOMER_MANAGED if self.key else encryptions.DEFAULT,
            encryption_key=self.key,
            point_in_time_recovery_specification=dynamodb.PointInTimeRecoverySpecification(
                point_in_time_recovery_enabled=True
            ),
            removal_policy=removal_policy,
        )
        projections = dynamodb.ProjectionType
        for index in table.indexes:
            made.add_global_secondary_index(
                index_name=index.name,
                partition_key=_attribute(index.partition),
                sort_key=_attribute(index.sort),
                projection_type=projections.INCLUDE if index.include else projections.KEYS_ONLY,
                non_key_attributes=list(index.include) or None,
            )
        return made

    def _bucket(self, removal_policy: RemovalPolicy) -> s3.Bucket:
        day = Duration.days(1)
        bucket = s3.Bucket(
            self,
            "payloads",
            encryption=s3.BucketEncryption.KMS if self.key else s3.BucketEncryption.S3_MANAGED,
            encryption_key=self.key,
            bucket_key_enabled=True if self.key else None,  # or each object is a call to KMS
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            enforce_ssl=True,
            versioned=True,
            lifecycle_rules=[
                s3.LifecycleRule(
                    prefix=topology.REPLY_PREFIX, expiration=day, noncurrent_version_expiration=day
                ),
                s3.LifecycleRule(
                    noncurrent_version_expiration=_RECOVERY_WINDOW,
                    expired_object_delete_marker=True,
                    abort_incomplete_multipart_upload_after=day,
                ),
            ],
            removal_policy=removal_policy,
            auto_delete_objects=removal_policy is RemovalPolicy.DESTROY,
        )
        findings.accept(
            bucket,
            "S1",
            "Only the deployment's functions and clients use these objects. Access logs would need "
            "a second retained bucket; CloudTrail data events can audit this one.",
        )
        return bucket


def _attribute(key: topology.Key) -> dynamodb.Attribute:
    types = {"S": dynamodb.AttributeType.STRING, "N": dynamodb.AttributeType.NUMBER}
    return dynamodb.Attribute(name=key.name, type=types[key.type])
