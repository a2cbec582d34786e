"""An annotation as pydantic sees it: it dumps values, and builds them in several ways."""

from __future__ import annotations

import contextlib
import typing
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, NewType, TypeAlias

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import SchemaSerializer, SchemaValidator

from perdure.errors import DefinitionError, ValueTooLarge
from perdure.values import schemas
from perdure.values.factories import may_vary
from perdure.values.notes import parts_of
from perdure.values.shapes import Misfit, fields_of, path_part, shorten
from perdure.values.storable import never_stored
from perdure.values.tagged import tag_measured, untag_part

Variant: TypeAlias = Literal["eager", "trusting", "forgiving", "bare"]  # see `schemas`

# An unknown class is refused with a value's path, and only when a value of it turns up.
_CONFIG = ConfigDict(arbitrary_types_allowed=True)
# pydantic describes all errors or none, at hundreds of bytes each.
_MAX_ERRORS_READ = 50_000


class Declared:
    """Each variant's validator is made when it is first needed."""

    def __init__(self, annotation: Any, namespace: Mapping[str, Any], fits: schemas.Fits) -> None:
        adapter = _adapter_for(annotation, namespace)
        self.core_schema = adapter.core_schema
        self._schema = schemas.eager(adapter.core_schema)
        self._fits = fits
        self._validators: dict[Variant, Any] = {}
        if self._schema is adapter.core_schema:
            self._serializer, self._validators["eager"] = adapter.serializer, adapter.validator
        else:
            self._serializer = SchemaSerializer(self._schema)

    @cached_property
    def classes(self) -> list[type]:
        return schemas.classes_in(self._schema)

    @cached_property
    def layout(self) -> int | None:
        return schemas.layout_if_validated(self._schema)

    @cached_property
    def never_stored(self) -> str | None:
        return never_stored(self._schema)

    @cached_property
    def has_factories(self) -> bool:
        return any(may_vary(node.get("default_factory")) for node in schemas.nodes(self._schema))

    def dump(self, value: object) -> Any:
        try:
            return self._serializer.to_python(
                value, by_alias=False, round_trip=True, warnings=False
            )
        except (TypeError, ValueError):
            # pydantic cannot dump a set of models. Tagging goes by the value's own fields instead,
            # and the round trip decides whether that was good enough.
            return value

    def fit(self, value: object, what: str) -> Any:
        """What validation makes of the value's dump."""
        dumped = self.dump(value)
        if dumped is value and parts_of(value):
            dumped = untag_part(tag_measured(value, what))
        return self.validate(dumped, "eager")

    def validate(self, plain: object, *variants: Variant) -> Any:
        """The value from the first variant that takes it. If none does, the first one's reason."""
        try:
            # Stored models use field names; callers in other languages may use the aliases.
            return self._validator(variants[0]).validate_python(
                plain, strict=False, by_alias=True, by_name=True
            )
        except ValidationError as error:
            misfit = _misfit(error, plain)
        except (ValueTooLarge, MemoryError):
            raise
        except Exception as error:
            # pydantic passes on all but a validator's ValueError and AssertionError.
            misfit = Misfit(f"validation raised {type(error).__name__}: {shorten(str(error), 200)}")
            misfit.__cause__ = error
        if variants[1:]:
            with contextlib.suppress(Misfit):
                return self.validate(plain, *variants[1:])
        raise misfit

    def _validator(self, variant: Variant) -> Any:
        if variant not in self._validators:
            schema = self._schema
            if variant == "trusting":
                schema = schemas.trusting(schema, self._fits)
            elif variant == "forgiving":
                schema = schemas.forgiving(schema, self._fits)
            elif variant == "bare":
                schema = schemas.bare(schema)
            self._validators[variant] = SchemaValidator(schema)
        return self._validators[variant]


def _adapter_for(annotation: Any, namespace: Mapping[str, Any]) -> TypeAdapter[Any]:
    # pydantic takes no config for a bare dataclass, but hands down that of a type around it.
    wrapped = typing.cast(Any, NewType)("Stored", annotation)
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(wrapped, config=_CONFIG)
        if not adapter.pydantic_complete:
            adapter.rebuild(_types_namespace=namespace)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise DefinitionError(
            f"Values of type {annotation!r} cannot be stored: {reason}"
        ) from error
    return adapter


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
        plain = fields_of(plain) or plain
        # A location also names the members of unions, which are no part of the value.
        if (isinstance(plain, dict) and key in plain) or (
            isinstance(plain, (list, tuple)) and isinstance(key, int) and 0 <= key < len(plain)
        ):
            plain = plain[key]  # type: ignore[index]
        elif first["type"] != "missing" or index < len(first["loc"]):
            continue
        path.append(path_part(key))
    return Misfit(reason, path)
