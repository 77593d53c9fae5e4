"""The gate for `mode: watch`: it parses tool calls for the audit log and forwards the provider's events unchanged."""

from collections.abc import Iterable
from typing import Any

from callgate.errors import ProxyError
from callgate.strict_json import Json, MalformedInputError, TooManyValuesError
from callgate.wire.framing import Frame
from callgate.wire.gate import Gate, GateState, OutgoingEvent
from callgate.wire.reader import get_event_type

TOLERATED_CODES = ("tool_call_incomplete", "malformed_reply")


class WatchGate(Gate):
    """Buffers frames from the first call on, so that each call is recorded before the client receives it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._frames: list[Frame] = []
        self._frame_bytes = 0
        self._frame_type = b""
        self._is_malformed = False

    def _read_frames(self, frames: Iterable[Frame], output: list[OutgoingEvent]) -> None:
        for frame in frames:
            self._frame_type = frame[0]
            super()._read_frames([frame], output)
            if self.reader.ended:
                return

    def _read_event(self, event: Json, data: bytes | None, output: list[OutgoingEvent]) -> None:
        reader = self.reader
        try:
            super()._read_event(event, data, [])
        except (MalformedInputError, ProxyError) as error:
            self._tolerate_error(error)
            if reader.streamed and reader.TYPE_KEY:
                get_event_type(event, reader.TYPE_KEY)  # The writer cannot frame an event without a type.
        self.last_result = None  # This prevents the coalescing of argument deltas, whose frames are needed.
        if data is None:
            return
        if reader.streamed and not (self._buffer.partial_calls or reader.ended):
            output.append((event, data))
        else:
            self._frames.append((self._frame_type, data))
            self._frame_bytes += len(data)

    def _tolerate_error(self, error: MalformedInputError | ProxyError) -> None:
        """Marks the response as malformed. Re-raises an exceeded limit or a provider error."""
        is_tolerated = error.code in TOLERATED_CODES if isinstance(error, ProxyError) else True
        if isinstance(error, TooManyValuesError) or not is_tolerated:
            raise error
        self._is_malformed = True
        if not self._buffer.partial_calls:  # The response may contain a call, so it needs a record.
            self._buffer.start_call(name="unknown:response")

    def _end_without_terminal_event(self, output: list[OutgoingEvent]) -> None:
        """Does nothing: the client receives the same end of stream as without the proxy."""

    def _finish_reading(self) -> None:
        if not self._is_malformed:
            try:
                self._finalize_calls()
            except (MalformedInputError, ProxyError) as error:
                self._tolerate_error(error)
        for partial_call in self._buffer.partial_calls:
            partial_call.dropped = partial_call.dropped or self._is_malformed or bool(partial_call.rejection_reason)
        self.state = GateState.DECIDING

    @property
    def size(self) -> int:
        return super().size + self._frame_bytes

    def release_calls(self) -> Iterable[OutgoingEvent]:
        self._require_deciding_state()
        self.state = GateState.CLOSED
        return ((self.reader.decode_frame(kind, data) or {}, data) for kind, data in self._frames)

    def discard_buffers(self) -> None:
        super().discard_buffers()
        self._frames = []
