"""Reads the events of the `gemini` dialect."""

from callgate.demo.mock_responses import Json
from dev.bench.parsing.result import ParsedResponse, PartialCall


def read_event(event: Json, parsed: ParsedResponse) -> None:
    for candidate in event.get("candidates", ()):
        parsed.finished |= "finishReason" in candidate
        for part in candidate.get("content", {}).get("parts", ()):
            parsed.texts.append(part.get("text", ""))
            if "functionCall" in part:
                call = part["functionCall"]
                parsed.partial_calls[len(parsed.partial_calls)] = PartialCall(
                    call.get("name", ""), value=call.get("args")
                )
