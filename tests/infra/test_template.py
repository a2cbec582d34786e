"""The synthesized stacks pass AWS's checkers, and hold what the topology and the options say."""

import json
import subprocess
import sys
from pathlib import Path

import aws_cdk as cdk
import pytest
from aws_cdk import assertions
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sqs as sqs
from cdk_nag import AwsSolutionsChecks

from perdure.errors import PerdureError
from perdure.model import topology
from tests.infra import shop
from tests.infra.shop_stack import deploy_shop
from tests.infra.template import text


def nag(scope):
    return [each.rule_name for each in AwsSolutionsChecks().validate_scope(scope).violations]


def test_cfn_lint_finds_nothing_in_the_deployments(synthesized):
    # It also looks for circular dependencies. The VPC's stack is the CDK's work alone.
    files = [file for file in synthesized.files if not file.endswith("Shared.template.json")]
    linter = Path(sys.executable).with_name("cfn-lint")
    done = subprocess.run([linter, "--template", *files], capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(files)) == (0, "", 3)


def test_aws_solutions_rules_pass_and_can_fail(synthesized, stack):
    assert nag(synthesized.app) == []
    sqs.Queue(stack, "Careless")
    assert "AwsSolutions-SQS4" in nag(stack)


def test_each_suppression_is_on_one_resource_with_a_reason(synthesized):
    suppressed = [
        (node, reason)
        for node in synthesized.app.node.find_all()
        for entry in node.node.metadata
        if entry.type == cdk.Validations.ACKNOWLEDGED_RULES_METADATA_KEY
        for rule, reason in entry.data.items()
        if "AwsSolutions" in rule
    ]
    assert suppressed
    for node, reason in suppressed:
        assert cdk.CfnResource.is_cfn_resource(node), node.node.path
        assert len(reason.split()) > 4


def test_no_function_is_stopped_by_lambdas_loop_detection(synthesized):
    functions = synthesized.support.functions()
    assert {name: each["Timeout"] for name, each in functions.items()} == topology.TIMEOUTS
    for function in [*functions.values(), *synthesized.plain.functions().values()]:
        assert function["RecursiveLoop"] == "Allow"
        assert (function["Runtime"], function["Architectures"]) == ("python3.13", ["arm64"])


def test_data_is_encrypted_recoverable_and_kept_when_the_stack_goes(synthesized):
    template = synthesized.support
    tables, [bucket] = template.resources("DynamoDB::Table"), template.properties("S3::Bucket")
    for resource in [*tables.values(), *template.resources("S3::Bucket").values()]:
        assert resource["DeletionPolicy"] == "RetainExceptOnCreate"
        assert resource["UpdateReplacePolicy"] == "Retain"
    assert len(tables) == len(topology.TABLES)
    for table in template.properties("DynamoDB::Table"):
        # This is the key that AWS owns. True is the account's, which a new one has yet to make.
        assert table["SSESpecification"] == {"SSEEnabled": False}
        assert table["PointInTimeRecoverySpecification"] == {"PointInTimeRecoveryEnabled": True}
    assert all(queue["SqsManagedSseEnabled"] for queue in template.properties("SQS::Queue"))
    assert {group["RetentionInDays"] for group in template.properties("Logs::LogGroup")} == {30}
    expiring = [r for r in bucket["LifecycleConfiguration"]["Rules"] if "ExpirationInDays" in r]
    assert [(rule["Prefix"], rule["ExpirationInDays"]) for rule in expiring] == [("replies/", 1)]


def test_a_create_that_fails_leaves_nothing_behind(synthesized):
    resources = synthesized.support.whole["Resources"].values()
    policies = {resource.get("DeletionPolicy", "Delete") for resource in resources}
    assert policies == {"Delete", "RetainExceptOnCreate"}


def test_a_disposable_deployment_leaves_nothing_behind(stack):
    deploy_shop(stack, removal_policy=cdk.RemovalPolicy.DESTROY)
    resources = assertions.Template.from_stack(stack).to_json()["Resources"].values()
    assert {resource.get("DeletionPolicy", "Delete") for resource in resources} == {"Delete"}
    assert "Custom::S3AutoDeleteObjects" in {resource["Type"] for resource in resources}


def test_the_environment_leads_to_tables_and_queues_of_the_topology(synthesized):
    template = synthesized.plain
    variables = template.functions()["replay"]["Environment"]["Variables"]
    deployment = topology.Deployment.from_environment({k: text(v) for k, v in variables.items()})
    assert (deployment.app, deployment.release) == ("shop:app", template.construct.release)
    for table in topology.TABLES:
        made = template.target_of(variables[f"PERDURE_{table.name.upper()}_TABLE"])
        keys = [key.name for key in (table.partition, table.sort) if key]
        assert [key["AttributeName"] for key in made["KeySchema"]] == keys
        indexes = {each["IndexName"]: each for each in made.get("GlobalSecondaryIndexes", [])}
        assert list(indexes) == [index.name for index in table.indexes]
        for index in table.indexes:
            projection = indexes[index.name]["Projection"]
            assert projection.get("NonKeyAttributes", []) == list(index.include)
    prefix = f"{deployment.name}-"
    assert deployment.queue_url_prefix == (
        "https://sqs.${AWS::Region}.${AWS::URLSuffix}/${AWS::AccountId}/" + prefix
    )
    assert deployment.queue_arn_prefix == (
        "arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:" + prefix
    )
    triggers = {}
    for trigger in template.properties("Lambda::EventSourceMapping"):
        queue = template.target_of(trigger["EventSourceArn"])
        function = template.target_of(trigger["FunctionName"])
        dead = template.target_of(queue["RedrivePolicy"]["deadLetterTargetArn"])
        assert trigger["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
        assert queue["VisibilityTimeout"] >= function["Timeout"]
        assert dead.get("FifoQueue") == queue.get("FifoQueue")
        triggers[queue["QueueName"].removeprefix(prefix)] = (
            function["Handler"].split(".")[1],
            trigger["BatchSize"],
            trigger.get("ScalingConfig", {}).get("MaximumConcurrency"),
            trigger["Enabled"],
            queue.get("FifoThroughputLimit"),
        )
    assert triggers == {
        "replay.fifo": ("replay", 10, None, True, "perMessageGroupId"),
        "completion": ("complete", 10, None, True, None),
        "work-_inline": ("step", 1, None, True, None),
        "work-default": ("step", 1, 25, True, None),
        "work-couriers": ("step", 10, 2, True, None),
        f"work-{shop.LONGEST}": ("step", 1, 5, True, None),
        "work-paused": ("step", 1, 2, False, None),
        "work-single": ("step", 1, 2, True, None),
    }


def test_the_sweeper_runs_every_minute(synthesized):
    [rule] = synthesized.support.properties("Events::Rule")
    assert rule["ScheduleExpression"] == "rate(1 minute)"
    [target] = rule["Targets"]
    assert synthesized.support.target_of(target["Arn"]) == synthesized.support.functions()["sweep"]


def test_deployments_share_no_name_within_or_between_stacks(synthesized):
    templates = (synthesized.support, synthesized.plain, synthesized.full)
    for type, property, limit in (
        ("SQS::Queue", "QueueName", 80),
        ("CloudWatch::Alarm", "AlarmName", 255),
        ("CloudWatch::Dashboard", "DashboardName", 255),
    ):
        names = [text(each[property]) for one in templates for each in one.properties(type)]
        assert len(set(names)) == len(names) >= 3
        assert max(map(len, names)) <= limit


def test_outputs_tell_a_client_where_each_deployment_is(synthesized):
    template = synthesized.full
    outputs = template.outputs()
    assert template.target_of(outputs["perdure:invoke:Full"]) == template.functions()["invoke"]
    assert outputs["perdure:invoke:Plain"] != outputs["perdure:invoke:Full"]
    assert ".execute-api." in text(outputs["perdure:url:Full"])
    assert "DashboardBody" in template.target_of(outputs["perdure:dashboard:Full"])


def test_the_http_api_takes_iam_unless_given_an_authorizer(synthesized):
    for template, kind in ((synthesized.plain, "AWS_IAM"), (synthesized.full, "JWT")):
        [route] = template.properties("ApiGatewayV2::Route")
        [integration] = template.properties("ApiGatewayV2::Integration")
        [stage] = template.properties("ApiGatewayV2::Stage")
        assert (route["RouteKey"], route["AuthorizationType"]) == ("$default", kind)
        assert integration["PayloadFormatVersion"] == "2.0"
        assert template.target_of(integration["IntegrationUri"]) == template.functions()["api"]
        assert "request_id" in json.loads(stage["AccessLogSettings"]["Format"])


def test_options_reach_the_functions_that_they_are_for(synthesized):
    template = synthesized.full
    functions = template.functions()
    assert len(functions) == 7
    for name, function in functions.items():
        variables = function["Environment"]["Variables"]
        assert (variables["GREETING"], variables["POWERTOOLS_LOG_LEVEL"]) == ("hello", "DEBUG")
        assert variables["PERDURE_SHARDS"] == "16"
        assert text(variables["PERDURE_EVENT_BUS"]).startswith("${Bus")
        assert function["TracingConfig"] == {"Mode": "Active"}
        assert function["MemorySize"] == (4096 if name == "step" else 512)
        assert ("VpcConfig" in function) == (name == "step")
        assert template.target_of(function["LoggingConfig"]["LogGroup"])["RetentionInDays"] == 7
        extra = ("s3:GetObject", "arn:aws:s3:::prices/today")
        assert (extra in template.allowed(function["Role"]["Fn::GetAtt"][0])) == (name == "step")
    assert functions["step"]["Timeout"] == 330
    assert "TracingConfig" not in synthesized.plain.functions()["step"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shards": 0}, "shards must be a whole number"),
        ({"log_level": "loud"}, "log_level must be one of DEBUG"),
        ({"environment": {"PERDURE_APP": "x"}}, "cannot set PERDURE_APP"),
        ({"environment": {"PORT": 80}}, "'PORT'.* must be a string"),
        ({"runtime": lambda_.Runtime.NODEJS_22_X}, "Python 3.11 or later, not nodejs22.x"),
        ({"step_timeout": cdk.Duration.minutes(16)}, "step_timeout must be .* to 900"),
        ({"step_timeout": cdk.Duration.seconds(149)}, '"pack" has a timeout of 120 s.* 150 s'),
    ],
)
def test_an_option_that_cannot_work_fails_at_synth(stack, options, message):
    with pytest.raises(PerdureError, match=message):
        deploy_shop(stack, **options)
