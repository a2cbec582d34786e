"""Writes what docs/architecture.md takes from the source: `python -m tests.docs.architecture`."""

import re
from pathlib import Path

from perdure.model import step_states, workflow_states

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"
_DIAGRAM = re.compile(r"(?<=```mermaid\n).*?(?=\n```)", re.DOTALL)


def refreshed(text):
    machines = iter([workflow_states.MACHINE, step_states.MACHINE])
    return _DIAGRAM.sub(lambda _: next(machines).diagram(), text)


def reading_order(text):
    paths = re.findall(r"^\| \d+ \| \[`.*?`\]\((.*?)\)", text, re.MULTILINE)
    return [PAGE.parent / path for path in paths]


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text()))
