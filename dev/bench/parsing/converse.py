"""Reads the events of the `converse` dialect."""

from callgate.demo.mock_responses import Json
from dev.bench.parsing.result import ParsedResponse, PartialCall


def read_event(event: Json, parsed: ParsedResponse) -> None:
    parsed.finished |= "metadata" in event or "output" in event
    if "output" in event:
        for index, block in enumerate(event["output"]["message"]["content"]):
            parsed.texts.append(block.get("text", ""))
            if call := block.get("toolUse"):
                parsed.partial_calls[index] = PartialCall(call["name"], value=call["input"])
    elif start := event.get("contentBlockStart"):
        parsed.get_partial_call(start["contentBlockIndex"]).name = start["start"]["toolUse"]["name"]
    elif delta := event.get("contentBlockDelta"):
        parsed.texts.append(delta["delta"].get("text", ""))
        if call := delta["delta"].get("toolUse"):
            parsed.get_partial_call(delta["contentBlockIndex"]).fragments.append(call["input"])
