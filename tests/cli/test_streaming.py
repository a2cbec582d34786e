"""`perdure stream`, and what `watch` and `status` show of a run's output."""

import json

import pytest

from perdure import App, Client, Context, Retry, current_step
from perdure.console import wsgi
from perdure.testing import LocalRuntime
from tests.cli import terminal

app = App()


@app.action(retry=Retry(max_attempts=2, initial_backoff=0.001))
def write(values: list, hang_up: bool = False) -> None:
    step = current_step()
    for value in values:
        step.stream("x" * 300_000 if value == "too large" else value)
        if hang_up and step.attempt == 1:
            raise ConnectionError


@app.workflow
async def review(ctx: Context) -> None:
    await ctx.run(write, ["Dear ", "Ada,\nhello"])
    ctx.set_custom_status({"draft": "Dear \x1b[2J"})
    await ctx.wait_for_event("approval")
    await ctx.run(write, ["Sent"])


@pytest.fixture
def runtime():
    with LocalRuntime(app) as runtime:
        yield runtime


def test_stream_prints_text_as_text_and_says_the_rest_aside(perdure, runtime):
    values = ["[red]a\tb", "\x1b]0;title\x07\r\n", {"tool": 1}, "too large", "end"]
    runtime.client.options(id="w").start(write, values, hang_up=True).result()

    ran = perdure("stream", "w")

    assert ran.out == '[red]a\tb\n[red]a\tb\\x1b]0;title\\x07\n{"tool": 1}\nend\n'
    first, second, missing = ran.err.splitlines()
    assert (ran.code, first, second) == (0, "Output of 0 write:", "Output of 0 write, attempt 2:")
    assert "Output is missing here. A value of 300,002 bytes" in missing


def test_a_script_reads_a_chunk_a_line_and_goes_on_from_a_cursor(perdure):
    perdure("start", "review", "--id", "r")
    assert perdure("stream", "r", "--timeout", 0).code == 6
    so_far = perdure("stream", "r", "--json", "--no-follow").out.splitlines()
    assert [json.loads(line)["value"] for line in so_far] == ["Dear ", "Ada,\nhello"]

    perdure("send", "r", "approval")

    assert perdure("stream", "r", "--after", json.loads(so_far[-1])["cursor"]).out == "Sent\n"
    assert perdure("stream", "r", "--after", "nonsense").code == 2


def test_watch_shows_output_before_its_steps_end_and_status_shows_the_custom_one(perdure):
    perdure("start", "review", "--id", "r")
    shown = '{"draft": "Dear \\u001b[2J"}'

    first, second, step, *_, custom = perdure("watch", "r", "--timeout", 0).out.splitlines()

    assert (first, second) == ("  | Dear Ada,", "  | hello")
    assert step.endswith("0 write completed")
    assert custom.endswith(f"Custom status: {shown}")
    assert f"Custom status  {shown}" in perdure("status", "r").out


def test_watch_still_follows_a_deployment_that_has_no_streams(runtime):
    runtime.client.options(id="w").start(write, []).result()

    def older(request):
        if request["op"] == "stream":
            return {"error": {"type": "InvalidRequest", "message": "No such op."}}
        reply = runtime.client.transport(request)
        reply["result"].pop("custom_status", None)
        return reply

    with terminal.serving(wsgi(Client(older))) as url:
        assert terminal.run("watch", "w", "--url", url).code == 0
