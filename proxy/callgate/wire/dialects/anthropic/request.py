"""Parses a Messages request."""

from collections.abc import Iterable, Iterator

from callgate.calls import DeclaredTools, HistoryStep, ServerSideHistory, ToolCall, ToolResult
from callgate.strict_json import Json
from callgate.wire.dialects.anthropic import blocks, tools
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string, omit_keys
from callgate.wire.history import HistoryCalls, get_result_text, get_role, parse_message
from callgate.wire.request import Request, RequestTarget, build_hosted_steps
from callgate.wire.results import ResultField, find_result_fields


class AnthropicRequest(Request):
    def __init__(self, target: RequestTarget, data: bytes, body: Json) -> None:
        previous_id = coerce_string(coerce_object(body.get("thread")).get("previous_message_id"))
        self.references = [previous_id] if previous_id else []
        self.may_be_stored = bool(body.get("thread"))
        self.resumes = bool(omit_keys(coerce_object(body.get("resumption")), "type"))
        """Whether the request resumes a turn that an earlier request started."""
        super().__init__(target, data, body)

    def apply_aliases(self, aliases: dict[str, str]) -> Json:
        body = self.parse_body()
        return body | {"thread": body["thread"] | {"previous_message_id": aliases[self.references[0]]}}

    def read_tools(self, body: Json) -> tuple[list[ToolCall], DeclaredTools]:
        changes = tools.find_tool_changes(body)
        declared = tools.parse_declared_tools(body, changes, continues_thread=bool(self.references))
        return list(tools.find_hosted_tools(body, changes)), declared

    @staticmethod
    def find_tool_results(body: Json) -> Iterator[ResultField]:
        batched = [coerce_object(entry.get("params")) for entry in coerce_objects(body.get("requests"))]
        for item in (item for request in (body, *batched) for item in coerce_objects(request.get("messages"))):
            for block in coerce_objects(item.get("content")):
                if block.get("type") == "tool_result" and "content" in block:
                    yield from find_result_fields(block, "content")

    def read_preamble(self, body: Json) -> Iterable[HistoryStep]:
        if self.references or self.resumes:
            yield ServerSideHistory("thread")
        yield from parse_message("system", body.get("system"))

    def read_item(self, item: Json, calls: HistoryCalls) -> Iterator[HistoryStep]:
        role = get_role(item)
        content = item.get("content")
        content_blocks = []
        for block in coerce_objects(content):
            kind = block.get("type")
            if kind == "tool_use":
                yield calls.parse_call(block.get("id"), blocks.get_tool_name(block), block.get("input"))
            elif kind == "tool_result":
                call_id = coerce_string(block.get("tool_use_id"))
                failed = bool(block.get("is_error")) or block.get("status") == "failed"
                yield ToolResult(calls.get(call_id), get_result_text(block.get("content")), failed, call_id)
            elif tool := blocks.get_provider_tool(block, self.hosted_names):
                yield from build_hosted_steps(tool, block.get("content"))
            elif kind == "compaction" or (role == "assistant" and blocks.is_call(block)):
                yield ServerSideHistory(coerce_string(kind))
            else:
                content_blocks.append(block)
        yield from parse_message(role, coerce_string(content) or content_blocks)
