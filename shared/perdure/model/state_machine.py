"""Declares a row's transitions. Each declaration is checked as it runs, and drawn in the docs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Set
from enum import Enum
from typing import Any, NamedTuple, TypeVar, cast

from perdure.model.writes import Update

F = TypeVar("F", bound=Callable[..., Any])


class IllegalTransition(AssertionError):
    """The engine tried a transition from, or to, a phase that it is not declared for."""


class Transition(NamedTuple):
    name: str
    sources: Set[Enum]
    targets: Set[Enum]  # empty if it stays in its phase


class StateMachine:
    """`groups` names sets of phases that the diagram draws as one box."""

    def __init__(
        self, phase: Callable[[Any], Enum], initial: Set[Enum], groups: Mapping[str, Set[Enum]]
    ) -> None:
        self._phase = phase
        self._initial = initial
        self._groups = groups
        self.transitions: list[Transition] = []

    def transition(self, sources: Set[Enum], *, to: Set[Enum] = frozenset()) -> Callable[[F], F]:
        """For a function that takes a row first, and returns the new row or an `Update` of it."""

        def declare(function: F) -> F:
            name = function.__name__
            self.transitions.append(Transition(name, sources, to))

            @functools.wraps(function)
            def checked(row: Any, /, *args: Any, **kwargs: Any) -> Any:
                if (before := self._phase(row)) not in sources:
                    raise IllegalTransition(f"{name} cannot start from {before.name}.")
                result = function(row, *args, **kwargs)
                after = self._phase(result.after if isinstance(result, Update) else result)
                if after not in (to or {before}):
                    raise IllegalTransition(f"{name} cannot lead to {after.name}.")
                return result

            return cast(F, checked)

        return declare

    def diagram(self) -> str:
        """In Mermaid. A transition that stays in its phase is not drawn."""
        lines = ["stateDiagram-v2"]
        for group, members in self._groups.items():
            lines += [f"state {group} {{", *(f"    {name}" for name in _names(members)), "}"]
        lines += [f"[*] --> {name}" for name in _names(self._initial)]
        arrows: dict[tuple[str, str], list[str]] = {}
        for name, sources, targets in self.transitions:
            for source in self._boxes(sources):
                for target in _names(targets):
                    if source != target:
                        arrows.setdefault((source, target), []).append(name)
        lines += [f"{a} --> {b}: {', '.join(names)}" for (a, b), names in arrows.items()]
        return "\n    ".join(lines)

    def _boxes(self, phases: Set[Enum]) -> Iterator[str]:
        for group, members in self._groups.items():
            if members <= phases:
                yield group
                phases = phases - members
        yield from _names(phases)


def _names(phases: Set[Enum]) -> list[str]:
    return [phase.name for phase in sorted(phases, key=lambda phase: phase.value)]
