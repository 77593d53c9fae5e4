"""Continues an Interactions response after a denial."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from callgate.strict_json import Json, dump_json
from callgate.wire.buffer import PartialToolCall
from callgate.wire.dialects.gemini.parts import to_camel_keys
from callgate.wire.dialects.interactions.reader import COMPLETED, CREATED, STATUS_UPDATE, InteractionsReader
from callgate.wire.dialects.interactions.request import set_previous_interaction
from callgate.wire.dialects.interactions.steps import CONTENT, CONTENT_DELTAS
from callgate.wire.dialects.interactions.tools import AGENT_KEYS, relax_tool_choice
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string, get_object, omit_keys
from callgate.wire.merging import merge_usage
from callgate.wire.retry import ResponseMerger, TurnAccumulator


class InteractionsAccumulator(TurnAccumulator[InteractionsReader]):
    def __init__(self, reader: InteractionsReader) -> None:
        super().__init__(reader)
        self._steps: dict[int, Json | PartialToolCall] = {}
        self._deltas: dict[int, list[Json]] = {}

    def add_event(self, event: Json) -> None:
        kind = event["event_type"] if self.reader.streamed else None
        if kind is None:
            self._steps = dict(enumerate(event.get("steps") or ()))
        elif kind == "step.start":
            step = self._steps[event["index"]] = event["step"]
            self.size += 0 if isinstance(step, PartialToolCall) else len(dump_json(step))
        elif kind == "step.delta":
            self._deltas.setdefault(event["index"], []).append(get_object(event, "delta"))
            self.size += len(dump_json(event.get("delta")))

    def _build_turn(self) -> list[Any]:
        return [
            step if isinstance(step, PartialToolCall) else _apply_deltas(step, self._deltas.get(index, []))
            for index, step in self._steps.items()
        ]

    def get_text(self) -> str:
        outputs = [step for step in coerce_objects(self._build_turn()) if step.get("type") == "model_output"]
        parts = [part for step in outputs for part in coerce_objects(step.get("content"))]
        return "".join(coerce_string(part.get("text")) for part in parts)

    def build_retry_body(self, body: Json, denials: list[tuple[PartialToolCall, str]]) -> Json | None:
        request = self.reader.request
        settings = to_camel_keys(body)
        # A second request would repeat or lose the side effects of an agent or a sandbox.
        cannot_repeat = request.background or any(map(settings.get, ("continuationToken", *AGENT_KEYS)))
        if cannot_repeat or not all(partial_call.id for partial_call, _ in denials):
            return None
        if changes := relax_tool_choice(settings, request.tool_count):
            body = omit_keys(body, "generationConfig") | changes
        results = [
            {"type": "function_result", "call_id": call.id, "name": call.name, "result": message, "is_error": True}
            for call, message in denials
        ]
        if request.may_be_stored and self.reader.id:
            return set_previous_interaction(body, self.reader.id) | {"input": results}
        turn = self._build_turn()
        turn += [call for call, _ in denials if call not in turn]  # These calls appeared only in the last event.
        return body | {"input": [*request.get_items(body), *self.reader.render_placeholders(turn), *results]}


def _apply_deltas(start: Json, deltas: list[Json]) -> Json:
    """Applies `deltas` to `start` and returns the step in non-streamed format."""
    step = dict(start)
    content = coerce_objects(step.get("content"))
    summary = coerce_objects(step.get("summary"))
    for delta in deltas:
        kind = coerce_string(delta.get("type"))
        if kind in CONTENT:
            content.append(delta)
        elif kind == "thought_summary":
            summary.append(coerce_object(delta.get("content")))
        elif kind == "thought_signature" or kind not in CONTENT_DELTAS:
            step |= omit_keys(delta, "type")
    lists = {"content": content, "summary": summary}
    return step | {key: list(_merge_text_parts(parts)) for key, parts in lists.items() if parts}


def _merge_text_parts(parts: list[Json]) -> Iterator[Json]:
    for is_text, run in itertools.groupby(parts, lambda part: part.get("type") == "text"):
        if is_text:
            yield {"type": "text", "text": "".join(coerce_string(part.get("text")) for part in run)}
        else:
            yield from run


class InteractionsMerger(ResponseMerger):
    """Ends with the last attempt's id, which later requests continue. A stream starts with the first id."""

    def __init__(self) -> None:
        super().__init__()
        self._earlier: Json = {}
        self._client_step_count = 0  # The number of steps that the client has received.

    @staticmethod
    def supports_notice(reader: InteractionsReader) -> bool:
        return not (reader.request.may_be_stored or reader.request.background)

    def end_attempt(self, reader: InteractionsReader, events: list[Json]) -> list[Json]:
        if not reader.streamed:
            self._earlier = events[0]
        return super().end_attempt(reader, events)

    def _end_stream(self, reader: InteractionsReader, events: list[Json]) -> list[Json]:
        self._client_step_count += reader.client_step_count
        if events and events[-1]["event_type"] == COMPLETED:
            self._earlier = get_object(events[-1], "interaction")
        return [event for event in events if event["event_type"] not in (STATUS_UPDATE, COMPLETED)]

    def merge_event(self, event: Json) -> Iterable[Json]:
        if self._merged_body is not None:
            return [self._merge_interaction(event)]
        if event["event_type"] == CREATED:
            return ()
        if event["event_type"] == COMPLETED:
            return [event | {"interaction": self._merge_interaction(get_object(event, "interaction"))}]
        # An `event_id` can resume only its own attempt, and the client has only the first attempt's id.
        moved = {"index": event["index"] + self._client_step_count} if type(event.get("index")) is int else {}
        return [omit_keys(event, "event_id") | moved]

    def _merge_interaction(self, interaction: Json) -> Json:
        joined = dict(interaction)
        if interaction.get("steps") or self._merged_body is not None:
            joined["steps"] = [*coerce_objects(self._earlier.get("steps")), *coerce_objects(interaction.get("steps"))]
        if usage := merge_usage(self._earlier.get("usage"), interaction.get("usage")):
            joined["usage"] = usage
        return joined

    def build_notice(self, reader: InteractionsReader, text: str) -> list[Json]:
        part = {"type": "text", "text": text}
        envelope = omit_keys(self._earlier, "usage", "steps", "continuation_token")
        interaction = envelope | {"id": reader.id, "status": "completed"}
        if "steps" in self._earlier or not reader.streamed:
            interaction["steps"] = [{"type": "model_output", "content": [part]}]
        if not reader.streamed:
            return [interaction]
        return [
            {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
            {"event_type": "step.delta", "index": 0, "delta": part},
            {"event_type": "step.stop", "index": 0},
            {"event_type": COMPLETED, "interaction": interaction},
        ]
