"""The requests and responses in the exceptions of httpx, requests and urllib.

A response is stored with its status, headers and body, and a request with only its method and URL.
Each comes back as its library's own class if that is loaded, and as a stand-in if not.
"""

from __future__ import annotations

import contextlib
import io
import json
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from perdure.values.exceptions.credentials import REDACTED, Redactor, is_secret_parameter
from perdure.values.exceptions.stand_ins import OBJECT, NotStored, Unloaded, left_out
from perdure.values.tagged import Json, tag, untag

_HTTPX = {"Request": "request", "Response": "response", "Headers": "headers", "URL": "url"}
# By package and class name.
_KINDS = {
    **{(package, name): kind for package in ("httpx", "httpx2") for name, kind in _HTTPX.items()},
    ("requests", "Request"): "request",
    ("requests", "PreparedRequest"): "request",
    ("requests", "Response"): "response",
    ("requests", "CaseInsensitiveDict"): "headers",
    ("http", "HTTPMessage"): "headers",
    ("email", "Message"): "headers",
    ("urllib", "Request"): "request",
    ("botocore", "AWSPreparedRequest"): "request",
}
KINDS = frozenset(_KINDS.values())
_MAY_HOLD_CREDENTIALS = "it may hold credentials"
# urllib leaves an error's body on the socket. Reading it must not hold up the worker.
_BODY_SECONDS = 2.0
_MAX_BODY_BYTES = 4 * 2**20


def classify(value: object) -> tuple[str, str] | None:
    """The library and the kind of an HTTP object, or None for anything else."""
    for base in type(value).__mro__:
        library = str(base.__module__).partition(".")[0]
        if kind := _KINDS.get((library, base.__name__)):
            return library, kind
    return None


def learn_credentials(value: Any, redactor: Redactor) -> None:
    """If `value` is a request or a response, tell `redactor` what was sent."""
    match classify(value):
        case (_, "response"):
            for response in (*value.history, value):
                learn_credentials(_request_of(response), redactor)
        case (_, "request"):
            redactor.learn_from_text(_url_of(value))
            sent = {**(value.headers or {}), **getattr(value, "unredirected_hdrs", {})}
            for name, content in sent.items():
                redactor.learn_from_header(_text(name), _text(content))


def write(value: Any, library: str, kind: str, redactor: Redactor) -> Json:
    fields: dict[str, Any]
    if kind == "url":
        fields = {"url": redactor.text(str(value))}
    elif kind == "headers":
        fields = {"headers": _write_headers(value, redactor)}
    elif kind == "request":
        method = value.get_method() if library == "urllib" else value.method
        fields = {"method": method, "url": redactor.text(_url_of(value))}
    else:
        fields = _write_response(value, library, redactor)
        fields["history"] = [_write_response(each, library, redactor) for each in value.history]
    return {OBJECT: kind, "library": library, **tag(fields, "the response")}


def _write_response(response: Any, library: str, redactor: Redactor) -> dict[str, Any]:
    held, request = vars(response), _request_of(response)
    # Not `.content`, which would read a stream.
    content = held.get("_content")
    if library == "requests":
        reason, url, version = response.reason, response.url, None
    else:
        reason, url, version = (
            response.reason_phrase,
            request and request.url,
            response.http_version,
        )
    return {
        "status_code": response.status_code,
        "reason": reason and redactor.text(_text(reason)),
        "http_version": version,
        "url": url and redactor.text(str(url)),
        "method": request and request.method,
        "headers": _write_headers(response.headers, redactor),
        "content": _compact(redactor.data(content)) if isinstance(content, bytes) else None,
        "encoding": response.encoding,
        "elapsed": held.get("elapsed", held.get("_elapsed")),
        "history": [],
    }


def _write_headers(headers: Any, redactor: Redactor) -> list[list[str]]:
    pairs = headers.multi_items() if hasattr(headers, "multi_items") else headers.items()
    return [
        [_text(name), REDACTED if is_secret_parameter(_text(name)) else redactor.text(_text(value))]
        for name, value in pairs
    ]


def _request_of(response: Any) -> Any:
    return vars(response).get("request") or vars(response).get("_request")


def _url_of(request: Any) -> str:
    return str(getattr(request, "full_url", None) or request.url)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _compact(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def view(stored: Json) -> Any:
    """As plain data, for `ErrorInfo.data`."""
    fields = untag(stored)
    match stored[OBJECT]:
        case "url":
            return fields["url"]
        case "headers":
            return dict(_Headers(fields["headers"]))
        case "request":
            return {"method": fields["method"], "url": fields["url"]}
    return {
        "status_code": fields["status_code"],
        "url": fields["url"],
        "headers": dict(_Headers(fields["headers"])),
        "text": _body_text(fields),
    }


def _body(fields: dict[str, Any]) -> bytes | None:
    content: str | bytes | None = fields["content"]
    return content.encode() if isinstance(content, str) else content


def _body_text(fields: dict[str, Any]) -> str | None:
    if (body := _body(fields)) is None:
        return None
    try:
        return body.decode(fields["encoding"] or "utf-8", errors="replace")
    except LookupError:
        return body.decode(errors="replace")


def read(stored: Json) -> Any:
    fields, name = untag(stored), stored["library"]
    if name in ("http", "email"):
        return _message(fields["headers"])
    if name in ("httpx", "httpx2") and name in sys.modules:
        return _for_httpx(sys.modules[name], stored[OBJECT], fields)
    if name == "requests" and name in sys.modules:
        return _for_requests(sys.modules[name], stored[OBJECT], fields)
    return _stand_in(stored, stored[OBJECT], fields)


def _withheld(path: str, why: str = _MAY_HOLD_CREDENTIALS) -> Any:
    return NotStored(left_out(path, why))


def _unread() -> Any:
    return _withheld("response.content", "the step had not read it")


def _for_httpx(httpx: Any, kind: str, fields: dict[str, Any]) -> Any:
    if kind == "url":
        return httpx.URL(fields["url"])
    if kind == "headers":
        return httpx.Headers(fields["headers"], encoding="utf-8")
    if kind == "request":
        request = httpx.Request(fields["method"], fields["url"])
        request.headers, request._content = (
            _withheld("request.headers"),
            _withheld("request.content"),
        )
        return request
    body = _body(fields)
    response = httpx.Response(
        fields["status_code"],
        content=iter(()) if body is None else body,
        request=_for_httpx(httpx, "request", fields) if fields["method"] else None,
        history=[_for_httpx(httpx, "response", each) for each in fields["history"]],
        extensions={
            "reason_phrase": fields["reason"].encode(),
            "http_version": fields["http_version"].encode(),
        },
    )
    response.close()
    # Only now, or httpx would add headers of its own and decompress the body a second time.
    response.headers = _for_httpx(httpx, "headers", fields)
    response.encoding = fields["encoding"]
    if fields["elapsed"] is not None:
        response.elapsed = fields["elapsed"]
    return response


def _for_requests(requests: Any, kind: str, fields: dict[str, Any]) -> Any:
    if kind == "headers":
        return requests.structures.CaseInsensitiveDict(fields["headers"])
    if kind == "request":
        request = requests.PreparedRequest()
        request.method, request.url = fields["method"], fields["url"]
        request.headers, request.body = _withheld("request.headers"), _withheld("request.body")
        return request
    response, body = requests.Response(), _body(fields)
    response._content, response._content_consumed = _unread() if body is None else body, True
    response.headers = _for_requests(requests, "headers", fields)
    response.history = [_for_requests(requests, "response", each) for each in fields["history"]]
    response.cookies = _withheld("response.cookies")
    response.request = _for_requests(requests, "request", fields) if fields["method"] else None
    for name in ("status_code", "reason", "url", "encoding", "elapsed"):
        setattr(response, name, fields[name])
    return response


def _message(pairs: list[list[str]]) -> Any:
    from http.client import HTTPMessage  # slow to import, and seldom needed

    message = HTTPMessage()
    for name, value in pairs:
        message[name] = value
    return message


def _stand_in(stored: Json, kind: str, fields: dict[str, Any]) -> Any:
    library = stored["library"]
    if kind == "url":
        return fields["url"]
    if kind == "headers":
        return _Headers(fields["headers"])
    if kind == "request":
        members = {"method": fields["method"], "url": fields["url"]}
        members |= {name: _withheld(f"request.{name}") for name in ("headers", "body", "content")}
        request = {OBJECT: kind, "library": library, "method": members["method"]}
        return Unloaded(request | {"url": fields["url"]}, library, "Request", members)
    body, status = _body(fields), fields["status_code"]
    members = {
        **{name: fields[name] for name in ("status_code", "url", "encoding", "elapsed")},
        "reason" if library == "requests" else "reason_phrase": fields["reason"],
        "headers": _Headers(fields["headers"]),
        "request": _stand_in(stored, "request", fields),
        "content": _unread() if body is None else body,
        "text": _unread() if body is None else _body_text(fields),
        "json": _unread() if body is None else lambda **options: json.loads(body, **options),
    }
    if library == "requests":
        return _RequestsResponse(stored, library, "Response", members | {"ok": status < 400})
    return Unloaded(stored, library, "Response", members)


class _RequestsResponse(Unloaded):
    def __bool__(self) -> bool:
        return bool(vars(self)["ok"])


class _Headers(Mapping[str, str]):
    """Headers by name in any case, with the values of a repeated one joined."""

    def __init__(self, pairs: Iterable[list[str]]) -> None:
        self._values: dict[str, list[str]] = {}
        for name, value in pairs:
            self._values.setdefault(name.lower(), []).append(value)

    def __getitem__(self, name: str) -> str:
        return ", ".join(self._values[name.lower()])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def is_urllib_error(kind: type) -> bool:
    return "urllib.error" in sys.modules and issubclass(kind, sys.modules["urllib.error"].HTTPError)


def urllib_state(error: Any, state: dict[str, Any]) -> dict[str, Any]:
    """urllib's `HTTPError` is also its response's file. Its `fp` is stored as the unread bytes."""
    of_the_file = ("file", "name", "delete", "_closer")
    kept = {
        name: value
        for name, value in state.items()
        if name not in of_the_file and not (hasattr(io.BytesIO, name) and callable(value))
    }
    with contextlib.suppress(Exception):
        kept["fp"] = _rest_of(state["fp"])
        open_urllib_body(error, kept["fp"])  # whoever else has the error can still read it
    return kept


def _rest_of(file: Any) -> bytes:
    if isinstance(file, io.BytesIO):
        return file.getvalue()[file.tell() :]
    if file.isclosed():
        return b""
    file.fp.raw._sock.settimeout(_BODY_SECONDS)
    body, deadline = b"", time.monotonic() + _BODY_SECONDS
    while chunk := file.read1(2**16):
        body += chunk
        if len(body) > _MAX_BODY_BYTES or time.monotonic() > deadline:
            raise TimeoutError
    return body


def open_urllib_body(error: Any, body: object) -> None:
    if type(body) is bytes:
        sys.modules["urllib.response"].addbase.__init__(error, io.BytesIO(body))
    elif type(body) is NotStored:
        vars(error)["file"] = body
