"""A call that moto cannot answer says so, and names the way to the real service."""

from __future__ import annotations

from typing import Any

from botocore.client import BaseClient
from botocore.exceptions import ClientError
from moto.core.botocore_stubber import BotocoreStubber

from perdure.local.moto_patches.patching import Patches


class _NoHandler(Exception):
    """moto has none for the URL. botocore cannot parse its answer for every protocol."""


def apply(patches: Patches) -> None:
    patches.wrap(BotocoreStubber, "process_request", _process_request)
    patches.wrap(BaseClient, "_make_api_call", _make_api_call)


def _process_request(original: Any, *args: Any) -> Any:
    try:
        response = original(*args)
    except ModuleNotFoundError as error:  # moto has an extra for each service
        raise NotImplementedError from error
    if response == (404, {}, "Not yet implemented"):
        raise _NoHandler
    return response


def _make_api_call(original: Any, client: Any, operation_name: str, *args: Any, **k: Any) -> Any:
    try:
        return original(client, operation_name, *args, **k)
    except _NoHandler:
        failure: Any = {
            "Error": {"Code": "404", "Message": _advice(client, operation_name)},
            "ResponseMetadata": {"HTTPStatusCode": 404},
        }
        raise ClientError(failure, operation_name) from None
    except NotImplementedError as error:
        reason = str(error.__cause__ or error).strip()
        raise NotImplementedError(f"{_advice(client, operation_name)} ({reason})") from error


def _advice(client: Any, operation: str) -> str:
    service = client.meta.service_model.service_name
    return (
        f"The local mock of AWS lacks {operation} of {service}. To call the real service, use "
        f'LocalRuntime(app, passthrough=["{service}"]) or `perdure dev --passthrough {service}`. '
        "Or replace the step with runtime.stub()."
    )
