"""Mock responses for Gemini's Interactions API."""

import json
from collections.abc import Iterator

from callgate.demo.mock_responses import base
from callgate.demo.mock_responses.base import INPUT_TOKENS, OUTPUT_TOKENS, TOTAL_TOKENS, Json, ScriptedApi, Turn


class ScriptedInteractions(ScriptedApi):
    name = "interactions"
    title = "Gemini Interactions"
    path = "/v1beta/interactions"

    def build_request(self, prompt: str, *, streamed: bool) -> tuple[str, Json]:
        return self.path, {"model": "demo", "stream": streamed, "store": False, "input": prompt}

    def build_body(self, turn: Turn) -> Json:
        return _build_final_interaction(turn) | {"steps": _build_steps(turn)}

    def build_events(self, turn: Turn) -> Iterator[Json]:
        """Yields the events. Omits Google's trailing `[DONE]`, so that every frame of the stream is required."""
        begun = {"id": f"v1_{turn.id}", "object": "interaction", "model": "demo", "status": "in_progress"}
        yield {"event_type": "interaction.created", "interaction": begun}
        yield {"event_type": "interaction.status_update", "interaction_id": begun["id"], "status": "in_progress"}
        for index, step in enumerate(_build_steps(turn)):
            start, deltas = _split_step(turn, step)
            yield {"event_type": "step.start", "index": index, "step": start}
            yield from ({"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas)
            yield {"event_type": "step.stop", "index": index}
        yield {"event_type": "interaction.completed", "interaction": _build_final_interaction(turn)}

    def encode_event(self, event: Json) -> bytes:
        return base.encode_server_sent_event(event, "event_type")


def _build_final_interaction(turn: Turn) -> Json:
    usage = {"total_input_tokens": INPUT_TOKENS, "total_output_tokens": OUTPUT_TOKENS, "total_tokens": TOTAL_TOKENS}
    status = "requires_action" if turn.calls else "completed"
    return {"id": f"v1_{turn.id}", "object": "interaction", "model": "demo", "status": status, "usage": usage}


def _build_steps(turn: Turn) -> list[Json]:
    steps: list[Json] = []
    if turn.thought:
        summary = [{"type": "text", "text": turn.thought}]
        steps.append({"type": "thought", "summary": summary, "signature": turn.signature})
    if turn.text:
        steps.append({"type": "model_output", "content": [{"type": "text", "text": turn.text}]})
    for call_id, name, text in turn.list_calls():
        steps.append({"type": "function_call", "id": call_id, "name": name, "arguments": json.loads(text)})
    return steps


def _split_step(turn: Turn, step: Json) -> tuple[Json, list[Json]]:
    """Returns the start object and the deltas that stream `step`."""
    if step["type"] == "function_call":
        fragments = turn.split_text(json.dumps(step["arguments"]))
        return step | {"arguments": {}}, [{"type": "arguments_delta", "arguments": text} for text in fragments]
    if step["type"] == "thought":
        summary = {"type": "thought_summary", "content": step["summary"][0]}
        return {"type": "thought"}, [summary, {"type": "thought_signature", "signature": turn.signature}]
    return {"type": "model_output"}, [{"type": "text", "text": text} for text in turn.split_text(turn.text)]
