"""Reads the events of the `anthropic` dialect."""

from callgate.demo.mock_responses import Json
from dev.bench.parsing.result import ParsedResponse, PartialCall


def read_event(event: Json, parsed: ParsedResponse) -> None:
    kind = event["type"]
    parsed.finished |= kind in ("message", "message_stop")
    if kind == "content_block_delta":
        parsed.texts.append(event["delta"].get("text", ""))
        if "partial_json" in event["delta"]:
            parsed.get_partial_call(event["index"]).fragments.append(event["delta"]["partial_json"])
    blocks = dict(enumerate(event.get("message", event).get("content", ())))
    for index, block in ({event["index"]: event["content_block"]} if "content_block" in event else blocks).items():
        parsed.texts.append(block.get("text", ""))
        if block["type"] == "tool_use":
            parsed.partial_calls[index] = PartialCall(block["name"], value=block["input"])
