"""The HTTP API: each operation at its route. Bad input is a 4xx with a JSON error, never a 500."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver, Response
from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEventV2
from aws_lambda_powertools.utilities.typing import LambdaContext

from perdure.client.remote import MAX_PAYLOAD_BYTES
from perdure.engine.core import Engine
from perdure.errors import PerdureError, Unavailable, ValueTooLarge
from perdure.operations import registry
from perdure.store.calling import PermanentAwsError
from perdure.values.tagged import dumps
from perdure_functions import http_request, openapi
from perdure_functions.container import invocation
from perdure_functions.routes import (
    DOCUMENT_PATH,
    FULL_ID,
    PLACEHOLDER,
    ROUTES,
    MethodNotAllowed,
    Route,
    RouteNotFound,
    status_of,
)

_JSON = "application/json"


def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    # The path arrives decoded, and Powertools matches only some characters in a parameter.
    event = {**event, "rawPath": quote(event["rawPath"], errors="replace")}
    with invocation(context) as engine:
        return _resolver(engine, APIGatewayProxyEventV2(event)).resolve(event, context)


def _resolver(engine: Engine, request: APIGatewayProxyEventV2) -> APIGatewayHttpResolver:
    """One for each request: Powertools keeps the request on its class, which threads share."""
    resolver = APIGatewayHttpResolver()
    resolver.current_event = request
    for route in ROUTES:
        rule = route.path.replace("{", "<").replace("}", ">")
        resolver.route(rule, route.method)(_endpoint(engine, request, route))
    resolver.get(DOCUMENT_PATH)(lambda: Response(HTTPStatus.OK, _JSON, openapi.text()))
    resolver.not_found(lambda _: _no_route(request))
    resolver.exception_handler(PerdureError)(_refusal)
    return resolver


def _endpoint(
    engine: Engine, request: APIGatewayProxyEventV2, route: Route
) -> Callable[..., Response[str]]:
    def endpoint(**in_path: str) -> Response[str]:
        decoded = {name: unquote(text) for name, text in in_path.items()}
        parameters = http_request.parameters(route, request, decoded)
        with suppress(PermanentAwsError):  # the operation meets the same refusal, and reports it
            engine.use_log_level()
        body = _fitting(partial(route.operation, engine), parameters, "limit" in route.parameters)
        if route.status == HTTPStatus.NO_CONTENT:
            return Response(route.status, body="")
        return Response(route.status, _JSON, body)

    return endpoint


def _fitting(
    perform: Callable[[dict[str, Any]], Any], parameters: dict[str, Any], is_page: bool
) -> str:
    """The result as JSON that Lambda can return. A page ends early to fit."""
    while True:
        result = perform(parameters)
        body = dumps(result).decode()
        # Lambda's limit is on the response, in which the body is a JSON string.
        if (size := len(json.dumps(body))) <= MAX_PAYLOAD_BYTES:
            return body
        if not is_page or (count := len(result["items"])) == 1:
            raise ValueTooLarge(
                f"The reply is {size:,} bytes; the HTTP API can return {MAX_PAYLOAD_BYTES:,}. "
                "Ask the invoke function or Python's client, which return any size."
            )
        fits = count * MAX_PAYLOAD_BYTES // size
        parameters = {**parameters, "limit": max(1, min(fits, count // 2))}


def _no_route(request: APIGatewayProxyEventV2) -> Response[str]:
    path = request.path
    paths = [(route.path, route.method) for route in ROUTES] + [(DOCUMENT_PATH, "GET")]
    allowed = ", ".join(
        method for each, method in paths if re.fullmatch(re.sub(r"{\w+}", "[^/]+", each), path)
    )
    if allowed:
        message = f"{path:.200} takes {allowed}, not {request.http_method:.20}."
        return _refusal(MethodNotAllowed(message), {"Allow": allowed})
    message = f"The API has nothing at {path:.200}. {DOCUMENT_PATH} lists its routes."
    if path.startswith("/workflows/"):
        message += f' An id that holds "/" is given as /workflows/{PLACEHOLDER}?{FULL_ID}=...'
    return _refusal(RouteNotFound(message))


def _refusal(error: PerdureError, headers: dict[str, str] | None = None) -> Response[str]:
    if isinstance(error, Unavailable):
        headers = {"Retry-After": "1"}
    body = json.dumps({"error": registry.describe(error)}, separators=(",", ":"))
    return Response(status_of(error), _JSON, body, headers)
