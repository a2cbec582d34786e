"""Writes an exception into a record of bounded size, without its credentials. It never fails."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator

from pydantic_core import ValidationError

from perdure.errors import InvalidValue, PerdureError, ValueTooLarge
from perdure.values.exceptions import attributes, classes, http, validation
from perdure.values.exceptions.credentials import Redactor
from perdure.values.exceptions.stand_ins import StandIn
from perdure.values.exceptions.state import UNDELIVERABLE, state_of
from perdure.values.shapes import check_shape
from perdure.values.stacks import format_stack, message_of
from perdure.values.tagged import MAX_VALUE_BYTES, Json, dumps, tag

# Records without it are the first release's, whose attributes are plain tagged JSON.
VERSION = 2
# Where `unfit` keeps a step's result. A resume will use it, so it is stored exactly as it is.
KEPT_RESULT = "kept_result"

_MAX_NESTING = 6
_MAX_MEMBERS = 10_000
# A record's keys and its type's name.
_KEYS_BYTES = 1024
# Kept back from a huge message, so that its class and small attributes still fit.
_RESERVED_BYTES = 16 * 2**10
_TRIMMED = "... (trimmed)"
# How far the search for credentials goes.
_MAX_LINKED = 50
_MAX_FRAMES = 100
_MAX_SEARCHED_CHARS = 100_000


def record(error: BaseException, step: int | None) -> Json:
    redactor = Redactor()
    with contextlib.suppress(Exception):
        _learn_credentials(error, redactor)
    try:
        stack = format_stack(error, redactor.text)
    except Exception:
        stack = ""
    outline = {"stack": tag(stack, "the stack"), "step": step}
    recorder = _Recorder(MAX_VALUE_BYTES - _KEYS_BYTES - len(dumps(outline)), redactor)
    return recorder.record(error) | outline


def _learn_credentials(error: BaseException, redactor: Redactor) -> None:
    """Find what the failed code sent, since a server may quote a key that it refuses."""
    for each in _linked(error):
        redactor.learn_from_text(message_of(each)[:_MAX_SEARCHED_CHARS])
        frames = [frame for frame, _ in traceback.walk_tb(each.__traceback__)][-_MAX_FRAMES:]
        for variables in (vars(each), *(frame.f_locals for frame in frames)):
            for value in list(variables.values()):
                with contextlib.suppress(Exception):
                    http.learn_credentials(value, redactor)
        if issubclass(type(each), ValidationError):
            with contextlib.suppress(Exception):
                for shown in validation.secrets_in(each, redactor):  # type: ignore[arg-type]
                    redactor.hide(f"input_value={shown},", "input_value=REDACTED,")


def _linked(error: BaseException) -> Iterator[BaseException]:
    found = [error]
    for each in found:
        yield each
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for link in (each.__cause__, each.__context__, *members[:_MAX_LINKED]):
            is_new = link is not None and not any(link is other for other in found)
            if is_new and link is not None and len(found) < _MAX_LINKED:
                found.append(link)


class _Recorder:
    """Writes an exception into a budget of bytes: the message first, then all else that fits."""

    def __init__(self, room: int, redactor: Redactor) -> None:
        self._room = room
        self._redactor = redactor
        self._writer = attributes.Writer(redactor, self._inner)
        self._members_left = _MAX_MEMBERS
        self._open: list[BaseException] = []
        self._lineages: dict[type, tuple[Json, Json]] = {}

    def record(self, error: BaseException) -> dict[str, Json]:
        message = message_of(error)
        record = {
            "type": type(error).__name__[:100],
            "message": self._text(self._redactor.text(message)),
            "version": VERSION,
        }
        self._open.append(error)
        # Reading an exception can run its own code. What was recorded by then is still good.
        with contextlib.suppress(Exception):
            if isinstance(error, Exception) and not isinstance(error, UNDELIVERABLE):
                self._record_class(record, type(error))
                self._record_state(record, error, message)
                self._record_members(record, error)
        self._open.pop()
        return record

    def _record_class(self, record: Json, kind: type) -> None:
        if kind not in self._lineages:
            self._lineages[kind] = classes.lineage_of(kind, self._redactor.text)
        names, facts = self._lineages[kind]
        self._put(record, "classes", names)
        if facts:
            self._put(record, "facts", facts)

    def _record_state(self, record: Json, error: Exception, message: str) -> None:
        def echoes(value: object) -> bool:
            return type(value) is str and value == message

        args = () if isinstance(error, ExceptionGroup) else error.args
        state = state_of(error)
        if http.is_urllib_error(type(error)):
            state = http.urllib_state(error, state)
        elif issubclass(type(error), ValidationError):
            state |= validation.state_of(error, message)  # type: ignore[arg-type]
        places = [*enumerate(args), *state.items()]
        self._put(record, "echoes", [place for place, value in places if echoes(value)])
        with contextlib.suppress(Exception):
            unechoed = [None if echoes(value) else value for value in args]
            self._put(record, "args", self._write("args", unechoed, f"{record['type']}.args"))
        record["attributes"] = {}
        for key, value in state.items():
            if not echoes(value):
                self._put_attribute(record["attributes"], key, value, f"{record['type']}.{key}")

    def _record_members(self, record: Json, error: Exception) -> None:
        if isinstance(error, ExceptionGroup) and len(self._open) <= _MAX_NESTING:
            self._put(record, "title", self._writer.write(error.message, "the title"))
            record["members"] = []
            for member in error.exceptions:
                if self._members_left <= 0 or self._room < _RESERVED_BYTES:
                    break
                self._members_left -= 1
                self._room -= _KEYS_BYTES
                record["members"].append(self.record(member))

    def _inner(self, error: Exception) -> Json:
        """The record of an exception in an attribute. Its size counts when the attribute's does."""
        is_open = any(error is each for each in self._open)
        if is_open or len(self._open) > _MAX_NESTING or self._members_left <= 0:
            raise InvalidValue("it leads back to the exception, or through too many others")
        self._members_left -= 1
        room = self._room
        try:
            return self.record(error)
        finally:
            self._room = room

    def _write(self, key: str, value: object, path: str) -> Json:
        if key == KEPT_RESULT and isinstance(self._open[-1], PerdureError):
            return tag(value, path)
        if not issubclass(type(value), StandIn):
            check_shape(value, path)
        return self._writer.field(key, value, path, depth=4 * len(self._open))

    def _put_attribute(self, target: dict[str, Json], key: str, value: object, path: str) -> None:
        why = "it is too large, or contains itself"
        try:
            if self._put(target, key, self._write(key, value, path)):
                return
        except ValueTooLarge:
            pass
        except Exception:
            why = f"this {type(value).__name__} cannot be stored"
        if key != "__notes__":
            self._put(target, key, attributes.missing(value, path, why))

    def _put(self, target: dict[str, Json], key: str, json: Json) -> bool:
        size = len(dumps({key: json}))
        if size > self._room:
            return False
        self._room -= size
        target[key] = json
        return True

    def _text(self, text: str) -> Json:
        room = max(self._room - _RESERVED_BYTES, 256)
        keep = min(len(text), room)
        while True:
            json = tag(text if keep == len(text) else text[:keep] + _TRIMMED, "the message")
            size = len(dumps(json))
            if size <= room:
                self._room -= size
                return json
            keep = max(0, keep * room // size - 2 * len(_TRIMMED))
