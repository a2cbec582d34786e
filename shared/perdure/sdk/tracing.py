"""How a run joins a trace, with no tracing library: its row keeps a W3C `traceparent`.

A start sends that of the caller's span. Children and `on_complete` inherit it, and middleware
finds it on the `CurrentStep`. Only an app that has a `Tracer` stores any.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any, Protocol

from perdure.model.records import Workflow
from perdure.model.telemetry import Telemetry


class Tracer(Protocol):
    """An app's tracing library: see `perdure.integrations.opentelemetry`."""

    def start_trace(self, workflow: str, id: str) -> str | None:
        """Begin a trace for a run that no span has started, and return its `traceparent`."""

    def flush(self) -> None:
        """Export the spans that have ended."""


# For the whole process, since a client may start a workflow by name, with no app at hand.
_current_span: Callable[[], str | None] | None = None


def take_spans_from(current_span: Callable[[], str | None]) -> None:
    """From now on, every start sends the `traceparent` that this gives."""
    global _current_span
    _current_span = current_span


def under_current_span(options: dict[str, Any]) -> dict[str, Any]:
    """A start's options, with the caller's span unless they name one."""
    traceparent = None if _current_span is None else _current_span()
    return options if traceparent is None else {"traceparent": traceparent, **options}


def joined(tracer: Tracer | None, new: Workflow, starter: str | None = None) -> Workflow:
    """A new workflow's row, under its starter's span or else in a trace of its own."""
    if tracer is None:
        return new
    return new._replace(traceparent=starter or tracer.start_trace(new.name, new.id))


def flush(tracer: Tracer | None, telemetry: Telemetry) -> None:
    """The invocation is over, and Lambda may freeze it. Its work stands, whatever happens here."""
    try:
        if tracer is not None:
            tracer.flush()
    except Exception as error:
        telemetry.log(logging.WARNING, "spans not flushed", error_type=type(error).__name__)
