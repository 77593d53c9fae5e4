"""The base class of response parsers. A reader interprets events; the gate buffers, limits and releases them."""

import bisect
import enum
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from callgate.errors import ProxyError
from callgate.strict_json import Json, MalformedInputError, parse_json
from callgate.text import escape_unprintable
from callgate.wire.buffer import EventBuffer, PartialToolCall
from callgate.wire.errors import LENIENT_HINT, build_duplicate_id_error, build_truncation_error
from callgate.wire.fields import get_index
from callgate.wire.framing import DONE
from callgate.wire.hosted_calls import HostedCallCollector
from callgate.wire.request import Request
from callgate.wire.usage import Usage


class ReadResult(enum.Enum):
    """The effect of `ResponseReader.read_event` on an event."""

    UNCHANGED = enum.auto()  # The provider's original bytes can be forwarded.
    EDITED = enum.auto()  # The event must be re-serialized.
    CONSUMED = enum.auto()  # The event contained only a call fragment, so nothing is forwarded.


UNCHANGED = ReadResult.UNCHANGED
EDITED = ReadResult.EDITED
CONSUMED = ReadResult.CONSUMED


class ResponseReader[RequestT: Request](ABC):
    """Parses one response. `read_event` extracts the calls, and `write_event` reinserts the authorized ones."""

    BODY_KEYS: frozenset[str]
    """The keys of a non-streamed response that `read_event` inspects, or that echo the request."""
    EVENT_KEYS: frozenset[str]
    """The same for a stream event, plus its common scalar keys. The gate scans all other keys for tool calls."""
    NESTED_BODY_KEY: str | None = None
    """The key under which an event contains an object with `BODY_KEYS`."""
    TYPE_KEY: str | None = None
    """The key whose value the writer puts on the `event:` line."""

    def __init__(self, request: RequestT, buffer: EventBuffer, *, lenient: bool, seed: str) -> None:
        self.request = request
        self.buffer = buffer
        self.lenient = lenient
        self.seed = seed  # Unique to this response; used for generated ids.
        self.streamed = request.response_format != "whole"
        self.ended = False  # True after the terminal event.
        self.delta_count = 0
        self.has_text = False
        self.id = ""
        self.model: object = None
        self.stop_reason: str | None = None
        self.usage: Json = {}
        self.hosted: set[str] = set()  # The names of the provider-run tools that ran.
        self.hosted_calls = HostedCallCollector()

    def decode_frame(self, kind: bytes, data: bytes) -> Json | None:
        """Returns the event in a frame, or None if it has none.

        Clients disagree on whether the `event:` line or the data gives an event's type, so `kind` is ignored and the
        writer derives that line from the data. A dialect whose data has no type overrides this method.
        """
        if data == DONE and self.streamed:
            self.read_done_marker()
            return None
        event = parse_json(data)
        if type(event) is dict:
            return event
        if event is None and self.streamed:
            return None  # Some gateways send `null` as a keep-alive.
        raise MalformedInputError("JSON that is not an object")

    @abstractmethod
    def read_event(self, event: Json) -> ReadResult:
        """Replaces each call in `event` with a `PartialToolCall`, in place. A non-streamed response is one event."""

    def read_done_marker(self) -> None:
        """Handles `data: [DONE]` before the terminal event. Gateways add it to streams that do not define it."""
        if not self.may_end:
            raise self.build_truncation_error()

    @property
    def may_end(self) -> bool:
        """Whether a clean end of the body would now be equivalent to the terminal event."""
        return False

    def build_implied_terminal_event(self) -> Json | None:
        """Returns the terminal event to send to the client if the body ended without one."""
        return None

    def build_truncation_error(self) -> ProxyError:
        return build_truncation_error()

    @abstractmethod
    def validate_calls(self) -> None:
        """Sets `rejection_reason` on each call that the finish reason disqualifies. Runs after the terminal event."""

    def ensure_unique_ids(self) -> None:
        """Rejects duplicate call ids, since results reference calls by id. For a lenient upstream, reassigns them."""
        used_ids = set()
        for serial, partial_call in enumerate(self.buffer.partial_calls):
            if partial_call.dropped or not partial_call.id:
                continue
            if (partial_call.choice, partial_call.id) in used_ids:
                fields = self.build_id_fields(partial_call, self.generate_call_id(serial))
                if fields is None or not self.lenient:
                    raise build_duplicate_id_error(lenient_helps=fields is not None)
                partial_call.id = self.generate_call_id(serial)
                partial_call.store_fields(fields)
            used_ids.add((partial_call.choice, partial_call.id))

    def generate_call_id(self, serial: int) -> str:
        return f"call_{self.seed}{serial}"

    def build_id_fields(self, partial_call: PartialToolCall, call_id: str) -> Json | None:
        """Returns the wire fields that give the call the id `call_id`, or None if its id cannot change."""
        return {"id": call_id}

    @abstractmethod
    def write_event(self, event: Json) -> Iterable[Json]:
        """Returns the output for a buffered `event`, with each placeholder rendered or, if dropped, omitted."""

    @abstractmethod
    def render_call(self, partial_call: PartialToolCall) -> Json:
        """Returns the call's wire format, built from the authorized values."""

    def can_replace_arguments(self, partial_call: PartialToolCall) -> bool:
        """Returns whether `render_call` takes the arguments from the JSON object `partial_call.call.text` alone."""
        return not (partial_call.is_unknown or partial_call.freeform)

    @abstractmethod
    def parse_usage(self) -> Usage: ...

    def render_placeholders(self, entries: list[Any]) -> list[Json]:
        """Returns `entries` with each placeholder rendered or, if dropped, omitted."""
        kept = [entry for entry in entries if not (isinstance(entry, PartialToolCall) and entry.dropped)]
        return [self.render_call(entry) if isinstance(entry, PartialToolCall) else entry for entry in kept]

    def get_client_index(self, index: int) -> int:
        """Returns `index` less the number of dropped calls before it. Call this only after the verdict."""
        return index - bisect.bisect_left(self._dropped_indexes, index)

    @functools.cached_property
    def _dropped_indexes(self) -> list[int]:
        return sorted(call.index for call in self.buffer.partial_calls if call.dropped and call.index is not None)

    def check_finish_reason(
        self, partial_call: PartialToolCall, reason: str | None, qualifying: Sequence[str], *, late: bool = False
    ) -> None:
        """Sets the call's `rejection_reason` unless the finish `reason` is in `qualifying`.

        `late` means that part of the call arrived after the finish reason. A qualifying reason is then ignored, but
        another one, such as `length`, still disqualifies the call.
        """
        if late and reason in qualifying:
            reason = None
        lenient_helps = reason in (None, "stop", "end_turn")
        if reason not in qualifying and not (lenient_helps and self.lenient):
            ending = f"with `{escape_unprintable(reason, 40)}`" if reason else "without a finish reason"
            partial_call.rejection_reason = f"the reply ended {ending}.{LENIENT_HINT if lenient_helps else ''}"


def get_event_type(event: Json, key: str = "type") -> str:
    """Returns `event[key]`, validated so that it cannot inject a line break into the `event:` line."""
    kind = event.get(key)
    if type(kind) is not str or not (0 < len(kind) <= 200 and kind.isascii() and kind.isprintable()):
        raise MalformedInputError(f"an event whose `{key}` is not a printable ASCII string")
    return kind


def require_index(event: Json, key: str = "index") -> int:
    index = get_index(event, key)
    if index is None:
        raise MalformedInputError(f"a content event without `{key}`")
    return index
