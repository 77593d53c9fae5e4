"""An OTLP receiver on loopback, over HTTP and gRPC."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server

from tests.support.polling import wait_until


def decode_any_value(value):
    kind = value.WhichOneof("value")
    return (
        [decode_any_value(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)
    )


def decode_attributes(holder):
    return {pair.key: decode_any_value(pair.value) for pair in holder.attributes}


class OtlpHttpHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status = self.server.status if self.path == "/v1/traces" else 404
        self.server.headers.append(self.headers)
        if status == 200:
            self.server.Export(messages.ExportTraceServiceRequest.FromString(body), None)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *args):
        pass


class OtlpReceiver(ThreadingHTTPServer):
    def __init__(self, status=200):
        super().__init__(("127.0.0.1", 0), OtlpHttpHandler)
        self.status = status
        self.headers = []
        self.spans = []
        self.resource = {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        self._grpc = grpc.server(ThreadPoolExecutor(1))
        add_TraceServiceServicer_to_server(self, self._grpc)
        self.grpc_url = f"http://127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"
        self._grpc.start()

    def Export(self, request, _context):
        for batch in request.resource_spans:
            self.resource = decode_attributes(batch.resource)
            self.spans.extend(span for scope in batch.scope_spans for span in scope.spans)
        return messages.ExportTraceServiceResponse()

    def build_environment(self, **more):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "10", **more}

    def wait_for_request_span(self, response):
        """Waits for the request span of `response`. It ends last, so its children have also been received."""
        wanted = response.headers["x-callgate-request-id"]
        return wait_until(lambda: [s for s in self.spans if decode_attributes(s).get("callgate.request.id") == wanted])[
            0
        ]

    def get_child_spans(self, parent):
        return [span for span in self.spans if span.parent_span_id == parent.span_id]

    def __exit__(self, *args):
        self._grpc.stop(None)
        self.shutdown()
        self.server_close()
