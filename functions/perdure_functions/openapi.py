"""The OpenAPI document, made from the models that check requests and shape replies.

`python -m perdure_functions.openapi` prints it.
"""

from __future__ import annotations

import functools
import inspect
import json
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from perdure.errors import ErrorInfo, Question
from perdure.operations.registry import OPERATIONS
from perdure_functions.routes import (
    FULL_ID,
    IDEMPOTENCY_HEADER,
    PLACEHOLDER,
    ROUTES,
    STATUSES,
    Route,
)

Schema = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_ABOUT = (
    "Start, inspect and repair durable workflows. Arguments, results and events' values are JSON, "
    'in which what JSON lacks is written {"$perdure": kind, "value": ...}. '
    "Requests are signed with AWS Signature Version 4, unless another authorizer is deployed."
)


@dataclass(frozen=True)
class Error:
    """`type` names the error. `cause` is the workflow's own exception, if that is what failed.

    `cause_data` holds that exception's attributes.
    A `ResumeUnsafe` has the last three: the steps of that workflow which need a decision, and why.
    """

    type: str
    message: str
    cause: ErrorInfo | None = None
    cause_data: dict[str, Any] | None = None
    workflow_id: str | None = None
    steps: list[int] | None = None
    questions: list[Question] | None = None


@dataclass(frozen=True)
class ErrorReply:
    error: Error


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


@functools.cache
def text() -> str:
    return json.dumps(_document(), indent=2) + "\n"


def _document() -> Schema:
    types = {"error": ErrorReply} | {name: each.returns for name, each in OPERATIONS.items()}
    types |= {f"{name} request": each.request for name, each in OPERATIONS.items()}
    found, shared = TypeAdapter.json_schemas(
        [(name, "validation", TypeAdapter(type)) for name, type in types.items()],
        ref_template=_SCHEMAS + "{model}",
        schema_generator=_Generator,
    )
    schemas = {name: schema for (name, _), schema in found.items()}
    components = shared["$defs"]
    # A request's model is spread over the path, the query and the body.
    requests = {name: components.pop(name) for name in OPERATIONS}
    paths: dict[str, Schema] = {}
    for route in ROUTES:
        described = _operation(route, requests[route.op], schemas[route.op])
        paths.setdefault(route.path, {})[route.method.lower()] = described
    refusals = {
        str(status.value): {
            "description": ", ".join(
                kind.__name__ for kind, its in STATUSES.items() if its == status
            ).replace("PerdureError", "InvalidArguments, WorkflowFailed, or any other error"),
            **_content(schemas["error"]),
        }
        for status in _error_statuses()
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Perdure", "version": "1", "description": _ABOUT},
        "paths": paths,
        "components": {"schemas": components, "responses": refusals},
    }


def _operation(route: Route, request: Schema, result: Schema) -> Schema:
    fields, required = request["properties"], [*request.get("required", ()), *route.needs]
    own = {name: fields[name] for name in route.parameters}
    own |= {name: _not_null(fields[name]) for name in route.needs}
    parameters = [_parameter(name, "path", fields[name], True) for name in route.in_path]
    if "id" in route.in_path:
        about = f'The id, if it holds "/", "?" or "#". The path then has "{PLACEHOLDER}" for it.'
        parameters.append({**_parameter(FULL_ID, "query", fields["id"]), "description": about})
    if route.key:
        about = f"The default of `{'.'.join(route.key)}`, which makes the request safe to repeat."
        header = _parameter(IDEMPOTENCY_HEADER, "header", {"type": "string", "minLength": 1})
        parameters.append({**header, "description": about})
    if not route.has_body:
        parameters += [_parameter(name, "query", own[name], name in required) for name in own]
    success = {} if route.status == HTTPStatus.NO_CONTENT else _content(result)
    described: Schema = {
        "operationId": route.alias or route.op,
        "description": inspect.getdoc(route.operation.function),
        "parameters": parameters,
        "responses": {
            str(route.status.value): {"description": route.status.phrase, **success},
            **{
                str(status.value): {"$ref": f"#/components/responses/{status.value}"}
                for status in _error_statuses()
            },
        },
    }
    if route.has_body and own:
        needed = [name for name in own if name in required]
        body = {"type": "object", "properties": own, "additionalProperties": False}
        schema = body | ({"required": needed} if needed else {})
        described["requestBody"] = {"required": bool(needed), **_content(schema)}
    return described


def _parameter(name: str, place: str, schema: Schema, required: bool = False) -> Schema:
    """Outside a body there is no null: a parameter is left out instead."""
    schema = _not_null(schema)
    style = {"style": "deepObject", "explode": True} if schema.get("type") == "object" else {}
    return {"name": name, "in": place, "required": required, "schema": schema, **style}


def _not_null(schema: Schema) -> Schema:
    choices = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    return choices[0] if len(choices) == 1 else schema


def _content(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _error_statuses() -> list[HTTPStatus]:
    return sorted(set(STATUSES.values()))


if __name__ == "__main__":
    print(text(), end="")
