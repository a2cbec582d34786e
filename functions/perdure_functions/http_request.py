"""Gathers an operation's parameters from an HTTP request. What is malformed is `InvalidRequest`."""

from __future__ import annotations

import base64
import codecs
import re
from typing import Any
from urllib.parse import parse_qsl

from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEventV2

from perdure.errors import InvalidRequest, InvalidValue
from perdure.model.policies import check_name
from perdure.model.traceparent import is_traceparent
from perdure.values.tagged import loads
from perdure_functions.routes import FULL_ID, IDEMPOTENCY_HEADER, PLACEHOLDER, Route


def parameters(
    route: Route, request: APIGatewayProxyEventV2, in_path: dict[str, str]
) -> dict[str, Any]:
    query = _query(request.get("rawQueryString") or "")
    if "id" in in_path and FULL_ID in query:
        if in_path["id"] != PLACEHOLDER:
            raise InvalidRequest(f'With {FULL_ID}, put "{PLACEHOLDER}" in the path for the id.')
        in_path = {"id": query.pop(FULL_ID)}
    body = _body(request)
    # A `dry_run` that was sent in the wrong place must not be passed over.
    given, misplaced = (body, query) if route.has_body else (_typed(route, query), body)
    taken = route.parameters
    if unknown := [*misplaced, *(name for name in given if name not in taken)]:
        place = "JSON body" if route.has_body else "query"
        raise InvalidRequest(
            f"{route.method} {route.path} does not take {unknown[0]!r:.80} there. "
            + (f"Its {place} takes: {', '.join(taken)}." if taken else "It has no parameters.")
        )
    if route.key and (key := request.headers.get(IDEMPOTENCY_HEADER)) is not None:
        _fill(given, route.key, check_name(_unquoted(key), f"The {IDEMPOTENCY_HEADER} header"))
    # The header's standard has a malformed one ignored.
    if "options" in taken and is_traceparent(span := request.headers.get("traceparent") or ""):
        _fill(given, ("options", "traceparent"), span)
    return {**given, **in_path}


def _query(text: str) -> dict[str, str]:
    try:
        pairs = parse_qsl(text, keep_blank_values=True, errors="strict")
    except ValueError:
        raise InvalidRequest("The query is not percent-encoded UTF-8.") from None
    query: dict[str, str] = {}
    for name, value in pairs:
        if name in query:
            raise InvalidRequest(f"The query has {name!r:.80} more than once.")
        query[name] = value
    return query


def _typed(route: Route, query: dict[str, str]) -> dict[str, Any]:
    """pydantic reads booleans from text, but the operations' whole numbers are strict."""
    fields = route.operation.request.model_fields
    numeric = {name for name, field in fields.items() if field.annotation is int}
    typed: dict[str, Any] = {}
    for name, text in query.items():
        if name == "tags" and name in fields:
            raise InvalidRequest("In a query, write each tag as tags[key]=value.")
        if "tags" in fields and (tag := re.fullmatch(r"tags\[(.*)\]", name, re.DOTALL)):
            typed.setdefault("tags", {})[tag[1]] = text
        else:
            is_number = name in numeric and re.fullmatch(r"-?[0-9]{1,18}", text)
            typed[name] = int(text) if is_number else text
    return typed


def _body(request: APIGatewayProxyEventV2) -> dict[str, Any]:
    """JSON whatever its content type, since `curl -d` calls it a form."""
    text = request.body or ""
    try:
        if request.is_base64_encoded:
            data = base64.b64decode(text, validate=True)
        else:
            data = text.encode(errors="surrogatepass")
    except ValueError:
        raise InvalidRequest("The body is marked as base64, and is not.") from None
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        body = loads(data) if data.strip() else {}
    except InvalidValue as error:
        raise InvalidRequest(f"The body must be JSON, in UTF-8. {error}") from None
    if not isinstance(body, dict):
        raise InvalidRequest("The body must be a JSON object.")
    return body


def _unquoted(key: str) -> str:
    """The header's standard puts the key in quotes, and most clients do not."""
    return key[1:-1] if len(key) > 1 and key[0] == key[-1] == '"' else key


def _fill(given: Any, path: tuple[str, ...], key: str) -> None:
    """What the body says comes first. A body of the wrong shape is left for the operation."""
    name, *rest = path
    if isinstance(given, dict):
        if given.get(name) is None:
            given[name] = {} if rest else key
        if rest:
            _fill(given[name], tuple(rest), key)
