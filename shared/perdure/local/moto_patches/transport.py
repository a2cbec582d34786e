"""Inside `mocked`, every botocore client reaches moto, one request at a time, and nothing else.

The one exception is what `passthrough` lets out.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from botocore import xform_name
from botocore.awsrequest import HeadersDict
from botocore.endpoint import Endpoint
from botocore.parsers import create_parser
from botocore.signers import RequestSigner
from moto.core import models as core
from moto.core.botocore_stubber import BotocoreStubber
from moto.core.exceptions import ServiceException
from moto.core.responses import ActionResult
from moto.dynamodb.responses import DynamoHandler
from moto.events.responses import EventsHandler
from moto.sqs.responses import SQSResponse
from werkzeug.exceptions import HTTPException

from perdure.errors import InvalidRequest
from perdure.local.moto_patches import (
    dynamodb_expressions,
    dynamodb_limits,
    dynamodb_rows,
    gaps,
    passthrough,
    sqs,
)
from perdure.local.moto_patches.passthrough import DUMMY
from perdure.local.moto_patches.patching import LOCK, Patches
from perdure.replay import slips

__all__ = ["ACCOUNT_ID", "LOCK", "connect_directly", "mocked"]

ACCOUNT_ID = core.DEFAULT_ACCOUNT_ID
_HANDLERS: dict[str, Any] = {"dynamodb": DynamoHandler, "sqs": SQSResponse, "events": EventsHandler}
_DROPPED = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_ENDPOINT_URL", "MOTO_ACCOUNT_ID")
_OK = SimpleNamespace(status_code=200, headers={})

# The region of the outermost block, and the services that it passes through.
_entered: list[tuple[str, frozenset[str]]] = []


@contextmanager
def mocked(real: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yields the region. Blocks nest, with one another and with `mock_aws`, and share one moto."""
    if _entered:
        region, outer = _entered[0]
        if real != outer:
            raise InvalidRequest(
                f"Runtimes that overlap share one mock, so they need the same passthrough. "
                f"This has {sorted(real)}, and the one that is running has {sorted(outer)}."
            )
        yield region
        return
    region = (
        (passthrough.users_region() if real else os.environ.get("AWS_DEFAULT_REGION"))
        or os.environ.get("AWS_REGION")
        or "us-east-1"
    )
    with Patches() as patches:
        if real:
            passthrough.apply(patches, real, region)
        else:
            _hide_settings(patches, region)
        patches.wrap(Endpoint, "_send", functools.partial(_send, region))
        # Mocking `requests` too would take longer than all the rest of a short test.
        patches.set(core, "RESPONSES_METHODS", [])
        as_it_is: Any = {"core": {"mock_credentials": False, "reset_boto3_session": False}}
        patches.enter_context(core.MockAWS(as_it_is if real else None))
        patches.wrap(BotocoreStubber, "process_request", _process_request)
        for module in (dynamodb_rows, dynamodb_expressions, dynamodb_limits, sqs, gaps):
            module.apply(patches)
        _entered.append((region, real))
        patches.callback(_entered.clear)
        yield region


def _hide_settings(patches: Patches, region: str) -> None:
    settings: dict[str, str | None] = {
        **{name: None for name in os.environ if name.startswith(_DROPPED)},
        "AWS_ACCESS_KEY_ID": DUMMY.access_key,
        "AWS_SECRET_ACCESS_KEY": DUMMY.secret_key,
        "AWS_SESSION_TOKEN": None,
        "AWS_DEFAULT_REGION": region,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        patches.callback(_set_variable, name, os.environ.get(name))
        _set_variable(name, value)
    patches.set(RequestSigner, "_credentials", passthrough.signing_with(lambda _: DUMMY))


def _send(region: str, original: Callable[..., Any], endpoint: Any, request: Any) -> Any:
    """A client that was made earlier may lack moto's hook, and have its own endpoint."""
    if passthrough.is_leaving():
        return original(endpoint, request)
    response = core.botocore_stubber("before-send", request)
    if response is None:
        host = f"{endpoint._endpoint_prefix}.{region}.amazonaws.com"
        request.url = urlsplit(request.url)._replace(scheme="https", netloc=host).geturl()
        response = core.botocore_stubber("before-send", request)
    return response


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _process_request(original: Callable[..., Any], *args: Any) -> Any:
    slips.notice("socket.connect")  # as a request from workflow code would, on AWS
    if passthrough.is_leaving():
        return None
    with LOCK:
        return original(*args)


def connect_directly(client: Any) -> None:
    """Hand this client's parameters straight to moto's handler, where its protocol allows that.

    Endpoint rules, signing and HTTP are skipped. botocore's events for a call still fire.
    """
    passthrough.mark_as_own(client)
    service = client.meta.service_model.service_name
    if service not in _HANDLERS:
        return
    region, url = client.meta.region_name, client.meta.endpoint_url

    def request(api_params: Any, context: Any, **_: object) -> dict[str, Any]:
        return {"params": api_params, "headers": {}, "body": b"", "url": url, "context": context}

    def answer(operation: Any, request: dict[str, Any], _context: object) -> tuple[Any, Any]:
        handler = _handler_class(service)()
        handler.operation, handler.uri, handler.path = operation.name, url, "/"
        handler.current_account, handler.region = ACCOUNT_ID, region
        handler.uri_match, handler.response_headers = {}, {}
        handler.params = handler.body = _copier(operation.input_shape)(request["params"])
        try:
            with LOCK:
                result = getattr(handler, xform_name(operation.name))().result
                reply = _copier(operation.output_shape)(result) if result else {}
        except ServiceException as error:
            return _refusal(operation, *handler.serialized(ActionResult(error)))
        except HTTPException as error:
            return _refusal(operation, error.code or 400, error.get_headers(), error.description)
        reply["ResponseMetadata"] = {"HTTPStatusCode": 200, "HTTPHeaders": {}, "RetryAttempts": 0}
        return _OK, reply

    client._resolve_endpoint_ruleset = lambda *_: (url, {}, {})
    client._convert_to_request_dict = request
    client._make_request = answer


@functools.cache
def _handler_class(service: str) -> Any:
    methods = {
        "_get_action": lambda self: self.operation,
        "determine_response_protocol": lambda self, model: "json",
    }
    return type("DirectHandler", (_HANDLERS[service],), methods)


def _refusal(operation: Any, status: int, headers: Any, body: Any) -> tuple[Any, Any]:
    """An error, read by botocore's own parser."""
    parser: Any = create_parser("json")
    response = {"status_code": status, "headers": HeadersDict(headers), "body": body.encode()}
    parsed = parser.parse(response, operation.output_shape)
    if shape := operation.service_model.shape_for_error_code(parsed["Error"]["Code"]):
        parsed.update(parser.parse(response, shape))
    return SimpleNamespace(status_code=status, headers=response["headers"]), parsed


_copiers: dict[tuple[int, str], Callable[[Any], Any]] = {}


def _copier(shape: Any) -> Callable[[Any], Any]:
    """Copies a value as a trip over the wire would, so that moto and its caller share nothing."""
    if shape is None:
        return lambda _: {}
    key = id(shape._shape_resolver), shape.name
    if key not in _copiers:
        _copiers[key] = _make_copier(shape)
    return _copiers[key]


# What moto puts in its results that the service's model, and so the wire, has no place for.
_NOT_SENT = frozenset({"ConsumedCapacityUnits"})


def _make_copier(shape: Any) -> Callable[[Any], Any]:
    if shape.type_name == "structure":
        # Made on demand, because an attribute value's shape contains itself.
        member = functools.cache(lambda name: _copier(shape.members[name]))
        return lambda value: {
            name: member(name)(part)
            for name, part in value.items()
            if part is not None and name not in _NOT_SENT
        }
    if shape.type_name == "map":
        entry = _copier(shape.value)
        if shape.value.name == "AttributeValue":
            return lambda value: {
                name: part.copy() if "S" in part or "N" in part else entry(part)
                for name, part in value.items()
            }
        return lambda value: {name: entry(part) for name, part in value.items()}
    if shape.type_name == "list":
        element = _copier(shape.member)
        return lambda value: [element(part) for part in value]
    if shape.type_name == "blob":
        return lambda value: value.encode() if isinstance(value, str) else bytes(value)
    return lambda value: value
