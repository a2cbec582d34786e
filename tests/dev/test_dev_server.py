"""The dev server as a user meets it: a real process, a real clock, and files that get saved."""

import os
import py_compile
import signal

import pytest

from perdure import WorkflowFailed

FLOWS = """
import threading
import time
from pathlib import Path

from pynamodb.attributes import BinaryAttribute, UnicodeAttribute
from pynamodb.models import Model

from perdure import App, Context, Pool, Retry, Transaction, current_step
from shop import mail

app = App(pools=[Pool("slow", 5)])
pair = threading.Barrier(2, timeout=30)


class Note(Model):
    class Meta:
        table_name = "notes"

    id = UnicodeAttribute(hash_key=True)
    text = BinaryAttribute(legacy_encoding=False)


@app.mutation
def draft(tx: Transaction, id: str) -> str:
    with Path("drafts.log").open("a") as log:
        log.write(f"{id}\\n")
    tx.save(Note(id, text=b"\\xff dear"))
    return id


@app.action
def send(id: str) -> str:
    return mail.send(Note.get(id).text)


@app.action(pool="slow")
def measure(text: str) -> int:
    return len(text)


@app.action
def meet(_: int) -> int:
    return pair.wait()


@app.action(retry=Retry(max_attempts=2, initial_backoff=0))
def hang() -> int:
    if current_step().attempt == 1:
        threading.Event().wait()
    return current_step().attempt


@app.workflow
async def reply(ctx: Context, pause: float = 0) -> str:
    id = await ctx.run(draft, ctx.workflow_id)
    await ctx.sleep(pause)
    return await ctx.run(send, id)


class Declined(Exception):
    pass


@app.action
def charge() -> None:
    while not Path("verdict").exists():
        time.sleep(0.01)
    raise Declined


@app.workflow
async def pay(ctx: Context) -> str:
    try:
        await ctx.run(charge)
    except Declined:
        return "handled"


@app.workflow
async def approve(ctx: Context) -> str:
    return await ctx.wait_for_event("approval", str)
"""
MAIL = """
IS_UP = 0

def send(text):
    if not IS_UP:
        raise ConnectionError("mail is down\\x1b[2J\\r")
    return f"sent {text!r}"
"""
SENT = r"sent b'\xff dear'"


@pytest.fixture
def shop(tmp_path):
    folder = tmp_path / "shop"
    folder.mkdir()
    (folder / "flows.py").write_text(FLOWS)
    (folder / "mail.py").write_text(MAIL)
    return folder


def edit(file, old, new):
    """Keeps the time of the last save, as far as a .pyc can tell."""
    py_compile.compile(file, doraise=False, quiet=2)
    before = file.stat()
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_fail_fix_and_resume_is_one_loop(shop, launch):
    server = launch().ready()
    client = server.client
    status, started = server.http("POST", "/api/workflows", {"workflow": "reply"})
    assert status == 201
    handle = client.handle(started["id"])
    with pytest.raises(WorkflowFailed, match="mail is down"):
        handle.result(timeout=60)
    server.says(f"{handle.id}  workflow failed  reply")
    server.says(r"ConnectionError: mail is down\\x1b\[2J")

    edit(shop / "mail.py", "IS_UP = 0", "IS_UP = (")
    server.says(r"SyntaxError.*\(mail\.py, line 2\)")
    warning = server.http("POST", "/invoke", {"op": "pools"})[1]["warning"]
    assert warning.endswith("(mail.py, line 2)\nThe code from before goes on.")
    assert {each.result(timeout=60) for each in client.start_many("meet", [1, 2])} == {0, 1}

    edit(shop / "mail.py", "IS_UP = (", "from shop.settings import IS_UP")
    server.says("No module named 'shop.settings'")
    (shop / "settings.py").write_text("IS_UP = 0")
    server.says("Reloaded")
    assert "warning" not in server.http("POST", "/invoke", {"op": "pools"})[1]

    # A step that outlasts a reload raises the old class, and the new code still catches it.
    paying = client.start("pay")
    server.until(lambda: client.list_steps(paying.id).items[0].state == "running")
    edit(shop / "settings.py", "0", "1")
    server.says("Reloaded")
    (shop.parent / "verdict").touch()
    assert paying.result(timeout=60) == "handled"

    assert server.http("POST", f"/api/workflows/{handle.id}/resume")[1]["rerun"] == [2]
    assert handle.result(timeout=60) == SENT
    assert (shop.parent / "drafts.log").read_text().split() == [handle.id]

    assert server.http("GET", "/")[0] == 200
    assert server.http("GET", "/api/workflows/zo%C3%AB")[1]["error"]["message"].count("zoë") == 1
    for path in ("/", "/api/workflows"):
        assert server.http("GET", path, Host="example.com")[0] == 403
        assert server.http("GET", path, Origin="http://example.com")[0] == 403
    assert server.end(signal.SIGINT) == 0
    assert all(line.removesuffix("\n").isprintable() for line in server.said)


def test_a_restart_keeps_the_runs(shop, launch):
    edit(shop / "mail.py", "IS_UP = 0", "IS_UP = 1")
    first = launch().ready()
    client = first.client
    client.configure("slow", max_parallelism=0)
    large = os.urandom(50_000).hex()
    ids = [client.start(*call).id for call in [("measure", large), ("hang",), ("approve",)]]
    queued, hanging, blocked = ids
    first.until(lambda: client.list_steps(hanging).items[0].state == "running")
    edit(shop / "flows.py", '"approval"', '"renamed"')
    first.says("Reloaded")
    client.send_event(blocked, "approval", "yes")
    first.says(f"{blocked}  workflow blocked")

    # A server that is killed loses only what came after its last periodic save.
    asleep = client.start("reply", 3).id
    first.until(lambda: b'"sleep"' in (shop.parent / "runs.json").read_bytes())
    first.end(signal.SIGKILL)

    edit(shop / "flows.py", '"renamed"', '"approval"')
    second = launch().ready()
    client = second.client
    assert client.handle(asleep).result(timeout=25) == SENT
    assert client.handle(hanging).result(timeout=25) == 2
    assert client.handle(blocked).result(timeout=25) == "yes"
    assert "paused" in client.status(queued).waiting_for
    client.configure("slow", max_parallelism=1)
    assert client.handle(queued).result(timeout=25) == len(large)
    assert (shop.parent / "drafts.log").read_text().split() == [asleep]

    # A step that never ends does not keep it from stopping, or from saving.
    last = client.start("hang").id
    second.until(lambda: client.list_steps(last).items[0].state == "running")
    client.options(id="just-in-time").start("approve")
    assert second.end(signal.SIGTERM) == 0
    assert "Traceback" not in "".join(second.said)
    assert "just-in-time" in (shop.parent / "runs.json").read_text()
    assert not list(shop.parent.glob(".runs*"))


def test_a_slow_start_does_not_put_off_the_saves_after_it(shop, launch):
    with (shop / "flows.py").open("a") as flows:
        flows.write(
            "import os\n"
            "delays, fsync = iter([4]), os.fsync\n"
            "os.fsync = lambda file: (time.sleep(next(delays, 0)), fsync(file))\n"
        )
    server = launch().ready()
    server.client.options(id="soon-saved").start("approve")
    server.until(lambda: b"soon-saved" in (shop.parent / "runs.json").read_bytes())
