"""The example order service that `preset:support-agent` and the policy tutorial query."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ORDERS_BY_PATH = {
    "/orders/A1": {"customer": "c-ann", "total": 40},
    "/orders/A2": {"customer": "c-ann", "total": 900},
    "/orders/B1": {"customer": "c-bob", "total": 40},
}


class _OrderHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        order = ORDERS_BY_PATH.get(self.path)
        body = json.dumps(order or {"error": "no such order"}).encode()
        self.send_response(200 if order else 404)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class _ShopServer(ThreadingHTTPServer):
    request_queue_size = 128  # The default of 5 drops the connections of concurrent lookups.


def create_shop_server(port: int) -> ThreadingHTTPServer:
    """Returns a server for `GET /orders/ID` that is bound to `port` on loopback. Raises OSError."""
    return _ShopServer(("127.0.0.1", port), _OrderHandler)
