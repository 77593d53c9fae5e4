"""Reads the events of the `responses` dialect."""

from callgate.demo.mock_responses import Json
from dev.bench.parsing.result import ParsedResponse, PartialCall


def read_event(event: Json, parsed: ParsedResponse) -> None:
    kind = event.get("type")
    if kind == "response.output_text.delta":
        parsed.texts.append(event["delta"])
    elif kind == "response.function_call_arguments.delta":
        parsed.get_partial_call(event["output_index"]).fragments.append(event["delta"])
    items = {event["output_index"]: event["item"]} if "item" in event else {}
    response = event.get("response") if kind else event
    if response:
        parsed.finished |= response["status"] in ("completed", "incomplete")
        items = dict(enumerate(response["output"]))
    for index, item in items.items():
        if item["type"] == "function_call":
            parsed.partial_calls[index] = PartialCall(item["name"], [item["arguments"]])
        elif item["type"] == "message" and not kind:
            parsed.texts += [part["text"] for part in item["content"]]
