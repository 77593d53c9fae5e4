"""The client's response, merged from one or more model attempts that each have their own gate.

After a denial, the request is retried or a notice replaces the calls, and the dialect's `ResponseMerger` appends that
attempt to the first. The relay uses this class, never a `Gate` directly.
"""

import itertools
from collections.abc import Iterable
from typing import Any

from callgate.calls import ToolCall
from callgate.errors import ProxyError
from callgate.strict_json import Json, dump_json
from callgate.wire.buffer import ResponseLimits
from callgate.wire.coalescing.coalescer import DeltaCoalescer
from callgate.wire.dialect import Dialect
from callgate.wire.fields import coerce_string
from callgate.wire.gate import Gate, GateState, OutgoingEvent
from callgate.wire.reader import ResponseReader
from callgate.wire.request import Request
from callgate.wire.retry import ResponseMerger
from callgate.wire.usage import Usage
from callgate.wire.watch import WatchGate


class AttemptSequence:
    def __init__(
        self,
        dialect: Dialect,
        request: Request,
        limits: ResponseLimits,
        *,
        request_id: str,
        lenient: bool = False,
        accumulate: bool = False,
        watch: bool = False,
    ) -> None:
        """`accumulate` retains the model's turn, which `build_retry` and `text` require."""
        self.writer = dialect.writer(request, request_id)
        self.streamed = request.response_format != "whole"
        self.attempt = 0
        self._dialect = dialect
        self._request = request
        self._limits = limits
        self._lenient = lenient
        self._watch = watch
        self._accumulator_type = dialect.accumulator if accumulate else None
        self.merger: ResponseMerger | None = None  # None until calls have been withheld.
        self._earlier_usage = Usage()  # The billed usage of the earlier attempts.
        self._first_id = ""
        self._earlier_model = ""
        self._begin_attempt()

    def _begin_attempt(self) -> None:
        self._gate = (WatchGate if self._watch else Gate)(
            self._dialect,
            self._request,
            self._limits,
            seed=f"{self.writer.request_id}{self.attempt}",
            lenient=self._lenient,
            observer=self._accumulate_event if self._accumulator_type else None,
        )
        self.is_billed = True
        """False if the current attempt replays a stored response, whose usage an earlier request reported."""
        self.reader: ResponseReader[Any] = self._gate.reader
        self._accumulator = self._accumulator_type(self.reader) if self._accumulator_type else None
        # The merger rewrites the events of a later attempt, so they cannot be coalesced.
        deltas = self._dialect.deltas if self._request.response_format == "events" and not self.merger else None
        self.coalescer = DeltaCoalescer(self._gate, deltas, self.writer) if deltas else None

    def _accumulate_event(self, event: Json) -> None:
        if self._accumulator:
            self._accumulator.add_event(event)
            if self._accumulator.size > self._limits.held_bytes:
                self._accumulator = None  # Text is still forwarded, but a retry is no longer possible.

    # Input from the provider

    def feed_bytes(self, data: bytes) -> bytes:
        """Parses `data` and returns the bytes to forward now. The caller must then check `state`."""
        if self.coalescer:
            return self.coalescer.feed_bytes(data)
        return self._encode_events(self._gate.feed_bytes(data))

    def end_body(self) -> bytes:
        """Handles a clean end of the provider's body, and returns the bytes to forward."""
        self.flush_deltas()
        return self._encode_events(self._gate.end_body())

    def flush_deltas(self) -> None:
        """Updates the gate and the writer with the coalesced deltas. Call this before using either during a stream."""
        if self.coalescer:
            self.coalescer.end_run()

    def _encode_events(self, events: Iterable[OutgoingEvent]) -> bytes:
        """Serializes `events` in a single pass, so that buffered events are parsed one at a time. Runs per token."""
        if self.merger:
            events = self._merge_events(events)
        if not self.streamed:
            return b"".join(original or dump_json(event) for event, original in events)
        return b"".join(itertools.starmap(self.writer.encode_event, events))

    def _merge_events(self, events: Iterable[OutgoingEvent]) -> Iterable[OutgoingEvent]:
        if not (merger := self.merger):
            return events
        return ((merged, None) for event, _ in events for merged in merger.merge_event(event))

    # The current attempt

    @property
    def state(self) -> GateState:
        return self._gate.state

    @property
    def error(self) -> ProxyError | None:
        return self._gate.error

    @property
    def calls(self) -> list[ToolCall]:
        return self._gate.calls

    def take_unevaluated_calls(self, *, failed: bool = False) -> list[ToolCall]:
        return self._gate.take_unevaluated_calls(failed=failed)

    @property
    def buffered_bytes(self) -> int:
        return self._gate.buffered_bytes

    @property
    def buffered_call_count(self) -> int:
        return self._gate.buffered_call_count

    @property
    def size(self) -> int:
        """The number of response bytes in memory."""
        return self._gate.size + (self._accumulator.size if self._accumulator else 0)

    @property
    def text(self) -> str:
        return self._accumulator.get_text() if self._accumulator else ""

    def build_keepalive(self) -> bytes:
        """Returns a keep-alive frame, or nothing if no event may follow: some keep-alives require a next event."""
        self.flush_deltas()
        return self.writer.build_keepalive() if self.streamed and self._gate.expects_more else b""

    # Totals over all attempts

    @property
    def usage(self) -> Usage:
        if not self.is_billed:
            return self._earlier_usage
        return self._earlier_usage + self.reader.parse_usage() if self.attempt else self.reader.parse_usage()

    @property
    def model(self) -> str:
        """The last model name that the provider sent. A notice may have none."""
        return coerce_string(self.reader.model) or self._earlier_model

    @property
    def aliases(self) -> dict[str, str]:
        """After a retry, maps each stored id that the client received to the id that later requests must send."""
        if not (self.merger and self.streamed and self._request.may_be_stored and self._first_id and self.reader.id):
            return {}
        return dict.fromkeys(self.merger.orphaned_ids, "") | {self._first_id: self.reader.id}

    # Applying the verdict

    @property
    def replaceable_indexes(self) -> set[int]:
        """The indexes of the `calls` whose arguments `replace_calls` can change."""
        partial_calls = enumerate(self._gate.partial_calls)
        return {index for index, partial_call in partial_calls if self.reader.can_replace_arguments(partial_call)}

    def replace_calls(self, calls: Iterable[ToolCall]) -> None:
        """Sets the values that `release_calls` serializes: one of `calls` for each in `self.calls`."""
        for partial_call, call in zip(self._gate.partial_calls, calls, strict=True):
            partial_call.call = call

    def release_calls(self) -> bytes:
        """Returns the rest of the response, including its calls."""
        output = self._encode_events(self._gate.release_calls())
        if not self.streamed:
            return output
        if self.merger:
            output += b"".join(map(self.writer.encode_event, self.merger.flush_events()))
        if self._watch and self._request.response_format == "events" and not self.reader.ended:
            return output  # The provider sent no terminal event.
        return output + self.writer.build_stream_end()

    def build_retry(self, denial_messages: list[str]) -> tuple[bytes, bytes] | None:
        """Withholds the calls and returns (bytes for the client, next request body), or None if it cannot retry."""
        if not (self._accumulator and self._dialect.merger):
            return None
        denials = list(zip(self._gate.partial_calls, denial_messages, strict=True))
        body = self._accumulator.build_retry_body(self._request.parse_body(), denials)
        if body is None:
            return None
        self._request = self._request.replace_body(body)
        return self._withhold_calls(self.merger or self._dialect.merger()), self._request.data

    def build_notice(self, text: str) -> bytes | None:
        """Withholds the calls and ends the response with `text`. Returns None if that would break the next turn."""
        denied = self.reader
        if not (self._dialect.merger and self._dialect.merger.supports_notice(denied)):
            return None
        merger = self.merger or self._dialect.merger()
        output = self._withhold_calls(merger)
        output += self._encode_events(self._gate.read_generated_events(merger.build_notice(denied, text)))
        return output + self.release_calls()

    def _withhold_calls(self, merger: ResponseMerger) -> bytes:
        """Ends the current attempt without its calls or terminal event, and starts the next."""
        events = [event for event, _ in self._merge_events(self._gate.withhold_calls())]
        output = b"".join(map(self.writer.encode_event, merger.end_attempt(self.reader, events)))
        self.merger = merger
        self._earlier_usage = self.usage
        self._first_id = self._first_id or self.reader.id
        self._earlier_model = self.model
        self.attempt += 1
        self._begin_attempt()
        return output

    def discard_buffers(self) -> None:
        """Frees the buffered data after the request has ended."""
        self._gate.discard_buffers()
        self.coalescer = None
        self._accumulator = None
