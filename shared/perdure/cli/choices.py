"""What an operator tells a resume to do with some steps: by options, or by answering questions."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Any

from perdure.cli import parsing, screen, wording
from perdure.cli.exits import Declined
from perdure.errors import InvalidRequest, Question

_FAILED = "failed"
_PROMPT = "Keep it (k), run it again (r), the same for all the rest (K, R), or quit (q)? "
_ANSWERS = {"k": "k", "keep": "k", "r": "r", "rerun": "r", "K": "K", "R": "R"}


@dataclass
class Chosen:
    """`rerun_failed` stands for every failed step."""

    force: bool = False
    keep: list[int] = field(default_factory=list)
    rerun: list[int] = field(default_factory=list)
    rerun_failed: bool = False
    results: dict[int, Any] = field(default_factory=dict)
    result_words: list[str] = field(default_factory=list)

    @classmethod
    def typed(cls, force: bool, keep: list[str], rerun: list[str], results: list[str]) -> Chosen:
        numbers = parsing.step_numbers([each for each in rerun if each != _FAILED], "--rerun")
        kept, given = parsing.step_numbers(keep, "--keep"), _results(results)
        return cls(force, kept, numbers, _FAILED in rerun, given, results)

    @property
    def names_steps(self) -> bool:
        return bool(self.keep or self.rerun or self.rerun_failed or self.results)

    def options(self) -> list[str]:
        """The words that make the same choices again."""
        words = ["--force"] * self.force + ["--rerun", _FAILED] * self.rerun_failed
        for option, numbers in (("--keep", self.keep), ("--rerun", self.rerun)):
            if numbers:
                words += [option, wording.ranges(sorted(numbers)).replace(" ", "")]
        return words + [word for each in self.result_words for word in ("--result", each)]

    def ask(self, questions: list[Question]) -> None:
        """Put each question at the terminal, and add the answers."""
        answer = ""
        for question in questions:
            screen.note((f"Step {question.step} ({question.name})", "bold"), f" {question.why}.")
            if answer.isupper():
                screen.note("  Keep it." if answer == "K" else "  Run it again.")
            else:
                answer = _read_answer()
            (self.keep if answer.lower() == "k" else self.rerun).append(question.step)


def _read_answer() -> str:
    while True:
        screen.console(stderr=True).print(screen.line("  ", _PROMPT), end="", soft_wrap=True)
        line = sys.stdin.readline()
        if not line or line.strip().lower() in ("q", "quit"):
            raise Declined("Not answered, so the workflow was not resumed.")
        if (answer := _ANSWERS.get(line.strip())) is not None:
            return answer


def _results(words: list[str]) -> dict[int, Any]:
    given: dict[int, Any] = {}
    for word in words:
        typed, equals, value = word.partition("=")
        if not equals or not isinstance(number := parsing.step(typed), int) or number < 0:
            raise InvalidRequest(
                "--result takes a step's number and JSON, as in 3=true, 3='\"text\"' or "
                f"3=@file.json; not {word!r:.80}."
            )
        if number in given:
            raise InvalidRequest(f"--result gives step {number} two results.")
        given[number] = parsing.value(value, f"The result for step {number}")
    return given
