"""No web page but the console's own can make a browser act on the user's credentials.

The `Host` check stops DNS rebinding. `Origin` and `Sec-Fetch-Site` stop other sites, and other
ports of this machine. A JSON body needs a preflight, which is never granted, so a browser that
sends neither header is stopped too. Programs on this machine are trusted.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any, TypeAlias
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from perdure.client.remote import MAX_PAYLOAD_BYTES
from perdure.console.replies import JSON, refuse

Objection: TypeAlias = tuple[HTTPStatus, str]

# Any port: a tunnel or a container can change it on the way.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE | re.ASCII)
_LENGTH = re.compile(r"[0-9]{1,18}")
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy to make trusted markup, the browser refuses `innerHTML` and its kin outright.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # Under "no-referrer", some browsers send the console's own posts with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_REPLACED = {name.lower() for name in _HEADERS}


def guard(app: WSGIApplication) -> WSGIApplication:
    """Wrap `app`, which then sees only requests from this machine's programs or its own pages."""

    def guarded(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def respond(
            status: str, headers: list[tuple[str, str]], exc_info: Any = None
        ) -> Callable[[bytes], object]:
            own = [header for header in headers if header[0].lower() not in _REPLACED]
            return start_response(status, [*own, *_HEADERS.items()], exc_info)

        if objection := _object_to_sender(environ) or _object_to_body(environ):
            return refuse(respond, *objection)
        return app(environ, respond)

    return guarded


def _object_to_sender(environ: WSGIEnvironment) -> Objection | None:
    host = environ.get("HTTP_HOST", "")
    if not _LOOPBACK.fullmatch(host):
        return HTTPStatus.FORBIDDEN, f"Use localhost or 127.0.0.1 as the host, not {host!r:.80}."
    origin = environ.get("HTTP_ORIGIN")
    if origin is not None and origin.lower() != f"http://{host.lower()}":
        return HTTPStatus.FORBIDDEN, f"Requests from the origin {origin!r:.80} are refused."
    is_own = environ.get("HTTP_SEC_FETCH_SITE", "none") in ("none", "same-origin")
    if not is_own and not _follows_link(environ):
        return HTTPStatus.FORBIDDEN, "Requests from other sites are refused."
    return None


def _follows_link(environ: WSGIEnvironment) -> bool:
    """A link in a runbook may open the front page, which its author can neither read nor drive."""
    keys = ("REQUEST_METHOD", "PATH_INFO", "HTTP_SEC_FETCH_MODE", "HTTP_SEC_FETCH_DEST")
    return [environ.get(key) for key in keys] == ["GET", "/", "navigate", "document"]


def _object_to_body(environ: WSGIEnvironment) -> Objection | None:
    kind = environ.get("CONTENT_TYPE", "").partition(";")[0].strip().lower()
    if environ["REQUEST_METHOD"] == "POST" and kind != JSON:
        return HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"A POST needs the header Content-Type: {JSON}."
    length = environ.get("CONTENT_LENGTH") or "0"
    if "HTTP_TRANSFER_ENCODING" in environ or not _LENGTH.fullmatch(length):
        return HTTPStatus.LENGTH_REQUIRED, "Give the body's size in Content-Length."
    if int(length) > MAX_PAYLOAD_BYTES:
        return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, (
            f"The request is {int(length):,} bytes, and the limit is {MAX_PAYLOAD_BYTES:,}. "
            "Put large data in S3, and pass its key."
        )
    return None
