"""Stores model settings one by one. `ModelSettings` would drop the keys that a provider adds."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from perdure.integrations.pydantic_ai import exact
from perdure.values.tagged import Json

# The modules that have a `Timeout`, by the key that one is stored under. Neither need be installed.
_TIMEOUTS = {"httpx.Timeout": "httpx", "httpx2.Timeout": "httpx2"}


def dump(settings: Mapping[str, Any] | None) -> Json:
    if settings is None:
        return None
    return {name: _dump_one(name, value) for name, value in settings.items()}


def dump_for_hook(settings: Mapping[str, Any] | None) -> Json:
    """Pydantic AI gives a `durable_operation` JSON. A timeout goes through it in stored form."""
    if settings is None:
        return None
    return {
        name: stored if _timeout_key(stored) else to_jsonable_python(settings[name])
        for name, stored in dump(settings).items()
    }


def load(stored: Json) -> Any:
    if stored is None:
        return None
    return {name: _load_one(value) for name, value in stored.items()}


def _dump_one(name: str, value: Any) -> Json:
    for kind in type(value).__mro__:
        if (key := f"{kind.__module__}.{kind.__name__}") in _TIMEOUTS:
            return {key: value.as_dict()}
    if not isinstance(value, Iterator):  # which this would use up
        with suppress(ValueError):
            if (json := to_jsonable_python(value)) == value:  # as an SDK's enums of text are
                value = json
    remedy = (
        "A request's settings go to its step. Give this one as plain data, or to the "
        "provider's client."
    )
    return exact.dump_or_stop(value, f"the model setting {name!r}", remedy)


def _load_one(stored: Json) -> Any:
    if key := _timeout_key(stored):
        return importlib.import_module(_TIMEOUTS[key]).Timeout(**stored[key])
    return exact.load(stored)


def _timeout_key(stored: Json) -> str | None:
    return next((key for key in _TIMEOUTS if isinstance(stored, dict) and [*stored] == [key]), None)
