"""All that the commands print passes through here, so that users' text can never drive a terminal.

Results go to standard output. Notes, questions and errors go to standard error.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

from rich.console import Console
from rich.text import Text

# Text alone, or with its style.
Part: TypeAlias = str | tuple[str, str]

# Control characters, marks that reorder or break a line, and halves of characters.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# In a pipe nothing wraps, so that grep finds a whole row.
_UNBOUNDED = 100_000
_GAP = 2
_NARROWEST = 12


def console(stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNBOUNDED
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def safe(text: str) -> str:
    """One line, with what a terminal would obey spelled out as an escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def line(*parts: Part) -> Text:
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((safe(text), style) for text, style in pairs))


def say(*parts: Part) -> None:
    console().print(line(*parts), soft_wrap=True)


def note(*parts: Part) -> None:
    console(stderr=True).print(line(*parts), soft_wrap=True)


def block(text: str, *, style: str = "", stderr: bool = False) -> None:
    """Text whose line breaks are kept."""
    lines = (line((each.expandtabs(4), style)) for each in re.split(r"\r?\n", text))
    console(stderr).print(Text("\n").join(lines), soft_wrap=True)


def run_on(text: str, end: str = "") -> None:
    """Part of a line, shown at once."""
    print("\t".join(map(safe, text.split("\t"))), end=end, flush=True)


def facts(pairs: Iterable[tuple[str, Part | None]]) -> None:
    """Labelled lines. One with no value is left out."""
    known = [(label, value) for label, value in pairs if value is not None]
    width = max(len(label) for label, _ in known) + 2
    for label, value in known:
        say((label.ljust(width), "bold"), value)


def table(headers: list[str], rows: Iterable[Iterable[Part]]) -> None:
    """Only the last column wraps, so an id can always be copied whole. No rows, no table.

    Rich's own table cuts or folds ids, and is several times slower on a long journal.
    """
    if not (cells := [[line(part) for part in row] for row in rows]):
        return
    cells.insert(0, [line((header, "bold")) for header in headers])
    widths = [max(row[at].cell_len for row in cells) + _GAP for at in range(len(headers) - 1)]
    output, indent = console(), sum(widths)
    room = output.width - indent
    for *leading, last in cells:
        for cell, width in zip(leading, widths, strict=True):
            cell.pad_right(width - cell.cell_len)
        if _NARROWEST <= room < last.cell_len:
            pieces = last.wrap(output, room)
            for piece in pieces:
                piece.rstrip()
            last = Text("\n" + " " * indent).join(pieces)
        text = Text.assemble(*leading, last)
        text.rstrip()
        output.print(text, soft_wrap=True)


def emit(document: Any, stderr: bool = False) -> None:
    """JSON on one line. It is ASCII, which survives every code page and moves no cursor."""
    print(json.dumps(document), file=sys.stderr if stderr else sys.stdout, flush=True)
