"""Mock responses for Chat Completions."""

from collections.abc import Iterator

from callgate.demo.mock_responses.base import INPUT_TOKENS, OUTPUT_TOKENS, Json, ScriptedApi, Turn


class ScriptedChat(ScriptedApi):
    name = "chat"
    title = "Chat Completions"
    path = "/v1/chat/completions"
    ending = (b"data: [DONE]\n\n",)

    def build_body(self, turn: Turn) -> Json:
        calls = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}
            for call_id, name, text in turn.list_calls()
        ]
        message: Json = {"role": "assistant", "content": turn.text or None}
        if calls:
            message["tool_calls"] = calls
        if turn.thought:
            message["reasoning_content"] = turn.thought
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        head = {"id": f"chatcmpl-{turn.id}", "object": "chat.completion", "created": 1, "model": "demo"}
        return {**head, "choices": [choice], "usage": usage | {"total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}}

    def build_events(self, turn: Turn) -> Iterator[Json]:
        done = self.build_body(turn)
        head = done | {"object": "chat.completion.chunk", "usage": None}
        deltas: list[Json] = [{"role": "assistant", "content": ""}]
        deltas += [{"reasoning_content": text} for text in turn.split_text(turn.thought)]
        deltas += [{"content": text} for text in turn.split_text(turn.text)]
        for index, call in enumerate(done["choices"][0]["message"].get("tool_calls", ())):
            fragments = [{"function": {"arguments": text}} for text in turn.split_text(call["function"]["arguments"])]
            opening = call | {"function": call["function"] | {"arguments": ""}}
            deltas += [{"tool_calls": [{"index": index, **fragment}]} for fragment in (opening, *fragments)]
        yield from (head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas)
        yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": done["choices"][0]["finish_reason"]}]}
        yield head | {"choices": [], "usage": done["usage"]}
