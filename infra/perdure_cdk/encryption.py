"""Who may use a customer's KMS key: only those who need it, and only through the services."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from aws_cdk import Annotations, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from constructs import Construct

from perdure.errors import DefinitionError

SERVICES = frozenset({"dynamodb", "s3", "sqs"})
# To send a message or put an object takes both. Anything else only decrypts.
READ_AND_WRITE = ["kms:Decrypt", "kms:GenerateDataKey"]


def check(key: kms.IKey | None) -> None:
    if key is not None and (not hasattr(key, "key_arn") or hasattr(key, "alias_name")):
        raise DefinitionError(
            "encryption_key must be a KMS key, and not an alias or an ARN as text. For one that "
            "exists, use Key.from_key_arn(stack, id, arn) or Key.from_lookup(alias_name=...)."
        )


def allow(
    principal: iam.IPrincipal, key: kms.IKey, actions: Sequence[str], services: Iterable[str]
) -> None:
    through = [f"{service}.{key.env.region}.amazonaws.com" for service in sorted(services)]
    principal.add_to_principal_policy(
        iam.PolicyStatement(
            actions=actions,
            resources=[key.key_arn],
            conditions={"StringEquals": {"kms:ViaService": through}},
        )
    )


def allow_eventbridge(scope: Construct, key: kms.IKey) -> None:
    """EventBridge writes to the rules' dead-letter queue as itself, which takes a key policy."""
    statement = iam.PolicyStatement(
        principals=[iam.ServicePrincipal("events.amazonaws.com")],
        actions=READ_AND_WRITE,
        resources=["*"],
        conditions={"StringEquals": {"aws:SourceAccount": Stack.of(scope).account}},
    )
    if not key.add_to_resource_policy(statement).statement_added:
        Annotations.of(scope).add_warning_v2(
            "perdure:keyPolicy",
            "The policy of encryption_key is not managed here. Make it allow events.amazonaws.com "
            f"{' and '.join(READ_AND_WRITE)}, or an event that EventBridge cannot deliver is lost "
            "instead of being kept in the events-dead queue.",
        )
