"""`secrets=` and `encryption_key=` give each role what it needs, and the template no value."""

import json
from contextlib import chdir

import aws_cdk as cdk
import pytest
from aws_cdk import assertions
from aws_cdk import aws_kms as kms
from aws_cdk import aws_secretsmanager as secretsmanager

from perdure.errors import DefinitionError
from perdure_cdk import Perdure
from perdure_cdk.secrets import PLACEHOLDER
from tests.infra.shop_stack import deploy_shop, wire
from tests.infra.template import listed, text

HERE = "${AWS::Region}:${AWS::AccountId}"


def role_of(function):
    return function["Role"]["Fn::GetAtt"][0]


def key_uses(template, role):
    """The actions on each key, and the services through which they are allowed."""
    return {
        text(each["Resource"]): (
            listed(each["Action"]),
            [
                text(via).split(".")[0]
                for via in each["Condition"]["StringEquals"]["kms:ViaService"]
            ],
        )
        for each in template.statements(role)
        if "kms:Decrypt" in listed(each["Action"])
    }


def test_only_the_step_function_is_told_where_the_secrets_are(synthesized):
    template = synthesized.full
    [made] = template.resources("SecretsManager::Secret", own=False)
    sources = {
        "OPENAI_API_KEY": "secretsmanager openai-apikey",
        "DB_PASSWORD": f"secretsmanager ${{{made}}} password",
        "MAIL_TOKEN": "ssm /shop/mail",
    }
    for name, function in template.functions().items():
        variables = function["Environment"]["Variables"]
        assert {variables[secret] for secret in sources} == {PLACEHOLDER}
        assert {
            variable.removeprefix("PERDURE_SECRET_"): text(source)
            for variable, source in variables.items()
            if variable.startswith("PERDURE_SECRET_")
        } == (sources if name == "step" else {})
    assert "{{resolve:" not in json.dumps(template.whole)
    assert list(template.whole["Parameters"]) == ["BootstrapVersion"]


def test_only_the_step_role_may_read_them_and_no_others(synthesized):
    template = synthesized.full
    [made] = template.resources("SecretsManager::Secret", own=False)
    for name, function in template.functions().items():
        allowed = template.allowed(role_of(function))
        secrets = {each for each in allowed if each[0].startswith("secretsmanager:")}
        parameters = {each for each in allowed if each[0].startswith("ssm:")}
        if name != "step":
            assert secrets == parameters == set()
            continue
        named = f"arn:${{AWS::Partition}}:secretsmanager:{HERE}:secret:openai-apikey-??????"
        assert secrets == {
            ("secretsmanager:GetSecretValue", each) for each in (named, f"${{{made}}}")
        }
        mail = f"arn:${{AWS::Partition}}:ssm:{HERE}:parameter/shop/mail"
        assert ("ssm:GetParameter", mail) in parameters
        assert {resource for _, resource in parameters} == {mail}


def test_the_key_encrypts_every_table_queue_and_the_bucket(synthesized):
    template = synthesized.full
    [bucket] = template.properties("S3::Bucket")
    [rule] = bucket["BucketEncryption"]["ServerSideEncryptionConfiguration"]
    key = rule["ServerSideEncryptionByDefault"]["KMSMasterKeyID"]
    assert "DataKey" in text(key)
    assert rule["BucketKeyEnabled"]
    tables, queues = template.properties("DynamoDB::Table"), template.properties("SQS::Queue")
    assert [table["SSESpecification"]["KMSMasterKeyId"] for table in tables] == [key] * 4
    assert [queue["KmsMasterKeyId"] for queue in queues] == [key] * 17


def test_a_key_is_used_only_through_the_services_that_a_role_calls(synthesized):
    template, both = synthesized.full, ["kms:Decrypt", "kms:GenerateDataKey"]
    keys = template.resources("KMS::Key", own=False)
    data, vault = (f"${{{id}.Arn}}" for id in sorted(keys))
    for name, function in template.functions().items():
        expected = {
            data: (both, ["dynamodb", "sqs"] if name == "sweep" else ["dynamodb", "s3", "sqs"])
        }
        if name == "step":
            expected[vault] = (["kms:Decrypt"], ["secretsmanager"])
        assert key_uses(template, role_of(function)) == expected
    [reader] = [id for id in template.resources("IAM::Role", own=False) if id.startswith("Reader")]
    assert key_uses(template, reader) == {data: (["kms:Decrypt"], ["s3"])}
    [eventbridge] = [
        each
        for each in keys[min(keys)]["Properties"]["KeyPolicy"]["Statement"]
        if "Service" in each["Principal"]
    ]
    assert (eventbridge["Principal"]["Service"], eventbridge["Action"]) == (
        "events.amazonaws.com",
        both,
    )


def test_a_key_from_elsewhere_comes_with_word_of_what_its_policy_needs(stack):
    key = kms.Key.from_key_arn(stack, "Key", "arn:aws:kms:us-east-1:111111111111:key/k")
    wire(stack, deploy_shop(stack, encryption_key=key))
    needs = assertions.Match.string_like_regexp("allow events.amazonaws.com kms:Decrypt")
    assertions.Annotations.from_stack(stack).has_warning("/Test/Shop", needs)


def test_an_alias_is_refused_since_iam_would_grant_nothing_on_it(stack):
    with pytest.raises(DefinitionError, match="not an alias"):
        deploy_shop(stack, encryption_key=kms.Alias.from_alias_name(stack, "Key", "alias/shop"))


def test_synth_imports_the_app_with_a_placeholder(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-the-shell")
    (tmp_path / "flows.py").write_text(
        f"import os, perdure\nassert os.environ['OPENAI_API_KEY'] == {PLACEHOLDER!r}\n"
        "app = perdure.App()"
    )
    arn = "arn:aws:secretsmanager:eu-west-1:111111111111:secret:openai"
    secret = secretsmanager.Secret.from_secret_partial_arn(stack, "Key", arn)
    with chdir(tmp_path):
        Perdure(stack, "Shop", app="flows:app", secrets={"OPENAI_API_KEY": secret})
    template = json.dumps(assertions.Template.from_stack(stack).to_json())
    assert f'"secretsmanager {arn}"' in template
    assert "sk-from-the-shell" not in template


def test_a_mistake_is_named_at_synth_and_a_value_is_never_shown(stack):
    secret = secretsmanager.Secret.from_secret_name_v2(stack, "Key", "openai")
    mistakes = {
        "must be a Secrets Manager secret.* not a str": {"KEY": "sk-live"},
        "not a SecretValue": {"KEY": cdk.SecretValue.unsafe_plain_text("sk-live")},
        "cannot set 'MY-KEY'": {"MY-KEY": secret},
        "cannot set PERDURE_APP": {"PERDURE_APP": secret},
        "GREETING is in both": {"GREETING": secret},
        "bytes with what secrets= adds": {f"KEY_{n}": secret for n in range(20)},
    }
    for number, (message, secrets) in enumerate(mistakes.items()):
        with pytest.raises(DefinitionError, match=message) as refusal:
            deploy_shop(stack, f"Shop{number}", secrets=secrets, environment={"GREETING": "hi"})
        assert "sk-live" not in str(refusal.value)
