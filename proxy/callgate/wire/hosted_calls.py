"""Collects the calls that a response reports the provider ran itself. They are recorded, and never authorized."""

import contextlib
from collections.abc import Hashable
from dataclasses import dataclass, field

from callgate.calls import HostedCall, ToolCall
from callgate.strict_json import MalformedInputError, parse_object
from callgate.wire.fields import coerce_string, to_text
from callgate.wire.request import format_hosted_name

MAX_CALLS = 1000
MAX_NAME_LENGTH = 300  # Above the audit log's limit, so that the log marks a truncated name.
MAX_ARGUMENT_CHARACTERS = 2**19  # Per response. Later calls are recorded without their arguments.


@dataclass(slots=True)
class _PartialHostedCall:
    tool: str
    id: str = ""
    mcp_server: str = ""
    mcp_tool: str = ""
    text: str = ""
    fragments: list[str] = field(default_factory=list)
    """The streamed arguments, which replace `text`."""
    is_truncated: bool = False


class HostedCallCollector:
    """Never raises, so that a report of any shape or size leaves the response unchanged."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, _PartialHostedCall] = {}
        self._characters_left = MAX_ARGUMENT_CHARACTERS

    def add_call(
        self, key: Hashable, tool: str, arguments: object, *, id: object = None, mcp: tuple[object, object] = ("", "")
    ) -> None:
        """Adds a call, or updates the one with `key`. `arguments` is an object or its JSON text.

        `mcp` has the names of an MCP server and its tool. A `key` of None identifies no earlier call.
        """
        call = self._calls.get(key)
        if call is None:
            if len(self._calls) >= MAX_CALLS:
                return
            call = self._calls[object() if key is None else key] = _PartialHostedCall(tool[:MAX_NAME_LENGTH])
        call.id = coerce_string(id)[:MAX_NAME_LENGTH] or call.id
        call.mcp_server = coerce_string(mcp[0])[:MAX_NAME_LENGTH] or call.mcp_server
        call.mcp_tool = coerce_string(mcp[1])[:MAX_NAME_LENGTH] or call.mcp_tool
        if arguments:
            self._characters_left += len(call.text)
            call.text = self._reserve_text(call, to_text(arguments))

    def append_arguments(self, key: Hashable, fragment: object) -> None:
        if (call := self._calls.get(key)) and (text := self._reserve_text(call, coerce_string(fragment))):
            call.fragments.append(text)

    def list_calls(self) -> list[HostedCall]:
        return [_build_hosted_call(call) for call in self._calls.values()]

    def _reserve_text(self, call: _PartialHostedCall, text: str) -> str:
        call.is_truncated |= len(text) > self._characters_left
        if call.is_truncated:
            return ""
        self._characters_left -= len(text)
        return text


def _build_hosted_call(call: _PartialHostedCall) -> HostedCall:
    text = "".join(call.fragments) or call.text
    arguments = None
    if text and not call.is_truncated:
        with contextlib.suppress(MalformedInputError):
            arguments = parse_object(text.encode(errors="replace"), exact=False)
    tool_call = ToolCall(format_hosted_name(call.tool), arguments or {}, call.id or None, text)
    return HostedCall(tool_call, arguments is not None, call.mcp_server, call.mcp_tool)
