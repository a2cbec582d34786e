"""One role per function, with that function's column of the grants table and nothing more."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from aws_cdk import aws_iam as iam
from constructs import Construct

from perdure.model import topology
from perdure_cdk import encryption, findings
from perdure_cdk.grants import GRANTS, POLLING, POOL_QUEUES, TRIGGERS
from perdure_cdk.storage import Storage

_WILDCARDS = {
    "*": "These actions have no resource types, so IAM cannot narrow them.",
    POOL_QUEUES: "The deployment's own pool queues. Listing each would outgrow IAM's size limit.",
}
_OBJECTS = "Objects in the deployment's own bucket, whose keys are made at run time."
# Users' code runs with the step function's role, and must not be able to pose as another source.
_OWN_EVENTS = {"StringEquals": {"events:source": topology.EVENT_SOURCE}}


class Roles(Construct):
    def __init__(self, scope: Construct, id: str, *, storage: Storage, bus_arn: str) -> None:
        super().__init__(scope, id)
        self._storage = storage
        self._arns = {
            "*": "*",
            "bus": bus_arn,
            "bucket": storage.bucket.bucket_arn,
            POOL_QUEUES: storage.queue_arn_prefix + POOL_QUEUES,
            **{spec.name: queue.queue_arn for spec, queue in storage.queues.items()},
            **{name: table.table_arn for name, table in storage.tables.items()},
        }
        self.of = {function: self._role(function) for function in topology.TIMEOUTS}

    def allow_trigger_control(self, trigger_arns: Sequence[str]) -> iam.Policy:
        """A policy of its own: the triggers wait for the roles' policies, so would form a cycle."""
        grants = sorted(grant for grant in GRANTS if grant.resource == TRIGGERS)
        statement = iam.PolicyStatement(
            actions=sorted({grant.action for grant in grants}), resources=list(trigger_arns)
        )
        roles = [role for name, role in self.of.items() if any(name == g.function for g in grants)]
        return iam.Policy(self, "TriggerControl", statements=[statement], roles=roles)

    def _role(self, function: topology.FunctionName) -> iam.Role:
        role = iam.Role(self, function, assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
        actions: dict[str, set[str]] = defaultdict(set)
        for grant in GRANTS:
            if grant.function == function and grant.resource != TRIGGERS:
                actions[grant.resource].add(grant.action)
        for queue in (topology.REPLAY_QUEUE, topology.COMPLETION_QUEUE, topology.pool_queue("*")):
            if queue.function == function:
                actions[queue.name].update(POLLING)
        if function == "step":
            publishing, bus = sorted(actions.pop("bus")), self._arn("bus")
            role.add_to_principal_policy(
                iam.PolicyStatement(actions=publishing, resources=[bus], conditions=_OWN_EVENTS)
            )
        for resource in sorted(actions):
            reason = _WILDCARDS.get(resource, _OBJECTS) if resource.endswith("*") else None
            allow(role, sorted(actions[resource]), self._arn(resource), reason)
        if (key := self._storage.key) is not None:
            used = {action.partition(":")[0] for each in actions.values() for action in each}
            encryption.allow(role, key, encryption.READ_AND_WRITE, used & encryption.SERVICES)
        return role

    def _arn(self, resource: str) -> str:
        whole, _, part = resource.partition("/")
        if not part:
            return self._arns[whole]
        return f"{self._arns[whole]}/{part if whole == 'bucket' else f'index/{part}'}"


def allow(
    principal: iam.IPrincipal, actions: Sequence[str], arn: str, wildcard_reason: str | None
) -> None:
    principal.add_to_principal_policy(iam.PolicyStatement(actions=actions, resources=[arn]))
    if wildcard_reason and isinstance(principal, iam.Role):
        findings.accept_wildcard(principal, arn, wildcard_reason)
