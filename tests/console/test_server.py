"""The server and its guard, over real connections to a port of their own."""

import json
import re
import signal
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import pytest

from perdure import App, Client, PerdureError
from perdure.client.remote import MAX_PAYLOAD_BYTES
from perdure.console import guard, make_server, run, wsgi
from perdure.errors import Unavailable
from perdure.testing import LocalRuntime
from tests.console.serving import serving

JSON = {"Content-Type": "application/json"}
POOLS = b'{"op": "pools"}'


def fetch(port, path="/invoke", body=POOLS, headers=JSON, method=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


@pytest.fixture
def received():
    return []


@pytest.fixture
def port(received):
    def transport(request):
        received.append(request)
        return {"result": request}

    with serving(wsgi(Client(transport))) as server:
        yield server.server_port


def test_a_program_starts_a_run_and_reads_it_back():
    app = App()

    @app.workflow
    async def double(ctx, number: int) -> int:
        return 2 * number

    with LocalRuntime(app) as runtime, serving(wsgi(runtime.client)) as server:
        client = Client(
            lambda request: json.loads(fetch(server.server_port, body=json.dumps(request)).body)
        )
        assert (
            client.status(client.call("start", workflow="double", args=[2**70])["id"]).result
            == 2**71
        )
        with pytest.raises(LookupError, match="nobody"):
            client.status("nobody")


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "127.0.0.1:8421", "[::1]:8421"])
def test_its_own_pages_are_answered_under_any_loopback_name(port, host):
    headers = {
        "Content-Type": "application/json; charset=utf-8",
        "Host": host,
        "Origin": f"http://{host.lower()}",
        "Sec-Fetch-Site": "same-origin",
    }
    assert json.loads(fetch(port, headers=headers).body) == {"result": {"op": "pools"}}


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Host", "other.example", 403),
        ("Host", "localhost.other.example", 403),
        ("Host", "127.0.0.1.other.example:8421", 403),
        ("Host", "localhost:80@other.example", 403),
        ("Host", "", 403),
        ("Origin", "https://other.example", 403),
        ("Origin", "http://127.0.0.1:1", 403),
        ("Origin", "null", 403),
        ("Origin", "", 403),
        ("Sec-Fetch-Site", "cross-site", 403),
        ("Sec-Fetch-Site", "same-site", 403),
        ("Content-Type", "text/plain", 415),
        ("Content-Type", "text/plain; application/json", 415),
        ("Content-Type", "application/x-www-form-urlencoded", 415),
        ("Content-Length", "-1", 411),
        ("Transfer-Encoding", "chunked", 411),
        ("Content-Length", str(2**40), 413),
    ],
)
def test_a_refused_request_never_reaches_the_deployment(port, received, header, value, status):
    response = fetch(port, headers={**JSON, header: value})
    assert (response.status, received) == (status, [])
    assert json.loads(response.body)["error"]["message"]


def test_a_preflight_is_not_granted(port):
    response = fetch(port, body=None, method="OPTIONS", headers={"Origin": "https://other.example"})
    assert response.status == 403
    assert response.getheader("Access-Control-Allow-Origin") is None


@pytest.mark.parametrize(
    ("path", "destination", "status"),
    [("/", "document", 200), ("/", "iframe", 403), ("/main.js", "document", 403)],
)
def test_another_site_may_only_link_to_the_front_page(port, path, destination, status):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}
    assert fetch(port, path, None, {**link, "Sec-Fetch-Dest": destination}).status == status


def test_the_sender_of_too_large_a_body_gets_to_read_why(port):
    response = fetch(port, body=b" " * (MAX_PAYLOAD_BYTES + 1))
    assert json.loads(response.body)["error"]["type"] == "ValueTooLarge"
    assert fetch(port, body=POOLS.ljust(MAX_PAYLOAD_BYTES)).status == 200


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 10_000], ids=len)
def test_a_body_that_is_no_request_gets_an_error(port, received, body):
    assert "error" in json.loads(fetch(port, body=body).body)
    assert received == []


@pytest.mark.parametrize("error", [Unavailable("The token expired."), OSError("No route.")])
def test_a_failing_transport_is_reported_as_json(error):
    def transport(request):
        raise error

    with serving(wsgi(Client(transport))) as server:
        reply = json.loads(fetch(server.server_port).body)
    assert reply == {"error": {"type": type(error).__name__, "message": str(error)}}


def test_every_file_that_the_page_leads_to_is_served_from_here(port):
    todo, seen = ["/"], set()
    while todo:
        response = fetch(port, path := todo.pop(), None)
        assert response.status == 200, path
        if path.endswith(".js"):
            assert response.getheader("Content-Type").startswith("text/javascript")
        named = re.findall(r'(?:src=|href=|from )"(?:\./)?([^"#]+)"', response.body.decode())
        todo += [f"/{name}" for name in set(named) - seen]
        seen.update(named)
    assert {"main.js", "timeline.js", "theme.css"} < seen


@pytest.mark.parametrize(
    ("path", "status"), [("/../site.py", 404), ("/%2e%2e/site.py", 404), ("/invoke", 405)]
)
def test_nothing_else_is_served(port, path, status):
    assert fetch(port, path, None).status == status


@pytest.mark.parametrize("path", ["/", "/missing"])
def test_a_reply_has_each_protective_header_once_even_if_guarded_twice(path):
    with serving(guard(wsgi(Client(dict)))) as server:
        headers = fetch(server.server_port, path, None).headers
    (policy,) = headers.get_all("Content-Security-Policy")
    assert {"default-src 'none'", "frame-ancestors 'none'"} < set(policy.split("; "))
    assert "unsafe" not in policy
    assert headers.get_all("X-Content-Type-Options") == ["nosniff"]


def test_a_port_that_cannot_be_had_is_explained(port):
    with pytest.raises(PerdureError, match=f"port {port}: it is in use"):
        run(Client(dict), port=port)
    with pytest.raises(PerdureError, match=r"65,?535"):
        make_server(wsgi(Client(dict)), 70_000)


def test_it_runs_on_loopback_without_moto_until_ctrl_c():
    program = """
import signal, sys
sys.modules["moto"] = None
signal.signal(signal.SIGINT, signal.default_int_handler)
from perdure import Client, console
console.run(Client(lambda request: {"result": 7}), port=0)
"""
    command = [sys.executable, "-u", "-c", program]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)", child.stdout.readline())[1])
            assert fetch(port).body == b'{"result":7}'
        finally:
            child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30) == ("", "")
    assert child.returncode == 0
