"""A queue with a `Backlog` costs the same at any depth, and keeps FIFO's promises as SQS does."""

from __future__ import annotations

import copy
import functools
import heapq
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.core.utils import camelcase_to_underscores
from moto.sqs import models
from moto.sqs.exceptions import ReceiptHandleIsInvalid

from perdure.local.moto_patches.patching import LOCK, Patches
from perdure.model.clock import SECOND, Millis

_DEDUPLICATION = models.DEDUPLICATION_TIME_IN_SECONDS * SECOND

_Original = Callable[..., Any]
_backlogs: dict[Any, Backlog] = {}
_attribute_name = functools.cache(camelcase_to_underscores)


def _now() -> Millis:
    return time.time_ns() // 1_000_000


def _available_at(message: Any) -> Millis:
    return int(max(message.sent_timestamp, message.delayed_until, message.visible_at))


class Backlog:
    """Stands in for a queue's list of messages, and knows which of them can be received next.

    `hold` may name a later time for a message, by its body. With `copies` above 1, each message
    that is sent is queued that many times.
    """

    def __init__(
        self,
        region: str,
        name: str,
        hold: Callable[[str], Millis] = lambda body: 0,
        copies: int = 1,
    ) -> None:
        self._hold = hold
        self._copies = copies
        self._order = itertools.count()
        self._sent_at: dict[str, Millis] = {}
        self.clear()
        with LOCK:
            backend: Any = models.sqs_backends[DEFAULT_ACCOUNT_ID][region]
            self._queue = backend.get_queue(name)
            self._queue._messages = self
            _backlogs[self._queue] = self

    def clear(self) -> None:
        # On a standard queue, each message is a group of its own.
        self._groups: dict[str, deque[Any]] = {}
        # When each group's first message is available. An entry counts while it is in `_filed`.
        self._heap: list[tuple[Millis, int, str]] = []
        self._filed: dict[str, tuple[Millis, int, str]] = {}
        self._receipts: dict[str, Any] = {}

    def next_at(self) -> Millis | None:
        """When a message can next be received, which may be in the past."""
        with LOCK:
            while self._heap and self._filed.get(self._heap[0][2]) is not self._heap[0]:
                heapq.heappop(self._heap)
            return self._heap[0][0] if self._heap else None

    def bodies(self) -> list[str]:
        """Of all messages: waiting, delayed and in flight."""
        with LOCK:
            return [message.body for message in self]

    def entries(self) -> list[tuple[str, str | None, Millis]]:
        """Each message's body, its FIFO group, and when its delay ends."""
        with LOCK:
            return [(each.body, each.group_id, int(each.delayed_until)) for each in self]

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._groups.values())

    def _group(self, message: Any) -> str:
        return str(message.group_id if self._queue.fifo_queue else message.id)

    def _file(self, group: str) -> None:
        if messages := self._groups.get(group):
            self._filed[group] = entry = _available_at(messages[0]), messages[0].order, group
            heapq.heappush(self._heap, entry)
        else:
            self._groups.pop(group, None)
            self._filed.pop(group, None)

    def add(self, message: Any) -> None:
        if message.approximate_receive_count:  # moved here from another queue
            message.visible_at = 0
            self._append(message)
            return
        if self._queue.fifo_queue:
            # SQS remembers the id even after the message is deleted.
            earlier = self._sent_at.get(message.deduplication_id)
            if earlier is not None and message.sent_timestamp - earlier < _DEDUPLICATION:
                return
            self._sent_at[message.deduplication_id] = message.sent_timestamp
        message.delayed_until = max(message.delayed_until, self._hold(message.body))
        self._append(message)
        for number in range(1, self._copies):
            twin = copy.copy(message)
            twin.id, twin._old_receipt_handles = f"{message.id}-{number}", []
            self._append(twin)

    def _append(self, message: Any) -> None:
        message.order = next(self._order)
        messages = self._groups.setdefault(group := self._group(message), deque())
        messages.append(message)
        if len(messages) == 1:
            self._file(group)

    def remove(self, message: Any) -> None:
        self._groups[group := self._group(message)].remove(message)
        self._queue.pending_messages.discard(message)
        for receipt in message.all_receipt_handles:
            self._receipts.pop(receipt, None)
        self._file(group)

    def delete(self, receipt: str) -> None:
        if message := self._receipts.get(receipt):
            self.remove(message)
        elif not receipt.startswith("receipt-"):
            raise ReceiptHandleIsInvalid

    def receive(self, count: int, let_moto_receive: Callable[[], list[Any]]) -> list[Any]:
        now = _now()
        oldest = now - self._queue.message_retention_period * SECOND
        self.offered: list[Any] = []
        groups = []
        while len(self.offered) < count and (at := self.next_at()) is not None and at <= now:
            messages = self._groups[group := self._heap[0][2]]
            if messages[0].sent_timestamp <= oldest:
                self.remove(messages[0])
                continue
            groups.append(self._filed.pop(group)[2])
            ready = itertools.takewhile(lambda message: _available_at(message) <= now, messages)
            self.offered += itertools.islice(ready, count - len(self.offered))
        received = let_moto_receive()
        handed_out = {message.id for message in received}
        for message in self.offered:
            if message.id in handed_out:
                self._receipts[message.receipt_handle] = message
        for group in groups:
            self._file(group)
        return received

    def refile(self, receipt: str) -> None:
        self._file(self._group(self._receipts[receipt]))


def apply(patches: Patches) -> None:
    patches.callback(_backlogs.clear)
    patches.set(models, "camelcase_to_underscores", _attribute_name)
    receipts = itertools.count()
    patches.set(models, "generate_receipt_handle", lambda: f"receipt-{next(receipts)}")
    # In whole milliseconds and inclusive, so that a message is there at the time it is due.
    patches.set(models, "unix_time_millis", _now)
    patches.set(models.Message, "visible", property(lambda message: _now() >= message.visible_at))
    patches.set(models.Message, "instances_tracked", deque(maxlen=0))
    patches.set(models.Message, "__deepcopy__", lambda message, memo: copy.copy(message))
    patches.wrap(models.Queue, "add_message", _instead(Backlog.add))
    patches.wrap(models.Queue, "delete_message", _instead(Backlog.delete))
    patches.wrap(models.SQSBackend, "send_message", _send)
    patches.wrap(models.SQSBackend, "send_message_batch", _send)
    patches.wrap(models.SQSBackend, "receive_message", _receive)
    patches.wrap(models.SQSBackend, "change_message_visibility", _change_visibility)
    patches.wrap(models.SQSBackend, "purge_queue", _purge)
    # While it sends or receives, moto reads these, and each would walk the whole queue.
    _shortcut(patches, "attributes", _settings)
    _shortcut(patches, "messages", lambda queue: _backlogs[queue].offered)
    _shortcut(patches, "pending_message_groups", lambda queue: set())


_busy: list[Any] = []


def _shortcut(patches: Patches, name: str, quick: Callable[[Any], Any]) -> None:
    slow = getattr(models.Queue, name).fget
    patches.set(models.Queue, name, property(lambda q: quick(q) if q in _busy else slow(q)))


def _settings(queue: Any) -> dict[str, Any]:
    settings = {"MessageRetentionPeriod": queue.message_retention_period}
    if queue.fifo_queue:
        settings["ContentBasedDeduplication"] = str(queue.content_based_deduplication).lower()
    return settings


def _quickly(queue: Any, call: Callable[[], Any]) -> Any:
    _busy.append(queue if queue in _backlogs else None)
    try:
        return call()
    finally:
        _busy.pop()


def _instead(method: _Original) -> _Original:
    def around(original: _Original, queue: Any, argument: Any) -> Any:
        backlog = _backlogs.get(queue)
        return method(backlog, argument) if backlog else original(queue, argument)

    return around


def _send(original: _Original, backend: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    return _quickly(backend.get_queue(name), lambda: original(backend, name, *args, **kwargs))


def _receive(
    original: _Original, backend: Any, name: str, count: int, wait: int, *args: Any
) -> Any:
    queue = backend.get_queue(name)

    def at_once() -> Any:
        # A long poll would hold the lock, and under a frozen clock would never end.
        return _quickly(queue, lambda: original(backend, name, count, 0, *args))

    return _backlogs[queue].receive(count, at_once) if queue in _backlogs else at_once()


def _change_visibility(
    original: _Original, backend: Any, queue_name: str, receipt_handle: str, **kwargs: Any
) -> None:
    original(backend, queue_name, receipt_handle, **kwargs)
    if backlog := _backlogs.get(backend.get_queue(queue_name)):
        backlog.refile(receipt_handle)


def _purge(original: _Original, backend: Any, name: str) -> None:
    backend.get_queue(name).last_purged_at = None  # a test may lose its messages twice a minute
    original(backend, name)
    if backlog := _backlogs.get(queue := backend.get_queue(name)):
        backlog.clear()
        queue._messages = backlog
