"""Classifies content blocks as client calls, provider-run tool executions or content."""

from collections.abc import Container

from callgate.strict_json import Json, MalformedInputError
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string
from callgate.wire.request import OPENROUTER_TOOLS, format_hosted_name

PROVIDER_RESULTS = frozenset(
    f"{tool}_tool_result"
    for tool in (
        *("web_search", "web_fetch", "tool_search", "advisor", "mcp"),
        *("code_execution", "bash_code_execution", "text_editor_code_execution"),
    )
)
OPENROUTER_RESULTS = {f"{tool.replace(':', '_')}_tool_result": tool for tool in OPENROUTER_TOOLS}
NON_CALL_TYPES = PROVIDER_RESULTS | {
    *("text", "thinking", "redacted_thinking", "connector_text", "container_upload", "compaction", "fallback"),
    *("server_tool_use", "mcp_tool_use", "mcp_tool_listing"),
}


def is_call(block: Json) -> bool:
    return coerce_string(block.get("type")) not in NON_CALL_TYPES


def reject_misplaced_calls(event: Json, kind: object) -> None:
    """Raises if `event` has a call outside the field that its type defines for blocks."""
    found = []
    if "content_block" in event and kind != "content_block_start":
        found += coerce_objects([event["content_block"]])
    if "message" in event and kind != "message_start":
        found += coerce_objects(coerce_object(event["message"]).get("content"))
    if "content" in event:
        found += coerce_objects(event["content"])
    if kind != "content_block_delta":
        found += coerce_objects(coerce_object(event.get("delta")).get("content"))
    if found and any(map(is_call, found)):
        raise MalformedInputError("a tool call in a field that the event type does not define")


def get_provider_tool(block: Json, declared: Container[str]) -> str | None:
    kind = coerce_string(block.get("type"))
    if tool := OPENROUTER_RESULTS.get(kind):
        return tool if format_hosted_name(tool) in declared else None
    if kind == "server_tool_use":
        return coerce_string(block.get("name"))[:100]
    if kind in PROVIDER_RESULTS:
        return kind.removesuffix("_tool_result")
    return "mcp" if kind in ("mcp_tool_use", "mcp_tool_listing") else None


def get_tool_name(block: Json) -> str:
    if block.get("type") != "tool_use":
        return f"unknown:{coerce_string(block.get('type'))}"
    name = coerce_string(block.get("name"))
    toolset = block.get("toolset_name")
    return f"{toolset}.{name}" if name and toolset else name


def build_block_events(index: int, block: Json, *deltas: Json) -> list[Json]:
    return [
        {"type": "content_block_start", "index": index, "content_block": block},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]
