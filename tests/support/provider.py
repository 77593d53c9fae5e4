"""A scripted mock provider on loopback for every API. Like real providers, it rejects calls without results."""

import json
import re
import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.apis import DOUBLES


@dataclass
class RawResponse:
    """A literal HTTP response. `body` may be a generator, which can sleep between chunks."""

    body: bytes | Iterable[bytes] = b""
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})
    abort: bool = False  # Whether to close the connection without terminating the body.


def build_raw_stream(api, body):
    return RawResponse(body, headers={"content-type": mock_responses.APIS[api].content_type})


def build_raw_json(value, status=200, **headers):
    named = {name.replace("_", "-"): text for name, text in headers.items()}
    return RawResponse(json.dumps(value).encode(), status, {"content-type": "application/json", **named})


@dataclass
class RecordedRequest:
    method: str
    path: str
    headers: dict
    body: bytes
    port: int  # The client's port, which identifies the connection.

    @property
    def json(self):
        return json.loads(self.body or "{}")

    @property
    def api(self):
        return next((api for api, double in DOUBLES.items() if re.search(double.path_pattern, self.path)), "anthropic")

    @property
    def streamed(self):
        return DOUBLES[self.api].is_streamed(self)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve_request(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.build_response(
            RecordedRequest(self.command, self.path, headers, body, self.client_address[1])
        )
        chunked = "content-length" not in response.headers
        try:
            self.send_response(response.status)
            for name, value in (response.headers | ({"transfer-encoding": "chunked"} if chunked else {})).items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in filter(None, [response.body] if isinstance(response.body, bytes) else response.body):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked else chunk)
            self.close_connection = response.abort
            if chunked and not response.abort:
                self.wfile.write(b"0\r\n\r\n")
        except OSError:
            self.close_connection = True
            self.server.disconnected.set()

    do_GET = do_POST = do_DELETE = do_OPTIONS = serve_request

    def log_message(self, *args):
        pass


class Provider(ThreadingHTTPServer):
    """Responds with the entries of `set_script(...)` in order, and repeats the last entry.

    An entry is a Turn (encoded in the request's API and format), a RawResponse, or a function from RecordedRequest to
    either.
    """

    request_queue_size = 512

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self._lock = threading.Lock()
        self.set_script(Turn("Hello."))
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def set_script(self, *entries):
        self._entries, self.requests, self.disconnected = deque(entries), [], threading.Event()
        self._doubles = {api: double() for api, double in DOUBLES.items()}

    def build_response(self, seen):
        with self._lock:
            self.requests.append(seen)
            entry = self._entries.popleft() if len(self._entries) > 1 else self._entries[0]
        entry = entry(seen) if callable(entry) else entry
        if isinstance(entry, RawResponse):
            return entry
        if error_message := self._doubles[seen.api].validate_request(seen.json, entry):
            return build_raw_json(
                {"error": {"message": error_message, "type": "invalid_request_error", "code": 400}}, 400
            )
        if seen.streamed:
            return build_raw_stream(seen.api, mock_responses.build_frames(seen.api, entry))
        return build_raw_json(mock_responses.build_body(seen.api, entry))

    def handle_error(self, *args):
        """Ignores errors, because the proxy closes connections intentionally."""

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()
