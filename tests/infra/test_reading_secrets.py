"""A new container of the step function reads its secrets before it imports the app."""

import importlib
import os
import sys
from types import SimpleNamespace
from unittest import mock

import boto3
import pytest

from perdure import App
from perdure.testing import LocalRuntime
from perdure_functions import container, secrets, step

FLOWS = """
import os
from perdure import App

app, key = App(), os.environ["API_KEY"]

@app.action(retry=False)
def ask() -> str:
    return key
"""
CONTEXT = SimpleNamespace(get_remaining_time_in_millis=lambda: 900_000)


@pytest.fixture
def runtime(tmp_path, monkeypatch):
    """Its own app stands for the copy that the other functions import, with the placeholder."""
    app = App()
    app.action(name="ask", retry=False)(lambda: "placeholder")
    (tmp_path / "secret_flows.py").write_text(FLOWS)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    with LocalRuntime(app) as runtime:
        variables = {"PERDURE_APP": "secret_flows:app", "API_KEY": "placeholder"}
        with mock.patch.dict(os.environ, runtime.deployment.environment() | variables):
            yield runtime
    container._from_environment.cache_clear()
    sys.modules.pop("secret_flows", None)


def test_a_step_waits_for_an_unreadable_secret_with_its_one_attempt_unspent(runtime):
    os.environ["PERDURE_SECRET_API_KEY"] = "secretsmanager openai"
    handle = runtime.client.start("ask")
    [body] = [body for trigger in runtime.triggers for body in trigger.backlog.bodies()]
    event = {"Records": [{"messageId": "1", "body": body, "eventSource": "aws:sqs"}]}
    with pytest.raises(secrets.SecretUnreadable, match=r"API_KEY .*\(openai\).*ResourceNotFound"):
        step.handler(event, CONTEXT)
    [waiting] = handle.status().in_progress
    assert (waiting.state, waiting.attempts) == ("pending", 0)
    assert "secret_flows" not in sys.modules

    boto3.client("secretsmanager").create_secret(Name="openai", SecretString="sk-real")
    assert step.handler(event, CONTEXT) == {"batchItemFailures": []}
    assert handle.result() == "sk-real"


def test_parameters_json_fields_and_other_regions_are_read(runtime):
    boto3.client("ssm").put_parameter(Name="/shop/mail", Value="two\nlines", Type="SecureString")
    arn = boto3.client("secretsmanager", "eu-west-1").create_secret(
        Name="db", SecretString='{"pass word": "é", "port": 5432}'
    )["ARN"]
    assert secrets.read(
        {
            "PERDURE_SECRET_MAIL": "ssm /shop/mail",
            "PERDURE_SECRET_PASSWORD": f"secretsmanager {arn} pass word",
            "PERDURE_SECRET_PORT": f"secretsmanager {arn} port",
        }
    ) == {"MAIL": "two\nlines", "PASSWORD": "é", "PORT": "5432"}


def test_a_value_that_no_variable_can_hold_is_explained_and_not_shown(runtime):
    create = boto3.client("secretsmanager").create_secret
    create(Name="bytes", SecretBinary=b"sk-real")
    create(Name="plain", SecretString="sk-real")
    create(Name="json", SecretString='{"other": "sk-real"}')
    for source, cause in {"bytes": "binary", "plain key": "JSON", "json key": "'key'"}.items():
        with pytest.raises(secrets.SecretUnreadable, match=cause) as failure:
            secrets.read({"PERDURE_SECRET_KEY": f"secretsmanager {source}"})
        assert "sk-real" not in str(failure.value)
        assert failure.value.__context__ is None
