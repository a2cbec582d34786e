"""A mocked AWS account, holding one deployment's tables, queues and bucket as the topology says."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import boto3
from botocore.exceptions import ClientError
from pynamodb.models import Model

from perdure.errors import InvalidRequest
from perdure.local import moto_patches
from perdure.local.moto_patches import ACCOUNT_ID, passthrough
from perdure.model import topology
from perdure.store.aws import Aws


@dataclass(frozen=True)
class Call:
    """A request to AWS by one of the deployment's functions. `operation` is as in "PutItem"."""

    function: str
    service: str
    operation: str
    params: dict[str, Any]


Reply: TypeAlias = dict[str, Any]
# Given a call and a function that carries it out. It may watch, answer, delay or fail the call.
Interceptor: TypeAlias = Callable[[Call, Callable[[], Reply]], Reply]


@functools.cache
def _shared_aws(region: str) -> Aws:
    """Making a client takes far longer than most tests, so all accounts share them."""
    session = boto3.Session("testing", "testing", None, region, passthrough.own_session())
    return Aws(session, on_client=moto_patches.connect_directly)


class _FunctionAws(Aws):
    """One function's view of the shared clients, whose calls pass the account's interceptors."""

    def __init__(self, account: Account, function: str) -> None:
        self._account = account
        self._function = function
        self._views: dict[str, Any] = {}

    def client(self, service: str) -> Any:
        if service not in self._views:
            shared = self._account.client(service)
            view = object.__new__(type(shared))
            vars(view).update(vars(shared), _make_api_call=functools.partial(self._call, shared))
            self._views[service] = view
        return self._views[service]

    def _call(self, client: Any, operation: str, params: dict[str, Any]) -> Reply:
        call = Call(self._function, client.meta.service_model.service_name, operation, params)
        proceed = functools.partial(client._make_api_call, operation, params)
        for interceptor in self._account.interceptors:
            proceed = functools.partial(interceptor, call, proceed)
        return dict(proceed())


class Account:
    """`interceptors` see the functions' calls. Each wraps those before it in the list."""

    def __init__(self, region: str, name: str, real: frozenset[str] = frozenset()) -> None:
        self.region = region
        self.real_services = real
        self.interceptors: list[Interceptor] = [self._refuse_mutation] if "dynamodb" in real else []
        self.deployment = topology.Deployment(
            name=name,
            app="local",
            release="0",
            workflows_table=f"{name}-{topology.WORKFLOWS.name}",
            steps_table=f"{name}-{topology.STEPS.name}",
            events_table=f"{name}-{topology.EVENTS.name}",
            config_table=f"{name}-{topology.CONFIG.name}",
            bucket=f"{name}-payloads",
            queue_url_prefix=f"https://sqs.{region}.amazonaws.com/{ACCOUNT_ID}/{name}-",
            queue_arn_prefix=f"arn:aws:sqs:{region}:{ACCOUNT_ID}:{name}-",
        )

    def client(self, service: str, region: str | None = None) -> Any:
        """A client of the account's owner. No interceptor sees its calls."""
        return _shared_aws(region or self.region).client(service)

    def aws(self, function: str) -> Aws:
        return _FunctionAws(self, function)

    def rows(self, table: topology.Table) -> moto_patches.Rows:
        return moto_patches.Rows(self.region, self.deployment.table_name(table))

    def queue_name(self, name: str) -> str:
        return f"{self.deployment.name}-{name}"

    def create_queue(self, queue: topology.Queue) -> None:
        """With its dead-letter queue."""
        create = self.client("sqs").create_queue
        kind = {"FifoQueue": "true"} if queue.fifo else {}
        create(QueueName=self.queue_name(queue.dead_letter_name), Attributes=kind)
        redrive = {
            "deadLetterTargetArn": self.deployment.queue_arn_prefix + queue.dead_letter_name,
            "maxReceiveCount": queue.max_receives,
        }
        settings = {
            "VisibilityTimeout": str(queue.visibility_seconds),
            "RedrivePolicy": json.dumps(redrive),
        }
        create(QueueName=self.queue_name(queue.name), Attributes=kind | settings)

    def create_tables(self, *models: type[Model]) -> list[str]:
        """Create those of the models' tables that are missing, and return their names."""
        if "dynamodb" in self.real_services:
            raise InvalidRequest(
                "dynamodb is passed through, so your models use your real tables, and Perdure "
                "creates none there."
            )
        created = []
        for model in models:
            if not model.exists():
                model.create_table(billing_mode="PAY_PER_REQUEST")
                created.append(model.Meta.table_name)
        return created

    def _refuse_mutation(self, call: Call, proceed: Callable[[], Reply]) -> Reply:
        """A mutation commits with Perdure's rows, in the mock, where its user would never look."""
        own = {self.deployment.table_name(table) for table in topology.TABLES}
        writes = [write for item in call.params.get("TransactItems", ()) for write in item.values()]
        if table := next(
            (each["TableName"] for each in writes if each["TableName"] not in own), ""
        ):
            message = (
                f"{table} is real, since dynamodb is passed through, and a mutation cannot commit "
                "to it and to Perdure's mocked tables at once. Leave dynamodb in the mock."
            )
            failure: Any = {
                "Error": {"Code": "ValidationException", "Message": message},
                "ResponseMetadata": {"HTTPStatusCode": 400},
            }
            raise ClientError(failure, call.operation)
        return proceed()

    def _provision(self) -> None:
        for table in topology.TABLES:
            name = self.deployment.table_name(table)
            self.client("dynamodb").create_table(TableName=name, **_definition(table))
        moto_patches.create_bucket(self.deployment.bucket, self.region)


@contextmanager
def mocked_account(real: frozenset[str] = frozenset()) -> Iterator[Account]:
    """Users' calls to the `real` services skip the mock."""
    with moto_patches.mocked(real) as region:
        # An enclosing block keeps its moto, with any deployments made in it before.
        taken = _shared_aws(region).client("dynamodb").list_tables()["TableNames"]
        names = ("perdure-local" + (f"-{n}" if n > 1 else "") for n in itertools.count(1))
        name = next(name for name in names if f"{name}-{topology.WORKFLOWS.name}" not in taken)
        account = Account(region, name, real)
        account._provision()
        yield account


def _definition(table: topology.Table) -> dict[str, Any]:
    keyed: list[topology.Table | topology.Index] = [table, *table.indexes]
    keys = {key.name: key.type for each in keyed for key in (each.partition, each.sort) if key}
    indexes = [
        {
            "IndexName": index.name,
            "KeySchema": _key_schema(index),
            "Projection": {"ProjectionType": "INCLUDE", "NonKeyAttributes": list(index.include)}
            if index.include
            else {"ProjectionType": "KEYS_ONLY"},
        }
        for index in table.indexes
    ]
    return {
        "BillingMode": "PAY_PER_REQUEST",
        "KeySchema": _key_schema(table),
        "AttributeDefinitions": [
            {"AttributeName": name, "AttributeType": kind} for name, kind in keys.items()
        ],
        **({"GlobalSecondaryIndexes": indexes} if indexes else {}),
    }


def _key_schema(keyed: topology.Table | topology.Index) -> list[dict[str, str]]:
    roles = (keyed.partition, "HASH"), (keyed.sort, "RANGE")
    return [{"AttributeName": key.name, "KeyType": role} for key, role in roles if key]
