"""The state machine for one provider response: forwards text, buffers tool calls and re-serializes released calls.

    READING ── terminal event ──► DECIDING ── release or withhold ──► CLOSED
       └────── any error ───────► FAILED

A gate is never reset. It only selects the events to forward: `attempts.py` serializes them, and the relay performs I/O
and authorization.
"""

import enum
from collections.abc import Callable, Iterable

from callgate.calls import ToolCall
from callgate.errors import ProxyError, build_limit_error
from callgate.strict_json import Json, MalformedInputError, dump_json, parse_json
from callgate.text import escape_unprintable
from callgate.wire.buffer import EventBuffer, PartialToolCall, ResponseLimits
from callgate.wire.detector import reject_unread_calls
from callgate.wire.dialect import Dialect
from callgate.wire.errors import build_malformed_error
from callgate.wire.fields import coerce_object
from callgate.wire.framing import BodyFramer, Frame, JsonArrayFramer
from callgate.wire.reader import CONSUMED, UNCHANGED, ReadResult
from callgate.wire.request import Request

OutgoingEvent = tuple[Json, bytes | None]
"""An event to forward, with the provider's original bytes if it is unchanged."""


class GateState(enum.Enum):
    READING = enum.auto()
    DECIDING = enum.auto()
    CLOSED = enum.auto()
    FAILED = enum.auto()


READING = GateState.READING  # Enum member access is slow, and this is read per token.


class Gate:
    def __init__(
        self,
        dialect: Dialect,
        request: Request,
        limits: ResponseLimits,
        *,
        seed: str,
        lenient: bool = False,
        observer: Callable[[Json], None] | None = None,
    ) -> None:
        """`seed` is unique to this response. `observer` receives each event, with a `PartialToolCall` per call."""
        self.state = READING
        self.error: ProxyError | None = None
        self.last_result: ReadResult | None = None
        """The read result of the last event in the most recent input."""
        self._buffer = EventBuffer(limits)
        self.reader = dialect.reader(request, self._buffer, lenient=lenient, seed=seed)
        stream_framer = JsonArrayFramer if request.response_format == "array" else dialect.framer
        self.framer = stream_framer(limits.event_bytes) if self.reader.streamed else BodyFramer(limits.held_bytes)
        self._known_keys = self.reader.EVENT_KEYS if self.reader.streamed else self.reader.BODY_KEYS
        self._observer = observer
        self._bytes_left = limits.reply_bytes
        self._events_left = limits.events
        self._plain_body: OutgoingEvent | None = None  # A non-streamed body without calls is forwarded unchanged.
        self._reported = False

    # Input from the provider

    def feed_bytes(self, data: bytes) -> list[OutgoingEvent]:
        """Parses `data` and returns the events to forward now. The caller must then check `state`."""
        output: list[OutgoingEvent] = []
        self.last_result = None
        if self.state is READING:
            try:
                self._bytes_left -= len(data)
                if self._bytes_left < 0:
                    raise build_limit_error("reply_bytes", "The reply")
                self._read_frames(self.framer.feed_bytes(data), output)
                if self.reader.ended:
                    self._finish_reading()
            except (ProxyError, MalformedInputError) as error:
                self._set_error(error)
        return output

    def end_body(self) -> list[OutgoingEvent]:
        """Handles a clean end of the body, and returns the events to forward."""
        output: list[OutgoingEvent] = []
        if self.state is READING:
            try:
                if frame := self.framer.end_body():
                    self._read_frames([frame], output)
                if self.reader.streamed and not self.reader.ended:
                    self._end_without_terminal_event(output)
                self._finish_reading()
            except (ProxyError, MalformedInputError) as error:
                self._set_error(error)
        return output

    def _end_without_terminal_event(self, output: list[OutgoingEvent]) -> None:
        if not self.reader.may_end:
            raise self.reader.build_truncation_error()
        if ending := self.reader.build_implied_terminal_event():
            self._read_event(ending, None, output)

    def read_generated_events(self, events: Iterable[Json]) -> list[OutgoingEvent]:
        """Reads `events`, a complete response that Callgate generated (such as a notice), instead of provider bytes."""
        output: list[OutgoingEvent] = []
        for event in events:
            self._read_event(parse_json(dump_json(event)), None, output)  # The reader mutates the copy.
        self._finish_reading()
        return output

    def _read_frames(self, frames: Iterable[Frame], output: list[OutgoingEvent]) -> None:
        """Reads `frames` up to the terminal event. This loop runs per token."""
        reader = self.reader
        for kind, data in frames:
            self._events_left -= 1
            if self._events_left < 0:
                raise build_limit_error("events", "The number of events")
            event = reader.decode_frame(kind, data)
            if event is not None:
                self._read_event(event, data, output)
            if reader.ended:
                return

    def _read_event(self, event: Json, data: bytes | None, output: list[OutgoingEvent]) -> None:
        """Appends `event` to `output`, or buffers it if it is terminal or a call has started."""
        reader = self.reader
        result = self.last_result = reader.read_event(event)
        if result is CONSUMED:
            return
        if not self._known_keys.issuperset(event):
            reject_unread_calls(event, self._known_keys)
        if reader.NESTED_BODY_KEY in event:
            reject_unread_calls(coerce_object(event[reader.NESTED_BODY_KEY]), reader.BODY_KEYS)
        if self._observer:
            self._observer(event)
        original = data if result is UNCHANGED else None
        if self._buffer.partial_calls or reader.ended:
            self._buffer.enqueue_event(event)
        elif reader.streamed:
            output.append((event, original))
        else:
            self._plain_body = (event, original)

    def _finish_reading(self) -> None:
        self._finalize_calls()
        for partial_call in self.partial_calls:
            if reason := partial_call.rejection_reason:
                name = escape_unprintable(partial_call.name, 80) or "a tool"
                raise ProxyError("tool_call_incomplete", f"The call to {name} was withheld: {reason}")
        self.state = GateState.DECIDING

    def _finalize_calls(self) -> None:
        self.reader.validate_calls()
        self.reader.ensure_unique_ids()
        for partial_call in self._buffer.partial_calls:
            partial_call.finalize_call()

    def _set_error(self, error: ProxyError | MalformedInputError) -> None:
        self.state = GateState.FAILED
        self.error = build_malformed_error(error) if isinstance(error, MalformedInputError) else error

    # Interface for `DeltaCoalescer`

    def get_remaining_bytes(self, min_event_bytes: int, *, is_buffered: bool) -> int:
        """Returns a total size of events, each of at least `min_event_bytes`, that cannot exceed any limit."""
        limits = self._buffer.limits
        remaining = min(limits.event_bytes, self._bytes_left, self._events_left * min_event_bytes)
        if not is_buffered:
            return remaining
        return min(
            remaining, limits.held_bytes - self._buffer.size, limits.argument_bytes - self._buffer.last_argument_bytes
        )

    def count_coalesced_events(self, event_count: int, size: int) -> None:
        self._events_left -= event_count
        self._bytes_left -= size
        self.reader.delta_count += event_count

    def read_coalesced_event(self, coalesced: Json) -> None:
        """Reads one event that combines several deltas, which are already counted and, if text, forwarded."""
        deltas = self.reader.delta_count
        try:
            self._read_event(coalesced, None, [])
        except (ProxyError, MalformedInputError) as error:
            self._set_error(error)
        self.reader.delta_count = deltas

    # Buffered state

    @property
    def partial_calls(self) -> list[PartialToolCall]:
        """The calls that a release would deliver."""
        return [partial_call for partial_call in self._buffer.partial_calls if not partial_call.dropped]

    @property
    def calls(self) -> list[ToolCall]:
        """The calls to authorize."""
        self._require_deciding_state()
        return [partial_call.call for partial_call in self.partial_calls]

    def take_unevaluated_calls(self, *, failed: bool = False) -> list[ToolCall]:
        """Returns the names and ids of the calls that the policy will not evaluate, for the audit log.

        These are the dropped calls or, if the request `failed`, all buffered calls. A second invocation returns an
        empty list, so no call is logged twice.
        """
        if self._reported:
            return []
        self._reported = True
        return [ToolCall(call.name, {}, call.id) for call in self._buffer.partial_calls if failed or call.dropped]

    @property
    def buffered_bytes(self) -> int:
        return self._buffer.size

    @property
    def buffered_call_count(self) -> int:
        return len(self._buffer.partial_calls)

    @property
    def size(self) -> int:
        """The number of bytes that this gate holds in memory."""
        body = self._plain_body[1] if self._plain_body else None
        return self._buffer.size + len(self.framer.buffer) + len(body or b"")

    @property
    def expects_more(self) -> bool:
        """Whether the client is guaranteed to receive another event."""
        return bool(self._buffer.partial_calls) or not self.reader.may_end

    # Applying the verdict

    def release_calls(self) -> Iterable[OutgoingEvent]:
        """Returns the buffered events, with each call serialized from the authorized values.

        The events are parsed lazily, since their parsed form can be far larger than their text.
        """
        self._require_deciding_state()
        return self._rebuild_events()

    def _rebuild_events(self) -> Iterable[OutgoingEvent]:
        self.state = GateState.CLOSED
        if self._plain_body:
            return [self._plain_body]
        return ((written, None) for event in self._buffer.iter_events() for written in self.reader.write_event(event))

    def withhold_calls(self) -> Iterable[OutgoingEvent]:
        """Returns the buffered events without any calls."""
        self._require_deciding_state()
        for partial_call in self._buffer.partial_calls:
            partial_call.dropped = True
        return self._rebuild_events()

    def discard_buffers(self) -> None:
        """Frees the buffered data after the request has ended."""
        self._buffer.clear_contents()
        self._plain_body = None
        self._observer = None
        self.error = None

    def _require_deciding_state(self) -> None:
        if self.state is not GateState.DECIDING:
            raise RuntimeError(f"the gate is {self.state.name}")
