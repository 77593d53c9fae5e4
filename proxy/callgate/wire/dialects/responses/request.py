"""Parses a Responses request."""

from collections.abc import Iterable, Iterator

from callgate.calls import DeclaredTools, HistoryStep, ServerSideHistory, ToolCall, ToolResult
from callgate.strict_json import Json, dump_json
from callgate.wire.dialects.responses import items, tools
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string
from callgate.wire.history import HistoryCalls, get_result_text, get_role, parse_message
from callgate.wire.request import Request, RequestTarget, build_hosted_steps
from callgate.wire.results import ResultField, find_result_fields, find_text_fields

REFERRING_ITEMS = ("reasoning", "item_reference")
UNSEEN_ITEMS = ("item_reference", "compaction", "compaction_summary", "agent_message")


class ResponsesRequest(Request):
    def __init__(self, target: RequestTarget, data: bytes, body: Json) -> None:
        super().__init__(target, data, body)
        path = target.path.lower().rstrip("/")
        self.compacts = target.method == "POST" and path.endswith("/responses/compact")
        self.fetches = target.method == "GET" or not (self.compacts or path.endswith("/responses"))
        """Whether the request fetches a response that an earlier request created."""
        self.background = self.fetches or bool(body.get("background"))
        self.stateful = any(map(body.get, ("previous_response_id", "conversation", "store")))
        """Whether the client relies on the provider to store this turn."""
        self.may_be_stored = body.get("store") is not False
        stored = self.get_items(body) if self.may_be_stored else ()
        reasoning = [item.get("id") for item in stored if item.get("type") in REFERRING_ITEMS]
        self.references = [*filter(None, map(coerce_string, [body.get("previous_response_id"), *reasoning]))]

    def apply_aliases(self, aliases: dict[str, str]) -> Json:
        body = self.parse_body()
        if real := aliases.get(coerce_string(body.get("previous_response_id"))):
            body["previous_response_id"] = real
        if isinstance(given := body.get("input"), list):
            body["input"] = [item for item in given if coerce_string(coerce_object(item).get("id")) not in aliases]
        return body

    def read_tools(self, body: Json) -> tuple[list[ToolCall], DeclaredTools]:
        declaring = [item for item in self.get_items(body) if item.get("type") in tools.DECLARING_ITEMS]
        return list(tools.find_hosted_tools(body, declaring)), tools.parse_declared_tools(body, declaring)

    @staticmethod
    def find_tool_results(body: Json) -> Iterator[ResultField]:
        # Conversation routes accept the history under `items`.
        for item in (*coerce_objects(body.get("input")), *coerce_objects(body.get("items"))):
            kind = coerce_string(item.get("type"))
            if "output" not in item or not kind.endswith("_call_output"):
                continue
            if kind in ("shell_call_output", "computer_call_output"):
                yield from find_text_fields(item, "output")
            else:
                yield from find_result_fields(item, "output")

    def parse_conversation(self) -> list[object]:
        conversation = self.parse_body().get("conversation")
        if conversation_id := coerce_string(conversation) or coerce_object(conversation).get("id"):
            return [conversation_id]
        return super().parse_conversation()

    def read_history_ids(self, body: Json) -> list[object]:
        return [body.get("previous_response_id"), dump_json(body.get("prompt")), self.fetches and self.target.path]

    def read_preamble(self, body: Json) -> Iterable[HistoryStep]:
        kept = [key for key in ("previous_response_id", "conversation", "prompt") if body.get(key)]
        yield from map(ServerSideHistory, ["stored response"] if self.fetches else kept)
        yield from parse_message("system", coerce_string(body.get("instructions")))

    def get_items(self, body: Json) -> list[Json]:
        given = body.get("input")
        return [{"role": "user", "content": given}] if isinstance(given, str) else coerce_objects(given)

    def is_model_item(self, item: Json) -> bool:
        kind = coerce_string(item.get("type"))
        return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith(("_call", "_request"))

    def read_item(self, item: Json, calls: HistoryCalls) -> Iterator[HistoryStep]:
        kind = coerce_string(item.get("type")) or ("message" if "role" in item else "item_reference")
        if kind == "message":
            yield from parse_message(get_role(item), item.get("content"))
        elif kind in UNSEEN_ITEMS:
            yield ServerSideHistory(kind)
        elif tool := items.get_provider_tool(item, self.hosted_names):
            yield from build_hosted_steps(tool, item.get("output") or item.get("results"))
        elif kind in items.RESULTS and kind != "mcp_approval_response":
            call_id = items.get_call_id(item)
            yield ToolResult(calls.get(call_id), get_result_text(item.get("output")), _get_failure_flag(item), call_id)
        elif items.is_call(item, self.hosted_names):
            call = items.parse_call(item)
            arguments = {"input": call.arguments} if call.freeform else call.arguments
            yield calls.parse_call(items.get_call_id(item), call.name, arguments)
            if call.name.startswith("unknown:"):
                yield ServerSideHistory(kind)  # An item of unknown type could also be a result.


def _get_failure_flag(result: Json) -> bool | None:
    """Returns None if the outcome is unknown. Except for a patch, `completed` describes only the item."""
    if result.get("status") in ("failed", "incomplete"):
        return True
    return False if (result["type"], result.get("status")) == ("apply_patch_call_output", "completed") else None
