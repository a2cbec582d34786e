"""Records as the first release wrote them come back as they did then."""

import json
from http import HTTPStatus

import boto3
import httpx
import pytest

from perdure import ErrorInfo, WorkflowFailed
from perdure.values.failures import describe, rebuild

BASES = [["builtins", "Exception"]]


def record(*classes, **fields):
    named = [name.rsplit(".", 1) for name in classes]
    head = {"type": named[0][1], "message": "no", "classes": named + BASES, "echoes": [0]}
    usual = {"args": [None], "attributes": {}, "enums": {}, "stack": "", "step": 0}
    return json.dumps(head | usual | fields).encode()


def back(data):
    return rebuild(data, number=0, name="charge", attempts=1)


@pytest.mark.parametrize(
    "name", ["pydantic_core._pydantic_core.ValidationError", "not_imported.Declined"]
)
def test_a_class_that_it_could_not_rebuild_is_still_its_base(name):
    error = back(record(name, "builtins.ValueError"))
    assert (type(error), str(error)) == (ValueError, "no")


def test_what_it_left_out_is_still_absent():
    error = back(record("httpx.HTTPStatusError", "httpx.HTTPError"))
    assert (type(error), hasattr(error, "response")) == (httpx.HTTPStatusError, False)


def test_its_attributes_are_plain_values_and_enums():
    attributes = {"status": 402, "order": {"$object": "mine"}}
    enums = {"status": ["http", "HTTPStatus", "PAYMENT_REQUIRED"]}
    data = record("builtins.ValueError", attributes=attributes, enums=enums)
    assert back(data).status is HTTPStatus.PAYMENT_REQUIRED
    assert vars(back(data)) == describe(data).data == attributes


def test_its_workflow_failed_has_an_error_with_no_data():
    stored = {"type": "KeyError", "message": "'a'", "stack": "s", "step": 2}
    error = back(record("perdure.errors.WorkflowFailed", attributes={"error": stored}))
    assert type(error) is WorkflowFailed
    assert (error.error, error.error.data) == (ErrorInfo(**stored), {})


def test_its_botocore_errors_match_a_client_that_is_made_later():
    error = back(record("botocore.errorfactory.NoSuchKey", "botocore.exceptions.ClientError"))
    assert issubclass(type(error), boto3.Session().client("s3").exceptions.NoSuchKey)
