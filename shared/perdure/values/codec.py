"""Values as bytes, by their annotation. What `encode` accepts, `decode` gives back equal.

A value is written in the form that its annotation gives it, so `1` and `1.0` for a float, or a
model and the dict that makes it, are the same JSON. If that form would not bring it back, as with a
reply that an SDK built without validation, it is written as it was given. `notes` say which.
"""

from __future__ import annotations

import contextlib
import inspect
import threading
import types
import typing
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from perdure.errors import DefinitionError, InvalidValue
from perdure.values import notes as noting
from perdure.values.classes import Classes
from perdure.values.comparison import require_plain, require_same
from perdure.values.declared import Declared, Variant
from perdure.values.instances import OWN_TYPES, Instances, around_instances
from perdure.values.notes import Notes
from perdure.values.shapes import Misfit, check_shape
from perdure.values.tagged import (
    MAX_VALUE_BYTES,
    Json,
    check_size,
    dumps,
    loads,
    split_notes,
    tag_measured,
    untag_part,
    with_notes,
)

_SCALARS: frozenset[type] = frozenset({str, int, float, bool, type(None)})
_UNTYPED = (Any, object, inspect.Parameter.empty, typing.NoReturn, typing.Never)
_CACHE_SIZE = 256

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
    """Writes and reads values of one type. Methods that take a part of one raise `Misfit`."""

    def __init__(self, annotation: Any, namespace: Mapping[str, Any] | None = None) -> None:
        untyped = any(annotation is marker for marker in _UNTYPED)
        self._namespace = namespace or {}
        self._type = None if untyped else Declared(annotation, self._namespace, self._fits)
        self.annotation = annotation
        self.core_schema = None if self._type is None else self._type.core_schema
        self._verbatim = _SCALARS if untyped else _scalars_in(annotation)

    def encode(self, value: object, what: str) -> bytes:
        try:
            data = with_notes(*self.write_part(value, what, checked=True)).encode()
        except Misfit as misfit:
            raise InvalidValue(misfit.explain(what)) from None
        check_size(len(data), MAX_VALUE_BYTES, what)
        return data

    def decode(self, data: bytes) -> Any:
        """Rebuild a value that `encode` took. No validator can refuse it now."""
        return self._decode(data, is_from_outside=False)

    def accept(self, data: bytes) -> Any:
        """As `decode`, for a value from outside, which must pass validation."""
        return self._decode(data, is_from_outside=True)

    def from_wire(self, json: Json, what: str) -> bytes:
        """Validate a value in tagged JSON, and encode it as the same Python value would be."""
        json, notes = split_notes(json)
        if notes:
            # A kept result comes back as it was, if the annotation now has room for that.
            with contextlib.suppress(Misfit, InvalidValue):
                with noting.well_formed():
                    value = codec_for(OWN_TYPES).build(
                        untag_part(json), notes, self._classes(False)
                    )
                return self.encode(value, what)
        try:
            value = self.read_part(json, {}, is_from_outside=True)
        except Misfit as misfit:
            raise InvalidValue(misfit.explain(what)) from None
        return self.encode(value, what)

    def require_storable(self, what: str) -> None:
        """Raise `DefinitionError` if no value of this type could be stored."""
        if self._type is not None and (kind := self._type.never_stored):
            raise DefinitionError(
                f"{what} can never be stored, because it holds a value of type {kind}. Return "
                "plain data or a model, or annotate the type with a pydantic serializer and "
                "validator."
            )

    @property
    def has_factories(self) -> bool:
        """Whether some field's default may come out differently each time."""
        return self._type is not None and self._type.has_factories

    def write_part(self, value: Any, what: str, *, checked: bool) -> tuple[str, Notes]:
        """The JSON text of `value`, and its notes.

        `checked` proves that it comes back the same. Without it, the value is taken to have been
        stored before, so no validator can refuse it.
        """
        check_shape(value, what)
        # A scalar of the declared type that needs no tag has nothing to convert or to prove.
        if type(value) in self._verbatim and not isinstance(tag_measured(value, what), dict):
            return dumps(value).decode(), {}
        plain, notes = self._flatten(value, what, self._classes(False), checked)
        return dumps(tag_measured(plain, what)).decode(), notes

    def read_part(self, json: Json, notes: Notes, *, is_from_outside: bool) -> Any:
        if type(json) in self._verbatim:
            return json
        return self.build_part(untag_part(json), notes, is_from_outside=is_from_outside)

    def build_part(self, plain: Any, notes: Notes, *, is_from_outside: bool) -> Any:
        """As `read_part`, for JSON whose tags have been read."""
        with noting.well_formed():
            return self.build(plain, notes, self._classes(is_from_outside))

    # What `Instances` calls, for a class or a field. A plain value is one that `tag` can write.

    def flatten(self, value: Any, what: str, classes: Classes) -> tuple[Any, Notes]:
        return self._flatten(value, what, classes, checked=True)

    def flatten_as_declared(self, value: Any, what: str, checked: bool = True) -> tuple[Any, Notes]:
        """In the form that the annotation gives the value."""
        declared = self._type
        assert declared is not None
        fitted = declared.fit(value, what)
        require_same(value, fitted, lenient=True)
        plain, notes = declared.dump(fitted), noting.collect(value, fitted)
        if not checked:
            return plain, notes
        json = tag_measured(plain, what)
        if declared.layout is not None:
            with contextlib.suppress(Misfit):
                back = declared.validate(untag_part(json), "bare")
                require_same(fitted, back, lenient=False)
                noting.require_attributes(fitted, back)
                return plain, notes | {"bare": declared.layout}
        require_same(fitted, declared.validate(untag_part(json), "eager"), lenient=False)
        return plain, notes

    def build(self, plain: Any, notes: Notes, classes: Classes) -> Any:
        declared = self._type
        if declared is None:
            return plain
        as_given = "as_given" in notes
        variants: list[Variant] = ["trusting" if as_given else "eager"]
        if not classes.is_from_outside:
            variants.append("forgiving")
            if declared.layout is not None and notes.get("bare") == declared.layout:
                variants.insert(0, "bare")
        if as_given:
            return declared.validate(self._instances(classes).build(plain, notes), *variants)
        value = declared.validate(plain, *variants)
        noting.apply(notes, value)
        return value

    def judge(self, plain: Any) -> Any:
        return plain if self._type is None else self._type.validate(plain, "eager")

    def _flatten(self, value: Any, what: str, classes: Classes, checked: bool) -> tuple[Any, Notes]:
        if self._type is None:
            require_plain(value)
            return value, {}
        with contextlib.suppress(Misfit):
            return self.flatten_as_declared(value, what, checked)
        return self._flatten_as_given(value, what, classes, checked)

    def _flatten_as_given(
        self, value: Any, what: str, classes: Classes, checked: bool
    ) -> tuple[Any, Notes]:
        """With each instance stored by its own class, and each `TypedDict` as the dict it is."""
        declared = self._type
        assert declared is not None
        variants: list[Variant] = ["trusting"] if checked else ["trusting", "forgiving"]
        given = around_instances(value, declared.dump(value))
        try:
            fitted = declared.validate(given, *variants)
        except Misfit:
            # Where both are true, "cannot be stored" says more than "does not fit".
            tag_measured(given, what)
            raise
        require_same(value, fitted, lenient=True)
        outer = around_instances(fitted, declared.dump(fitted))
        plain, notes = self._instances(classes).flatten(outer, what)
        if checked:
            # Each instance has been proved, which leaves what is around them.
            back = around_instances(outer, untag_part(tag_measured(plain, what)))
            require_same(fitted, declared.validate(back, "trusting"), lenient=False)
        return plain, notes | {"as_given": 1}

    def _decode(self, data: bytes, is_from_outside: bool) -> Any:
        try:
            json = from_json(data, allow_inf_nan=False)
        except ValueError:
            json = loads(data, notes=True)
        json, notes = split_notes(json)
        if type(json) in self._verbatim:
            return json
        try:
            # Without a tag, even an escaped one, the parser's fresh objects are the value.
            if data.count(b"$perdure") > bool(notes) or b"\\u" in data:
                json = untag_part(json)
            return self.build_part(json, notes, is_from_outside=is_from_outside)
        except Misfit as misfit:
            raise InvalidValue(misfit.explain("the value")) from None

    def _classes(self, is_from_outside: bool) -> Classes:
        return Classes(self._type.classes if self._type else (), is_from_outside=is_from_outside)

    def _instances(self, classes: Classes) -> Instances:
        return Instances(lambda hint: codec_for(hint, self._namespace), classes, self._namespace)

    def _fits(self, annotation: Any, value: Any) -> bool:
        declared = codec_for(annotation, self._namespace)._type
        try:
            if declared is not None:
                declared.validate(value, "trusting")
        except Misfit:
            return False
        return True


def _scalars_in(annotation: Any) -> frozenset[type]:
    """The types whose values validation would hand back untouched."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    members = typing.get_args(annotation) if is_union else (annotation,)
    kinds = [type(None) if member is None else member for member in members]
    return frozenset(scalar for scalar in _SCALARS if any(kind is scalar for kind in kinds))
