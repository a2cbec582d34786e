"""A stack of the last release updates in place.

released.json has that release's resources that hold data or an address, as it synthesized them for
the stacks of conftest.py. It is never regenerated: it stands for what is in users' accounts.
"""

import json
from pathlib import Path

import pytest
from cfnlint.schema import PROVIDER_SCHEMA_MANAGER

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


def fixed_properties(type):
    """Those whose change replaces the resource, or may, by CloudFormation's own schema."""
    schema = PROVIDER_SCHEMA_MANAGER.get_resource_schema("us-east-1", type).schema
    paths = schema.get("createOnlyProperties", []) + schema.get(
        "conditionalCreateOnlyProperties", []
    )
    return {path.split("/")[2] for path in paths}


def replaced(before, after):
    return [
        id
        for id, old in before.items()
        if (new := after.get(id, {})).get("Type") != old["Type"]
        or any(
            old["Properties"].get(name) != new["Properties"].get(name)
            for name in fixed_properties(old["Type"])
        )
    ]


@pytest.mark.parametrize(("stack", "now"), [("Support", "support"), ("Shops", "full")])
def test_nothing_is_replaced_even_if_the_update_adds_a_key(synthesized, stack, now):
    before, after = RELEASED[stack], getattr(synthesized, now).whole["Resources"]
    assert replaced(before, after) == []
    for id, old in before.items():
        indexes = (
            each["Properties"].get("GlobalSecondaryIndexes", []) for each in (old, after[id])
        )
        had, has = indexes
        # DynamoDB changes no index, and adds one to a table in each update.
        assert has[: len(had)] == had
        assert len(has) <= len(had) + 1


@pytest.mark.parametrize(
    ("type", "change"),
    [
        ("AWS::DynamoDB::Table", {"KeySchema": []}),
        ("AWS::DynamoDB::Table", {"TableName": "named"}),
        ("AWS::S3::Bucket", {"BucketName": "named"}),
        ("AWS::SQS::Queue", {"QueueName": "renamed"}),
    ],
)
def test_a_changed_key_name_or_logical_id_counts_as_a_replacement(type, change):
    id, old = next(each for each in RELEASED["Support"].items() if each[1]["Type"] == type)
    assert replaced({id: old}, {id: {**old, "Properties": old["Properties"] | change}}) == [id]
    assert replaced({id: old}, {"Moved": old}) == [id]
