"""The roles equal the grants table, which holds what the handlers call: no less and no more."""

import pytest

from perdure.local.account import Call
from perdure.model import topology
from perdure_cdk.grants import GRANTS, POLLING, Grant
from tests.infra import permissions
from tests.infra.template import text


def test_every_call_of_the_tour_is_allowed(toured):
    assert permissions.denied(toured.calls, toured.deployment) == []


def test_every_grant_is_used(toured):
    assert sorted(GRANTS - permissions.needed(toured.calls, toured.deployment)) == []


def test_the_checker_refuses_another_action_function_or_resource(toured):
    steps = {"TableName": toured.deployment.steps_table}
    calls = [
        Call("replay", "dynamodb", "Scan", steps),
        Call("sweep", "dynamodb", "TransactWriteItems", {"TransactItems": [{"Put": steps}]}),
        Call("replay", "dynamodb", "GetItem", {"TableName": "orders"}),
        Call("step", "dynamodb", "GetItem", {"TableName": "orders"}),
    ]
    assert permissions.denied(calls, toured.deployment) == [
        Grant("replay", "dynamodb:GetItem", "foreign table orders"),
        Grant("replay", "dynamodb:Scan", "steps"),
        Grant("sweep", "dynamodb:PutItem", "steps"),
    ]


@pytest.mark.parametrize("name", topology.TIMEOUTS)
def test_a_role_is_its_column_of_the_table_and_its_own_plumbing(synthesized, name):
    template = synthesized.plain
    function = template.functions()[name]
    variables = function["Environment"]["Variables"]
    deployment = topology.Deployment.from_environment({k: text(v) for k, v in variables.items()})

    def arn(reference):
        return reference.replace("}", ".Arn}")

    # Resources are found as the function finds them: through its environment.
    places = {
        "*": ["*"],
        "bus": ["arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default"],
        "work-*": [f"{deployment.queue_arn_prefix}work-*"],
        "bucket": [arn(deployment.bucket)],
        "bucket/payloads/*": [f"{arn(deployment.bucket)}/payloads/*"],
        "bucket/replies/*": [f"{arn(deployment.bucket)}/{topology.REPLY_PREFIX}*"],
        "triggers": [],
    }
    for table in topology.TABLES:
        places[table.name] = [whole := arn(deployment.table_name(table))]
        places |= {f"{table.name}/{i.name}": [f"{whole}/index/{i.name}"] for i in table.indexes}
    logs = arn(text(function["LoggingConfig"]["LogGroup"]))
    expected = {("logs:CreateLogStream", logs), ("logs:PutLogEvents", logs)}
    for id, resource in template.resources("Lambda::EventSourceMapping").items():
        trigger = resource["Properties"]
        queue = template.target_of(trigger["EventSourceArn"])["QueueName"]
        queue = queue.removeprefix(f"{deployment.name}-")
        places[queue] = [text(trigger["EventSourceArn"])]
        if "ScalingConfig" in trigger:
            lambda_ = "arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}"
            places["triggers"].append(f"{lambda_}:event-source-mapping:${{{id}}}")
        if template.target_of(trigger["FunctionName"]) == function:
            [polled] = places["work-*" if queue.startswith("work-") else queue]
            expected |= {(action, polled) for action in POLLING}
    for grant in GRANTS:
        if grant.function == name:
            expected |= {(grant.action, place) for place in places[grant.resource]}
    assert "ManagedPolicyArns" not in template.target_of(function["Role"])
    # The events function shares the invoke role, and brings its log group and dead-letter queue.
    allowed = template.allowed(function["Role"]["Fn::GetAtt"][0])
    extra = {each for each in allowed if "eventslogs" in each[1] or "eventsdead" in each[1]}
    assert allowed - extra == expected
    assert {action for action, _ in extra} == (
        {"logs:CreateLogStream", "logs:PutLogEvents", "sqs:SendMessage"}
        if name == "invoke"
        else set()
    )


def test_a_client_may_find_and_call_the_deployment_and_read_only_replies(synthesized):
    template = synthesized.plain
    [role] = [id for id in template.resources("IAM::Role", own=False) if id.startswith("Caller")]
    allowed = dict(template.allowed(role))
    invoke = text(template.outputs()["perdure:invoke:Plain"])
    [bucket], [api] = template.resources("S3::Bucket"), template.resources("ApiGatewayV2::Api")
    assert allowed.pop("execute-api:Invoke").endswith(f":${{{api}}}/*")
    assert allowed == {
        "cloudformation:DescribeStacks": "${AWS::StackId}",
        "lambda:InvokeFunction": invoke.replace("}", ".Arn}"),
        "s3:GetObject": f"${{{bucket}.Arn}}/replies/*",
    }


def test_steps_can_publish_only_as_perdure(synthesized):
    template = synthesized.plain
    statements = template.statements(template.functions()["step"]["Role"]["Fn::GetAtt"][0])
    conditions = [each["Condition"] for each in statements if "events:PutEvents" in each["Action"]]
    assert conditions == [{"StringEquals": {"events:source": "perdure"}}]
