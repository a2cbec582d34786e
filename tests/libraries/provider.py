"""A model provider on loopback, for the real SDKs to talk to. It keeps connections alive."""

import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

API_KEY = "sk-test-not-a-real-key"


def chat_completion(content="Hello.", *, finish_reason="stop", **message):
    """OpenAI's reply. `message` adds to the assistant's message, as `tool_calls=[...]` does."""
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": "test-model",
        "choices": [
            {
                "index": 0,
                "message": {"role": "assistant", "content": content, **message},
                "finish_reason": finish_reason,
            }
        ],
        "usage": {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5},
    }


def message(content="Hello.", *, stop_reason="end_turn"):
    """Anthropic's reply. `content` is text, or a list of content blocks."""
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "test-model",
        "content": [{"type": "text", "text": content}] if isinstance(content, str) else content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": {"input_tokens": 3, "output_tokens": 2},
    }


@dataclass(frozen=True)
class Request:
    """`port` is the client's, so requests with the same one shared a connection."""

    method: str
    path: str
    headers: dict
    body: bytes
    port: int

    def json(self):
        return json.loads(self.body)


@dataclass(frozen=True)
class _Answer:
    body: object = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    hang: bool = False


class Provider:
    """Use it in a `with` block. Unless told otherwise, it answers "Hello." in the caller's format.

    OpenAI(**provider.openai), Anthropic(**provider.anthropic), httpx.get(provider.url)
    """

    def __init__(self):
        self.requests = []
        self._answers = deque()
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.anthropic = {"base_url": self.url, "api_key": API_KEY, "max_retries": 0}
        self.openai = self.anthropic | {"base_url": f"{self.url}/v1"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, body=None, *, status=200, headers=None, times=1):
        """Queue the answer to a coming request. Bytes are sent as they are, the rest as JSON."""
        self._answers.extend([_Answer(body, status, headers or {})] * times)

    def hang(self):
        """Queue no answer at all to a coming request."""
        self._answers.append(_Answer(hang=True))


def _usual_body(path, status):
    if status >= 400:
        return {"type": "error", "error": {"type": "api_error", "message": f"Status {status}."}}
    if path.endswith("/chat/completions"):
        return chat_completion()
    return message() if path.endswith("/messages") else {"text": "Hello."}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        provider = self.server.provider
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        port = self.client_address[1]
        provider.requests.append(Request(self.command, self.path, headers, sent, port))
        try:
            answer = provider._answers.popleft()
        except IndexError:
            answer = _Answer()
        if answer.hang:
            provider._closing.wait()
            self.close_connection = True
            return
        body = answer.body
        if body is None:
            body = _usual_body(self.path.partition("?")[0], answer.status)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(answer.status)
        given = {name.lower(): value for name, value in answer.headers.items()}
        usual = {"content-type": "application/json", "content-length": str(len(data))}
        for name, value in (usual | given).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, *_):
        pass
