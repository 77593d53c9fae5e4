"""Reads the events of the `ollama` dialect."""

from callgate.demo.mock_responses import Json
from dev.bench.parsing.result import ParsedResponse, PartialCall


def read_event(event: Json, parsed: ParsedResponse) -> None:
    parsed.finished |= event["done"]
    parsed.texts.append(event["message"]["content"])
    for call in event["message"].get("tool_calls", ()):
        function = call["function"]
        parsed.partial_calls[len(parsed.partial_calls)] = PartialCall(function["name"], value=function["arguments"])
