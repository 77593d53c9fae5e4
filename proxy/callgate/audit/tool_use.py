"""The fields of a `tool_use` record that the authorizer sets. The record and its schema take them from here."""

from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

from pydantic import Field

from callgate.calls import ToolCall

_APPROVAL_STATUSES = "approved, remembered, denied, timed_out, pending, withdrawn or not_asked"


class WatchedShape(TypedDict):
    """The decision that the policy would return if its watch-mode rules were enforced."""

    verdict: Literal["allow", "deny", "ask"]
    rules: list[str]
    reason: str


class LookupShape(TypedDict):
    """A lookup that the policy read."""

    name: str
    service: str
    request_sha256: Annotated[str, Field(description="Identifies the service, path and body.")]
    status: Literal["found", "not_found", "not_fetched"]
    arguments: NotRequired[Annotated[Any, Field(description="Omitted with `content: digests`.")]]
    result: NotRequired[Annotated[Any, Field(description="The response, only with `content: all`.")]]


class DecisionFields(TypedDict):
    """Descriptions use `Field`, since pydantic does not inherit attribute docstrings."""

    verdict: Literal["allow", "deny", "ask", "incomplete"]
    released: Annotated[
        bool, Field(description="Void if the request's error record lists this index under `withheld`.")
    ]
    rules: list[str]
    reason: str
    policy: Annotated[str, Field(description="The policy's hash.")]
    mode: str
    held_ms: NotRequired[float]
    approver: NotRequired[str]
    verified: NotRequired[Annotated[bool, Field(description="The name in `approver` came from a key or a JWT.")]]
    question: NotRequired[Annotated[str, Field(description="The id of the approval request for the call.")]]
    approval: NotRequired[Annotated[str, Field(description=f"How an `ask` ended: {_APPROVAL_STATUSES}.")]]
    remembered: NotRequired[Annotated[list[str], Field(description="The ids of the grants that allowed the call.")]]
    suspension: NotRequired[Annotated[str, Field(description="The id of the suspension that withheld the call.")]]
    execution: NotRequired[Annotated[bool, Field(description="The call was authorized at its tool, without history.")]]
    receipt: NotRequired[Annotated[str, Field(description="The request that released and counted this call earlier.")]]
    annotations: NotRequired[Annotated[dict[str, bool], Field(description="The tool's MCP hints, with defaults.")]]
    watched: NotRequired[WatchedShape]
    lookups: NotRequired[list[LookupShape]]
    attempt: NotRequired[Annotated[int, Field(ge=0, description="The number of retries before this call.")]]


class ToolUse(NamedTuple):
    call: ToolCall
    """For an `incomplete` verdict, only the name and id are recorded."""
    fields: DecisionFields
    lookup_bytes: int = 0
    """The total size of the lookup responses in `fields`."""
