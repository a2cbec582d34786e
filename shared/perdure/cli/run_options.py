"""The options of a new run that `start` and `send-or-start` both take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from perdure.cli import parsing


def run_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="For a run that it starts")


@dataclass(frozen=True)
class RunOptions:
    tag: Annotated[list[str] | None, run_option("KEY=VALUE", "A tag to find it by.")] = None
    timeout: Annotated[str | None, run_option("DURATION", "Fail it after this long.")] = None
    retention: Annotated[
        str | None,
        run_option("DURATION", "Delete it so long after it ends."),
    ] = None
    pool: Annotated[str | None, run_option("NAME", "The pool for its steps.")] = None
    limit_key: Annotated[str | None, run_option("KEY", "Its key for the pool's max_per_key.")] = (
        None
    )
    on_complete: Annotated[str | None, run_option("STEP", "A step to run when it ends.")] = None
    context: Annotated[str | None, run_option("JSON", "A value for on_complete.")] = None

    def to_json(self, **more: Any) -> dict[str, Any]:
        """A request's `options`. Only those given: an older deployment refuses a newer name."""
        options = {
            "tags": parsing.tags(self.tag),
            "timeout": parsing.seconds(self.timeout, "--timeout"),
            "retention": parsing.seconds(self.retention, "--retention"),
            "pool": self.pool,
            "limit_key": self.limit_key,
            "on_complete": self.on_complete,
            "context": None if self.context is None else parsing.value(self.context, "--context"),
            **more,
        }
        return {name: value for name, value in options.items() if value is not None}
