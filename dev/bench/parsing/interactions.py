"""Reads the events of the `interactions` dialect."""

from callgate.demo.mock_responses import Json
from dev.bench.parsing.result import ParsedResponse, PartialCall


def read_event(event: Json, parsed: ParsedResponse) -> None:
    kind = event.get("event_type")
    parsed.finished |= kind == "interaction.completed" or "steps" in event
    if kind == "step.delta":
        parsed.texts.append(event["delta"].get("text", ""))
        if "arguments" in event["delta"]:
            parsed.get_partial_call(event["index"]).fragments.append(event["delta"]["arguments"])
    steps = {event["index"]: event["step"]} if kind == "step.start" else dict(enumerate(event.get("steps", ())))
    for index, step in steps.items():
        parsed.texts += [part["text"] for part in step.get("content", ())]
        if step["type"] == "function_call":
            parsed.partial_calls[index] = PartialCall(step["name"], value=step["arguments"])
