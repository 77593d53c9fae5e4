"""Extracts the calls from a Converse response, and reinserts them as complete blocks with contiguous indexes.

A stream has no terminal event. It is complete when the body ends after `messageStop` and `metadata`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from callgate.errors import ProxyError
from callgate.strict_json import Json, MalformedInputError, parse_object
from callgate.wire.buffer import BOOKKEEPING_BYTES, PartialToolCall
from callgate.wire.dialects.bedrock.converse import blocks
from callgate.wire.dialects.bedrock.converse.blocks import BLOCK_EVENTS, DELTA, INDEX, START
from callgate.wire.dialects.bedrock.converse.calls import ConverseCall
from callgate.wire.dialects.bedrock.converse.request import ConverseRequest
from callgate.wire.errors import LENIENT_HINT, build_truncation_error
from callgate.wire.fields import coerce_object, coerce_string, get_object, get_objects, get_string
from callgate.wire.reader import CONSUMED, EDITED, UNCHANGED, ReadResult, ResponseReader, require_index
from callgate.wire.request import format_hosted_name
from callgate.wire.usage import Usage, sum_tokens

# Several Bedrock models end a turn with complete calls with `end_turn`, and agents execute those calls.
QUALIFYING = ("tool_use", "end_turn")
# Maps each key that can contain a call to its only valid event type. Some clients dispatch on keys, not on the type.
EVENT_TYPE_BY_KEY = {"start": START, "delta": DELTA, "bytes": None, "output": None}


@dataclass(slots=True)
class StreamedBlock:
    number: int
    """The block's sequential index. The provider's indexes may have gaps or duplicates."""
    call: ConverseCall | None = None
    takes_arguments: bool = False
    """Whether the block is an open execution of a provider-run tool."""


class ConverseReader(ResponseReader[ConverseRequest]):
    BODY_KEYS = frozenset({"output"})
    EVENT_KEYS = frozenset(BLOCK_EVENTS)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.metrics: Json = {}
        self._calls: dict[PartialToolCall, ConverseCall] = {}
        self._blocks: dict[int, StreamedBlock] = {}  # Keyed by the provider's index.
        self._block_count = 0
        self._has_metadata = False

    @property
    def client_block_count(self) -> int:
        """The number of blocks that the client has after the verdict."""
        return self.get_client_index(self._block_count)

    def decode_frame(self, kind: bytes, data: bytes) -> Json:
        payload = parse_object(data)
        return {kind.decode(): payload} if self.streamed else payload

    def read_event(self, event: Json) -> ReadResult:
        if not self.streamed:
            return self._read_body(event)
        ((name, payload),) = event.items()
        for key, owner in EVENT_TYPE_BY_KEY.items():
            if key in payload and name != owner:
                raise MalformedInputError(f"`{key}` in an event type that does not define it")
        if name in BLOCK_EVENTS:
            return self._read_block_event(name, payload)
        if name == "messageStop":
            self._record_stop_reason(payload)
        elif name == "metadata":
            self._record_metadata(payload)
        return UNCHANGED

    def _read_body(self, response: Json) -> ReadResult:
        content: list[Any] = get_objects(get_object(get_object(response, "output"), "message"), "content")
        for entry_index, block in enumerate(content):
            if call := self._extract_call(block, is_open=False):
                content[entry_index] = call.partial_call
        self._record_stop_reason(response)
        self._record_metadata(response)
        return EDITED if self._calls else UNCHANGED

    def _record_stop_reason(self, holder: Json) -> None:
        """Records the stop reason. A guardrail can add a second one, and a non-qualifying reason takes precedence."""
        if self.stop_reason is None or self.stop_reason in QUALIFYING:
            self.stop_reason = get_string(holder, "stopReason")

    def _record_metadata(self, holder: Json) -> None:
        self._has_metadata = True
        self.usage |= coerce_object(holder.get("usage"))
        self.metrics |= coerce_object(holder.get("metrics"))
        router = coerce_object(coerce_object(holder.get("trace")).get("promptRouter"))
        self.model = router.get("invokedModelId") or self.model

    def _extract_call(self, block: Json, *, is_open: bool, index: int | None = None) -> ConverseCall | None:
        kind = blocks.get_block_kind(block)
        if kind is None or kind in blocks.NON_CALL_KINDS:
            return None
        if kind == "toolUse" and self.request.is_provider_run(get_object(block, kind)):
            tool = coerce_string(block[kind].get("name"))
            self.hosted.add(format_hosted_name(tool))
            self.hosted_calls.add_call(index, tool, block[kind].get("input"), id=block[kind].get("toolUseId"))
            return None
        if self.stop_reason is not None:
            raise MalformedInputError("a call after the end of the message")
        call = ConverseCall(self.buffer, kind, block, is_open=is_open)
        self._calls[call.partial_call] = call
        return call

    def _read_block_event(self, name: str, payload: Json) -> ReadResult:
        index = require_index(payload, INDEX)
        if name == START:
            block = self._read_start(index, payload)
        elif name == DELTA:
            block = self._read_delta(index, get_object(payload, "delta"))
        else:
            block = self._read_stop(index)
        if block.call and name != START:
            return CONSUMED
        payload[INDEX] = block.number
        return EDITED if block.call or block.number != index else UNCHANGED

    def _begin_block(self, index: int) -> StreamedBlock:
        self.buffer.count_bytes(BOOKKEEPING_BYTES)
        self._blocks[index] = StreamedBlock(self._block_count)
        self._block_count += 1
        return self._blocks[index]

    def _read_start(self, index: int, payload: Json) -> StreamedBlock:
        start = get_object(payload, "start")
        block = self._begin_block(index)
        block.call = self._extract_call(start, is_open=True, index=index)
        if block.call:
            payload["start"] = block.call.partial_call
            block.call.partial_call.index = block.number
        else:
            block.takes_arguments = blocks.get_block_kind(start) == "toolUse"
        return block

    def _read_delta(self, index: int, delta: Json) -> StreamedBlock:
        self.delta_count += bool(delta)
        block = self._blocks.get(index)
        has_arguments = delta.get("toolUse") is not None
        if block and block.call and (block.call.is_open or has_arguments):
            if self.stop_reason is not None:
                raise MalformedInputError("a call after the end of the message")
            block.call.add_delta(delta)
            return block
        # A client that ignores the index appends arguments to the most recently started block.
        if has_arguments and not (block and block.takes_arguments and block.number == self._block_count - 1):
            raise MalformedInputError("an argument delta whose block index is ambiguous")
        if has_arguments:
            self.hosted_calls.append_arguments(index, coerce_object(delta["toolUse"]).get("input"))
        return block if block and not block.call else self._begin_block(index)

    def _read_stop(self, index: int) -> StreamedBlock:
        block = self._blocks.get(index) or self._begin_block(index)
        block.takes_arguments = False
        if block.call:
            block.call.is_open = False
        return block

    @property
    def may_end(self) -> bool:
        return self.stop_reason is not None and (self._has_metadata or self.lenient)

    def build_truncation_error(self) -> ProxyError:
        return build_truncation_error(LENIENT_HINT if self.stop_reason else "")

    def validate_calls(self) -> None:
        for partial_call, call in self._calls.items():
            if self.lenient and self.stop_reason in QUALIFYING:
                call.is_open = False  # Some servers omit `contentBlockStop`.
            call.finalize_arguments()
            self.check_finish_reason(partial_call, self.stop_reason or None, QUALIFYING)

    def build_id_fields(self, partial_call: PartialToolCall, call_id: str) -> Json:
        return {"toolUseId": call_id}

    def write_event(self, event: Json) -> Iterable[Json]:
        if not self.streamed:
            message = event["output"]["message"]
            message["content"] = self.render_placeholders(message["content"])
            return (event,)
        ((name, payload),) = event.items()
        if name in BLOCK_EVENTS:
            payload[INDEX] = self.get_client_index(payload[INDEX])
        if isinstance(partial_call := payload.get("start"), PartialToolCall):
            return () if partial_call.dropped else self._calls[partial_call].build_events(payload[INDEX])
        return (event,)

    def render_call(self, partial_call: PartialToolCall) -> Json:
        return self._calls[partial_call].render_block()

    def parse_usage(self) -> Usage:
        cached = self.usage.get("cacheReadInputTokens")
        written = self.usage.get("cacheWriteInputTokens")
        return Usage(
            input_tokens=sum_tokens(self.usage.get("inputTokens"), cached, written),
            output_tokens=sum_tokens(self.usage.get("outputTokens")),
            cached_tokens=sum_tokens(cached),
            cache_write_tokens=sum_tokens(written),
        )
