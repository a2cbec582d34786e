"""The real SDK, with a batching processor that would hold each span for an hour."""

import asyncio
import json
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from perdure import App, Client, InvalidRequest, Pool, current_step
from perdure.integrations.opentelemetry import instrument
from perdure.local.gateway import http_event
from perdure.sdk.outline import Outline
from perdure.testing import LocalRuntime
from tests.behaviour.looking import failure, logged

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{SPAN}-01"


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
    yield provider
    provider.shutdown()


@pytest.fixture
def span(provider):
    return provider.get_tracer("shop").start_as_current_span


@pytest.fixture
def app(provider):
    app = App([Pool("wide", max_parallelism=4, per_worker=4)])
    instrument(app, provider)
    return app


@pytest.fixture
def runtime(app):
    with LocalRuntime(app, cold=True, duplicate_messages=True, record_calls=True) as runtime:
        yield runtime


@pytest.fixture
def traces(exporter):
    """For each trace, how often each path of names from its root has been exported."""

    def traces():
        spans = {each.context.span_id: each for each in exporter.get_finished_spans()}

        def path(each):
            if each.parent is None:
                return each.name
            parent = spans.get(each.parent.span_id)
            return f"{path(parent) if parent else f'{each.parent.span_id:016x}'} > {each.name}"

        found = {}
        for each in spans.values():
            found.setdefault(each.context.trace_id, Counter())[path(each)] += 1
        return list(found.values())

    return traces


def test_a_run_is_one_trace_through_children_replays_and_a_resume(
    app, runtime, span, traces, do, broken
):
    @app.action(pool="wide")
    async def ask(item: int):
        with span("model"):
            await asyncio.sleep(0)

    @app.action
    def notify(completion): ...

    @app.workflow
    async def child(ctx, is_continued: bool = False):
        await ctx.map(ask, [1, 2])
        if not is_continued:
            await ctx.continue_as_new(True)

    @app.workflow
    async def order(ctx):
        await ctx.run_workflow(child)
        await ctx.sleep(3600)
        await ctx.run(do, "mail")

    broken.add("mail")
    with span("request"):
        handle = runtime.client.options(on_complete=notify).start(order)
    with span("poll"):
        failure(handle)
    broken.clear()
    runtime.client.resume(handle.id)
    handle.result()
    runtime.run_until_idle()

    under = {"ask": 4, "ask > model": 4, "do": 2, "notify": 2}
    run = {"request": 1, **{f"request > {path}": count for path, count in under.items()}}
    assert traces() == [run, {"poll": 1}]


def test_an_attempts_span_has_its_ids_and_its_error_but_no_value_or_key(app, runtime, exporter):
    @app.action(retry=True)
    def charge(card: str):
        if current_step().attempt == 1:
            raise ConnectionError("GET https://pay.example/?api_key=" + "s3cr3t" * 4)
        return card

    runtime.client.options(id="ord-81").start(charge, "4242-4242").result()

    _, failed, passed = spans = exporter.get_finished_spans()
    assert dict(passed.attributes) == {
        "perdure.workflow": "charge",
        "perdure.workflow_id": "ord-81",
        "perdure.step": 0,
        "perdure.step_name": "charge",
        "perdure.attempt": 2,
    }
    assert (failed.status.is_ok, passed.status.is_ok) == (False, True)
    (event,) = failed.events
    assert event.attributes["exception.type"] == "ConnectionError"
    assert "in charge" in event.attributes["exception.stacktrace"]
    exported = "".join(each.to_json() for each in spans)
    assert "s3cr3t" * 4 not in exported
    assert "4242-4242" not in exported


def test_a_run_that_no_span_started_and_a_fork_each_begin_a_trace(app, runtime, traces, do):
    @app.workflow
    async def order(ctx):
        await ctx.map(do, "ab")

    for _ in range(2):
        handle = runtime.client.options(id="once", start_async=True).start(order)
    assert traces() == [{"start order": 1}]
    handle.result()
    runtime.client.fork(handle.id, from_step=0).result()

    assert traces() == [{"start order": 1, "start order > do": 2}] * 2


def test_runs_that_a_step_starts_are_under_its_attempt(app, runtime, span, traces, do):
    @app.action
    def by_client():
        current_step().client.start_many(do, ["a", "b"])

    @app.mutation
    def by_transaction(tx):
        tx.start(do, "c")

    with span("request"):
        runtime.client.start(by_client)
        runtime.client.start(by_transaction)
    runtime.run_until_idle()

    (paths,) = traces()
    assert (paths["request > by_client > do"], paths["request > by_transaction > do"]) == (2, 1)


def test_a_detached_run_joins_its_starters_trace(app, runtime, span, traces, do):
    @app.workflow
    async def order(ctx):
        await ctx.start_workflow(do, "later")

    with span("request"):
        runtime.client.start(order)
    runtime.run_until_idle()

    assert traces() == [{"request": 1, "request > do": 1}]


def test_each_run_of_send_or_start_is_under_its_own_sender(app, runtime, span, traces, do):
    @app.workflow
    async def session(ctx):
        await ctx.run(do, await ctx.wait_for_event("say"))

    for senders in (["first", "while it runs"], ["after it"]):
        for sender in senders:
            with span(sender):
                runtime.client.options(id="ada").send_or_start(session, "say", sender)
        runtime.run_until_idle()

    senders = ["first", "while it runs", "after it"]
    assert traces() == [{sender: 1, f"{sender} > do": 1} for sender in senders]


def test_a_function_flushes_once_it_has_imported_the_app(app, runtime, traces, do, monkeypatch):
    runtime.functions.deploy(Outline.of(app, "traced_shop:app"))
    assert runtime.client.list_workflows().items == []
    monkeypatch.setitem(sys.modules, "traced_shop", SimpleNamespace(app=app))

    runtime.client.start(do, "a")

    assert traces() == [{"start do": 1}]


def test_the_span_is_the_one_at_the_start_for_any_client(runtime, span, traces, do):
    by_name = Client(runtime.client.transport).options(retry=True)

    async def main():
        with span("async"):
            await runtime.async_client.start(do, "a")

    asyncio.run(main())
    with span("by name"):
        by_name.start("do", "b")
    runtime.run_until_idle()

    assert traces() == [{"async": 1, "async > do": 1}, {"by name": 1, "by name > do": 1}]


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (TRACEPARENT, [{f"{SPAN} > do": 1}]),
        (f"00-{TRACE}-{SPAN}-00", []),  # not sampled
        ("00-0-0-01", [{"start do": 1, "start do > do": 1}]),
    ],
)
def test_a_start_over_http_follows_its_header(runtime, traces, do, header, expected):
    body = json.dumps({"workflow": "do", "args": ["a"]}).encode()

    reply = runtime.http(http_event("POST", "/workflows", body, {"traceparent": header}))

    assert runtime.client.handle(json.loads(reply["body"])["id"]).result() == "a"
    assert traces() == expected


def test_the_option_comes_before_the_current_span_and_is_checked(runtime, span, traces, do):
    with span("request"):
        runtime.client.options(traceparent=TRACEPARENT).start(do, "a").result()

    assert traces() == [{f"{SPAN} > do": 1}]
    with pytest.raises(InvalidRequest, match="W3C Trace Context"):
        runtime.client.options(traceparent=TRACE).start(do, "a")


def test_an_app_that_is_not_instrumented_keeps_no_trace():
    plain = App()

    @plain.action
    def look():
        return current_step().traceparent

    with LocalRuntime(plain) as runtime:
        assert runtime.client.options(traceparent=TRACEPARENT).start(look).result() is None


def test_a_second_call_replaces_the_first(app, runtime, provider, traces, do):
    instrument(app, provider)
    runtime.client.start(do, "a").result()
    instrument(app, trace.NoOpTracerProvider())

    assert runtime.client.start(do, "b").result() == "b"
    assert traces() == [{"start do": 1, "start do > do": 1}]
    assert not logged(runtime, "spans not flushed")


def test_a_flush_that_raises_fails_nothing(runtime, provider, monkeypatch, do, ran):
    monkeypatch.setattr(provider, "force_flush", lambda: 1 / 0)

    assert runtime.client.start(do, "a").result() == "a"
    assert ran["a"] == 1
    assert logged(runtime, "spans not flushed")
