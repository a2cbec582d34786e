"""Tells from a type's pydantic schema that none of its values could ever be stored.

It says so only when sure. `Lock | None` and `list[Lock]` each have a value that can be stored.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from perdure.values.scalars import WRITERS

_READ_BACK = (*WRITERS, list, tuple, set, frozenset, dict)


def never_stored(schema: Any) -> str | None:
    """The name of a type that every value holds, and that nothing can rebuild."""
    return _Search(schema.get("definitions", ())).find(schema)


class _Search:
    def __init__(self, definitions: Iterable[Any]) -> None:
        # Each is searched once, so that a type that refers to itself has an end.
        self._unsearched = {each["ref"]: each for each in definitions}

    def find(self, node: Any) -> str | None:
        match node["type"]:
            case "lax-or-strict" if secret := _secret_in(node):
                return secret
            case _ if "serialization" in node:
                return None
            case "is-instance":
                return None if _is_read_back(node["cls"]) else str(node["cls"].__name__)
            case "callable":
                return "Callable"
            case "is-subclass":
                return "type"
            case "definition-ref":
                target = self._unsearched.pop(node["schema_ref"], None)
                return self.find(target) if target else None
            case "union":
                found = [self.find(c[0] if isinstance(c, tuple) else c) for c in node["choices"]]
                return found[0] if all(found) else None
            case "tuple" if "variadic_item_index" not in node:
                return self._first(node["items_schema"])
            case "model-fields" | "typed-dict":
                return self._first(f for f in node["fields"].values() if f.get("required", True))
            case "dataclass-args":
                return self._first(node["fields"])
            case "model" if node.get("custom_init"):
                return None
            case "definitions" | "model" | "dataclass" | "function-after":
                return self.find(node["schema"])
            case "model-field" | "typed-dict-field" | "dataclass-field":
                return self.find(node["schema"])
        return None

    def _first(self, nodes: Iterable[Any]) -> str | None:
        return next(filter(None, map(self.find, nodes)), None)


def _is_read_back(kind: type) -> bool:
    try:
        return any(issubclass(plain, kind) for plain in _READ_BACK)
    except TypeError:  # a protocol that only an instance can be checked against
        return True


def _secret_in(node: Any) -> str | None:
    """A secret is dumped as itself, unless the annotation brings a serializer that reveals it."""
    kind = node["strict_schema"].get("json_schema", {}).get("function", {}).get("function")
    if "serialization" not in node and hasattr(kind, "get_secret_value"):
        return str(getattr(kind, "__name__", kind))
    return None
