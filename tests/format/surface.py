"""What programs may rely on, as facts: `python -m tests.format.surface` writes `surface.json`.

Each name `offers` some things and `requires` others. A program keeps working for as long as
nothing that was offered is gone, and nothing more is required.
"""

import dataclasses
import dis
import enum
import importlib
import inspect
import json
import sys
import typing
from datetime import timedelta
from pathlib import Path

from pydantic import TypeAdapter

from perdure.operations.registry import OPERATIONS
from perdure_functions.routes import ROUTES, STATUSES

FILE = Path(__file__).with_name("surface.json")
MODULES = ("perdure", "perdure.testing", "perdure_cdk")
# Users are handed these, and do not make them.
GIVEN = {
    *(
        "AsyncHandle",
        "Context",
        "CurrentStep",
        "Handle",
        "Transaction",
        "BulkResult",
        "CheckReport",
    ),
    *(
        "CompletionFailure",
        "HistoryEntry",
        "Page",
        "PoolStatus",
        "ResumePlan",
        "Status",
        "StepInfo",
    ),
}
# These lack an underscore only because Perdure's own modules share them.
INTERNAL = {
    "App": {"check_pool", "find", "policy", "require", "validate"},
    "Client": {"definition", "remember", "transport", "wait"},
    "LocalRuntime": {"account", "deployment", "functions", "triggers"},
    "Retry": {"backoff", "from_text", "to_text"},
}


def current():
    surface = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            surface |= _described(f"{module.__name__}.{name}", getattr(module, name))
    for name, operation in OPERATIONS.items():
        surface |= _json(f"op {name}", operation.request.model_json_schema(), is_input=True)
        surface |= _json(f"op {name} result", TypeAdapter(operation.returns).json_schema())
    for route in ROUTES:
        offers = [f"is {route.op}", f"answers {route.status.value}", *route.parameters]
        key = [f"has the key {'.'.join(route.key)}"] if route.key else []
        surface[f"{route.method} {route.path}"] = _entry(offers + key, route.needs)
    statuses = (f"{kind.__name__} is {status.value}" for kind, status in STATUSES.items())
    return {**surface, "HTTP errors": _entry(statuses)}


def breaks(old, new):
    found = [f"{name} is gone" for name in old if name not in new]
    for name in old.keys() & new.keys():
        was, now = old[name], new[name]
        found += [f"{name} lost: {each}" for each in was["offers"] if each not in now["offers"]]
        found += [
            f"{name} needs: {each}" for each in now["requires"] if each not in was["requires"]
        ]
    return sorted(found)


def of_function(function, skip=0):
    offers, requires = [], []
    for place, each in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        if each.kind is each.VAR_POSITIONAL:
            offers.append(f"*args from {place}")
        elif each.kind is each.VAR_KEYWORD:
            offers += [f"{name}=" for name in _unpacked(function, each)] or ["**kwargs"]
        else:
            ways = {
                each.POSITIONAL_ONLY: [f"#{place}"],
                each.POSITIONAL_OR_KEYWORD: [f"#{place}", f"{each.name}=", f"#{place} {each.name}"],
                each.KEYWORD_ONLY: [f"{each.name}="],
            }[each.kind]
            offers += ways
            if each.default is each.empty:
                requires.append(ways[0])
            elif isinstance(each.default, str | float | int | tuple | timedelta | None):
                offers.append(f"{each.name}={each.default!r}")
    return _entry(offers, requires)


def _unpacked(function, parameter):
    if not str(parameter.annotation).startswith("Unpack["):
        return []
    (options,) = typing.get_args(eval(parameter.annotation, function.__globals__))
    return list(options.__annotations__)


def _described(path, thing):
    if not isinstance(thing, type):
        return {path: of_function(thing) if callable(thing) else _entry([])}
    if issubclass(thing, enum.Enum):
        return {path: _entry(f"{each.name}={each.value!r}" for each in thing)}
    own = [base for base in reversed(thing.__mro__) if base.__module__.startswith("perdure")]
    members = {name: member for base in own for name, member in vars(base).items()}
    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    names = {*members, *(field.name for field in fields), *_set_by(members.get("__init__"))}
    public = sorted(name for name in names - INTERNAL.get(thing.__name__, set()) if name[0] != "_")
    bases = thing.__mro__[1:-1] if issubclass(thing, Exception) else ()
    described = {path: _entry([*public, *(f"is a {base.__name__}" for base in bases)])}
    if "__init__" in members and thing.__name__ not in GIVEN:
        described[f"{path}()"] = of_function(thing.__init__, skip=1)
    for name in public:
        member = members.get(name)
        if inspect.isfunction(member) or isinstance(member, classmethod):
            function = inspect.unwrap(member)
            described[f"{path}.{name}()"] = entry = of_function(function, skip=1)
            # A decorator's options are spelt out only in its overloads.
            for overload in typing.get_overloads(function):
                options = inspect.signature(overload).parameters.values()
                named = [f"{each.name}=" for each in options if each.kind is each.KEYWORD_ONLY]
                entry["offers"] += [name for name in named if name not in entry["offers"]]
    return described


def _set_by(constructor):
    steps = dis.get_instructions(constructor) if constructor else ()
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def _json(path, schema, is_input=False):
    """An input offers each type that it takes. An output requires its reader to take each."""
    surface = {}

    def walk(path, node):
        choices = [
            schema["$defs"][each["$ref"].rpartition("/")[2]] if "$ref" in each else each
            for each in node.get("anyOf", [node])
        ]
        types = [each.get("type", "any") for each in choices]
        values = [repr(value) for each in choices for value in each.get("enum", ())]
        required = [name for each in choices for name in each.get("required", ())]
        default = node.get("default")
        usual = [f"default {default!r}"] if isinstance(default, str | int | float) else []
        surface[path] = (
            _entry(types + values + usual, required) if is_input else _entry(values, types)
        )
        for each in choices:
            for name, member in each.get("properties", {}).items():
                walk(f"{path}.{name}", member)
            if each.get("items"):
                walk(f"{path}[]", each["items"])

    walk(path, schema)
    return surface


def _entry(offers, requires=()):
    return {"offers": list(offers), "requires": list(requires)}


def main(arguments):
    new = current()
    broken = breaks(json.loads(FILE.read_text()), new) if FILE.exists() else []
    if broken and arguments != ["--overwrite"]:
        sys.exit("\n".join([*broken, "If no release has these yet, pass --overwrite."]))
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in new.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
