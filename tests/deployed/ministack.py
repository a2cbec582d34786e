"""Runs ministack, an AWS emulator that shares no code with moto, and deploys templates to it.

It listens on loopback only, cannot reach Docker, and enforces the functions' IAM roles.
"""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import boto3

from tests.infra.template import listed

ACCOUNT = "000000000000"
REGION = "us-east-1"
# ministack's root user. The functions get their own roles' credentials from it.
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@contextmanager
def running(python, folder):
    """Start it with the interpreter of its own venv, and yield the environment that reaches it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    reach = {
        **CREDENTIALS,
        "AWS_ENDPOINT_URL": f"https://127.0.0.1:{port}",
        "AWS_CA_BUNDLE": f"{folder}/ministack-tls/server.crt",
    }
    settings = {
        "PATH": os.defpath,
        "TMPDIR": str(folder),
        "GATEWAY_PORT": str(port),
        "BIND_HOST": "127.0.0.1",
        "MINISTACK_HOST": "127.0.0.1",
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
        "DOCKER_HOST": f"unix://{folder}/no-docker.sock",
        "AUTH": "true",
        # The queues and the bucket refuse plain HTTP. It signs its own certificate, with openssl.
        "USE_SSL": "1",
    }
    log = Path(folder, "ministack.log")
    with log.open("wb") as output:
        server = subprocess.Popen(
            [python, "-m", "ministack"],
            cwd=folder,
            env={**reach, **settings},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        eventually(lambda: server.poll() is not None or _listens(port), "ministack to listen")
        assert server.poll() is None, log.read_text()
        yield reach
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)  # its own group, which holds its Lambda workers
        server.wait()


def deploy(stack):
    """Deploy a synthesized stack without the `cdk` command, for the benchmarks."""
    s3, cloudformation = boto3.client("s3"), boto3.client("cloudformation")
    folder = Path(stack.assembly.directory)
    assets = json.loads((folder / f"{stack.id}.assets.json").read_text())
    for asset in assets["files"].values():
        [destination] = asset["destinations"].values()
        bucket = destination["bucketName"]
        bucket = bucket.replace("${AWS::AccountId}", ACCOUNT).replace("${AWS::Region}", REGION)
        s3.create_bucket(Bucket=bucket)
        body = (folder / asset["source"]["path"]).read_bytes()
        s3.put_object(Bucket=bucket, Key=destination["objectKey"], Body=body)
        if asset["source"]["path"] == stack.template_file:
            template = f"{s3.meta.endpoint_url}/{bucket}/{destination['objectKey']}"
    version = stack.template["Parameters"]["BootstrapVersion"]["Default"]
    boto3.client("ssm").put_parameter(Name=version, Value="30", Type="String", Overwrite=True)
    cloudformation.create_stack(
        StackName=stack.stack_name, TemplateURL=template, Capabilities=["CAPABILITY_IAM"]
    )

    def settled():
        [found] = cloudformation.describe_stacks(StackName=stack.stack_name)["Stacks"]
        return None if found["StackStatus"].endswith("IN_PROGRESS") else found

    found = eventually(settled, f"{stack.stack_name} to deploy")
    assert found["StackStatus"] == "CREATE_COMPLETE", [
        (event["LogicalResourceId"], event.get("ResourceStatusReason"))
        for event in cloudformation.describe_stack_events(StackName=stack.stack_name)["StackEvents"]
        if "FAILED" in event["ResourceStatus"]
    ]
    let_send_message_cover_batches()


def eventually(look, what, seconds=120):
    """Poll until `look` finds something. ministack runs on the real clock, in another process."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}."
        time.sleep(0.25)
    return found


def let_send_message_cover_batches():
    """On AWS, sqs:SendMessage allows SendMessageBatch. ministack wants an action that IAM lacks."""
    iam = boto3.client("iam")
    for role in iam.get_paginator("list_roles").paginate().search("Roles[].RoleName"):
        batches = [
            {**statement, "Action": "sqs:SendMessageBatch"}
            for name in iam.list_role_policies(RoleName=role)["PolicyNames"]
            for policy in [iam.get_role_policy(RoleName=role, PolicyName=name)["PolicyDocument"]]
            for statement in policy["Statement"]
            if "sqs:SendMessage" in listed(statement["Action"])
        ]
        if batches:
            document = json.dumps({"Version": "2012-10-17", "Statement": batches})
            iam.put_role_policy(RoleName=role, PolicyName="batches", PolicyDocument=document)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
