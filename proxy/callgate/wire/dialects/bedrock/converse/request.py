"""Parses a Converse request."""

from collections.abc import Iterable, Iterator

from callgate.calls import DeclaredTools, HistoryStep, Message, ServerSideHistory, ToolCall, ToolResult
from callgate.strict_json import Json
from callgate.wire.dialects.anthropic import tools as anthropic_tools
from callgate.wire.dialects.bedrock.converse.blocks import NON_CALL_KINDS
from callgate.wire.dialects.bedrock.converse.results import find_tool_results
from callgate.wire.dialects.bedrock.routes import get_model_id, get_response_format
from callgate.wire.fields import (
    coerce_object,
    coerce_objects,
    coerce_string,
    get_object,
    get_objects,
    get_string,
    to_text,
)
from callgate.wire.history import HistoryCalls, Role, get_role
from callgate.wire.request import Request, RequestTarget, ResponseFormat, build_hosted_call, format_hosted_name
from callgate.wire.schemas import build_declared_tools

SERVER_TOOL_USE = "server_tool_use"
# Bedrock's built-in tools, which a stored prompt can declare without the request listing them.
SYSTEM_TOOLS = ("nova_code_interpreter", "nova_grounding")


class ConverseRequest(Request):
    def __init__(self, target: RequestTarget, data: bytes, body: Json) -> None:
        model = get_model_id(target)
        self.uses_stored_prompt = ":prompt/" in model
        """Whether the path names a stored prompt, which has its own messages and tools."""
        super().__init__(target, data, body)
        self.model = model

    def read_response_format(self, body: Json) -> ResponseFormat:
        return get_response_format(self.target)

    def read_tools(self, body: Json) -> tuple[list[ToolCall], DeclaredTools]:
        # Bedrock passes these fields to the model unchanged, and Claude's built-in tools are declared there.
        native = get_object(body, "additionalModelRequestFields")
        hosted = list(anthropic_tools.find_hosted_tools(native, []))
        native_tools = anthropic_tools.parse_declared_tools(native, [], continues_thread=False)
        schemas = dict(native_tools.schemas)
        descriptions: Json = dict(native_tools.digests)  # These already cover the native tools' descriptions.
        tools = get_objects(get_object(body, "toolConfig"), "tools")
        for tool in tools:
            for kind in tool:
                if kind == "toolSpec":
                    spec = get_object(tool, kind)
                    schemas[get_string(spec, "name")] = coerce_object(spec.get("inputSchema")).get("json")
                    descriptions[get_string(spec, "name")] = spec.get("description")
                elif kind != "cachePoint":
                    hosted.append(build_hosted_call(get_string(get_object(tool, kind), "name") or kind, tool[kind]))
        for name in _find_removed_tools(body):
            schemas.pop(name, None)
        is_listed = native_tools.complete if native.get("tools") else bool(tools)
        complete = is_listed and not self.uses_stored_prompt
        return hosted, build_declared_tools(
            schemas, descriptions=descriptions, complete=complete, forbidden=native_tools.forbidden
        )

    def is_provider_run(self, tool_use: Json) -> bool:
        """Checks the name as well as `type`, because most clients execute any `toolUse` with a known name."""
        name = coerce_string(tool_use.get("name"))
        if tool_use.get("type") != SERVER_TOOL_USE or name in self.get_declared_tools().schemas:
            return False
        return name in SYSTEM_TOOLS or any(tool.name == format_hosted_name(name) for tool in self.hosted)

    find_tool_results = staticmethod(find_tool_results)

    def read_preamble(self, body: Json) -> Iterable[HistoryStep]:
        if self.uses_stored_prompt:
            yield ServerSideHistory("prompt")
        yield from _parse_message("system", coerce_objects(body.get("system")))

    def read_item(self, item: Json, calls: HistoryCalls) -> Iterator[HistoryStep]:
        role = get_role(item)
        content_blocks = []
        for block in coerce_objects(item.get("content")):
            if tool_use := coerce_object(block.get("toolUse")):
                name = coerce_string(tool_use.get("name"))
                if tool_use.get("type") == SERVER_TOOL_USE:
                    name = format_hosted_name(name)
                yield calls.parse_call(tool_use.get("toolUseId"), name, tool_use.get("input"))
            elif result := coerce_object(block.get("toolResult")):
                call_id = coerce_string(result.get("toolUseId"))
                text = "\n".join(filter(None, map(_get_result_text, coerce_objects(result.get("content")))))
                failed = result["status"] == "error" if result.get("status") else None
                yield ToolResult(calls.get(call_id), text, failed, call_id)
            elif role == "assistant" and not NON_CALL_KINDS.issuperset(block):
                yield ServerSideHistory(min(block.keys() - NON_CALL_KINDS))
            else:
                content_blocks.append(block)
        yield from _parse_message(role, content_blocks) if role else [ServerSideHistory("role")]


def _find_removed_tools(body: Json) -> list[str]:
    """Returns the client tools that the conversation has removed and not added again."""
    last_changes = {}
    for item in coerce_objects(body.get("messages")):
        for block in coerce_objects(item.get("content")):
            for kind in ("toolAddition", "toolRemoval"):
                tool = coerce_object(coerce_object(block.get(kind)).get("tool"))
                if tool and not tool.get("serverName"):
                    last_changes[coerce_string(tool.get("name"))] = kind
    return [name for name, kind in last_changes.items() if kind == "toolRemoval"]


def _parse_message(role: Role, content: list[Json]) -> Iterator[Message]:
    texts = []
    attachments: list[str] = []
    for block in content:
        guarded = coerce_object(coerce_object(block.get("guardContent")).get("text"))
        cited = coerce_objects(coerce_object(block.get("citationsContent")).get("content"))
        found = [part["text"] for part in (block, guarded, *cited) if isinstance(part.get("text"), str)]
        texts += found
        if not found:
            attachments += [kind for kind in block if kind != "cachePoint"]
    if any(texts) or attachments:
        yield Message(role, "\n".join(texts), tuple(attachments))


def _get_result_text(part: Json) -> str:
    found = coerce_objects(coerce_object(part.get("searchResult")).get("content"))
    return to_text(part.get("text", part.get("json"))) or "\n".join(coerce_string(each.get("text")) for each in found)
