"""Prints what a workflow's steps stream, as it comes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from perdure.cli import parsing, screen, wording
from perdure.cli.target import Id, Target
from perdure.client.polling import Pace
from perdure.client.transport import parse
from perdure.errors import WaitTimeout
from perdure.model.clock import span
from perdure.sdk.views import Chunk

# Someone is looking, so it slows down only when it has been left to run for a long time.
LIVE = Pace(shortest=0.1, share=0.0002, longest=5.0)

Timeout = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Give up after this long, as in 10m.")
]


def stream(
    target: Target,
    id: Id,
    after: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="Go on from a chunk that --json printed.")
    ] = None,
    follow: Annotated[bool, typer.Option(help="Wait for more until the workflow finishes.")] = True,
    timeout: Timeout = None,
) -> None:
    """Print what a workflow's steps stream, live. With --json, each chunk is a line."""
    seconds = parsing.seconds(timeout, "--timeout")
    patience = None if seconds is None else span(seconds, "timeout")
    reader, printer = Reader(target, id, after), Printer()

    def look() -> bool:
        for chunk in reader.new_chunks():
            if target.json:
                screen.emit(chunk)
            else:
                printer.show(parse(Chunk, chunk))
        return reader.finished or not follow

    try:
        if not target.client.wait(look, patience, LIVE):
            raise WaitTimeout(f"Workflow {id} has not finished, so its stream may go on.")
    finally:
        printer.end_line()
    if reader.cursor is None and not target.json:
        screen.note(f"Workflow {id} has streamed nothing.")


class Reader:
    def __init__(self, target: Target, id: str, after: str | None = None) -> None:
        self._client = target.client
        self._id = id
        self.cursor = after
        self.finished = False

    def new_chunks(self) -> Iterator[dict[str, Any]]:
        """All that has come since the last call, as JSON."""
        while True:
            page = self._client.call("stream", id=self._id, after=self.cursor)
            self.cursor, self.finished = page["cursor"], page["finished"]
            yield from page["chunks"]
            if not page["has_more"]:
                return


class Printer:
    """Text runs on, and any other value gets a line. Each line begins with `margin`."""

    def __init__(self, margin: str = "") -> None:
        self._margin = margin
        self._author: tuple[int, int] | None = None
        self._is_mid_line = False

    def show(self, chunk: Chunk) -> None:
        if self._author != (chunk.step, chunk.attempt):
            self.end_line()
            self._author = chunk.step, chunk.attempt
            again = f", attempt {chunk.attempt}" if chunk.attempt > 1 else ""
            screen.note((f"Output of {chunk.step} {chunk.step_name}{again}:", "dim"))
        if chunk.dropped is not None:
            self.end_line()
            screen.note((f"Output is missing here. {chunk.dropped}", "yellow"))
        elif isinstance(chunk.value, str):
            self._write(chunk.value)
        else:
            self.end_line()
            self._write(f"{wording.value(chunk.value)}\n")

    def end_line(self) -> None:
        """Call this before printing anything else."""
        if self._is_mid_line:
            self._write("\n")

    def _write(self, text: str) -> None:
        *whole, rest = text.replace("\r\n", "\n").split("\n")
        for line in whole:
            screen.run_on(line if self._is_mid_line else self._margin + line, end="\n")
            self._is_mid_line = False
        if rest:
            screen.run_on(rest if self._is_mid_line else self._margin + rest)
            self._is_mid_line = True
