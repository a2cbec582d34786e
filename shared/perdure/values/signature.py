"""A call's arguments as bytes: a JSON object by parameter name, holding only what was given.

The same call gives the same bytes however it is spelled, in Python or on the wire, and a function
can gain optional parameters without disturbing the calls that are already stored.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter
from typing import Any, NamedTuple

from perdure.errors import DefinitionError, InvalidArguments
from perdure.values.codec import Codec, codec_for
from perdure.values.factories import Origin, settle
from perdure.values.notes import Notes, joined, separated, well_formed
from perdure.values.scalars import TAG, tagged
from perdure.values.shapes import Misfit, path_part, shorten
from perdure.values.tagged import (
    MAX_VALUE_BYTES,
    Json,
    check_size,
    dumps,
    loads,
    split_notes,
    untag,
    untag_part,
    with_notes,
)

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def fingerprint(data: bytes) -> bytes:
    """16 bytes that are equal for values which differ only in notes, or the order of dicts."""
    return fingerprint_json(loads(data))


def fingerprint_json(json: Json) -> bytes:
    return hashlib.blake2b(dumps(_canonical(json)), digest_size=16).digest()


def _canonical(json: Json) -> Json:
    if isinstance(json, list):
        return [_canonical(part) for part in json]
    if not isinstance(json, dict):
        return json
    ordered = {key: _canonical(json[key]) for key in sorted(json)}
    if json.get(TAG) in ("map", "set", "frozenset") and isinstance(json.get("value"), list):
        ordered["value"].sort(key=dumps)
    elif json.get(TAG) == "datetime":
        ordered.pop("rules", None)  # fingerprints that are already stored were made without
    return ordered


class _Slot(NamedTuple):
    """One parameter. The codec of `*args` or `**kwargs` is that of each of their members."""

    parameter: Parameter
    codec: Codec
    what: str

    def write(self, value: Any, checked: bool) -> tuple[str, Notes]:
        if self.parameter.kind not in _VARIADIC:
            return self.codec.write_part(value, self.what, checked=checked)
        written = self._each(
            value, lambda _, member: self.codec.write_part(member, self.what, checked=checked)
        )
        texts = {key: text for key, (text, _) in written.items()}
        notes = joined({key: notes for key, (_, notes) in written.items()})
        if self.parameter.kind is Parameter.VAR_POSITIONAL:
            return f"[{','.join(texts.values())}]", notes
        keys = {key: dumps(key).decode() for key in texts}
        if TAG not in keys and all(text.startswith('"') for text in keys.values()):
            return "{" + ",".join(f"{keys[key]}:{text}" for key, text in texts.items()) + "}", notes
        pairs = ",".join(f"[{keys[key]},{text}]" for key, text in texts.items())
        return dumps(tagged("map", [])).decode().replace("[]", f"[{pairs}]"), notes

    def read(self, json: Json, notes: Notes, is_from_outside: bool) -> Any:
        if self.parameter.kind not in _VARIADIC:
            return self.codec.read_part(json, notes, is_from_outside=is_from_outside)
        members = untag_part(json)
        if self.parameter.kind is Parameter.VAR_POSITIONAL:
            if not isinstance(members, (list, tuple)):
                raise Misfit("it should be a list")
        elif not isinstance(members, dict) or not all(isinstance(key, str) for key in members):
            raise Misfit("it should be an object")
        with well_formed():
            inner = dict(
                separated(notes, members if isinstance(members, dict) else range(len(members)))
            )
        built = self._each(
            members,
            lambda key, member: self.codec.build_part(
                member, inner.get(key, {}), is_from_outside=is_from_outside
            ),
        )
        return built if isinstance(members, dict) else list(built.values())

    @staticmethod
    def _each(members: Any, convert: Callable[[Any, Any], Any]) -> dict[Any, Any]:
        converted: dict[Any, Any] = {}
        for key, member in members.items() if isinstance(members, dict) else enumerate(members):
            try:
                converted[key] = convert(key, member)
            except Misfit as misfit:
                raise misfit.under(path_part(key)) from None
        return converted


class Signature:
    """Encodes and decodes the calls of one function. Annotations are resolved at first use."""

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str,
        *,
        skip_first: bool,
        namespace: Mapping[str, Any] | None,
    ) -> None:
        try:
            signature = inspect.signature(fn)
        except (TypeError, ValueError) as error:
            raise DefinitionError(f"{name} has no readable signature: {error}.") from None
        parameters = list(signature.parameters.values())
        if skip_first:
            if not parameters or parameters[0].kind not in _POSITIONAL:
                raise DefinitionError(
                    f"{name} needs a first positional parameter, for its context or transaction."
                )
            del parameters[0]
        self.parameters = tuple(parameter.name for parameter in parameters)
        self._name = name
        self._signature = signature.replace(parameters=parameters)
        self._globals = _globals_of(fn)
        self._namespace = {} if namespace is None else namespace
        self._type_parameters = {each.__name__: each for each in getattr(fn, "__type_params__", ())}

    def prepare(self) -> None:
        """Resolve every annotation now, raising `DefinitionError` for one that cannot be."""
        _ = self._slots, self.result

    @functools.cached_property
    def result(self) -> Codec:
        return self._codec(self._signature.return_annotation, "the result")

    @property
    def typed_parameters(self) -> list[tuple[Parameter, Codec]]:
        return [(slot.parameter, slot.codec) for slot in self._slots.values()]

    def encode(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes:
        return self._encode(args, kwargs, checked=True)

    def encode_unchecked(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes:
        """For a call that was encoded before: nothing is proved, and no validator can refuse it."""
        return self._encode(args, kwargs, checked=False)

    def given(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The call's values as they are, by parameter name."""
        return {slot.parameter.name: value for slot, value in self._bind(args, kwargs)}

    def from_wire(self, positional: list[Json], named: dict[str, Json]) -> bytes:
        """Validate arguments in tagged JSON, and encode them as the same Python call would be."""
        kinds = {slot.parameter.kind for slot in self._slots.values()}
        if not positional and Parameter.VAR_KEYWORD not in kinds:
            # A caller that has only names can still reach positional-only parameters and *args.
            return self.encode(*self._call(self._read(named, {}, is_from_outside=True)))
        given: dict[str, Json] = {}
        for slot, value in self._bind(positional, named):
            name = slot.parameter.name
            if slot.parameter.kind is Parameter.VAR_KEYWORD:
                given[name] = tagged("map", [list(pair) for pair in value.items()])
            elif slot.parameter.kind is Parameter.VAR_POSITIONAL:
                given[name] = list(value)
            else:
                given[name] = value
        return self.encode(*self._call(self._read(given, {}, is_from_outside=True)))

    def from_stored_form(self, data: bytes) -> bytes:
        """Validate what `encode` made elsewhere, perhaps with other code, and encode it afresh."""
        return self.encode(*self._call(self.values(data, is_from_outside=True)))

    def decode(
        self, data: bytes, origin: Origin | None = None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The stored call. With its `origin`, new fields get the same defaults on every read."""
        values = self.values(data)
        if origin is not None and self.has_factories:
            settle(values, untag(loads(data)), data, origin)
        return self._call(values)

    def values(self, data: bytes, *, is_from_outside: bool = False) -> dict[str, Any]:
        """The stored arguments, by parameter name."""
        given, notes = split_notes(loads(data, notes=True))
        if not isinstance(given, dict):
            raise self._unfit("they should be an object")
        return self._read(given, notes, is_from_outside)

    @functools.cached_property
    def has_factories(self) -> bool:
        return any(slot.codec.has_factories for slot in self._slots.values())

    @functools.cached_property
    def _slots(self) -> dict[str, _Slot]:
        return {
            name: _Slot(
                parameter,
                self._codec(parameter.annotation, f"parameter {name!r}"),
                what=f"argument {name!r} of {self._name}",
            )
            for name, parameter in self._signature.parameters.items()
        }

    def _codec(self, annotation: Any, where: str) -> Codec:
        # One annotation at a time, so that the skipped parameter's need not resolve.
        holder = types.SimpleNamespace(__annotations__={"hint": annotation})
        local = {**self._namespace, **self._type_parameters}
        try:
            hints = typing.get_type_hints(holder, self._globals, local, include_extras=True)
            return codec_for(hints["hint"], {**self._globals, **local})
        except Exception as error:
            raise DefinitionError(
                f"The annotation of {where} of {self._name} cannot be used: {error}"
            ) from error

    def _encode(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], checked: bool) -> bytes:
        texts, notes = [], {}
        for slot, value in self._bind(args, kwargs):
            try:
                text, noted = slot.write(value, checked)
            except Misfit as misfit:
                raise InvalidArguments(misfit.explain(slot.what)) from None
            texts.append(f'"{slot.parameter.name}":{text}')
            if noted:
                notes[slot.parameter.name] = noted
        data = with_notes(f"{{{','.join(texts)}}}", notes).encode()
        check_size(len(data), MAX_VALUE_BYTES, f"the input of {self._name}")
        return data

    def _bind(self, args: Iterable[Any], kwargs: Mapping[str, Any]) -> list[tuple[_Slot, Any]]:
        """Each parameter that the call gives, with its value."""
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise self._unfit(shorten(str(error), 200)) from None
        return [(self._slots[name], value) for name, value in bound.arguments.items()]

    def _read(self, given: dict[str, Json], notes: Notes, is_from_outside: bool) -> dict[str, Any]:
        for name in given:
            if name not in self._slots:
                raise self._unfit(f"got an unexpected argument {shorten(str(name), 40)!r}")
        values = {}
        for name, json in given.items():
            slot = self._slots[name]
            try:
                values[name] = slot.read(json, notes.get(name, {}), is_from_outside)
            except Misfit as misfit:
                raise InvalidArguments(misfit.explain(slot.what)) from None
        return values

    def _call(self, given: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The call that has these values, by parameter name."""
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        skipped: list[Any] = []
        for name, slot in self._slots.items():
            kind, default = slot.parameter.kind, slot.parameter.default
            if name not in given:
                if default is Parameter.empty and kind not in _VARIADIC:
                    raise self._unfit(f"missing a required argument: {name!r}")
                if kind in _POSITIONAL:
                    skipped.append(default)
                continue
            value = given[name]
            if kind is Parameter.VAR_KEYWORD:
                if repeated := [key for key in value if self._takes_keyword(key)]:
                    raise self._unfit(f"multiple values for argument {repeated[0]!r}")
                kwargs.update(value)
            elif kind is Parameter.KEYWORD_ONLY or (skipped and self._may_name(name, given)):
                kwargs[name] = value
            else:
                args += skipped
                args += value if kind is Parameter.VAR_POSITIONAL else [value]
                skipped.clear()
        return tuple(args), kwargs

    def _takes_keyword(self, name: str) -> bool:
        slot = self._slots.get(name)
        named = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        return slot is not None and slot.parameter.kind in named

    def _may_name(self, name: str, given: Mapping[str, Json]) -> bool:
        """Whether the argument can go by keyword: not if `*args` has to follow it."""
        kinds = (self._slots[other].parameter.kind for other in given)
        return self._takes_keyword(name) and Parameter.VAR_POSITIONAL not in kinds

    def _unfit(self, reason: str) -> InvalidArguments:
        takes = ", ".join(self.parameters)
        return InvalidArguments(f"The arguments do not fit {self._name}({takes}): {reason}.")


def _globals_of(fn: Callable[..., Any]) -> dict[str, Any]:
    fn = inspect.unwrap(fn)
    if isinstance(fn, functools.partial):
        return _globals_of(fn.func)
    module = sys.modules.get(getattr(fn, "__module__", ""))
    found: dict[str, Any] = getattr(fn, "__globals__", vars(module) if module else {})
    return found
