"""Assembles a call block from its deltas and serializes it as one complete block."""

from callgate.strict_json import Json, MalformedInputError
from callgate.wire.block_call import BlockCall
from callgate.wire.buffer import EventBuffer
from callgate.wire.dialects.bedrock.converse import blocks
from callgate.wire.fields import get_object, get_string, omit_keys


class ConverseCall(BlockCall):
    def __init__(self, buffer: EventBuffer, kind: str, block: Json, *, is_open: bool) -> None:
        is_tool_use = kind == "toolUse"
        fields = get_object(block, kind) if is_tool_use else block
        name = get_string(fields, "name") if is_tool_use else f"unknown:{kind}"
        call_id = get_string(fields, "toolUseId") if is_tool_use else ""
        super().__init__(buffer, name, call_id, fields, is_tool_use=is_tool_use, is_open=is_open)

    def add_delta(self, delta: Json) -> None:
        is_arguments = blocks.get_block_kind(delta) == "toolUse"
        self._require_open_block()
        if is_arguments != self.is_tool_use:
            raise MalformedInputError("a call with a delta of another kind")
        if is_arguments:
            self.partial_call.append_arguments(get_string(get_object(delta, "toolUse"), "input"))
        else:
            self._store_delta(delta)

    def render_block(self) -> Json:
        return {"toolUse": self.render_fields()} if self.is_tool_use else self.render_fields()

    def build_events(self, index: int) -> list[Json]:
        partial_call = self.partial_call
        if not self.is_tool_use:
            return blocks.build_block_events(index, partial_call.fields, *self._other_deltas)
        start = {"toolUse": omit_keys(partial_call.fields, "input")}
        return blocks.build_block_events(index, start, {"toolUse": {"input": partial_call.call.text}})
