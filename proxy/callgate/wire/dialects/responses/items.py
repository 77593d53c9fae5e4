"""Classifies Responses items as client calls, provider-run tool executions, results or content."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from callgate.strict_json import Json, parse_json
from callgate.wire.errors import strip_calls
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string, to_text
from callgate.wire.request import OPENROUTER_TOOLS, format_hosted_name

PROVIDER_RUN = {
    "web_search_call": "web_search",
    "file_search_call": "file_search",
    "code_interpreter_call": "code_interpreter",
    "image_generation_call": "image_generation",
    "mcp_call": "mcp",
    "mcp_list_tools": "mcp",
    "clock_call": "clock",
    "program": "programmatic_tool_calling",
    "x_search_call": "x_search",
    "multi_agent_call": "multi_agent",
}
# Item types that either side can run -> the tool that the request must declare as provider-run.
EITHER_SIDE = {
    "shell_call": "shell",
    "tool_search_call": "tool_search",
    "video_metadata_call": "video_read",
    "video_read_call": "video_read",
}
ARGUMENT_KEYS = {"shell_call": "action", "local_shell_call": "action", "apply_patch_call": "operation"}
RESULTS = frozenset(
    {f"{kind}_output" for kind in (*ARGUMENT_KEYS, "function_call", "custom_tool_call", "computer_call")}
    | {f"{kind}_output" for kind in ("tool_search", "program", "clock_call", "multi_agent_call")}
    | {"video_metadata_call_output", "video_read_call_output", "mcp_approval_response"}
)
CONTENT = frozenset(
    {"message", "reasoning", "reasoning_deadline", "current_time_reminder", "agent_message"}
    | {"compaction", "compaction_summary", "compaction_trigger", "additional_tools", "configuration_update"}
)


class CallView(NamedTuple):
    """The name and arguments that the policy evaluates."""

    name: str
    arguments: object
    freeform: bool = False
    is_unknown: bool = False


def get_provider_tool(item: Json, declared: Container[str]) -> str | None:
    """Returns the provider-run tool of `item`. A claim of server execution counts only if the tool is `declared`."""
    kind = coerce_string(item.get("type"))
    if kind in OPENROUTER_TOOLS:
        return kind if format_hosted_name(kind) in declared else None
    if kind not in EITHER_SIDE:
        return PROVIDER_RUN.get(kind)
    in_container = coerce_object(item.get("environment")).get("type") == "container_reference"
    claims = in_container if kind == "shell_call" else item.get("execution") == "server"
    return EITHER_SIDE[kind] if claims and f"hosted:{EITHER_SIDE[kind]}" in declared else None


def get_hosted_arguments(item: Json) -> object:
    """Returns the input of the provider-run call `item`, without its results."""
    action = {key: value for key, value in coerce_object(item.get("action")).items() if key != "sources"}
    inputs = {key: item[key] for key in ("queries", "code", "revised_prompt") if item.get(key)}
    return item.get("arguments") or action or inputs


def is_call(item: Json, declared: Container[str]) -> bool:
    kind = coerce_string(item.get("type")) or ("message" if "role" in item else "")
    return kind not in CONTENT and kind not in RESULTS and not get_provider_tool(item, declared)


def get_call_id(item: Json) -> str:
    return coerce_string(item.get("call_id") or item.get("id"))


def get_item_ids(item: Json) -> list[str]:
    """Returns the ids that identify other copies of `item`. A result's `call_id` identifies its call instead."""
    keys = ("id",) if coerce_string(item.get("type")) in RESULTS else ("call_id", "id")
    return [item[key] for key in keys if coerce_string(item.get(key))]


def parse_call(item: Json) -> CallView:
    kind = coerce_string(item.get("type"))
    name = coerce_string(item.get("name"))
    if kind in ("function_call", "custom_tool_call", "mcp_approval_request"):
        scope = item.get("server_label") if kind == "mcp_approval_request" else item.get("namespace")
        if name and scope and (scope != "functions" or kind == "mcp_approval_request"):
            name = f"{scope}.{name}"
        if kind == "custom_tool_call":
            return CallView(name, item.get("input"), freeform=True)
        return CallView(name, item.get("arguments"))
    if kind == "computer_call":
        actions = item.get("actions")
        listed = actions if isinstance(actions, list) else [actions] if actions else []
        return CallView("computer", {"actions": [*filter(None, [item.get("action")]), *listed]})
    if kind in ARGUMENT_KEYS:
        return CallView(kind.removesuffix("_call"), item.get(ARGUMENT_KEYS[kind]))
    if kind in EITHER_SIDE or (kind.endswith("_call") and item.get("execution") == "client"):
        return CallView(kind.removesuffix("_call"), item.get("arguments", item))
    return CallView(f"unknown:{kind}", item, is_unknown=True)


def remove_misplaced_calls(response: Json, keys: Iterable[str]) -> bool:
    """Removes the calls from the response's error and from the lists under `keys`. Returns whether it was modified."""
    edited = False
    if response.get("error"):
        response["error"] = strip_calls(response["error"])
        edited = True
    for key in keys:
        if given := coerce_objects(response.get(key)):
            response[key] = [item for item in given if not is_call(item, ())]
            edited = True
    return edited


def is_same_call(first: Json, second: Json) -> bool:
    """Returns whether `first` and `second` are copies of the same call."""
    one = parse_call(first)
    other = parse_call(second)
    if first.get("type") != second.get("type") or one.name != other.name:
        return False
    # If the whole item is authorized, its ids and status may change.
    if one.arguments is first or to_text(one.arguments) == to_text(other.arguments):
        return True
    return not one.freeform and _parse_arguments(one.arguments) == _parse_arguments(other.arguments)


def _parse_arguments(arguments: object) -> object:
    return parse_json(to_text(arguments).strip().encode() or b"null", exact=False) or {}
