"""One synthesis for the whole session: this repository's stack, and one with every option."""

from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]
# The CDK's own switch for not bundling. test_bundling.py covers what it leaves out.
UNBUNDLED = {"aws:cdk:bundling-stacks": []}


@pytest.fixture
def stack(tmp_path):
    import aws_cdk as cdk

    return cdk.Stack(cdk.App(outdir=str(tmp_path / "cdk.out"), context=UNBUNDLED), "Test")


@pytest.fixture(scope="session")
def synthesized(tmp_path_factory):
    import aws_cdk as cdk
    from aws_cdk import aws_ec2 as ec2
    from aws_cdk import aws_events as events
    from aws_cdk import aws_iam as iam
    from aws_cdk import aws_kms as kms
    from aws_cdk import aws_logs as logs
    from aws_cdk import aws_secretsmanager as secretsmanager
    from aws_cdk import aws_sns as sns
    from aws_cdk import aws_ssm as ssm
    from aws_cdk.aws_apigatewayv2_authorizers import HttpJwtAuthorizer

    from infra.app import SupportStack
    from perdure_cdk import findings
    from tests.infra.shop_stack import deploy_shop, wire
    from tests.infra.template import Template

    app = cdk.App(outdir=str(tmp_path_factory.mktemp("cdk.out")), context=UNBUNDLED)
    with chdir(ROOT):
        support = SupportStack(app, "Support")
    shared = cdk.Stack(app, "Shared")
    subnets = [ec2.SubnetConfiguration(name="a", subnet_type=ec2.SubnetType.PRIVATE_ISOLATED)]
    vpc = ec2.Vpc(shared, "Vpc", subnet_configuration=subnets)
    vpc.add_flow_log("Flow")
    shops = cdk.Stack(app, "Shops", stack_name="a-very-long-stack-name-" + "x" * 100)
    plain = deploy_shop(shops, "Plain")
    wire(shops, plain)
    plain.grant_client(iam.Role(shops, "Caller", assumed_by=iam.AccountRootPrincipal()))
    vault = kms.Key(shops, "VaultKey", enable_key_rotation=True)
    database = secretsmanager.Secret(shops, "Database", encryption_key=vault)
    findings.accept(database, "SMG4", "Rotating it is the business of whoever owns the database.")
    full = deploy_shop(
        shops,
        "Full",
        environment={"GREETING": "hello"},
        secrets={
            "OPENAI_API_KEY": secretsmanager.Secret.from_secret_name_v2(
                shops, "Ai", "openai-apikey"
            ),
            "DB_PASSWORD": (database, "password"),
            "MAIL_TOKEN": ssm.StringParameter.from_secure_string_parameter_attributes(
                shops, "Mail", parameter_name="/shop/mail"
            ),
        },
        encryption_key=kms.Key(shops, "DataKey", enable_key_rotation=True),
        memory_size=512,
        step_memory_size=4096,
        step_timeout=cdk.Duration.seconds(330),
        step_policies=[
            iam.PolicyStatement(actions=["s3:GetObject"], resources=["arn:aws:s3:::prices/today"])
        ],
        vpc=vpc,
        authorizer=HttpJwtAuthorizer("Jwt", "https://issuer.example", jwt_audience=["shop"]),
        event_bus=events.EventBus(shops, "Bus"),
        alarm_topic=sns.Topic(shops, "Pager", enforce_ssl=True),
        backlog_age=cdk.Duration.hours(2),
        log_level="debug",
        log_retention=logs.RetentionDays.ONE_WEEK,
        tracing=True,
        shards=16,
    )
    full.grant_client(iam.Role(shops, "Reader", assumed_by=iam.AccountRootPrincipal()))
    elsewhere = cdk.Stack(app, "Elsewhere")
    nightly = events.Rule(elsewhere, "Nightly", schedule=events.Schedule.cron(hour="3", minute="0"))
    full.start_on(nightly, "pack", args={"note": "$.time"})
    assembly = app.synth()
    return SimpleNamespace(
        app=app,
        support=Template(assembly, support.perdure),
        plain=Template(assembly, plain),
        full=Template(assembly, full),
        files=[each.template_full_path for each in assembly.stacks],
    )


@pytest.fixture(scope="session")
def toured():
    from perdure.testing import LocalRuntime
    from tests.infra import tour

    with LocalRuntime(tour.app, record_calls=True, seed=1) as runtime:
        tour.take(runtime)
        return SimpleNamespace(
            calls=runtime.calls, metrics=runtime.metrics, deployment=runtime.deployment
        )
