"""Options that several commands share are declared once, as the fields of a dataclass."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

from perdure.cli import exits


def with_groups(function: Callable[..., None]) -> Callable[..., None]:
    """The command for Typer, which sees the fields of each dataclass in place of its parameter.

    The first parameter is always `target`. Its options come last in the help.
    """
    target, *others = _parameters(function)
    groups: dict[str, Any] = {}
    shown: list[inspect.Parameter] = []
    for each in (*others, target):
        if is_dataclass(each.annotation):
            groups[each.name] = each.annotation
            shown += _parameters(groups[each.name])
        else:
            shown.append(each)

    def command(**given: Any) -> None:
        with exits.reported(given["json"]):
            for name, group in groups.items():
                fields = {each.name: given.pop(each.name) for each in _parameters(group)}
                given[name] = group(**fields)
            function(**given)

    command.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in shown}
    command.__doc__ = function.__doc__
    return command


def _parameters(of: Callable[..., Any]) -> list[inspect.Parameter]:
    declared = inspect.signature(of, eval_str=True).parameters.values()
    return [each.replace(kind=each.KEYWORD_ONLY) for each in declared]
