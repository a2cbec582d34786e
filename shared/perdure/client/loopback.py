"""The transport to a dev server. It goes through no proxy and follows no redirect."""

from __future__ import annotations

import http.client
import json
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from perdure.client.transport import Transport
from perdure.errors import InvalidRequest, Unavailable
from perdure.model import topology
from perdure.values.tagged import dumps

_TIMEOUT = topology.TIMEOUTS["invoke"] + 10


def connect(url: str) -> Transport:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host, port = parts.hostname, parts.port
        if parts.scheme != "http" or not host or not url.isascii() or " " in url:
            raise ValueError
    except ValueError:
        raise InvalidRequest(
            f"A dev server's URL looks like http://127.0.0.1:8420, not {url!r:.80}. "
            "A deployment is reached by its stack's name."
        ) from None
    path = f"{parts.path.rstrip('/').removesuffix('/api')}/invoke"

    has_listened = False

    def send(request: dict[str, Any]) -> dict[str, Any]:
        nonlocal has_listened
        try:
            with closing(http.client.HTTPConnection(host, port, timeout=_TIMEOUT)) as connection:
                headers = {"Content-Type": "application/json"}
                connection.request("POST", path, dumps(request), headers)
                response = connection.getresponse()
                body = response.read()
        except ConnectionRefusedError as error:
            # A wait outlasts a server's restart. The cause tells it that none was ever there.
            raise Unavailable(
                f"No dev server is listening at {url}. Start one with "
                "`perdure dev package.module:app`, or name a deployment's stack "
                "(--stack, or PERDURE_STACK)."
            ) from (None if has_listened else error)
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            raise Unavailable(f"No answer from the dev server at {url}: {error}") from None
        if (reply := _reply(body)) is None:
            raise Unavailable(
                f"What listens at {url} is not a Perdure dev server: it answered "
                f"{response.status} {response.reason}. Give the right address (--url, or "
                "PERDURE_URL)."
            )
        has_listened = True
        return reply

    return send


def _reply(body: bytes) -> dict[str, Any] | None:
    try:
        reply = json.loads(body)
    except ValueError:
        return None
    match reply:
        case {"error": {"type": str(), "message": str()}}:
            return dict(reply)
        case {"result": _} if "error" not in reply:
            return dict(reply)
    return None
