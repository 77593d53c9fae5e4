"""Parses the tools that a Responses request declares."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from callgate.calls import DeclaredTools, ToolCall
from callgate.strict_json import Json
from callgate.wire.dialects.responses import items
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string, get_object, get_objects, get_string
from callgate.wire.request import build_hosted_call, format_hosted_name
from callgate.wire.schemas import build_declared_tools

NAMED = ("function", "custom")
CLIENT_RUN = (*NAMED, "computer", "computer_use_preview", "local_shell", "apply_patch")
DECLARING_ITEMS = ("additional_tools", "tool_search_output", "configuration_update")
EVERY_TOOL = ("all", "")
# Built-in tool type -> the names of its client-run calls.
BUILT_IN_CALLS = {
    "computer": ("computer",),
    "computer_use_preview": ("computer",),
    "local_shell": ("local_shell",),
    "shell": ("shell",),
    "apply_patch": ("apply_patch",),
    "tool_search": ("tool_search",),
    "video_read": ("video_read", "video_metadata"),
}
# These provider-run tools never emit a client call with a name that the request does not list.
SELF_CONTAINED = frozenset(
    {"web_search", "web_search_preview", "file_search", "code_interpreter", "image_generation"}
    | {"clock", "programmatic_tool_calling"}
)


def find_hosted_tools(body: Json, declaring: list[Json]) -> Iterator[ToolCall]:
    """Yields the provider-run tools. `declaring` contains the input items that add or remove tools."""
    for tool in _find_definitions(body, declaring):
        if not _is_client_run(tool):
            yield build_hosted_call(_get_tool_type(tool), tool)
    if (multi_agent := body.get("multi_agent")) and coerce_object(multi_agent).get("enabled") is not False:
        yield build_hosted_call("multi_agent", multi_agent)


def parse_declared_tools(body: Json, declaring: list[Json]) -> DeclaredTools:
    definitions = _find_definitions(body, declaring)
    tools_by_name = {name: tool for tool in definitions for name in _get_call_names(tool)}
    schemas = {name: tool.get("parameters") for name, tool in tools_by_name.items()}
    descriptions = {name: tool.get("description") for name, tool in tools_by_name.items()}
    if any(item["type"] == "configuration_update" for item in declaring):
        available = _find_available_names(body, declaring)
        schemas = {name: schema for name, schema in schemas.items() if name in available}

    choice = body.get("tool_choice")
    allowlist = _resolve_allowlist(coerce_objects(coerce_object(choice).get("tools")), schemas)
    # An item of the stored history may have added a tool.
    is_stored = any(map(body.get, ("previous_response_id", "conversation", "prompt")))
    complete = bool(definitions) and not (is_stored or any(map(_has_unlisted_tools, definitions)))
    return build_declared_tools(
        schemas, allowlist, descriptions=descriptions, complete=complete, forbidden=choice == "none"
    )


def _resolve_allowlist(entries: list[Json], declared: Collection[str]) -> set[str]:
    """Returns the names in `declared` that the `allowed_tools` entries select, plus "" if one selects no such name."""
    by_selector = defaultdict(list)
    for name in declared:
        namespace, _, short_name = name.rpartition(".")
        by_selector["namespace", namespace].append(name)
        by_selector["tool", short_name].append(name)  # An entry need not repeat its tool's namespace.
    selectors = {
        (kind, name if kind == "namespace" else name.rpartition(".")[2])
        for entry in entries
        for kind, name in _get_selectors(entry) or [EVERY_TOOL]
    }
    names = {name for selector in selectors for name in by_selector.get(selector, [""])}
    return names | {""} if any(map(_has_unlisted_tools, entries)) else names


def relax_tool_choice(body: Json, tool_count: int) -> Json:
    """Returns `body` with `tool_choice` relaxed to `auto` if it forces a single tool."""
    choice = body.get("tool_choice")
    if coerce_object(choice).get("type") == "allowed_tools":
        is_only_one = len(coerce_objects(coerce_object(choice).get("tools"))) == 1
        return body | {"tool_choice": coerce_object(choice) | {"mode": "auto"}} if is_only_one else body
    if isinstance(choice, dict) or (choice == "required" and tool_count == 1):
        return body | {"tool_choice": "auto"}
    return body


def _find_definitions(body: Json, declaring: list[Json]) -> list[Json]:
    return [tool for holder in (body, *declaring) for tool in _get_defined_tools(holder)]


def _get_defined_tools(holder: Json) -> Iterator[Json]:
    """Returns the tools that a request or an item defines, with each namespace replaced by its members."""
    if holder.get("type") == "configuration_update" and isinstance(holder.get("tools"), dict):
        entries = _get_added_entries(holder)
        return _flatten_namespaces([get_object(entry, "definition") for entry in entries if entry.get("definition")])
    return _flatten_namespaces(get_objects(holder, "tools"))


def _get_added_entries(holder: Json) -> list[Json]:
    changes = coerce_object(holder.get("tools"))
    return [*get_objects(changes, "add"), *get_objects(changes, "replace")]


def _flatten_namespaces(tools: list[Json]) -> Iterator[Json]:
    for tool in tools:
        if _get_tool_type(tool) != "namespace":
            yield tool
            continue
        for member in _flatten_namespaces(get_objects(tool, "tools")):
            yield member | {"namespace": tool.get("name")} if _get_tool_type(member) in NAMED else member


def _find_available_names(body: Json, declaring: list[Json]) -> set[str]:
    """Returns the tool names that remain after applying each `configuration_update`.

    The last change to a tool or its namespace applies, so each change is stored with its index.
    """
    changes = enumerate(_iter_changes(body, declaring))
    last_changes = {subject: (index, is_offered) for index, (subject, is_offered) in changes}
    available = set()
    for tool in _find_definitions(body, declaring):
        for name in _get_call_names(tool):
            subjects = (EVERY_TOOL, ("namespace", coerce_string(tool.get("namespace"))), ("tool", name))
            _, is_offered = max(last_changes[subject] for subject in subjects if subject in last_changes)
            if is_offered:
                available.add(name)
    return available


def _iter_changes(body: Json, declaring: list[Json]) -> Iterator[tuple[tuple[str, str], bool]]:
    """Yields each tool or namespace that is added (True) or removed (False), oldest first."""
    for holder in (body, *declaring):
        update = coerce_object(holder.get("tools"))
        if update.get("replace") is not None:
            yield EVERY_TOOL, False
        for reference in coerce_objects(update.get("remove")):
            yield from ((subject, False) for subject in _get_selectors(reference))
        references = [entry["reference"] for entry in _get_added_entries(holder) if entry.get("reference")]
        for tool in (*coerce_objects(references), *_get_defined_tools(holder)):
            yield from ((subject, True) for subject in _get_selectors(tool))


def _get_selectors(tool: Json) -> list[tuple[str, str]]:
    if tool.get("type") == "namespace":
        return [("namespace", coerce_string(tool.get("name")))]
    return [("tool", name) for name in _get_call_names(tool)]


def _get_tool_type(tool: Json) -> str:
    return get_string(tool, "type") or "function"


def _get_call_names(tool: Json) -> tuple[str, ...]:
    """Returns the names that the reader assigns to the calls of `tool`."""
    if _get_tool_type(tool) not in NAMED:
        return BUILT_IN_CALLS.get(_get_tool_type(tool), ())
    name = items.parse_call(tool | {"type": "function_call"}).name
    if tool.get("defer_loading") and not tool.get("namespace"):
        return name, f"{name}.{name}"  # Tool search loads a deferred tool into a namespace with the same name.
    return (name,)


def _has_unlisted_tools(tool: Json) -> bool:
    """Returns whether `tool` lets the model call tools that the request does not list."""
    kind = _get_tool_type(tool)
    if kind == "tool_search" or tool.get("defer_loading"):
        return True
    if kind in NAMED:
        return not coerce_string(tool.get("name"))
    if kind == "mcp":
        return tool.get("require_approval") != "never"
    return kind not in BUILT_IN_CALLS and format_hosted_name(kind).removeprefix("hosted:") not in SELF_CONTAINED


def _is_client_run(tool: Json) -> bool:
    kind = _get_tool_type(tool)
    if kind == "shell":
        return coerce_object(tool.get("environment")).get("type") in (None, "local")
    return tool.get("execution") == "client" if kind in ("tool_search", "video_read") else kind in CLIENT_RUN
