"""Mock responses for Anthropic Messages."""

import json
from collections.abc import Iterator

from callgate.demo.mock_responses.base import INPUT_TOKENS, OUTPUT_TOKENS, Json, ScriptedApi, Turn


class ScriptedAnthropic(ScriptedApi):
    name = "anthropic"
    title = "Anthropic Messages"
    path = "/v1/messages"

    def build_body(self, turn: Turn) -> Json:
        thinking = {"type": "thinking", "thinking": turn.thought, "signature": turn.signature}
        content: list[Json] = [thinking] if turn.thought else []
        content += [{"type": "text", "text": turn.text}] * bool(turn.text)
        for call_id, name, text in turn.list_calls():
            content.append({"type": "tool_use", "id": call_id, "name": name, "input": json.loads(text)})
        head = {"id": f"msg_{turn.id}", "type": "message", "role": "assistant", "model": "demo", "content": content}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        return {**head, "stop_reason": "tool_use" if turn.calls else "end_turn", "stop_sequence": None, "usage": usage}

    def build_events(self, turn: Turn) -> Iterator[Json]:
        done = self.build_body(turn)
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
        yield {"type": "message_start", "message": done | {"content": [], "stop_reason": None, "usage": usage}}
        for index, block in enumerate(done["content"]):
            if block["type"] == "tool_use":
                start = block | {"input": {}}
                fragments = turn.split_text(json.dumps(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": text} for text in fragments]
            else:
                keys = [key for key in block if key != "type"]
                start = block | dict.fromkeys(keys, "")
                texts = {key: [block[key]] if key == "signature" else turn.split_text(block[key]) for key in keys}
                deltas = [{"type": f"{key}_delta", key: text} for key in keys for text in texts[key]]
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": done["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}
