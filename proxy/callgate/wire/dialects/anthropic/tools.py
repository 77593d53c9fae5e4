"""Parses the tools that a Messages request declares."""

from collections.abc import Iterator
from typing import Any

from callgate.calls import DeclaredTools, ToolCall
from callgate.strict_json import Json
from callgate.wire.fields import (
    coerce_object,
    coerce_objects,
    coerce_string,
    get_object,
    get_objects,
    get_string,
    omit_keys,
)
from callgate.wire.request import build_hosted_call, format_hosted_name
from callgate.wire.schemas import build_declared_tools

# A toolset is a group of tools whose names the request does not list.
TOOLSETS = ("browser_toolset", "computer_toolset")
CLIENT_RUN = frozenset(
    map(format_hosted_name, ("custom", "bash", "text_editor", "computer", "memory", "wait", *TOOLSETS))
)


def find_tool_changes(body: Json) -> list[Json]:
    """Returns the blocks that add or remove a tool during the conversation, oldest first."""
    changes = []
    for item in coerce_objects(body.get("messages")):
        for block in coerce_objects(item.get("content")):
            kind = block.get("type")
            if kind in ("tool_addition", "tool_removal"):
                changes.append(block)
            elif kind == "compaction":
                changes += coerce_objects(block.get("tool_changes"))
    return changes


def find_hosted_tools(body: Json, changes: list[Json]) -> Iterator[ToolCall]:
    servers = get_objects(body, "mcp_servers")
    yield from (build_hosted_call("mcp", server) for server in servers)
    server_names = {coerce_string(server.get("name")) for server in servers}
    for tool in _find_definitions(body, changes):
        kind = get_string(tool, "type") or "custom"
        if kind == "mcp_toolset" and coerce_string(tool.get("mcp_server_name")) in server_names:
            continue  # A toolset only selects tools of an MCP server that was yielded above.
        if kind != "custom" and format_hosted_name(kind) not in CLIENT_RUN:
            yield build_hosted_call(kind, tool)


def parse_declared_tools(body: Json, changes: list[Json], *, continues_thread: bool) -> DeclaredTools:
    definitions = _find_definitions(body, changes)
    complete = bool(definitions) and not continues_thread
    schemas: dict[str, Any] = {}
    for tool in definitions:
        kind = coerce_string(tool.get("type")) or "custom"
        if tool.get("defer_loading") or kind.startswith(("tool_search", *TOOLSETS)):
            complete = False
        if (name := coerce_string(tool.get("name"))) and (kind == "custom" or format_hosted_name(kind) in CLIENT_RUN):
            schemas[name] = tool.get("input_schema")

    last_changes = {_get_changed_tool_name(change): change.get("type") for change in changes}
    for name, change_type in last_changes.items():
        if change_type == "tool_removal":
            schemas.pop(name, None)
    forbidden = coerce_object(body.get("tool_choice")).get("type") == "none"
    descriptions = {coerce_string(tool.get("name")): tool.get("description") for tool in definitions}
    return build_declared_tools(schemas, descriptions=descriptions, complete=complete, forbidden=forbidden)


def relax_tool_choice(body: Json, tool_count: int) -> Json:
    """Returns `body` with `tool_choice` relaxed to `auto` if it forces a single tool."""
    choice = coerce_object(body.get("tool_choice"))
    if choice.get("type") == "tool" or (choice.get("type") == "any" and tool_count == 1):
        return body | {"tool_choice": omit_keys(choice, "name") | {"type": "auto"}}
    return body


def _find_definitions(body: Json, changes: list[Json]) -> list[Json]:
    added = [get_object(get_object(change, "tool"), "definition") for change in changes]
    return [*get_objects(body, "tools"), *filter(None, added)]


def _get_changed_tool_name(change: Json) -> str:
    """Returns the name of the client tool that `change` affects, ignoring MCP tools with the same name."""
    tool = coerce_object(change.get("tool"))
    named = tool if tool.get("type") == "tool_reference" else coerce_object(tool.get("definition"))
    return coerce_string(named.get("name"))
