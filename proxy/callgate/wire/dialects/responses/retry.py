"""Continues a Responses response after a denial."""

from collections.abc import Iterable
from typing import Any

from callgate.strict_json import Json, dump_json
from callgate.wire.buffer import PartialToolCall
from callgate.wire.dialects.responses.reader import TERMINAL, ResponsesReader
from callgate.wire.dialects.responses.tools import relax_tool_choice
from callgate.wire.fields import coerce_object, coerce_objects, get_object, omit_keys
from callgate.wire.history import get_result_text
from callgate.wire.merging import merge_usage
from callgate.wire.retry import ResponseMerger, TurnAccumulator

# These items are valid without their ids.
ID_OPTIONAL_TYPES = ("function_call", "custom_tool_call", "message")


class ResponsesAccumulator(TurnAccumulator[ResponsesReader]):
    def __init__(self, reader: ResponsesReader) -> None:
        super().__init__(reader)
        self._streamed: list[tuple[int, Any]] = []
        self._final: list[Any] = []

    def add_event(self, event: Json) -> None:
        item = event.get("item")
        if isinstance(item, PartialToolCall) or (item and event.get("type") == "response.output_item.done"):
            self._streamed.append((event.get("output_index") or 0, item))
            self.size += 0 if isinstance(item, PartialToolCall) else len(dump_json(item))
        elif self.reader.ended or not self.reader.streamed:
            self._final = list((get_object(event, "response") if self.reader.streamed else event).get("output") or ())

    def _get_output(self) -> list[Any]:
        """Returns the final output, or the streamed items if the server ended with an incomplete `output`."""
        if all(partial_call in self._final for partial_call in self.reader.buffer.partial_calls) and self._final:
            return self._final
        return [item for _, item in sorted(self._streamed, key=lambda entry: entry[0])]

    def get_text(self) -> str:
        messages = [item for item in coerce_objects(self._get_output()) if item.get("type") == "message"]
        return "\n".join(get_result_text(item.get("content") or "") for item in messages)

    def build_retry_body(self, body: Json, denials: list[tuple[PartialToolCall, str]]) -> Json | None:
        request = self.reader.request
        results = [build_error_result(partial_call, denial_message) for partial_call, denial_message in denials]
        if None in results or request.background or request.compacts:
            return None
        body = relax_tool_choice(body, request.tool_count)
        if body.get("conversation"):  # The provider has already appended this turn to the conversation.
            return body | {"input": results}
        return self._append_results(body, results)

    def _append_results(self, body: Json, results: list[Any]) -> Json:
        """Returns `body` with the model's turn and `results` appended to its input."""
        output = self.reader.render_placeholders(self._get_output())
        if body.get("store") is False:  # The provider would fail to resolve the ids.
            usable = [item for item in output if item.get("type") != "reasoning" or _has_reasoning(item)]
            output = [omit_keys(item, "id") if item.get("type") in ID_OPTIONAL_TYPES else item for item in usable]
        return body | {"input": [*self.reader.request.get_items(body), *output, *results]}


def _has_reasoning(item: Json) -> bool:
    return bool(item.get("encrypted_content") or item.get("content"))


def build_error_result(partial_call: PartialToolCall, denial_message: str) -> Json | None:
    """Returns the error result, or None if the result type has no text field, as for a screenshot."""
    kind = partial_call.fields.get("type")
    result = {"type": f"{kind}_output", "call_id": partial_call.id}
    if partial_call.fields.get("caller"):
        result["caller"] = partial_call.fields["caller"]
    match kind:
        case "function_call" | "custom_tool_call":
            return result | {"output": denial_message}
        case "local_shell_call":
            return result | {"id": partial_call.id, "output": denial_message}
        case "apply_patch_call":
            return result | {"status": "failed", "output": denial_message}
        case "shell_call":
            outcome = {"type": "exit", "exit_code": 1}
            return result | {"output": [{"stdout": "", "stderr": denial_message, "outcome": outcome}]}
        case "mcp_approval_request":
            refusal = {"approval_request_id": partial_call.id, "approve": False, "reason": denial_message}
            return {"type": "mcp_approval_response", **refusal}
    return None


class ResponsesMerger(ResponseMerger):
    """A non-streamed response has the last attempt's id. A stream keeps the first, or the SDK would raise."""

    def __init__(self) -> None:
        super().__init__()
        self._earlier: Json = {}
        self._client_item_count = 0  # The number of items that the client has received.

    @staticmethod
    def supports_notice(reader: ResponsesReader) -> bool:
        request = reader.request
        callers = [coerce_object(call.fields.get("caller")).get("type") for call in reader.buffer.partial_calls]
        awaited = "program" in callers
        return not (request.stateful or reader.stored or request.background or request.compacts or awaited)

    def end_attempt(self, reader: ResponsesReader, events: list[Json]) -> list[Json]:
        self._client_item_count += sum(slot.announced and not slot.partial_call for slot in reader.slots.values())
        self._earlier = get_object(events[-1], "response") if reader.streamed else events[-1]
        output = coerce_objects(self._earlier.get("output"))
        self.orphaned_ids += reader.call_reasoning_ids
        unusable = () if reader.streamed else self.orphaned_ids  # A stream has already forwarded them.
        self._earlier["output"] = [item for item in output if item.get("id") not in unusable]
        return super().end_attempt(reader, events)

    def _end_stream(self, reader: ResponsesReader, events: list[Json]) -> list[Json]:
        return events[:-1]

    def merge_event(self, event: Json) -> Iterable[Json]:
        if self._merged_body is not None:
            return [self._merge_response(event)]
        if event["type"] in TERMINAL:
            response = self._merge_response(get_object(event, "response")) | {"id": self._earlier.get("id")}
            return [omit_keys(event, "sequence_number") | {"response": response}]
        if "response" in event:
            return ()
        index = event.get("output_index")
        moved = {"output_index": index + self._client_item_count} if type(index) is int else {}
        return [omit_keys(event, "sequence_number") | moved]

    def _merge_response(self, response: Json) -> Json:
        output = [*self._earlier["output"], *coerce_objects(response.get("output"))]
        if self._client_item_count and not self._earlier["output"]:
            # This server ends with an empty `output`, and a client would treat a partial one as complete.
            output = []
        usage = merge_usage(self._earlier.get("usage"), response.get("usage"))
        return response | {"output": output, "usage": usage or None}

    def build_notice(self, reader: ResponsesReader, text: str) -> list[Json]:
        part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        item = {"type": "message", "id": f"msg_{reader.seed}", "role": "assistant", "status": "completed"}
        response = omit_keys(self._earlier, "usage") | {"status": "completed", "output": [item | {"content": [part]}]}
        if not reader.streamed:
            return [response]
        location = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        events: list[tuple[str, Json]] = [
            ("output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "content": []}}),
            ("content_part.added", location | {"part": part | {"text": ""}}),
            ("output_text.delta", location | {"delta": text, "logprobs": []}),
            ("output_text.done", location | {"text": text, "logprobs": []}),
            ("content_part.done", location | {"part": part}),
            ("output_item.done", {"output_index": 0, "item": response["output"][0]}),
            ("completed", {"response": response}),
        ]
        return [{"type": f"response.{kind}", **fields} for kind, fields in events]
