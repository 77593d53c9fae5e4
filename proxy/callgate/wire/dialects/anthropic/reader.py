"""Extracts the calls from a Messages response, and reinserts them as complete blocks with contiguous indexes.

As in the SDKs, only an event's `type` determines its meaning.
"""

from collections.abc import Iterable
from typing import Any

from callgate.errors import ProxyError
from callgate.strict_json import Json, MalformedInputError
from callgate.wire.buffer import BOOKKEEPING_BYTES, PartialToolCall
from callgate.wire.dialects.anthropic import blocks
from callgate.wire.dialects.anthropic.calls import CallBlock
from callgate.wire.dialects.anthropic.indexes import BlockIndexMap
from callgate.wire.dialects.anthropic.request import AnthropicRequest
from callgate.wire.errors import LENIENT_HINT, ProviderError, build_truncation_error, is_error
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string, get_object, get_objects, get_string
from callgate.wire.reader import CONSUMED, EDITED, UNCHANGED, ReadResult, ResponseReader, get_event_type, require_index
from callgate.wire.request import format_hosted_name
from callgate.wire.usage import Usage, get_reported_cost, sum_tokens

START = "content_block_start"
DELTA = "content_block_delta"
STOP = "content_block_stop"
BLOCK_EVENTS = (DELTA, START, STOP)


class AnthropicReader(ResponseReader[AnthropicRequest]):
    BODY_KEYS = frozenset({"content", "incomplete_content"})
    EVENT_KEYS = frozenset({"type", "index", "delta", "content_block", "message"})
    NESTED_BODY_KEY = "message"
    TYPE_KEY = "type"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # When a non-call block is withdrawn, some clients remove it and others keep it. Their indexes then differ, so a
        # delta could add arguments to the wrong block.
        self.has_withdrawn_block = False
        self._started = False
        self._is_paused = False  # The client can resume the turn, so its complete calls qualify.
        self._finished = False  # True after a stop reason, until the next block event.
        self._calls: dict[PartialToolCall, CallBlock] = {}
        # Keyed by the provider's index. The value is None for a non-call block.
        self._blocks: dict[int, CallBlock | None] = {}
        self._open: set[int] = set()
        self._indexes = BlockIndexMap()

    @property
    def client_block_count(self) -> int:
        """The number of blocks that the client has."""
        return self._indexes.count

    def read_event(self, event: Json) -> ReadResult:
        if is_error(event):
            raise ProviderError(event)
        if not self.streamed:
            return self._read_message(event)
        kind = event.get("type")
        blocks.reject_misplaced_calls(event, kind)
        if kind in BLOCK_EVENTS:
            result = self._read_block_event(event, kind)
        elif get_event_type(event) == "message_start":
            result = self._read_start(get_object(event, "message"))
        else:
            result = self._read_other_event(event)
        if self._calls or result is CONSUMED:
            return result  # `write_event` renumbers a buffered event, once the dropped calls are known.
        return EDITED if self._remap_index(event) else result

    def _read_start(self, message: Json) -> ReadResult:
        if self._blocks or (self._started and get_objects(message, "content")):
            raise MalformedInputError("a duplicate `message_start`")
        if self._started:
            self._record_usage(message)
            return CONSUMED  # Some gateways repeat the event, which makes the JavaScript SDK raise.
        self._started = True
        return self._read_message(message)

    def _read_message(self, message: Json) -> ReadResult:
        self.id = coerce_string(message.get("id"))
        self.model = message.get("model")
        self._record_stop_reason(message)
        self._record_usage(message)
        content: list[Any] = get_objects(message, "content")
        for index, block in enumerate(content):
            if call := self._add_block(index, block, is_open=False):
                content[index] = call.partial_call
        unfinished = coerce_objects(message.get("incomplete_content"))
        non_calls = [block for block in unfinished if block.get("type") != "incomplete_tool_use"]
        if len(non_calls) < len(unfinished):
            message["incomplete_content"] = non_calls
            return EDITED
        return EDITED if self._calls else UNCHANGED

    def _read_other_event(self, event: Json) -> ReadResult:
        if event["type"] == "message_delta":
            self._record_stop_reason(get_object(event, "delta"))
            self._record_usage(event)
        self.ended = event["type"] == "message_stop"
        return UNCHANGED

    def _record_stop_reason(self, holder: Json) -> None:
        if reason := get_string(holder, "stop_reason"):
            self.stop_reason = reason
            self._finished = True
            resumption = coerce_object(coerce_object(holder.get("stop_details")).get("resumption"))
            self._is_paused = reason == "pause_turn" or resumption.get("type") == "available"

    def _record_usage(self, holder: Json) -> None:
        self.usage |= {key: value for key, value in coerce_object(holder.get("usage")).items() if value is not None}

    def _add_block(self, index: int, block: Json, *, is_open: bool) -> CallBlock | None:
        self.buffer.count_bytes(BOOKKEEPING_BYTES)
        call = None
        if tool := blocks.get_provider_tool(block, self.request.hosted_names):
            self.hosted.add(format_hosted_name(tool))
            if block["type"] in ("server_tool_use", "mcp_tool_use"):
                mcp = (block.get("server_name"), block.get("name")) if tool == "mcp" else ("", "")
                self.hosted_calls.add_call(index, tool, block.get("input"), id=block.get("id"), mcp=mcp)
        elif blocks.is_call(block):
            call = CallBlock(self.buffer, block, is_open=is_open)
            self._calls[call.partial_call] = call
        self._blocks[index] = call
        return call

    def _read_block_event(self, event: Json, kind: str) -> ReadResult:
        index = require_index(event)
        self._finished = False
        if kind == DELTA:
            return self._read_delta(index, get_object(event, "delta"))
        if kind == STOP:
            return self._read_stop(index, event.get("incomplete"))
        self._open.add(index)
        if call := self._add_block(index, get_object(event, "content_block"), is_open=True):
            event["content_block"] = call.partial_call
            return EDITED
        return UNCHANGED

    def _read_delta(self, index: int, delta: Json) -> ReadResult:
        self.delta_count += bool(delta)
        if call := self._blocks.get(index):
            call.add_delta(delta)
            return CONSUMED
        has_arguments = delta.get("type") == "input_json_delta" or "partial_json" in delta
        if has_arguments and (index not in self._open or (self.has_withdrawn_block and self._calls)):
            raise MalformedInputError("an argument delta whose block index is ambiguous")
        if has_arguments:
            self.hosted_calls.append_arguments(index, delta.get("partial_json"))
        return UNCHANGED

    def _read_stop(self, index: int, withdrawn: object) -> ReadResult:
        if not isinstance(withdrawn, bool | None):
            raise MalformedInputError("`incomplete` that is not true or false")
        was_open = index in self._open
        self._open.discard(index)
        if call := self._blocks.get(index):
            call.is_open = False
            call.partial_call.dropped |= bool(withdrawn)
            return CONSUMED
        if not was_open:
            if withdrawn:
                raise MalformedInputError("the withdrawal of a block that is not open")
            return CONSUMED  # At the client, this index may belong to a call, which would then run twice.
        self.has_withdrawn_block |= bool(withdrawn)
        return UNCHANGED

    @property
    def may_end(self) -> bool:
        return self._finished and self.lenient

    def build_implied_terminal_event(self) -> Json:
        return {"type": "message_stop"}

    def build_truncation_error(self) -> ProxyError:
        return build_truncation_error(LENIENT_HINT if self._finished else "")

    def validate_calls(self) -> None:
        for partial_call, call in self._calls.items():
            if self.lenient and self.stop_reason == "tool_use":
                call.is_open = False  # Some servers omit `content_block_stop`.
            call.finalize_arguments()
            # An unknown block may not be a call, so `end_turn` also qualifies.
            qualifying = ("tool_use",) if call.is_tool_use else ("tool_use", "end_turn")
            if not self._is_paused:
                self.check_finish_reason(partial_call, self.stop_reason, qualifying)

    def build_id_fields(self, partial_call: PartialToolCall, call_id: str) -> Json | None:
        return {"id": call_id} if self._calls[partial_call].is_tool_use else None

    def write_event(self, event: Json) -> Iterable[Json]:
        if not self.streamed or event["type"] == "message_start":
            message = get_object(event, "message") if self.streamed else event
            if message.get("content"):
                message["content"] = self.render_placeholders(message["content"])
        elif isinstance(partial_call := event.get("content_block"), PartialToolCall):
            if partial_call.dropped:
                return ()
            index = self._indexes.allocate_index()
            return self._calls[partial_call].build_events(index, input_in_start=self.has_withdrawn_block)
        if self.streamed:
            self._remap_index(event)
        return (event,)

    def _remap_index(self, event: Json) -> bool:
        """Sets the block's index to the client's index. Returns whether `event` changed."""
        kind = event["type"]
        if kind == "message_start":
            self._indexes.count = len(get_object(event, "message").get("content") or ())
        if kind not in BLOCK_EVENTS:
            return False
        index: int = event["index"]
        client_index = self._indexes.start_block(index) if kind == START else self._indexes.get_client_index(index)
        if kind == STOP and event.get("incomplete"):
            self._indexes.withdraw_block(index)
        event["index"] = client_index
        return client_index != index

    def render_call(self, partial_call: PartialToolCall) -> Json:
        return self._calls[partial_call].render_fields()

    def parse_usage(self) -> Usage:
        """Sums `iterations` if present, since the top-level counts exclude compaction, advisors and fallbacks."""
        steps = coerce_objects(self.usage.get("iterations")) or [self.usage]

        def sum_counts(*keys: str) -> int | None:
            return sum_tokens(*(step.get(key) for step in steps for key in keys))

        return Usage(
            input_tokens=sum_counts("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
            output_tokens=sum_counts("output_tokens"),
            cached_tokens=sum_counts("cache_read_input_tokens"),
            cache_write_tokens=sum_counts("cache_creation_input_tokens"),
            total_cost_usd=get_reported_cost(self.usage),
        )
