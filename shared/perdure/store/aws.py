"""The AWS clients of one process, each made when it is first needed."""

from __future__ import annotations

import binascii
import contextvars
import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import boto3
from botocore.config import Config

T = TypeVar("T")

SIDE_BY_SIDE = 32  # calls at once, to one service

# The store retries for itself: it must know when a write may already have happened.
CLIENT_CONFIG = Config(
    retries={"total_max_attempts": 1},
    connect_timeout=3,
    read_timeout=10,
    parameter_validation=False,
    max_pool_connections=SIDE_BY_SIDE,
)


class Aws:
    """`on_client` sees each new client, for the local runtime to register botocore hooks on."""

    def __init__(
        self,
        session: boto3.Session | None = None,
        on_client: Callable[[Any], None] | None = None,
    ) -> None:
        self._session = session or boto3.Session()
        self._on_client = on_client
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()

    def client(self, service: str) -> Any:
        with self._lock:
            if service not in self._clients:
                make: Any = self._session.client
                client = self._clients[service] = make(service, config=CLIENT_CONFIG)
                client.meta.events.register("before-parse.dynamodb.Query", _take_items)
                if self._on_client is not None:
                    self._on_client(client)
            return self._clients[service]

    def side_by_side(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        """Make the calls at once. No thread outlives them, since Lambda would freeze it."""
        with ThreadPoolExecutor(SIDE_BY_SIDE) as threads:
            futures = [threads.submit(contextvars.copy_context().run, call) for call in calls]
        return [future.result() for future in futures]


def _take_items(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    """Parse a page's items here: botocore's walk costs more than all the rest of a replay."""
    if response_dict["status_code"] != 200:
        return
    try:
        page = json.loads(response_dict["body"])
        items = page.pop("Items")
    except (ValueError, KeyError):
        return  # left to botocore
    # No record nests a binary value in a list or a map.
    for item in items:
        for value in item.values():
            if "B" in value:
                value["B"] = binascii.a2b_base64(value["B"])
    customized_response_dict["Items"] = items
    response_dict["body"] = json.dumps(page).encode()
