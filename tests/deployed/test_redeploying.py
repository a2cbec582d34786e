"""A user deploys with secrets and a key, then deploys changed code while runs are in flight."""

import boto3

from perdure import Client
from tests.deployed.ministack import eventually

# ministack kills the workers of a function that it updates, and their messages then take minutes.
PATIENCE = 300
STACK = """
import os
import aws_cdk as cdk
from aws_cdk import aws_kms as kms, aws_secretsmanager as secretsmanager, aws_ssm as ssm
from perdure_cdk import Perdure
from tests.deployed.host import HOST

app = cdk.App()
stack = cdk.Stack(app, "Orders")
secrets = {
    "CARD_KEY": secretsmanager.Secret.from_secret_name_v2(stack, "Card", "card-apikey"),
    "MAIL_KEY": ssm.StringParameter.from_secure_string_parameter_attributes(
        stack, "Mail", parameter_name="/orders/mail"
    ),
}
Perdure(stack, "Perdure", app="flows:app", secrets=secrets, encryption_key=kms.Key(stack, "Key"),
        environment={"LEDGER": os.environ["LEDGER"]}, **HOST)
app.synth()
"""
FLOWS = """
import os
from perdure import App, Pool

VERSION = 1
KEYS = os.environ["CARD_KEY"], os.environ["MAIL_KEY"]
app = App(pools=[Pool("post", 5)])

@app.action
def charge(order: str) -> str:
    with open(os.environ["LEDGER"], "a") as ledger:
        print(order, file=ledger)
    return f"charged by {VERSION} with {KEYS[0]}"

@app.action(pool="post")
def mail() -> str:
    return f"mailed by {VERSION} with {KEYS[1]}"

@app.query(timeout=10)
def version() -> int:
    return VERSION

@app.workflow
async def order(ctx, name: str) -> list[str]:
    charged = await ctx.run(charge, name)
    await ctx.wait_for_event("approved")
    return [charged, await ctx.run(mail)]

@app.workflow
async def watch(ctx) -> list[int]:
    seen = []
    while 2 not in seen:
        seen.append(await ctx.run(version))
        await ctx.sleep(3)
    return seen

@app.workflow
async def edited(ctx) -> None:
    await ctx.run(charge, f"edited-{VERSION}")
    await ctx.wait_for_event("approved")
"""


def storage():
    pages = boto3.client("cloudformation").get_paginator("list_stack_resources")
    return {
        each["LogicalResourceId"]: each["PhysicalResourceId"]
        for each in pages.paginate(StackName="Orders").search("StackResourceSummaries")
        if each["ResourceType"] in ("AWS::DynamoDB::Table", "AWS::S3::Bucket", "AWS::SQS::Queue")
    }


def waits_for(handle, name):
    eventually(
        lambda: [step.name for step in handle.status().in_progress] == [name],
        f"{handle.id} to wait for {name}",
    )


def test_runs_in_flight_go_on_under_changed_code(cdk, tmp_path):
    boto3.client("secretsmanager").create_secret(Name="card-apikey", SecretString="sk-card")
    boto3.client("ssm").put_parameter(Name="/orders/mail", Value="sk-mail", Type="SecureString")
    ledger = tmp_path / "ledger"
    (tmp_path / "stack.py").write_text(STACK)
    (tmp_path / "flows.py").write_text(FLOWS)
    cdk.deploy("stack", tmp_path, LEDGER=str(ledger))
    client, before = Client.connect("Orders"), storage()

    client.configure("post", max_parallelism=0)
    waiting, queued = client.start("order", "waiting"), client.start("order", "queued")
    edited, busy = client.start("edited"), client.start("watch")
    client.send_event(queued.id, "approved")
    for handle, name in ((waiting, "approved"), (edited, "approved"), (queued, "mail")):
        waits_for(handle, name)

    (tmp_path / "flows.py").write_text(FLOWS.replace("VERSION = 1", "VERSION = 2"))
    cdk.deploy("stack", tmp_path, LEDGER=str(ledger))

    assert storage() == before
    assert len(before) == 15
    client.configure("post", reset=True)
    for handle in (waiting, edited):
        client.send_event(handle.id, "approved")
    for handle in (waiting, queued):
        assert handle.result(PATIENCE) == ["charged by 1 with sk-card", "mailed by 2 with sk-mail"]
    assert set(busy.result(PATIENCE)) == {1, 2}
    eventually(lambda: edited.status().state == "blocked", "the run that no longer matches")
    assert sorted(ledger.read_text().split()) == ["edited-1", "queued", "waiting"]
