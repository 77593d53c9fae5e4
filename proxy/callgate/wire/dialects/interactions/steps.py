"""Classifies the steps of an interaction."""

from collections.abc import Container

from callgate.wire.fields import coerce_string

CONTENT = frozenset({"text", "image", "audio", "video", "document"})
MESSAGES = frozenset({"user_input", "system_input", "model_output"})
# `outputs`, the former name of `steps` that the music models still use, contains content instead of steps.
NOT_CALLS = CONTENT | MESSAGES | {"thought", "function_result"}
CONTENT_DELTAS = CONTENT | {"thought_summary", "thought_signature", "text_annotation_delta", "image_annotation_delta"}
CALL_TYPES = ("function_call", "arguments_delta")
PROVIDER_RUN = frozenset(
    {"code_execution", "file_search", "google_maps", "google_search", "mcp", "processing", "retrieval"}
    | {"tool_search", "url_context"}
)


def get_provider_tool(kind: str, provider_run: Container[str]) -> str | None:
    """Returns the tool of a step or delta type such as `google_search_call`, if it is in `provider_run`."""
    tool, _, suffix = kind.rpartition("_")
    tool = "mcp" if tool == "mcp_server_tool" else tool
    return tool if suffix in ("call", "result") and tool in provider_run else None


def contains_call(value: object) -> bool:
    """Returns whether `value` contains a function call or a call fragment at any depth."""
    if isinstance(value, dict):
        return coerce_string(value.get("type")) in CALL_TYPES or any(map(contains_call, value.values()))
    return isinstance(value, list) and any(map(contains_call, value))
