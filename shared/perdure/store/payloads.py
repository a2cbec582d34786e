"""Values in rows: compressed when that pays, and in S3 when large.

An object is kept under its owner's prefix, and goes when the owner does. A `PendingUpload` row is
written first, so that an object whose own row never follows is found and deleted too.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from perdure.errors import Unavailable
from perdure.model import references
from perdure.model.clock import HOUR
from perdure.model.keys import PAYLOAD_PREFIX, UPLOAD_SCOPE
from perdure.model.records import Payload
from perdure.model.side_records import PendingUpload
from perdure.model.topology import REPLY_PREFIX
from perdure.model.writes import Put
from perdure.store.calling import Caller, PayloadMissing, PermanentAwsError
from perdure.store.database import Database, batches
from perdure.store.read_ahead import ReadAhead
from perdure.store.referred import ReferredArguments
from perdure.values import packing

# Each later write to a row pays for its arguments again; past this size S3 is cheaper.
INLINE_BYTES = 8 * 1024
# A result is written once and read at each cold replay. 100 rows still fit in a 4 MB transaction.
INLINE_RESULT_BYTES = 24 * 1024

_POINTER = b"s"
_DELETE_BATCH = 1000


def is_pointer(payload: Payload | None) -> bool:
    return payload is not None and payload.startswith(_POINTER)


def pointers_in(rows: Iterable[Iterable[object]]) -> list[Payload]:
    """By their whole prefix, since a row also has bytes that are no payload, such as a digest."""
    prefix = _POINTER + PAYLOAD_PREFIX.encode()
    values = (value for row in rows for value in row if isinstance(value, bytes))
    return [value for value in map(references.innermost, values) if value.startswith(prefix)]


def pointer_of(upload: PendingUpload) -> Payload:
    return _POINTER + upload.slot.encode()


class _Ahead(threading.local):
    """Each of a worker's slots replays in a thread of its own."""

    reader: ReadAhead | None = None


class Payloads:
    def __init__(self, bucket: str, caller: Caller, database: Database) -> None:
        self._bucket = bucket
        self._caller = caller
        self._database = database
        self.unsettled: list[PendingUpload] = []
        self._ahead = _Ahead()
        self.referred = ReferredArguments(database, self.load, self.reading_ahead)

    def pack(self, data: bytes, owner: str, workflow_id: str, limit: int = INLINE_BYTES) -> Payload:
        packed = packing.compress(data)
        if len(packed) <= limit:
            return packed
        name = self._fresh_name()
        due_at = self._caller.clock.now() + HOUR  # by when its writer is surely gone
        upload = PendingUpload(
            UPLOAD_SCOPE + name, f"{PAYLOAD_PREFIX}{owner}/{name}", due_at, owner, workflow_id
        )
        self._database.write(Put(upload))
        self._caller.call("s3", "put_object", Bucket=self._bucket, Key=upload.slot, Body=packed)
        self.unsettled.append(upload)
        return pointer_of(upload)

    def load(self, payload: Payload) -> bytes:
        if (reference := references.parse(payload)) is not None:
            return self.referred.load(reference)
        if not is_pointer(payload):
            return packing.expand(payload)
        key = payload[1:].decode()
        if (ahead := self._ahead.reader) is not None and (fetched := ahead.take(key)) is not None:
            return packing.expand(fetched)

        def download() -> bytes:
            response = self._caller.aws.client("s3").get_object(Bucket=self._bucket, Key=key)
            return bytes(response["Body"].read())

        try:
            return packing.expand(self._caller.retrying(download, "s3 get_object"))
        except PermanentAwsError as error:
            if error.code == "NoSuchKey":
                missing = f"The S3 object {key} is missing from the bucket {self._bucket}."
                raise PayloadMissing(missing) from None
            raise

    @contextmanager
    def reading_ahead(self, payloads: Iterable[Payload | None]) -> Iterator[None]:
        """Say what the block will load, in order, so that it can be fetched side by side."""
        keys = [each[1:].decode() for each in payloads if each and is_pointer(each)]
        with closing(ReadAhead(self._caller.aws, self._bucket, keys)) as ahead:
            outer, self._ahead.reader = self._ahead.reader, ahead if len(keys) > 1 else None
            try:
                yield
            finally:
                self._ahead.reader = outer

    def copy(self, payload: Payload | None, owner: str, workflow_id: str) -> Payload | None:
        """The same value, for a row that may outlive the one that it came from."""
        if payload is None or not is_pointer(payload):
            return payload
        return self.pack(self.load(payload), owner, workflow_id)

    def discard(self, payloads: Iterable[Payload | None]) -> None:
        self._delete(each[1:].decode() for each in payloads if each and is_pointer(each))

    def discard_owner(self, owner: str) -> None:
        request = {"Bucket": self._bucket, "Prefix": f"{PAYLOAD_PREFIX}{owner}/"}
        while True:
            page = self._caller.call("s3", "list_objects_v2", **request)
            self._delete(entry["Key"] for entry in page.get("Contents", ()))
            if not page.get("IsTruncated"):
                return

    def put_reply(self, body: bytes) -> dict[str, str]:
        """Leave a reply that is too large for Lambda's response where its caller can fetch it."""
        key = REPLY_PREFIX + self._fresh_name()
        self._caller.call("s3", "put_object", Bucket=self._bucket, Key=key, Body=body)
        return {"bucket": self._bucket, "key": key}

    def _delete(self, keys: Iterable[str]) -> None:
        for batch in batches(keys, _DELETE_BATCH):
            self._delete_batch([{"Key": key} for key in batch])

    def _delete_batch(self, objects: list[dict[str, str]]) -> None:
        for _ in self._caller.tries():
            listed = {"Objects": objects, "Quiet": True}
            response = self._caller.call("s3", "delete_objects", Bucket=self._bucket, Delete=listed)
            if not (errors := response.get("Errors")):
                return
            objects = [{"Key": error["Key"]} for error in errors]
        raise Unavailable(f"S3 did not delete {errors[0]['Key']}: {errors[0].get('Code')}")

    def _fresh_name(self) -> str:
        return f"{self._caller.entropy.getrandbits(128):032x}"
