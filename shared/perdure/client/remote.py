"""Reaches a deployment through its invoke function, which the stack's outputs name."""

from __future__ import annotations

import json
import random
import time
from collections.abc import Callable
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from perdure.client.session import Transport
from perdure.errors import InvalidRequest, PerdureError, Unavailable
from perdure.model import topology
from perdure.values.tagged import check_size, dumps

OUTPUT_PREFIX = "perdure:invoke:"
MAX_PAYLOAD_BYTES = 6 * 2**20 - 1024

# botocore would repeat a request that got no answer, and not every operation is safe to repeat.
_LAMBDA_CONFIG = Config(
    retries={"total_max_attempts": 1},
    read_timeout=topology.TIMEOUTS["invoke"] + 10,
    max_pool_connections=50,
)
_THROTTLED_ATTEMPTS = 6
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
    for attempt in range(1, _THROTTLED_ATTEMPTS + 1):
        try:
            response = lambdas.invoke(FunctionName=function, Payload=payload)
            reply = json.load(response["Payload"])
            break
        except _FAILURES as error:
            is_throttled = isinstance(error, lambdas.exceptions.TooManyRequestsException)
            if not is_throttled or attempt == _THROTTLED_ATTEMPTS:
                raise Unavailable(f"Cannot invoke {function}: {error}") from error
        time.sleep(random.uniform(0, 0.1 * 2**attempt))
    if response.get("FunctionError"):
        raise PerdureError(f"The function {function} failed; see its log. {reply!s:.500}")
    return dict(reply)
