"""Mock responses for Gemini's generateContent."""

from collections.abc import Iterator

from callgate.demo.mock_responses.base import INPUT_TOKENS, OUTPUT_TOKENS, Json, ScriptedApi, Turn


class ScriptedGemini(ScriptedApi):
    name = "gemini"
    title = "Gemini"
    path = "/v1beta/models/demo:streamGenerateContent?alt=sse"
    has_call_ids = False

    def build_request(self, prompt: str, *, streamed: bool) -> tuple[str, Json]:
        path = self.path if streamed else "/v1beta/models/demo:generateContent"
        return path, {"contents": [{"role": "user", "parts": [{"text": prompt}]}]}

    def build_body(self, turn: Turn) -> Json:
        return _build_response(turn, _build_parts(turn, [turn.text]), last=True)

    def build_events(self, turn: Turn) -> Iterator[Json]:
        for part in _build_parts(turn, turn.split_text(turn.text)):
            yield _build_response(turn, [part], last=False)
        yield _build_response(turn, [{"text": ""}], last=True)


def _build_response(turn: Turn, parts: list[Json], *, last: bool) -> Json:
    candidate: Json = {"index": 0, "content": {"role": "model", "parts": parts}}
    usage = {"promptTokenCount": INPUT_TOKENS}
    if last:
        candidate["finishReason"] = "STOP"
        usage |= {"candidatesTokenCount": OUTPUT_TOKENS, "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "demo", "responseId": turn.id}


def _build_parts(turn: Turn, texts: list[str]) -> list[Json]:
    calls: list[Json] = [{"functionCall": {"name": name, "args": dict(values)}} for name, values in turn.calls]
    if calls and turn.thought:
        calls[0]["thoughtSignature"] = turn.signature
    thoughts: list[Json] = [{"text": turn.thought, "thought": True}] if turn.thought else []
    return thoughts + [{"text": text} for text in texts if text] + calls
