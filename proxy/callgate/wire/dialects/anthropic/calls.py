"""Assembles a call block from its deltas and serializes it as one complete block."""

from callgate.strict_json import Json, MalformedInputError, parse_json
from callgate.wire.block_call import BlockCall
from callgate.wire.buffer import EventBuffer
from callgate.wire.dialects.anthropic import blocks
from callgate.wire.fields import coerce_string, get_string


class CallBlock(BlockCall):
    def __init__(self, buffer: EventBuffer, block: Json, *, is_open: bool) -> None:
        name = blocks.get_tool_name(block)
        is_tool_use = block.get("type") == "tool_use"
        super().__init__(buffer, name, coerce_string(block.get("id")), block, is_tool_use=is_tool_use, is_open=is_open)
        self.partial_call.dropped = block.get("incomplete") is True

    def add_delta(self, delta: Json) -> None:
        self._require_open_block()
        if delta.get("type") == "input_json_delta":
            self.partial_call.append_arguments(get_string(delta, "partial_json"))
        elif self.is_tool_use:
            raise MalformedInputError("a call with a delta that is not its arguments")
        else:
            self._store_delta(delta)

    def _finalize_unknown_block(self) -> None:
        if streamed_input := bytes(self.partial_call.arguments):
            self._buffer.count_values(streamed_input)
            try:
                self.partial_call.fields["input"] = parse_json(streamed_input)
            except MalformedInputError:
                self.partial_call.rejection_reason = "its input is not complete JSON."
        super()._finalize_unknown_block()

    def build_events(self, index: int, *, input_in_start: bool) -> list[Json]:
        if input_in_start or not self.is_tool_use:
            return blocks.build_block_events(index, self.render_fields(), *self._other_deltas)
        delta = {"type": "input_json_delta", "partial_json": self.partial_call.call.text}
        return blocks.build_block_events(index, self.partial_call.fields | {"input": {}}, delta)
