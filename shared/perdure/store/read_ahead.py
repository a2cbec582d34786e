"""Fetches the S3 objects that a replay is about to need, side by side and in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from botocore.exceptions import ClientError

from perdure.store import faults
from perdure.store.aws import SIDE_BY_SIDE, Aws

# A larger object is only opened ahead, and is read when its turn comes. So at most 32 MB is held.
_HELD_BYTES = 2**20


class ReadAhead:
    """`keys` are in the order in which they will be taken. Call `close` when done."""

    def __init__(self, aws: Aws, bucket: str, keys: Iterable[str]) -> None:
        self._aws = aws
        self._bucket = bucket
        self._keys = list(dict.fromkeys(keys))
        self._places = {key: place for place, key in enumerate(self._keys)}
        self._end = 0  # of the keys that have been fetched
        self._fetched: dict[str, Any] = {}  # each is bytes, an open stream, or None

    def take(self, key: str) -> bytes | None:
        """None if the caller has to fetch it: it was not foreseen, or one try was not enough."""
        if (place := self._places.get(key, -1)) >= self._end:
            self.close()
            self._end = place + SIDE_BY_SIDE
            keys = self._keys[place : self._end]
            fetched = self._aws.side_by_side([partial(self._fetch, each) for each in keys])
            self._fetched = dict(zip(keys, fetched, strict=True))
        body = self._fetched.pop(key, None)
        return body if isinstance(body, bytes | None) else _read(body)

    def close(self) -> None:
        while self._fetched:
            if not isinstance(body := self._fetched.popitem()[1], bytes | None):
                body.close()

    def _fetch(self, key: str) -> Any:
        try:
            response = self._aws.client("s3").get_object(Bucket=self._bucket, Key=key)
        except (ClientError, *faults.BROKEN_CONNECTION):
            return None
        body = response["Body"]
        return body if response["ContentLength"] > _HELD_BYTES else _read(body)


def _read(stream: Any) -> bytes | None:
    try:
        return bytes(stream.read())
    except faults.BROKEN_CONNECTION:
        return None
