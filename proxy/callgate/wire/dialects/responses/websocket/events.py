"""The control events of a connection: those that start or end a turn, and those that Callgate refuses."""

import re
from dataclasses import dataclass
from typing import Self

from callgate.errors import ProxyError
from callgate.strict_json import Json, MalformedInputError, dump_json
from callgate.text import escape_unprintable
from callgate.wire.dialects.responses.reader import TERMINAL
from callgate.wire.dialects.responses.writer import build_error_event
from callgate.wire.errors import ProviderError
from callgate.wire.fields import coerce_object, coerce_string
from callgate.wire.reader import get_event_type

DEFAULT_LANE = ""
LANE_NAME = re.compile(r"[A-Za-z0-9_.-]{1,256}")
TERMINAL_EVENTS = frozenset({*TERMINAL, "error"})
REFUSAL_REASONS = {
    "response.steer": "It starts a response that no request has asked for. Send the input in the next turn.",
    "response.inject": "A call is released only when its response has ended. Send the result in the next turn.",
    "response.interrupt": "The response goes on. Close the connection to stop it.",
    **dict.fromkeys(
        ("content_part_buffer.create", "content_part_buffer.append", "content_part_buffer.delete"),
        "Send the audio inside `response.create`.",
    ),
}


@dataclass(frozen=True, slots=True)
class ClientEvent:
    data: bytes
    kind: str = ""
    lane: str = DEFAULT_LANE
    echo: Json | None = None
    """The parsed event if it is refused, since the error response echoes some of its fields."""

    @classmethod
    def from_json(cls, data: bytes, event: Json) -> Self:
        kind = get_event_type(event)
        return cls(data, kind, get_lane(event), None if kind == "response.create" else event)

    def build_refusal(self) -> ProxyError | None:
        if self.echo is None:
            return None
        reason = REFUSAL_REASONS.get(self.kind, "Callgate does not know it.")
        return ProxyError("route_refused", f"The event `{escape_unprintable(self.kind, 80)}` is refused. {reason}")

    def encode_error(self, proxy_error: ProxyError, request_id: str) -> bytes:
        """Returns the event-specific failure event if the API defines one, since an `error` event would end a turn."""
        echo = self.echo or {}
        error = proxy_error.to_error_fields(request_id) | {"type": "invalid_request_error"}
        failed: Json = {"type": f"{self.kind}.failed", "sequence_number": 0}
        match self.kind:
            case "response.steer":
                error["code"] = "steering_not_supported"
                event = failed | {"error": error, "steer": _pick_keys(echo, "input", "previous_response_id")}
            case "response.inject":
                error["code"] = "response_already_completed"
                event = failed | {"error": error} | _pick_keys(echo, "input", "response_id")
            case "response.interrupt":
                error["code"] = "interrupt_not_supported"
                event = failed | {"error": error} | _pick_keys(echo, "response_id")
            case _:
                event = build_websocket_error(proxy_error, request_id)
                if "buffer_id" in echo:
                    event["error"]["details"] = _pick_keys(echo, "buffer_id")
        return dump_json(set_lane(event, self.lane))


def get_lane(event: Json) -> str:
    lane = event.get("stream_id")
    if lane is not None and not LANE_NAME.fullmatch(coerce_string(lane)):
        raise MalformedInputError("a `stream_id` that is not 1 to 256 letters, digits, `_`, `.` or `-`")
    return lane or DEFAULT_LANE


def set_lane(event: Json, lane: str) -> Json:
    return event | {"stream_id": lane} if lane else event


def get_error_status(event: Json) -> int | None:
    """Returns the HTTP status of an `error` event that rejects a request."""
    status = event.get("status", event.get("status_code"))
    return status if event.get("type") == "error" and type(status) is int and 400 <= status < 600 else None


def build_websocket_error(proxy_error: ProxyError, request_id: str) -> Json:
    """Returns an `error` event with a status. Codex ignores one without, and retries after any status except 400."""
    if isinstance(proxy_error, ProviderError) and get_error_status(body := coerce_object(proxy_error.body)):
        return body
    status = proxy_error.status if proxy_error.retryable or proxy_error.status == 401 else 400
    return build_error_event(proxy_error, request_id) | {"status": status}


def _pick_keys(event: Json, *keys: str) -> Json:
    return {key: event[key] for key in keys if key in event}
