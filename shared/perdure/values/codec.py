"""Values as bytes, by their annotation. What `encode` accepts, `decode` gives back equal.

A value is written in the form that its annotation gives it, so `1` and `1.0` for a float, or a
model and the dict that makes it, are the same bytes.
"""

from __future__ import annotations

import inspect
import threading
import types
import typing
from collections.abc import Mapping
from typing import Any, NewType

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import from_json

from perdure.errors import DefinitionError, InvalidValue, ValueTooLarge
from perdure.values.comparison import require_plain, require_same
from perdure.values.shapes import Misfit, check_shape, path_part, shorten
from perdure.values.storable import never_stored
from perdure.values.tagged import (
    MAX_VALUE_BYTES,
    Json,
    check_size,
    dumps,
    loads,
    tag_measured,
    untag_part,
)

_SCALARS: frozenset[type] = frozenset({str, int, float, bool, type(None)})
_UNTYPED = (Any, object, inspect.Parameter.empty, typing.NoReturn, typing.Never)
# An unknown class is refused with a value's path, and only when a value of it turns up.
_CONFIG = ConfigDict(arbitrary_types_allowed=True)
_UNDUMPABLE = object()
_CACHE_SIZE = 256
# pydantic describes all errors or none, at hundreds of bytes each.
_MAX_ERRORS_READ = 50_000

_cache: dict[object, Codec] = {}
_cache_lock = threading.Lock()


def codec_for(annotation: Any, namespace: Mapping[str, Any] | None = None) -> Codec:
    """The codec of a type. `namespace` resolves names that a local class's fields refer to."""
    # `A | B` equals `B | A`, yet the order decides between members that both fit.
    key = annotation if isinstance(annotation, type) else (annotation, repr(annotation))
    try:
        codec = _cache.get(key)
    except TypeError:
        return Codec(annotation, namespace)
    if codec is None:
        codec = Codec(annotation, namespace)
        with _cache_lock:
            _cache[key] = codec
            # A codec refers to its class, so only eviction can let a local class go.
            if len(_cache) > _CACHE_SIZE:
                del _cache[next(iter(_cache))]
    return codec


class Codec:
    """Writes and reads values of one type. The `*_part` methods raise `Misfit`."""

    def __init__(self, annotation: Any, namespace: Mapping[str, Any] | None = None) -> None:
        untyped = any(annotation is marker for marker in _UNTYPED)
        self._adapter = None if untyped else _adapter_for(annotation, namespace)
        self._verbatim = _SCALARS if untyped else _scalars_in(annotation)

    def encode(self, value: object, what: str) -> bytes:
        try:
            data = self.write_part(value, what, checked=True).encode()
        except Misfit as misfit:
            raise InvalidValue(misfit.explain(what)) from None
        check_size(len(data), MAX_VALUE_BYTES, what)
        return data

    def decode(self, data: bytes) -> Any:
        try:
            return self._read(data)
        except Misfit as misfit:
            raise InvalidValue(misfit.explain("the value")) from None

    def accept(self, data: bytes) -> Any:
        """As `decode`, for a value from outside, which nothing has validated yet."""
        return self.decode(data)

    def from_wire(self, json: Json, what: str) -> bytes:
        """Validate a value in tagged JSON, and encode it as the same Python value would be."""
        try:
            value = self.read_part(json)
        except Misfit as misfit:
            raise InvalidValue(misfit.explain(what)) from None
        return self.encode(value, what)

    def require_storable(self, what: str) -> None:
        """Raise `DefinitionError` if no value of this type could be stored."""
        if self._adapter is not None and (kind := never_stored(self._adapter.core_schema)):
            raise DefinitionError(
                f"{what} can never be stored, because it holds a value of type {kind}. Return "
                "plain data or a model, or annotate the type with a pydantic serializer and "
                "validator."
            )

    def write_part(self, value: Any, what: str, *, checked: bool) -> str:
        """The JSON text of `value`. `checked` proves that it comes back the same."""
        check_shape(value, what)
        # A scalar of the declared type that needs no tag has nothing to convert or to prove.
        if type(value) in self._verbatim and not isinstance(tag_measured(value, what), dict):
            return dumps(value).decode()
        if self._adapter is None:
            require_plain(value)
            return dumps(tag_measured(value, what)).decode()
        fitted = self._fit(value, what)
        dumped = _dump(self._adapter, fitted)
        data = dumps(tag_measured(fitted if dumped is _UNDUMPABLE else dumped, what))
        if checked:
            check_size(len(data), MAX_VALUE_BYTES, what)
            require_same(value, fitted, lenient=True)
            require_same(fitted, self._read(data), lenient=False)
        return data.decode()

    def read_part(self, json: Json) -> Any:
        return json if type(json) in self._verbatim else self.validate_part(untag_part(json))

    def _read(self, data: bytes) -> Any:
        try:
            json = from_json(data, allow_inf_nan=False)
        except ValueError:
            return self.read_part(loads(data))
        if type(json) in self._verbatim:
            return json
        # Without a tag, even an escaped one, the parser's fresh objects are the value.
        if b"$perdure" in data or b"\\u00" in data:
            json = untag_part(json)
        return self.validate_part(json)

    def _fit(self, value: object, what: str) -> Any:
        assert self._adapter is not None
        dumped = _dump(self._adapter, value)
        if dumped is _UNDUMPABLE:
            dumped = untag_part(tag_measured(value, what))
        try:
            return self.validate_part(dumped)
        except Misfit:
            # Where both are true, "cannot be stored" says more than "does not fit".
            tag_measured(dumped, what)
            raise

    def validate_part(self, plain: object) -> Any:
        if self._adapter is None:
            return plain
        try:
            # Stored models use field names; callers in other languages may use the aliases.
            return self._adapter.validator.validate_python(
                plain, strict=False, by_alias=True, by_name=True
            )
        except ValidationError as error:
            raise _misfit(error, plain) from None
        except (ValueTooLarge, MemoryError):
            raise
        except Exception as error:
            # pydantic passes on all but a validator's ValueError and AssertionError.
            reason = f"validation raised {type(error).__name__}: {shorten(str(error), 200)}"
            raise Misfit(reason) from error


def _dump(adapter: TypeAdapter[Any], value: object) -> Any:
    try:
        return adapter.serializer.to_python(value, by_alias=False, round_trip=True, warnings=False)
    except (TypeError, ValueError):
        # pydantic cannot dump a set of models. Tagging goes by the value's own fields instead,
        # and the round trip decides whether that was good enough.
        return _UNDUMPABLE


def _adapter_for(annotation: Any, namespace: Mapping[str, Any] | None) -> TypeAdapter[Any]:
    # pydantic takes no config for a bare dataclass, but hands down that of a type around it.
    wrapped = typing.cast(Any, NewType)("Stored", annotation)
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(wrapped, config=_CONFIG)
        if not adapter.pydantic_complete:
            adapter.rebuild(_types_namespace=namespace or {})
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise DefinitionError(
            f"Values of type {annotation!r} cannot be stored: {reason}"
        ) from error
    return adapter


def _scalars_in(annotation: Any) -> frozenset[type]:
    """The types whose values validation would hand back untouched."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    members = typing.get_args(annotation) if is_union else (annotation,)
    kinds = [type(None) if member is None else member for member in members]
    return frozenset(scalar for scalar in _SCALARS if any(kind is scalar for kind in kinds))


def _misfit(error: ValidationError, plain: Any) -> Misfit:
    if error.error_count() > _MAX_ERRORS_READ:
        return Misfit(f"{error.error_count():,} parts of it do not fit the declared type")
    first = error.errors(include_url=False, include_context=False)[0]
    reason = shorten(first["msg"], 200)
    if first["type"] != "missing":
        reason += f" (got {type(first['input']).__name__})"
    if error.error_count() > 1:
        reason += f", and {error.error_count() - 1:,} more"
    path = []
    for index, key in enumerate(first["loc"], 1):
        # A location also names the members of unions, which are no part of the value.
        if (isinstance(plain, dict) and key in plain) or (
            isinstance(plain, (list, tuple)) and isinstance(key, int) and 0 <= key < len(plain)
        ):
            plain = plain[key]  # type: ignore[index]
        elif first["type"] != "missing" or index < len(first["loc"]):
            continue
        path.append(path_part(key))
    return Misfit(reason, path)
