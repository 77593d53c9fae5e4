"""Runs a gate directly, without a proxy or sockets."""

import json
from dataclasses import dataclass, replace

from callgate.config.limits import Limits
from callgate.demo import mock_responses
from callgate.wire import dialects
from callgate.wire.attempts import AttemptSequence
from callgate.wire.dialects.bedrock import eventstream
from callgate.wire.dialects.responses.websocket import RESPONSES_OVER_WEBSOCKET
from callgate.wire.gate import GateState
from callgate.wire.request import RequestTarget

DIALECTS = {dialect.name: dialect for dialect in dialects.DIALECTS if dialect.name in mock_responses.APIS}
SERVER_SENT = [api for api in DIALECTS if mock_responses.APIS[api].content_type == "text/event-stream"]
DONE = b"data: [DONE]\n\n"


def get_dialect(api):
    return RESPONSES_OVER_WEBSOCKET if api == "websocket" else DIALECTS[api]


def build_request(api, *, streamed=True, line=None, **fields):
    path, body = mock_responses.build_request(get_dialect(api).name, streamed=streamed)
    method, target = line.split() if line else ("POST", path)
    path, _, query = target.partition("?")
    body = body | fields if method == "POST" else {}
    parameters = dict(pair.split("=") for pair in query.split("&") if pair)
    return get_dialect(api).request(RequestTarget(method, path, parameters), json.dumps(body).encode(), body)


def build_gate(api, *, lenient=False, limits=None, accumulate=True, coalesce=True, watch=False, **options):
    settings = Limits(**limits or {})
    dialect = get_dialect(api) if coalesce else replace(get_dialect(api), deltas=None)
    return AttemptSequence(
        dialect,
        build_request(api, **options),
        settings,
        request_id="abc",
        lenient=lenient,
        accumulate=accumulate,
        watch=watch,
    )


def encode_sse(*events):
    return b"".join(
        event if isinstance(event, bytes) else mock_responses.encode_server_sent_event(event) for event in events
    )


def is_binary(api):
    return api in mock_responses.APIS and mock_responses.APIS[api].content_type == eventstream.CONTENT_TYPE


def decode_stream(api, stream):
    """Returns `stream` with binary framing and base64 decoded, so that it can be searched."""
    return b"\n".join(mock_responses.APIS[api].unwrap_frames(stream)) if is_binary(api) else stream


def replace_in_stream(api, stream, old, new):
    """Returns `stream` with `old` replaced by `new`, and with valid lengths and checksums."""
    if not is_binary(api):
        return stream.replace(old, new)
    scripted = mock_responses.APIS[api]
    return b"".join(scripted.wrap_data(data.replace(old, new)) for data in scripted.unwrap_frames(stream))


def parse_events(data):
    if data.lstrip().startswith((b"{", b"[")):
        whole = json.loads(data)
        return whole if isinstance(whole, list) else [whole]
    lines = [line[5:].strip() for line in data.split(b"\n") if line.startswith(b"data:")]
    return [json.loads(line) for line in lines if line != b"[DONE]"]


@dataclass
class Outcome:
    before_verdict: bytes
    """The bytes forwarded before the verdict."""
    calls: list
    after_release: bytes
    """The bytes forwarded on release."""
    code: str | None
    message: str

    @property
    def events(self):
        return parse_events(self.before_verdict + self.after_release)


def run_gate(gate, *chunks):
    """Feeds each chunk, ends the body and releases all calls."""
    early = b"".join([*map(gate.feed_bytes, chunks), gate.end_body()])
    if gate.state is GateState.FAILED:
        return Outcome(early, [], b"", gate.error.code, gate.error.message)
    calls = [(call.name, call.arguments) for call in gate.calls]
    return Outcome(early, calls, gate.release_calls(), None, "")


def run_stream(api, *frames, **options):
    return run_gate(
        build_gate(api, **options),
        b"".join(each if isinstance(each, bytes) else mock_responses.APIS[api].encode_event(each) for each in frames),
    )


def run_body(api, body, **options):
    return run_gate(
        build_gate(api, streamed=False, **options), body if isinstance(body, bytes) else json.dumps(body).encode()
    )
