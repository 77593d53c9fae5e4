"""Reads the events of the `chat` dialect."""

from callgate.demo.mock_responses import Json
from dev.bench.parsing.result import ParsedResponse


def read_event(event: Json, parsed: ParsedResponse) -> None:
    for choice in event["choices"]:
        delta = choice.get("delta") or choice.get("message") or {}
        parsed.finished |= "message" in choice
        parsed.texts.append(delta.get("content") or "")
        for index, call in enumerate(delta.get("tool_calls") or ()):
            partial_call = parsed.get_partial_call(call.get("index", index))
            partial_call.name += call["function"].get("name") or ""
            partial_call.fragments.append(call["function"].get("arguments") or "")
