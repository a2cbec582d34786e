"""The deployed stacks do what a user would try first, under their own roles and triggers."""

import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import closing

import boto3
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.httpsession import URLLib3Session

from perdure import Client, WorkflowFailed, WorkflowNotFound
from tests.deployed.ministack import REGION, eventually

pytestmark = pytest.mark.usefixtures("stacks")
PATIENCE = 180


def physical(stack, type, part=""):
    pages = boto3.client("cloudformation").get_paginator("list_stack_resources")
    [id] = [
        resource["PhysicalResourceId"]
        for resource in pages.paginate(StackName=stack).search("StackResourceSummaries")
        if resource["ResourceType"] == f"AWS::{type}" and part in resource["LogicalResourceId"]
    ]
    return id


def receive(queue_url):
    found = boto3.client("sqs").receive_message(QueueUrl=queue_url, MaxNumberOfMessages=10)
    return [json.loads(message["Body"]) for message in found.get("Messages", ())]


def publish(detail_type, **detail):
    entry = {"Source": "shop", "DetailType": detail_type, "Detail": json.dumps(detail)}
    assert boto3.client("events").put_events(Entries=[entry])["FailedEntryCount"] == 0


def exists(client, id):
    try:
        return client.status(id)
    except WorkflowNotFound:
        return None


def smoke(stack):
    command = [sys.executable, "-m", "perdure.smoke", stack]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_failed_workflow_resumes_without_paying_for_its_draft_again(world):
    client = Client.connect("Story")
    (world / "mail-is-down").touch()
    handle = client.start("support", "u1", "Where is my order?")
    with pytest.raises(WorkflowFailed, match="The mail service is down"):
        handle.result(PATIENCE)
    (world / "mail-is-down").unlink()
    plan = client.resume(handle.id)
    assert (plan.keep, plan.rerun) == ([0, 1], [2])
    assert "Where is my order?" in handle.result(PATIENCE)
    runs = Counter((world / "runs").read_text().split())
    assert runs == {"create_thread": 1, "draft_reply": 1, "send_reply": 11}
    threads = boto3.client("dynamodb").scan(
        TableName=physical("Story", "DynamoDB::Table", "Threads")
    )
    assert [thread["user"] for thread in threads["Items"]] == [{"S": "u1"}]


def test_the_smoke_test_passes_and_leaves_nothing():
    # ministack starts a process for each slot, and 25 of them take over a minute.
    Client.connect("Support").configure(max_parallelism=3)
    done = smoke("Support")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["ok"] * 6
    assert Client.connect("Support").list_workflows().items == []


def test_the_smoke_test_says_what_is_missing():
    without, unknown = smoke("Shops"), smoke("Nowhere")
    assert (without.returncode, unknown.returncode) == (1, 1)
    assert "smoke_test=True" in without.stdout
    assert unknown.stderr.startswith("Cannot read the stack 'Nowhere'")


def test_a_result_too_large_for_lambda_comes_through_s3_and_is_cleaned_up():
    client = Client.connect("Shops")
    handle = client.start("inflate", 7_000_000)
    assert handle.result(PATIENCE) == "ab" * 3_500_000
    assert client.cleanup(handle.id)


def test_rules_start_and_feed_a_workflow_whose_finish_is_published():
    sqs, events = boto3.client("sqs"), boto3.client("events")
    url = sqs.create_queue(QueueName="finishes")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"][
        "QueueArn"
    ]
    anyone = {"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage", "Resource": arn}
    sqs.set_queue_attributes(
        QueueUrl=url, Attributes={"Policy": json.dumps({"Statement": [anyone]})}
    )
    pattern = {
        "source": ["perdure"],
        "detail-type": ["Workflow Finished"],
        "detail": {"workflow_id": ["order-81"]},
    }
    events.put_rule(Name="finishes", EventPattern=json.dumps(pattern))
    events.put_targets(Rule="finishes", Targets=[{"Id": "queue", "Arn": arn}])

    client, note = Client.connect("Shops"), 'Ring "twice",\nthen wait'
    publish("Placed", number=81, note=note, lines=[{"count": 3}])
    eventually(lambda: exists(client, "order-81"), "the rule to start the order")
    publish("Paid", number=81, payment={"cents": 995})
    assert client.handle("order-81").result(PATIENCE) == {
        "packed": f"packed: {note}",
        "quantity": 3,
        "tags": ["<web>"],
        "paid": {"cents": 995},
    }
    finish = eventually(lambda: receive(url), "the finish to be published")[0]["detail"]
    assert (finish["name"], finish["state"], finish["error"]) == ("order", "completed", None)


def test_the_http_api_serves_signed_requests_only():
    # The stack's output names AWS's host; this is where ministack serves the same API.
    api = physical("Shops", "ApiGatewayV2::Api")
    base = f"{os.environ['AWS_ENDPOINT_URL']}/_aws/execute-api/{api}/$default"

    def send(method, path, body=None, *, signed=True):
        headers = {"Content-Type": "application/json"}
        request = AWSRequest(method, base + path, headers, body and json.dumps(body))
        if signed:
            SigV4Auth(boto3.Session().get_credentials(), "execute-api", REGION).add_auth(request)
        with closing(URLLib3Session(verify=os.environ["AWS_CA_BUNDLE"])) as session:
            response = session.send(request.prepare())
            return response.status_code, json.loads(response.content)

    start = {"workflow": "pack", "args": {"note": "by HTTP"}}
    assert send("POST", "/workflows", start, signed=False)[0] == 403
    status, started = send("POST", "/workflows", start)
    assert status == 201
    Client.connect("Shops").handle(started["id"]).result(PATIENCE)
    assert send("GET", f"/workflows/{started['id']}")[1]["result"] == "packed: by HTTP"
    assert send("GET", "/workflows/unknown")[0] == 404


def test_configure_opens_a_pool_that_was_deployed_paused():
    client = Client.connect("Shops")
    handle = client.options(pool="paused").start("pack", "held")
    assert [pool.queued for pool in client.pools() if pool.name == "paused"] == [1]
    client.configure("paused", max_parallelism=3)
    assert handle.result(PATIENCE) == "packed: held"
    trigger = physical("Shops", "Lambda::EventSourceMapping", "workpaused")
    changed = boto3.client("lambda").get_event_source_mapping(UUID=trigger)
    assert changed["ScalingConfig"] == {"MaximumConcurrency": 3}


def test_a_worker_runs_several_steps_at_once_and_times_out_one_that_blocks():
    client = Client.connect("Shops")
    stuck = client.start("hang")
    company = client.start("compare", 40).result(PATIENCE)
    assert len(company) == 40
    assert 2 <= max(company) <= 10
    with pytest.raises(WorkflowFailed, match="hang timed out after 1 s"):
        stuck.result(PATIENCE)
    group = physical("Shops", "Logs::LogGroup", "step")
    lines = boto3.client("logs").filter_log_events(logGroupName=group)["events"]
    assert [line for line in lines if '"pool":"couriers","reason"' in line["message"]] == []


def test_the_schedule_runs_the_sweeper():
    logs = boto3.client("logs")
    group = physical("Shops", "Logs::LogGroup", "sweep")

    def heartbeats():
        lines = logs.filter_log_events(logGroupName=group)["events"]
        return [line for line in lines if '"Sweeps"' in line["message"]]

    assert eventually(heartbeats, "a sweep")
