"""Provider-neutral types shared by wire, policy and audit: tool calls, identities and conversation history."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

HINT_DEFAULTS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}
"""The tool annotations that rules can read, with the values that MCP specifies for absent ones."""


def resolve_hints(annotations: Mapping[str, Any]) -> dict[str, bool]:
    """Returns each hint of `annotations`, with the default for one that is absent or not a boolean."""
    hints = HINT_DEFAULTS | {name: value for name in HINT_DEFAULTS if isinstance(value := annotations.get(name), bool)}
    # MCP defines `destructiveHint` only for a tool that is not read-only.
    return hints | {"destructiveHint": False} if hints["readOnlyHint"] else hints


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A complete tool call, normalized across APIs."""

    name: str
    arguments: dict[str, Any]
    id: str | None = None
    text: str = ""
    """The raw argument text that the client receives. The audit digest is computed over it."""
    annotations: Mapping[str, Any] | None = field(default=None, compare=False, kw_only=True)
    """The tool's MCP annotations as its server lists them, which is `{}` if it lists none. None if they are unknown."""


@dataclass(frozen=True, slots=True)
class HostedCall:
    """A call that the provider ran itself."""

    call: ToolCall
    has_arguments: bool
    """False if the response reports none, or if they are malformed or too large."""
    mcp_server: str
    mcp_tool: str


@dataclass(frozen=True, slots=True)
class Identity:
    user: str
    roles: tuple[str, ...] = ()
    claims: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The claims of a JWT, or of a key's config entry."""
    actor: str | None = None
    """Who acts for `user`: the user of a key with `impersonate`, or a JWT's `act.sub`."""
    agent: str | None = None
    """The caller's entry in the config's `agents`. None selects the top-level policy."""


@dataclass(frozen=True, slots=True)
class DeclaredTools:
    """The tools that a request declares to the model."""

    schemas: Mapping[str, Any] = field(default_factory=dict)
    """The JSON Schema, or None, by tool name as it appears in a call."""
    complete: bool = False
    """Whether the request lists all tools that are available to the model."""
    forbidden: bool = False
    """Whether the request disables tool calls, as `tool_choice: none` does."""
    digests: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The SHA-256 of each tool's description and schema, by name."""


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant"]
    text: str
    attachments: tuple[str, ...] = ()
    """The types of its non-text parts, such as `image`."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    call: ToolCall | None
    """The corresponding call, if the request contains it. A provider-run tool is named `hosted:TYPE`."""
    text: str
    failed: bool | None = None
    """None if the API has no error flag for this result."""
    id: str | None = None


@dataclass(frozen=True, slots=True)
class ServerSideHistory:
    """A reference to conversation history that the provider stores, such as `previous_response_id`."""

    kind: str


HistoryStep = Message | ToolCall | ToolResult | ServerSideHistory
UNKNOWN_HISTORY = (ServerSideHistory("execution"),)
"""The history of a call at its tool, where the conversation is not visible."""


def normalize_numbers(value: Any) -> Any:
    """Returns the JSON `value` with sorted keys, and with each whole float as an integer."""
    match value:
        case dict():
            return {key: normalize_numbers(value[key]) for key in sorted(value)}
        case list():
            return [normalize_numbers(item) for item in value]
        case float() if value.is_integer():
            return int(value)
    return value
