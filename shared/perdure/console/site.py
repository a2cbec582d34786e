"""The console's files, and `/invoke`, which answers in JSON whatever happens behind it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from http import HTTPStatus
from importlib.resources import files
from pathlib import PurePath
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from perdure.client.client import Client
from perdure.console.guarding import guard
from perdure.console.replies import JSON, failure, refuse, send
from perdure.errors import InvalidRequest, PerdureError
from perdure.values.tagged import dumps, loads

# Not `mimetypes`: on Windows it reads the registry, where scripts are often plain text.
_KINDS = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}

_log = logging.getLogger("perdure.console")


def wsgi(client: Client, warning: Callable[[], str | None] = lambda: None) -> WSGIApplication:
    """The console for `client`'s deployment, behind `guard`. Every page shows the `warning`."""
    # A path is only ever a key of this table, so none can lead out of the folder.
    pages = {
        f"/{file.name}": (kind, file)
        for file in files("perdure.console").joinpath("static").iterdir()
        if (kind := _KINDS.get(PurePath(file.name).suffix))
    }
    pages["/"] = pages.pop("/index.html")

    def app(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = environ.get("PATH_INFO") or "/"
        if path != "/invoke" and path not in pages:
            return refuse(respond, HTTPStatus.NOT_FOUND, f"There is nothing at {path!r:.80}.")
        method = "POST" if path == "/invoke" else "GET"
        if environ["REQUEST_METHOD"] != method:
            message = f"{path} takes only {method}."
            return refuse(respond, HTTPStatus.METHOD_NOT_ALLOWED, message, ("Allow", method))
        if path in pages:
            kind, file = pages[path]
            return send(respond, HTTPStatus.OK, kind, file.read_bytes())
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        reply = _answer(client, body)
        if words := warning():
            reply = {**reply, "warning": words}
        return send(respond, HTTPStatus.OK, JSON, dumps(reply))

    return guard(app)


def _answer(client: Client, body: bytes) -> dict[str, Any]:
    try:
        if not isinstance(request := loads(body), dict):
            raise InvalidRequest('A request is an object, such as {"op": "status", "id": "..."}.')
        return client.transport(request)
    except Exception as error:
        if not isinstance(error, PerdureError):
            _log.exception("request failed")
        return failure(type(error).__name__, str(error))
