"""The construct: one app's functions, queues, tables, HTTP API and monitoring, wired together."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import jsii
from aws_cdk import CfnOutput, Duration, Names, RemovalPolicy, Stack
from aws_cdk import aws_apigatewayv2 as gateway
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as event_targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sns as sns
from constructs import Construct

from perdure.errors import DefinitionError
from perdure.model import topology
from perdure.model.policies import INLINE_POOL, Pool, check_count
from perdure.operations.pools import LOG_LEVELS
from perdure.sdk.app import name_of
from perdure_cdk import artifact, encryption, findings, http_api
from perdure_cdk.bundle import Requirements, Target
from perdure_cdk.functions import Functions
from perdure_cdk.monitoring import Monitoring
from perdure_cdk.roles import Roles, allow
from perdure_cdk.secrets import Secret, Secrets
from perdure_cdk.sources import ON_EVENT_MODULE
from perdure_cdk.storage import Storage
from perdure_cdk.targets import Targets, Text, check_arguments, tag_templates

# SQS allows 80 characters, and the longest pool's dead-letter queue takes 41 with its hyphen.
_MAX_NAME = 39
_ENVIRONMENT = 3000  # bytes; Perdure's own variables take the rest
_EVENTS_DEAD_LETTERS = "events-dead"
_VPC_ACCESS = "service-role/AWSLambdaVPCAccessExecutionRole"


@jsii.implements(iam.IGrantable)
class Perdure(Construct):
    """A deployment of `app`. Granting to it grants to `step_role`, which runs the app's steps.

    docs/deploying.md describes each option.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        app: str,
        requirements: Requirements | None = None,
        include: Iterable[str | Path] = (),
        environment: Mapping[str, str] | None = None,
        secrets: Mapping[str, Secret] | None = None,
        encryption_key: kms.IKey | None = None,
        runtime: lambda_.Runtime = lambda_.Runtime.PYTHON_3_13,
        architecture: lambda_.Architecture = lambda_.Architecture.ARM_64,
        memory_size: int = 1024,
        step_memory_size: int | None = None,
        step_timeout: Duration | None = None,
        step_policies: Sequence[iam.PolicyStatement] = (),
        vpc: ec2.IVpc | None = None,
        vpc_subnets: ec2.SubnetSelection | None = None,
        security_groups: Sequence[ec2.ISecurityGroup] | None = None,
        authorizer: gateway.IHttpRouteAuthorizer | None = None,
        event_bus: events.IEventBus | None = None,
        alarm_topic: sns.ITopic | None = None,
        backlog_age: Duration | None = None,
        log_level: str = "INFO",
        log_retention: logs.RetentionDays = logs.RetentionDays.ONE_MONTH,
        tracing: bool = False,
        removal_policy: RemovalPolicy = RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
        shards: int = topology.DEFAULT_SHARDS,
        smoke_test: bool = False,
    ) -> None:
        super().__init__(scope, id)
        check_count(shards, "shards", 1, 1000)
        encryption.check(encryption_key)
        step_secrets = Secrets(secrets or {}, environment or {})
        environment = _checked_environment(environment or {}, step_secrets, log_level)
        step_timeout = step_timeout or Duration.seconds(topology.TIMEOUTS["step"])
        check_count(int(step_timeout.to_seconds()), "step_timeout", 1, topology.TIMEOUTS["step"])
        built = artifact.build(
            self,
            app,
            requirements=requirements,
            include=include,
            target=_target(runtime, architecture),
            environment=environment,
            step_seconds=step_timeout.to_seconds(),
            smoke_test=smoke_test,
        )
        self._manifest = built.manifest
        # A run that is blocked for want of memory tries again when it is given more.
        sized = f"{built.release} {memory_size} {step_memory_size or memory_size}"
        self.release = hashlib.sha256(sized.encode()).hexdigest()[:16]
        self.name = Names.unique_resource_name(
            self, max_length=_MAX_NAME, separator="-", allowed_special_characters="-_"
        )
        pools = [
            Pool(name, limit, per_worker=slots)
            for name, (limit, slots) in built.manifest.pools.items()
        ]
        storage = self._storage = Storage(
            self,
            "Storage",
            prefix=f"{self.name}-",
            queues=topology.queues(pools),
            removal_policy=removal_policy,
            key=encryption_key,
        )
        self.tables, self.bucket = storage.tables, storage.bucket
        bus = event_bus or events.EventBus.from_event_bus_name(self, "Bus", "default")
        self._roles = Roles(self, "Roles", storage=storage, bus_arn=bus.event_bus_arn)
        self.step_role = self._roles.of["step"]
        for statement in step_policies:
            self.step_role.add_to_policy(statement)
        if vpc is not None:
            self._allow_vpc_access()

        deployment = topology.Deployment(
            name=self.name,
            app=built.app,
            release=self.release,
            workflows_table=self.tables[topology.WORKFLOWS.name].table_name,
            steps_table=self.tables[topology.STEPS.name].table_name,
            events_table=self.tables[topology.EVENTS.name].table_name,
            config_table=self.tables[topology.CONFIG.name].table_name,
            bucket=self.bucket.bucket_name,
            queue_url_prefix=storage.queue_url_prefix,
            queue_arn_prefix=storage.queue_arn_prefix,
            event_bus=event_bus.event_bus_arn if event_bus else "default",
            shards=shards,
        )
        self._functions = Functions(
            self,
            "Functions",
            code=built.code,
            runtime=runtime,
            architecture=architecture,
            environment={**environment, **deployment.environment()},
            memory_size=memory_size,
            log_retention=log_retention,
            removal_policy=removal_policy,
            tracing=tracing,
        )
        self.functions = self._functions.named
        self._monitoring = Monitoring(
            self,
            "Monitoring",
            deployment=self.name,
            pools=[*built.manifest.pools, INLINE_POOL],
            queues={spec.name: queue for spec, queue in storage.queues.items()},
            backlog_age=backlog_age or Duration.minutes(30),
            topic=alarm_topic,
        )
        self.dashboard, self.alarms = self._monitoring.dashboard, self._monitoring.alarms
        for name, queue in storage.dead_letters.items():
            self._monitoring.watch_dead_letters(name, queue)

        options: dict[str, dict[str, Any]] = {
            "step": {
                "timeout": step_timeout,
                "memory_size": step_memory_size or memory_size,
                "vpc": vpc,
                "vpc_subnets": vpc_subnets,
                "security_groups": security_groups,
            },
            # The next sweep is the retry. Queued ones would arrive together after an outage.
            "sweep": {
                "retry_attempts": 0,
                "max_event_age": Duration.seconds(topology.SWEEP_SECONDS),
            },
        }
        for name, role in self._roles.of.items():
            own = {"timeout": Duration.seconds(topology.TIMEOUTS[name]), **options.get(name, {})}
            self._add_function(name, f"perdure_functions.{name}", role, **own)
        step_secrets.give_to(self.functions["step"], self.step_role)
        self._add_triggers()
        self.http_api, stage = http_api.build(
            self,
            self.name,
            self.functions["api"],
            authorizer,
            self._functions.add_log_group("access", http_api.log_group_name(self, self.name)),
        )
        self.url = stage.url
        outputs = {
            "invoke": self.functions["invoke"].function_name,
            "url": self.url,
            "dashboard": self.dashboard.dashboard_name,
        }
        for kind, value in outputs.items():
            CfnOutput(self, kind, value=value, description=f"perdure:{kind}:{id}")
        self._targets_made: dict[str, int] = {}

    @property
    def grant_principal(self) -> iam.IPrincipal:
        return self.step_role

    def grant_client(self, grantee: iam.IGrantable) -> None:
        """Allow every client operation, through `Client.connect` or the HTTP API."""
        replies = self.bucket.arn_for_objects(f"{topology.REPLY_PREFIX}*")
        routes = self.http_api.arn_for_execute_api().removesuffix("/*/*")  # `$default` has no path
        for action, arn in (
            ("cloudformation:DescribeStacks", Stack.of(self).stack_id),
            ("lambda:InvokeFunction", self.functions["invoke"].function_arn),
            ("s3:GetObject", replies),
            ("execute-api:Invoke", routes),
        ):
            reason = (
                "The deployment's own replies and routes." if arn in (replies, routes) else None
            )
            allow(grantee.grant_principal, [action], arn, reason)
        if (key := self._storage.key) is not None:
            encryption.allow(grantee.grant_principal, key, ["kms:Decrypt"], ["s3"])

    def start_on(
        self,
        rule: events.Rule,
        workflow: str | Callable[..., object],
        args: Mapping[str, object] | None = None,
        id: str | None = None,
        *,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        """Start `workflow` for each of the rule's events, once however often it is delivered.

        In `args`, `id` and the values of `tags`, "$.detail.user" or an `EventField` stands for
        that part of the event.
        """
        name = name_of(workflow)
        check_arguments(self._manifest, name, args or {})
        options = {"id": Text(id or self._once_per_event(rule, name)), "start_async": True}
        if tags is not None:
            options["tags"] = tag_templates(tags)
        request = {"op": "start", "workflow": name, "args": args or {}, "options": options}
        self._targets.add(rule, request)

    def send_on(
        self,
        rule: events.Rule,
        id: str | None = None,
        name: str | None = None,
        value: object = "$.detail",
        *,
        event_id: str | None = None,
        key: str | None = None,
    ) -> None:
        """Send a workflow an event for each of the rule's, once however often it is delivered."""
        if (id is None, name is None) != (event_id is not None,) * 2:
            raise DefinitionError("send_on needs either id and name, or event_id alone.")
        address = {
            "id": id,
            "name": name,
            "event_id": event_id,
            "key": key or self._once_per_event(rule, "send_event"),
        }
        texts = {field: Text(text) for field, text in address.items() if text is not None}
        self._targets.add(rule, {"op": "send_event", "value": value, **texts})

    def _once_per_event(self, rule: events.Rule, purpose: str) -> str:
        """The event's id, and a mark of this target: one event can match several."""
        target = f"{rule.node.path} {purpose}"
        count = self._targets_made[target] = self._targets_made.get(target, 0) + 1
        mark = hashlib.sha256(f"{target} {count}".encode()).hexdigest()[:8]
        return f"{events.EventField.event_id}-{mark}"

    @cached_property
    def _targets(self) -> Targets:
        dead_letters = self._storage.add_dead_letters(_EVENTS_DEAD_LETTERS)
        findings.accept(
            dead_letters, "SQS3", "This is the dead-letter queue of the rules' targets."
        )
        self._monitoring.watch_dead_letters(_EVENTS_DEAD_LETTERS, dead_letters, only_copy=True)
        if self._storage.key is not None:
            encryption.allow_eventbridge(self, self._storage.key)
        role = self._roles.of["invoke"]
        allow(role, ["sqs:SendMessage"], dead_letters.queue_arn, None)
        function = self._add_function(
            "events",
            ON_EVENT_MODULE,
            role,
            timeout=Duration.seconds(topology.TIMEOUTS["invoke"]),
        )
        # The CDK's own destination would also grant two actions that Lambda never uses.
        lambda_.CfnEventInvokeConfig(
            function,
            "OnFailure",
            function_name=function.function_name,
            qualifier="$LATEST",
            destination_config={"onFailure": {"destination": dead_letters.queue_arn}},
        )
        return Targets(function, dead_letters)

    def _add_function(
        self, name: str, module: str, role: iam.Role, **options: Any
    ) -> lambda_.Function:
        function = self._functions.add(name, module, role, **options)
        self._monitoring.watch_function(name, function)
        return function

    def _add_triggers(self) -> None:
        pool_triggers = []
        for spec, queue in self._storage.queues.items():
            trigger = self.functions[spec.function].add_event_source_mapping(
                spec.name,
                event_source_arn=queue.queue_arn,
                batch_size=spec.batch_size,
                max_concurrency=spec.max_concurrency,
                enabled=spec.enabled,
                report_batch_item_failures=True,
            )
            if spec.max_concurrency is not None:
                pool_triggers.append(trigger.event_source_mapping_arn)
        schedule = events.Rule(
            self,
            "Sweep",
            schedule=events.Schedule.rate(Duration.seconds(topology.SWEEP_SECONDS)),
            targets=[event_targets.LambdaFunction(self.functions["sweep"], retry_attempts=0)],
        )
        schedule.node.add_dependency(self._roles.allow_trigger_control(pool_triggers))

    def _allow_vpc_access(self) -> None:
        policy = iam.ManagedPolicy.from_aws_managed_policy_name(_VPC_ACCESS)
        self.step_role.add_managed_policy(policy)
        findings.accept(
            self.step_role,
            f"IAM4[Policy::arn:<AWS::Partition>:iam::aws:policy/{_VPC_ACCESS}]",
            "Lambda joins the VPC with this role, and AWS keeps the policy current.",
        )


def _checked_environment(
    environment: Mapping[str, str], secrets: Secrets, log_level: str
) -> dict[str, str]:
    if log_level.upper() not in LOG_LEVELS:
        raise DefinitionError(f"log_level must be one of {', '.join(LOG_LEVELS)}: {log_level!r}.")
    for name, value in environment.items():
        if name.startswith("PERDURE_"):
            raise DefinitionError(f"environment cannot set {name}: PERDURE_ names are Perdure's.")
        if not isinstance(value, str):
            raise DefinitionError(f"environment[{name!r}] must be a string, not {value!r:.80}.")
    environment = {**environment, **secrets.placeholders}
    size = len(json.dumps(environment, ensure_ascii=False).encode()) + secrets.size
    if size > _ENVIRONMENT:
        counted = " with what secrets= adds" if secrets.size else ""
        raise DefinitionError(
            f"environment is {size:,} bytes{counted}, and Lambda's 4 KB leave room for "
            f"{_ENVIRONMENT:,}. Keep large settings in Parameter Store or Secrets Manager."
        )
    return {"POWERTOOLS_LOG_LEVEL": log_level.upper(), **environment}


def _target(runtime: lambda_.Runtime, architecture: lambda_.Architecture) -> Target:
    minor = runtime.name.removeprefix("python3.")
    if not minor.isdigit() or int(minor) < 11:
        raise DefinitionError(f"runtime must be Python 3.11 or later, not {runtime.name}.")
    return Target(f"3.{minor}", "aarch64" if architecture.name == "arm64" else "x86_64")
