"""A connected client repeats a request only when that is safe, and only for so long."""

import io
import json
import time

import boto3
import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ConnectionClosedError, EndpointConnectionError

from perdure import Client, PerdureError
from perdure.errors import Unavailable
from perdure.operations.registry import OPERATIONS

STACK = """<DescribeStacksResponse><DescribeStacksResult><Stacks><member><Outputs><member>
<Description>perdure:invoke:Perdure</Description><OutputValue>invoke</OutputValue>
</member></Outputs></member></Stacks></DescribeStacksResult></DescribeStacksResponse>"""
THROTTLED = (429, {"x-amzn-ErrorType": "TooManyRequestsException"}, "{}")
BROKEN = (500, {"x-amzn-ErrorType": "ServiceException"}, "{}")
REFUSED = EndpointConnectionError(endpoint_url="lambda")
RESET = ConnectionClosedError(endpoint_url="lambda")
DONE = (200, {}, '{"result": []}')

# Every other operation must be one that the client repeats.
WRITING = (
    {"start", "start_many", "begin", "send_event", "send_or_start", "create_event", "configure"}
    | {"cancel", "resume", "restart", "fork", "cleanup", "resume_all", "cancel_all", "cleanup_all"}
    | {"pause_schedule", "resume_schedule", "trigger_schedule"}
)


class Body(io.BytesIO):
    def stream(self):
        yield self.read()


@pytest.fixture
def connect(monkeypatch):
    """Gives a client whose calls to Lambda get these answers. No socket is opened."""
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))

    def respond(answer):
        if isinstance(answer, Exception):
            raise answer
        status, headers, body = answer
        return AWSResponse("", status, headers, Body(body.encode()))

    def connect(answers):
        session = boto3.Session()
        session.events.register("before-send.cloudformation", lambda **_: respond((200, {}, STACK)))
        session.events.register("before-send.lambda", lambda **_: respond(answers.pop(0)))
        return Client.connect("Shop", session=session), slept

    return connect


def test_what_surely_did_not_run_is_sent_again_for_half_a_minute(connect):
    answers = [*[THROTTLED, REFUSED] * 6, DONE, *[THROTTLED] * 200]
    client, slept = connect(answers)
    client.cancel("order-81")
    slept.clear()
    with pytest.raises(Unavailable, match="TooManyRequests"):
        client.cancel("order-81")
    assert 30 <= sum(slept) <= 32


def test_what_may_have_run_is_sent_again_only_if_it_reads(connect):
    answers = [RESET, BROKEN, DONE, RESET, BROKEN]
    client, _ = connect(answers)
    assert client.history("order-81") == []
    for cause in ("closed", "ServiceException"):
        with pytest.raises(Unavailable, match=cause):
            client.cancel("order-81")


def test_every_operation_that_only_reads_is_sent_again_and_no_other(connect):
    answers, refused = [], set()
    client, _ = connect(answers)
    for op in OPERATIONS:
        answers[:] = [BROKEN, DONE]
        try:
            client.call(op)
        except Unavailable:
            refused.add(op)
    assert refused == WRITING


def test_a_function_that_lambda_ended_is_unavailable_and_one_that_raised_is_not(connect):
    failures = [{"errorType": "Sandbox.Timedout"}, {"errorType": "KeyError"}]
    client, _ = connect(
        [(200, {"X-Amz-Function-Error": "Unhandled"}, json.dumps(each)) for each in failures]
    )
    for kind in (Unavailable, PerdureError):
        with pytest.raises(PerdureError, match="see its log") as failure:
            client.cancel("order-81")
        assert failure.type is kind
