"""Names a class for storage, and finds it again among those that are loaded.

A record lists an exception's classes, nearest first. `facts` has these beside each that is
neither built in nor Perdure's:

| Fact | Is |
|---|---|
| `alias` | The module's name for it, where that is not its own |
| `unnamed` | Set if its module has no name for it |
| `namesakes` | The other modules that had a class of this name. It has not moved to one of them. |
| `service` | The AWS service for which botocore made it |
| `constants`, `members` | Its plain values, and the names of all else in it, for a stand-in |
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from typing import Any

from perdure.errors import InvalidValue
from perdure.values.exceptions import aws
from perdure.values.exceptions.credentials import is_secret_field
from perdure.values.exceptions.stand_ins import needs_import
from perdure.values.scalars import MAX_PLAIN_INT
from perdure.values.tagged import Json, dumps, loads

# On each class that is made here: the `classes` and `facts` that it stands for, if it has its own.
_MADE = "__perdure_lineage__"
_MESSAGE = "__perdure_message__"
_MAX_CONSTANT_CHARS = 200
# Where Perdure's own classes are now, by the names that earlier releases stored for them.
_MOVED = {
    ("perdure.records", "State"): ("perdure.model.records", "State"),
    ("perdure.records", "StepKind"): ("perdure.model.records", "StepKind"),
    ("perdure.records", "StepState"): ("perdure.model.records", "StepState"),
    ("perdure.store.calling", "Refused"): ("perdure.store.calling", "WriteConflict"),
    ("perdure.store.calling", "Rejected"): ("perdure.store.calling", "PermanentAwsError"),
    ("perdure.store.calling", "Torn"): ("perdure.store.calling", "StaleRead"),
}


def name_of(kind: type) -> list[str]:
    return [str(kind.__module__), kind.__qualname__]


def lineage_of(kind: type, redact: Callable[[str], str]) -> tuple[Json, Json]:
    """An exception class's `classes` and `facts`."""
    if stands_for := getattr(kind, _MADE, None):
        return stands_for["classes"], stands_for["facts"]
    bases = _ancestry(kind)
    facts = [
        None if _package(base.__module__) in ("builtins", "perdure") else _facts_of(base, redact)
        for base in bases
    ]
    return [name_of(base) for base in bases], facts if facts[0] is not None else []


def _ancestry(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if issubclass(base, Exception) and not _is_made(base)]


def _facts_of(kind: type, redact: Callable[[str], str]) -> Json:
    module, qualname = name_of(kind)
    if service := aws.service_of(kind):
        return {"service": service}
    facts: dict[str, Any] = {"constants": {}, "members": []}
    if bound(module, qualname) is not kind:
        names = list(getattr(sys.modules.get(module), "__dict__", {}).items())
        facts["alias"] = next((name for name, value in names if value is kind), None)
        facts["unnamed"] = facts["alias"] is None
    facts["namesakes"] = sorted(
        {name_of(each)[0] for each in _named(Exception, qualname)} - {module}
    )
    for name, value in vars(kind).items():
        if name.startswith("_"):
            continue
        if _is_constant(name, value, redact):
            facts["constants"][name] = value
        else:
            facts["members"].append(name)
    return {name: fact for name, fact in facts.items() if fact}


def _is_constant(name: str, value: Any, redact: Callable[[str], str]) -> bool:
    if type(value) is not str:
        return value is None or (type(value) in (bool, int) and abs(value) <= MAX_PLAIN_INT)
    is_short = len(value) <= _MAX_CONSTANT_CHARS and value.isprintable()
    return is_short and not is_secret_field(name, value) and redact(value) == value


def candidates(record: Json) -> Iterator[type]:
    """The classes to rebuild `record` as, best first. Raises `InvalidValue` if it is in doubt."""
    names, facts = record.get("classes", []), record.get("facts", [])
    if len(facts) != len(names):
        facts = [None] * len(names)
    found = (_exception_class(names[index:], facts[index:]) for index in range(len(names)))
    if (nearest := next(found, None)) is not None:
        yield nearest
    elif facts and facts[0] is not None:
        bases = tuple(found)
        with contextlib.suppress(Exception):  # a base may refuse to be derived from
            yield _stand_in(dumps({"classes": names, "facts": facts}), (None, *bases))
        yield from filter(None, bases)
    yield from filter(None, found)


def _exception_class(names: list[list[str]], all_facts: list[Json]) -> type | None:
    """The class that is first in `names`. The rest are its bases."""
    module, qualname = _MOVED.get((names[0][0], names[0][1]), names[0])
    facts = all_facts[0]
    if module == aws.MODULE:
        lineage = {"classes": names, "facts": all_facts}
        namespace = _namespace(module, qualname, lineage)
        return aws.class_for((facts or {}).get("service"), qualname, namespace)
    if facts is None or facts.get("unnamed"):
        return find(Exception, module, qualname) or _moved(names, facts or {})
    name = facts.get("alias", qualname)
    for look in (bound, _exported):
        if (kind := look(module, name)) and issubclass(kind, Exception):
            return kind
    return _moved(names, facts) or find(Exception, module, qualname)


def find(root: type, module: str, qualname: str) -> Any:
    """The loaded subclass of `root` with that name, or None."""
    module, qualname = _MOVED.get((module, qualname), (module, qualname))
    if (kind := bound(module, qualname)) and issubclass(kind, root):
        return kind
    return next((kind for kind in _named(root, qualname) if kind.__module__ == module), None)


def find_anywhere(root: type, module: str, qualname: str) -> Any:
    """As `find`, or else the one class of that name, if the module has given it up."""
    if (kind := find(root, module, qualname)) or _may_still_define(module, qualname):
        return kind
    others = [kind for kind in _named(root, qualname) if bound(*name_of(kind)) is kind]
    return others[0] if len(set(others)) == 1 else None


def bound(module: str, qualname: str) -> type | None:
    """The class that a loaded module has under that name."""
    found: object = sys.modules.get(module)
    for name in qualname.split("."):
        # Not `getattr`: a module's `__getattr__` may import.
        found = getattr(found, "__dict__", {}).get(name)
    return found if isinstance(found, type) else None


def _exported(module: str, name: str) -> type | None:
    """What a loaded package exports lazily, as the `except` clause is about to ask it to."""
    top, *path = module.split(".")
    package = sys.modules.get(top)
    for part in [*path, None]:
        if package is None:
            break
        with contextlib.suppress(Exception):
            getattr(package, name.partition(".")[0])
        if (found := bound(module, name)) is not None or part is None:
            return found
        try:
            package = sys.modules.get(f"{package.__name__}.{part}") or getattr(package, part)
        except Exception:
            break
    return None


def _moved(names: list[list[str]], facts: Json) -> type | None:
    """The class that a deploy has moved: one of the same name, and the same bases or package."""
    module, qualname = names[0]
    excluded = {module, "builtins", *facts.get("namesakes", ())}
    others: dict[str, type] = {}
    for kind in _named(Exception, qualname):
        if kind.__module__ not in excluded:
            others.setdefault(kind.__module__, kind)
    if not others or _may_still_define(module, qualname):
        return None

    def likeness(kind: type) -> tuple[bool, bool]:
        same_bases = [base.__qualname__ for base in _ancestry(kind)] == [name for _, name in names]
        return same_bases, _package(kind.__module__) == _package(module)

    best = max(map(likeness, others.values()))
    places = sorted(place for place, kind in others.items() if likeness(kind) == best)
    if not any(best):
        return None
    if len(places) > 1:
        raise InvalidValue(
            f"The step raised {module}.{qualname}, which is gone, and could now be the {qualname} "
            f"of {' or '.join(places)}. Import the right one in {module}, and import that module."
        )
    return others[places[0]]


def _may_still_define(module: str, qualname: str) -> bool:
    """Whether the class may only be in a module that has not been imported yet."""
    if module in sys.modules:
        return False
    top, *path = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
        for part in path:
            if spec is not None:
                places = spec.submodule_search_locations or []
                spec = PathFinder.find_spec(f"{spec.name}.{part}", places)
        if spec is None:
            return False
        source = spec.loader.get_source(spec.name)  # type: ignore[union-attr]
    except Exception:
        return True
    name = re.escape(qualname.partition(".")[0])
    # A package may claim a class that one of its modules defines, as httpx does.
    pattern = rf"\b{name}\b|import \*" if spec.submodule_search_locations else rf"\b{name}\b"
    return source is None or re.search(pattern, source) is not None


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _named(root: type, qualname: str) -> Iterator[type]:
    """The loaded subclasses of `root` with that name, newest first."""
    pending = [root]
    while pending:
        kind = pending.pop()
        if kind.__qualname__ == qualname and not _is_made(kind):
            yield kind
        pending += type.__subclasses__(kind)


def _is_made(kind: type) -> bool:
    return _MADE in vars(kind)


def _namespace(module: str, qualname: str, lineage: Json) -> dict[str, Any]:
    return {"__module__": module, "__qualname__": qualname, _MADE: lineage}


@functools.lru_cache(maxsize=256)
def _stand_in(lineage: bytes, found: tuple[type | None, ...]) -> type:
    """A class with the name of one that is not loaded, and those of its bases that are."""
    stored = loads(lineage)
    module, qualname = stored["classes"][0]
    namespace: dict[str, Any] = {}
    lineage_and_classes = zip(stored["classes"], stored["facts"], found, strict=True)
    for (its_module, its_name), facts, kind in reversed(list(lineage_and_classes)):
        if facts and kind is None:
            namespace |= facts.get("constants", {})
            for member in facts.get("members", ()):
                namespace[member] = _Member(its_module, its_name, member)
    # `isinstance` asks for `__class__`, so it works for a class that the handler itself imports.
    namespace["__class__"] = property(lambda self: bound(module, qualname) or type(self))
    bases = tuple(dict.fromkeys(kind for kind in found if kind))
    return type(
        qualname.rpartition(".")[2], bases, namespace | _namespace(module, qualname, stored)
    )


class _Member:
    """A property or method of a class that is not loaded."""

    def __init__(self, module: str, class_name: str, name: str) -> None:
        self._place = (module, class_name, name)

    def __get__(self, error: object, _: type) -> Any:
        if error is None:
            return self
        module, class_name, name = self._place
        if (kind := bound(module, class_name)) is not None:
            member = vars(kind)[name]
            return member.__get__(error, kind) if hasattr(member, "__get__") else member
        # httpx keeps the request behind a property.
        if name == "request" and vars(error).get("_request") is not None:
            return vars(error)["_request"]
        raise needs_import(*self._place)


@functools.lru_cache(maxsize=256)
def saying(kind: type) -> type:
    """A subclass whose instances print what `say` gave them."""
    namespace = _namespace(kind.__module__, kind.__qualname__, getattr(kind, _MADE, None))
    return type(kind.__name__, (kind,), namespace | {"__str__": lambda self: vars(self)[_MESSAGE]})


def say(error: Exception, message: str) -> Exception:
    vars(error)[_MESSAGE] = message
    return error
