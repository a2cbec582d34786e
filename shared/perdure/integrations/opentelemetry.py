"""OpenTelemetry for an app: one trace for a run, with a span for each attempt of a step.

Only workers open spans, and no replay does. Values stay out of them.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import Context, attach, get_current
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from perdure.errors import DefinitionError
from perdure.sdk import tracing
from perdure.sdk.app import App
from perdure.sdk.current import CurrentStep
from perdure.values import failures

__all__ = ["instrument", "propagate"]

_W3C = TraceContextTextMapPropagator()


def instrument(app: App, tracer_provider: trace.TracerProvider | None = None) -> None:
    """Trace the app's runs, with this provider or else the global one. Call it beside `App()`.

    A second call replaces the first.
    """
    if not isinstance(app, App):
        raise DefinitionError(f"instrument() takes a perdure.App, not {app!r:.80}.")
    others = [each for each in app.middleware if not isinstance(each, _Tracer)]
    tracer = _Tracer(tracer_provider)
    app.tracer, app.middleware = tracer, [tracer, *others]
    propagate()


def propagate() -> None:
    """Start runs under the current span, in a process that does not import the app."""
    tracing.take_spans_from(_traceparent)


def join_trace(traceparent: str | None) -> None:
    """For an adapter whose library opens spans in workflow code, and skips them in a replay.

    They go into the run's trace. This lasts as long as the task, which has its own context.
    """
    if traceparent is not None and _traceparent() is None:
        attach(_under(traceparent, get_current()))


def _under(traceparent: str | None, context: Context) -> Context:
    return _W3C.extract({} if traceparent is None else {"traceparent": traceparent}, context)


def _traceparent(context: Context | None = None) -> str | None:
    headers: dict[str, str] = {}
    _W3C.inject(headers, context)
    return headers.get("traceparent")


class _Tracer:
    """The app's `tracing.Tracer`, and its outermost middleware."""

    def __init__(self, provider: trace.TracerProvider | None) -> None:
        self._provider = provider
        self._tracer = trace.get_tracer("perdure", tracer_provider=provider)

    @contextmanager
    def __call__(self, step: CurrentStep) -> Iterator[None]:
        attributes: dict[str, str | int] = {
            **_ids(step.workflow, step.workflow_id),
            "perdure.step": step.number,
            "perdure.step_name": step.name,
            "perdure.attempt": step.attempt,
        }
        parent = _under(step.traceparent, Context())
        span = self._tracer.start_span(step.name, parent, trace.SpanKind.CONSUMER, attributes)
        try:
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                yield
        except BaseException as error:  # `sys.exit()` fails an attempt too
            if span.is_recording():
                _record_failure(span, error)
            raise
        finally:
            span.end()

    def start_trace(self, workflow: str, id: str) -> str | None:
        kind, attributes = trace.SpanKind.PRODUCER, _ids(workflow, id)
        span = self._tracer.start_span(f"start {workflow}", Context(), kind, attributes)
        span.end()
        return _traceparent(trace.set_span_in_context(span, Context()))

    def flush(self) -> None:
        provider = self._provider or trace.get_tracer_provider()
        if force_flush := getattr(provider, "force_flush", None):  # the API alone has none
            force_flush()


def _record_failure(span: trace.Span, error: BaseException) -> None:
    """As the journal has it, with its credentials taken out, which `record_exception` leaves in."""
    info = failures.describe(failures.capture(error))
    span.set_status(trace.StatusCode.ERROR, f"{info.type}: {info.message}")
    span.set_attribute("error.type", info.type)
    details = {"type": info.type, "message": info.message, "stacktrace": info.stack or ""}
    span.add_event("exception", {f"exception.{name}": text for name, text in details.items()})


def _ids(workflow: str, id: str) -> dict[str, str]:
    return {"perdure.workflow": workflow, "perdure.workflow_id": id}
