"""Reads a listing across as many pages as it takes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perdure.client.client import Client

_PAGE = 1000


def pages(
    client: Client, op: str, limit: int = 0, cursor: str | None = None, **filters: Any
) -> Iterator[dict[str, Any]]:
    """A `limit` of 0 is no limit."""
    left = limit or float("inf")
    while left > 0:
        page = client.call(op, limit=min(left, _PAGE), cursor=cursor, **filters)
        yield page
        left -= len(page["items"])
        if (cursor := page["cursor"]) is None:
            return


def gather(client: Client, op: str, limit: int = 0, **filters: Any) -> dict[str, Any]:
    """The pages as one, with the last one's cursor."""
    read = list(pages(client, op, limit, **filters))
    return {
        "items": [item for page in read for item in page["items"]],
        "cursor": read[-1]["cursor"],
    }
