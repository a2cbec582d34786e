"""A user's calls to the named services are real, and no others are."""

import functools
import json
import os
import sys
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import boto3
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.exceptions import ClientError
from pynamodb.attributes import UnicodeAttribute
from pynamodb.models import Model

from perdure import App, Context, InvalidRequest, Transaction, WorkflowFailed
from perdure.local import account, dev
from perdure.testing import LocalRuntime
from tests.cli import terminal
from tests.local import fake_aws

LONG_AGO = datetime(2001, 1, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def aws(monkeypatch, tmp_path):
    fake = fake_aws.FakeAws()
    with terminal.serving(fake) as fake.url:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in fake_aws.settings(fake.url, tmp_path).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
        fake_aws.confine(monkeypatch, urlsplit(fake.url).port)
        yield fake


def ask(client):
    reply = client.invoke_model(modelId="model", body="{}")
    return json.load(reply["body"])["content"][0]["text"]


def run(body, passthrough, **options):
    """The result of `body` as a step, a month into a run."""
    app = App()
    app.action(name="body")(body)

    @app.workflow
    async def later(ctx: Context):
        await ctx.sleep(timedelta(days=30))
        return await ctx.run("body")

    with LocalRuntime(app, passthrough=passthrough, **options) as runtime:
        return runtime.client.start(later).result()


def test_clients_from_before_and_within_sign_with_the_users_key_at_the_real_time(aws):
    early, early_s3 = boto3.client("bedrock-runtime"), boto3.client("s3")
    began, environment = datetime.now(UTC).replace(microsecond=0), dict(os.environ)

    def body():
        for mocked in (early_s3, boto3.client("s3")):
            assert mocked.list_buckets()["Buckets"][0]["Name"] == "perdure-local-payloads"
            assert "testing" in mocked.generate_presigned_url("list_buckets")
        return [ask(early), ask(boto3.client("bedrock-runtime")), datetime.now(UTC).year]

    assert run(body, ["bedrock-runtime"], start=LONG_AGO) == ["real", "real", 2001]
    assert aws.signers() == [("bedrock", "MINE", "us-west-2")] * 2
    assert all(began <= each.signed_at <= datetime.now(UTC) for each in aws)
    assert dict(os.environ) == environment

    run(lambda: early.invoke_model(modelId="model", body="{}") and None, [])
    assert len(aws) == 2


def test_a_profile_gives_its_key_region_and_endpoint_and_a_role_is_really_assumed(aws, monkeypatch):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "DEFAULT_REGION", "ENDPOINT_URL"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_PROFILE", "night")

    def body():
        admin = boto3.Session(profile_name="admin")
        assert admin.client("sts").get_caller_identity()["Account"] == "123456789012"
        assert aws == []
        return [ask(boto3.client("bedrock-runtime")), ask(admin.client("bedrock-runtime"))]

    assert run(body, ["bedrock-runtime"], start=LONG_AGO) == ["real", "real"]
    assert aws.signers() == [
        ("bedrock", "NIGHT", "eu-west-1"),
        ("sts", "NIGHT", "eu-north-1"),
        ("bedrock", "ROLE", "eu-north-1"),
    ]
    assert all(each.signed_at.year > 2001 for each in aws)


def test_an_sdk_that_only_signs_with_botocore_gets_the_key_and_the_real_time(aws):
    def body():
        request = AWSRequest("POST", aws.url)
        SigV4Auth(boto3.Session().get_credentials(), "bedrock", "us-west-2").add_auth(request)
        return [request.headers["Authorization"], request.headers["X-Amz-Date"]]

    signature, signed_at = run(body, ["bedrock-runtime"], start=LONG_AGO)
    assert "Credential=MINE/" in signature
    assert fake_aws.moment(signed_at).year > 2001


def test_perdures_own_calls_stay_in_the_mock_whatever_is_passed_through(aws, monkeypatch):
    # Its clients are made afresh here, where the user's settings are in view.
    monkeypatch.setattr(account, "_shared_aws", functools.cache(account._shared_aws.__wrapped__))
    large = os.urandom(60_000).hex()

    def body() -> str:
        boto3.client("dynamodb").list_tables()
        boto3.client("sqs").list_queues()
        s3 = boto3.client("s3", config=Config(signature_version="s3v4"))
        s3.put_object(Bucket="mine", Key="a", Body=b"")
        link = parse_qs(urlsplit(s3.generate_presigned_url("list_buckets")).query)
        assert link["X-Amz-Credential"][0].startswith("MINE/")
        assert fake_aws.moment(link["X-Amz-Date"][0]).year > 2001
        return large

    services = ["dynamodb", "sqs", "s3", "events", "lambda"]
    assert run(body, services, start=LONG_AGO, cold=True) == large
    assert [each.service for each in aws] == ["dynamodb", "sqs", "s3"]


def test_a_mocked_call_from_inside_a_real_one_stays_mocked(aws):
    def body():
        bedrock, seen = boto3.client("bedrock-runtime"), []
        buckets = boto3.client("s3").list_buckets
        bedrock.meta.events.register("after-call", lambda **_: seen.extend(buckets()["Buckets"]))
        return [ask(bedrock), len(seen)]

    assert run(body, ["bedrock-runtime"]) == ["real", 1]
    assert len(aws) == 1


def test_a_real_table_is_neither_created_nor_written_to_the_mock_by_a_mutation(aws):
    app = App()

    class Note(Model):
        class Meta:
            table_name = "notes"

        id = UnicodeAttribute(hash_key=True)

    @app.mutation
    def save(tx: Transaction) -> None:
        tx.save(Note("n1"))

    with LocalRuntime(app, passthrough=["dynamodb"]) as runtime:
        with pytest.raises(InvalidRequest, match="your real tables"):
            runtime.create_tables(Note)
        with pytest.raises(WorkflowFailed, match="notes is real, since dynamodb is passed through"):
            runtime.client.start(save).result()
    assert aws == []


def test_what_cannot_be_passed_through_is_refused(monkeypatch):
    for given, cause in [
        (["bedrock_runtime"], "Did you mean bedrock-runtime"),
        (["S3"], "Did you mean s3"),
        (["*"], "as boto3 does"),
        ([None], "no AWS service"),
        ("s3", "a list of services"),
        (True, "a list of services"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            LocalRuntime(App(), passthrough=given)
    with LocalRuntime(App(), passthrough=["s3"]), pytest.raises(InvalidRequest, match="the same"):
        LocalRuntime(App()).__enter__()
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_PROFILE", "day")
    with pytest.raises(InvalidRequest, match=r"\(day\) could not be found"):
        LocalRuntime(App(), passthrough=["s3"]).__enter__()


def test_a_call_that_the_mock_lacks_points_to_passthrough(aws):
    with LocalRuntime(App()):
        with pytest.raises(ClientError, match=r'passthrough=\["translate"\]'):
            boto3.client("translate").list_languages()
        with pytest.raises(NotImplementedError, match="--passthrough sqs"):
            boto3.client("sqs").list_message_move_tasks(SourceArn="arn")
        with pytest.raises((ClientError, NotImplementedError), match="Converse of bedrock-runtime"):
            boto3.client("bedrock-runtime").converse(modelId="model")
    assert aws == []


def test_the_dev_server_says_what_is_real(aws, tmp_path, monkeypatch):
    (tmp_path / "real_app.py").write_text(
        "import boto3, perdure\napp = perdure.App()\n"
        "boto3.client('bedrock-runtime').invoke_model(modelId='model', body='{}')\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(dev.Pump, "start", stop)
    words = ["dev", "real_app:app", "--port", "0", "--passthrough"]

    ran = terminal.run(*words, "s3,bedrock-runtime", "--passthrough", "sqs")
    sys.modules.pop("real_app", None)
    misspelt = terminal.run(*words, "bedrok-runtime")

    assert "Real, with your AWS credentials: bedrock-runtime, s3, sqs." in ran.out
    assert aws.signers() == [("bedrock", "MINE", "us-west-2")]
    assert (misspelt.code, "Did you mean bedrock-runtime" in misspelt.err) == (2, True)


def stop(_pump):
    """Ctrl-C, as soon as the server has spoken."""
    raise KeyboardInterrupt
