"""Mock responses for the Responses API."""

from collections.abc import Iterator

from callgate.demo.mock_responses.base import INPUT_TOKENS, OUTPUT_TOKENS, TOTAL_TOKENS, Json, ScriptedApi, Turn


class ScriptedResponses(ScriptedApi):
    name = "responses"
    title = "Responses"
    path = "/v1/responses"

    def build_request(self, prompt: str, *, streamed: bool) -> tuple[str, Json]:
        return self.path, {"model": "demo", "stream": streamed, "input": prompt}

    def build_body(self, turn: Turn) -> Json:
        output: list[Json] = []
        if turn.thought:
            summary = [{"type": "summary_text", "text": turn.thought}]
            item = {"type": "reasoning", "id": f"rs_{turn.id}", "summary": summary, "encrypted_content": turn.signature}
            output.append(item)
        if turn.text:
            message: Json = {"type": "message", "id": f"msg_{turn.id}", "role": "assistant", "status": "completed"}
            output.append(message | {"content": [{"type": "output_text", "text": turn.text, "annotations": []}]})
        for call_id, name, text in turn.list_calls():
            item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "status": "completed"}
            output.append(item | {"name": name, "arguments": text})
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": TOTAL_TOKENS}
        details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        head = {"id": f"resp_{turn.id}", "object": "response", "created_at": 1, "model": "demo", "status": "completed"}
        return {**head, "output": output, "usage": usage | details}

    def build_events(self, turn: Turn) -> Iterator[Json]:
        done = self.build_body(turn)
        created: Json = done | {"status": "in_progress", "output": [], "usage": None}
        events: list[tuple[str, Json]] = [("created", {"response": created})]
        for index, item in enumerate(done["output"]):
            at = {"item_id": item["id"], "output_index": index}
            blank: Json = {key: type(item[key])() for key in ("content", "arguments") if key in item}
            events.append(("output_item.added", {"output_index": index, "item": item | blank}))
            if item["type"] == "message":
                part = item["content"][0]
                at = at | {"content_index": 0}
                events.append(("content_part.added", at | {"part": part | {"text": ""}}))
                events += [("output_text.delta", at | {"delta": text}) for text in turn.split_text(turn.text)]
                events += [("output_text.done", at | {"text": turn.text}), ("content_part.done", at | {"part": part})]
            elif item["type"] == "function_call":
                fragments = turn.split_text(item["arguments"])
                events += [("function_call_arguments.delta", at | {"delta": text}) for text in fragments]
                events.append(("function_call_arguments.done", at | {"arguments": item["arguments"]}))
            events.append(("output_item.done", {"output_index": index, "item": item}))
        for number, (kind, fields) in enumerate([*events, ("completed", {"response": done})]):
            yield {"type": f"response.{kind}", "sequence_number": number, **fields}
