"""Exceptions as data. Capturing never fails, stores no credential, and needs no class to be read.

Rebuilding runs no `__init__`: an instance of a loaded `Exception` subclass is allocated, and its
recorded state is put back. So it works whatever the constructor's signature. No module is imported
because a record names it.

A record holds `type`, `message`, `stack`, `step` and `version`, and for rebuilding: `classes`
(module and qualified name, nearest first), their `facts`, `args`, `attributes`, `echoes` (the
indexes and names of those that repeat the message) and a group's `title` and `members`. The first
release wrote no `version` or `facts`, and named in `enums` the attributes that were members of one.
"""

from __future__ import annotations

import contextlib
from typing import Any

from perdure.errors import ErrorInfo, InvalidValue, StepFailed, ValueTooLarge
from perdure.values.exceptions import attributes, rebuilding, recording
from perdure.values.exceptions.stand_ins import OBJECT
from perdure.values.tagged import Json, dumps, loads, tag, untag

# An error's `data` goes into listings and into `on_complete`'s arguments, beside its message.
MAX_DATA_BYTES = 2**20


def capture(error: BaseException, *, step: int | None = None) -> bytes:
    return dumps(recording.record(error, step))


def describe(data: bytes) -> ErrorInfo:
    record = _load(data)
    kind, message = untag(record["type"]), untag(record["message"])
    stack = untag(record.get("stack", ""))
    return ErrorInfo(kind, message, stack, record.get("step"), _data_of(record))


def rebuild(data: bytes, *, number: int, name: str, attempts: int) -> Exception:
    record = _load(data)
    message, stack = untag(record["message"]), untag(record.get("stack", ""))
    return rebuilding.rebuild(record, StepFailed(message, number, name, attempts, stack))


def _load(data: bytes) -> Json:
    record = loads(data)
    if not isinstance(record, dict) or not {"type", "message"} <= record.keys():
        raise InvalidValue("A stored exception is corrupt: it has no type or no message.")
    return record


def _data_of(record: Json) -> dict[str, Any]:
    """The attributes that were stored, as plain values, as far as there is room."""
    echoes = [place for place in record.get("echoes", ()) if isinstance(place, str)]
    stored = record.get("attributes", {}) | dict.fromkeys(echoes, record["message"])
    data, room = {}, MAX_DATA_BYTES
    for name, json in stored.items():
        size = len(dumps(json))
        if (
            name in ("__notes__", recording.KEPT_RESULT)
            or attributes.is_missing(json)
            or size > room
        ):
            continue
        if "version" not in record:
            value = attributes.read_plain(json)
        else:
            value = attributes.view(json, _summary)
        with contextlib.suppress(InvalidValue, ValueTooLarge):
            tag([[[[value]]]], name)  # it will be this deep in `on_complete`'s arguments
            # httpx keeps its `request` behind a property.
            is_request = name == "_request" and isinstance(json, dict) and OBJECT in json
            data["request" if is_request else name] = value
            room -= size
    return data


def _summary(record: Json) -> dict[str, Any]:
    """An exception that is an attribute of another."""
    kind, message = untag(record["type"]), untag(record["message"])
    return {"type": kind, "message": message, "data": _data_of(record)}
