"""Parses a Chat Completions request."""

from collections.abc import Iterator

from callgate.calls import DeclaredTools, HistoryStep, ToolCall, ToolResult
from callgate.strict_json import Json
from callgate.wire.dialects.chat import tools
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string
from callgate.wire.history import HistoryCalls, get_result_text, get_role, parse_message
from callgate.wire.request import Request, RequestTarget
from callgate.wire.results import ResultField, find_result_fields

RESULT_ROLES = ("tool", "function")


class ChatRequest(Request):
    def __init__(self, target: RequestTarget, data: bytes, body: Json) -> None:
        super().__init__(target, data, body)
        self.forces_tool = tools.requires_call(body)

    def read_tools(self, body: Json) -> tuple[list[ToolCall], DeclaredTools]:
        return list(tools.find_hosted_tools(body)), tools.parse_declared_tools(body)

    @staticmethod
    def find_tool_results(body: Json) -> Iterator[ResultField]:
        for item in coerce_objects(body.get("messages")):
            if item.get("role") in RESULT_ROLES and "content" in item:
                yield from find_result_fields(item, "content")

    def read_item(self, item: Json, calls: HistoryCalls) -> Iterator[HistoryStep]:
        if item.get("role") in RESULT_ROLES:
            call_id = coerce_string(item.get("tool_call_id") or item.get("name"))
            yield ToolResult(calls.get(call_id), get_result_text(item.get("content")), id=call_id)
            return
        yield from parse_message(get_role(item), item.get("content"))
        for call in coerce_objects(item.get("tool_calls")):
            custom = call.get("type") == "custom"
            inner = coerce_object(call.get("custom" if custom else "function"))
            arguments = {"input": inner.get("input")} if custom else inner.get("arguments")
            yield calls.parse_call(call.get("id"), inner.get("name"), arguments)
        if name := coerce_string(coerce_object(item.get("function_call")).get("name")):
            yield calls.parse_call(name, name, item["function_call"].get("arguments"))
