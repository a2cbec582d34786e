"""Reaches a deployment through its invoke function, which the stack's outputs name."""

from __future__ import annotations

import itertools
import json
import random
import time
from collections.abc import Callable
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectTimeoutError,
    EndpointConnectionError,
    HTTPClientError,
    IncompleteReadError,
)
from botocore.parsers import ResponseParserError

from perdure.client.transport import Transport
from perdure.errors import InvalidRequest, PerdureError, Unavailable
from perdure.model import topology
from perdure.values.tagged import check_size, dumps

OUTPUT_PREFIX = "perdure:invoke:"
MAX_PAYLOAD_BYTES = 6 * 2**20 - 1024

# botocore would repeat a request that got no answer, and not every operation is safe to repeat.
_LAMBDA_CONFIG = Config(
    retries={"total_max_attempts": 1},
    read_timeout=topology.TIMEOUTS["invoke"] + 10,
    connect_timeout=5,
    max_pool_connections=50,
    tcp_keepalive=True,
)
# An account with little concurrency throttles for as long as its pools are full.
_PATIENCE_SECONDS = 30
_LONGEST_PAUSE_SECONDS = 2
_READ_ONLY = frozenset(
    {"status", "status_many", "result", "history", "export", "stream", "waits"}
    | {"list_workflows", "list_steps", "list_completion_failures"}
    | {"pools", "schedules", "functions", "parameters"}
)
_DIED = ("Sandbox.Timedout", "Runtime.ExitError", "Runtime.OutOfMemory")
_FAILURES = (BotoCoreError, ClientError, ResponseParserError)


def connect(stack_name: str, construct: str | None, session: boto3.Session | None) -> Transport:
    try:
        session = session or boto3.Session()
        function = _find_function(session, stack_name, construct)
        lambdas, s3 = session.client("lambda", config=_LAMBDA_CONFIG), session.client("s3")
    except _FAILURES as error:
        raise Unavailable(
            f"Cannot read the stack {stack_name!r}: {error} "
            "Check its name, and the AWS profile and region."
        ) from error
    return with_large_replies(lambda request: _invoke(lambdas, function, request), lambda: s3)


def with_large_replies(transport: Transport, s3: Callable[[], Any]) -> Transport:
    """A reply too large for Lambda's response is fetched from where the function left it."""

    def send(request: dict[str, Any]) -> dict[str, Any]:
        reply = transport(request)
        if (place := reply.get("reply")) is None:
            return reply
        try:
            return dict(
                json.load(s3().get_object(Bucket=place["bucket"], Key=place["key"])["Body"])
            )
        except _FAILURES as error:
            raise Unavailable(f"Cannot fetch a large reply from S3: {error}") from error

    return send


def _find_function(session: boto3.Session, stack_name: str, construct: str | None) -> str:
    stack = session.client("cloudformation").describe_stacks(StackName=stack_name)["Stacks"][0]
    functions = {
        output["Description"].removeprefix(OUTPUT_PREFIX): output["OutputValue"]
        for output in stack.get("Outputs", ())
        if output.get("Description", "").startswith(OUTPUT_PREFIX)
    }
    if not functions:
        raise InvalidRequest(f"The stack {stack_name!r} has no Perdure deployment.")
    if construct is None and len(functions) == 1:
        (construct,) = functions
    if construct not in functions:
        raise InvalidRequest(
            f"The stack {stack_name!r} has these deployments: {', '.join(functions)}. "
            "Name one with construct=."
        )
    return functions[construct]


def _invoke(lambdas: Any, function: str, request: dict[str, Any]) -> dict[str, Any]:
    payload = dumps(request)
    check_size(len(payload), MAX_PAYLOAD_BYTES, "The request")
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for attempt in itertools.count(1):
        try:
            response = lambdas.invoke(FunctionName=function, Payload=payload)
            reply = json.load(response["Payload"])
            break
        except _FAILURES as error:
            if not _may_repeat(request, error) or time.monotonic() >= deadline:
                raise Unavailable(f"Cannot invoke {function}: {error}") from error
        time.sleep(random.uniform(0, min(0.1 * 2**attempt, _LONGEST_PAUSE_SECONDS)))
    if response.get("FunctionError"):
        kind = Unavailable if _died(reply) else PerdureError
        raise kind(f"The function {function} failed; see its log. {reply!s:.500}")
    return dict(reply)


def _may_repeat(request: dict[str, Any], error: Exception) -> bool:
    """Any request that surely did not run, and one that only reads if the fault may pass."""
    only_reads = request.get("op") in _READ_ONLY
    if isinstance(error, ClientError):
        status = error.response["ResponseMetadata"].get("HTTPStatusCode", 0)
        return status == 429 or (only_reads and status >= 500)
    if isinstance(error, EndpointConnectionError | ConnectTimeoutError):
        return True
    is_cut_short = isinstance(error, HTTPClientError | IncompleteReadError | ResponseParserError)
    return only_reads and is_cut_short


def _died(failure: Any) -> bool:
    """Lambda ended the function, which is no fault of the request's."""
    return isinstance(failure, dict) and (
        failure.get("errorType") in _DIED or "Task timed out" in str(failure.get("errorMessage"))
    )
