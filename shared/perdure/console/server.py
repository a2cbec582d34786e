"""A threaded server that listens on loopback only, and prints nothing per request."""

from __future__ import annotations

import errno
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import WSGIApplication

from perdure.client.client import Client
from perdure.console.site import wsgi
from perdure.errors import PerdureError
from perdure.model.policies import check_count

HOST = "127.0.0.1"
DEFAULT_PORT = 8421

_LINGER_SECONDS = 2


class _Handler(WSGIRequestHandler):
    # Browsers open spare connections, and each would hold a thread for good.
    timeout = 60

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 128
    # On Windows this option would let a second server share a port that is taken.
    allow_reuse_address = os.name != "nt"

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.server_port}"

    def server_bind(self) -> None:
        # The base class asks DNS for its own name, which can take seconds.
        TCPServer.server_bind(self)
        self.server_name, self.server_port = HOST, self.server_address[1]
        self.setup_environ()

    def shutdown_request(self, request: Any) -> None:
        # Closing on an unread body resets the connection, and the sender never sees its refusal.
        deadline = time.monotonic() + _LINGER_SECONDS
        with suppress(OSError):
            request.shutdown(socket.SHUT_WR)
            request.settimeout(_LINGER_SECONDS)
            while request.recv(2**16) and time.monotonic() < deadline:
                pass
        self.close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError | TimeoutError):
            super().handle_error(request, client_address)


def make_server(app: WSGIApplication, port: int) -> Server:
    """Bind `app` to 127.0.0.1, ready for `serve_forever`. Port 0 takes a free one: see `url`."""
    check_count(port, "The port", 0, 65535)
    try:
        server = Server((HOST, port), _Handler)
    except OSError as error:
        reason = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise PerdureError(
            f"Cannot listen on port {port}: {reason}. Choose another with --port."
        ) from error
    server.set_app(app)
    return server


def run(client: Client, *, port: int = DEFAULT_PORT, say: Callable[[str], object] = print) -> None:
    """Serve the console until Ctrl-C."""
    with make_server(wsgi(client), port) as server, suppress(KeyboardInterrupt):
        say(f"The console is at {server.url} (Ctrl-C stops it).")
        server.serve_forever()
