"""Models of a call with its caller and history, for a policy's `tests` and the command line."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, model_validator

from callgate.calls import HistoryStep, Message, ServerSideHistory, ToolCall, ToolResult
from callgate.policy.schema.fields import Many, Number, PolicyModel, Time, Verdict
from callgate.policy.schema.lookups import MockLookup
from callgate.policy.schema.selectors import ApproverSelector

MAX_REPEAT_COUNT = 1000


class CallerEntry(PolicyModel):
    user: str = "someone"
    roles: Many[str] = Field([])
    claims: dict[str, Any] = Field({})
    """The claims of the caller's JWT or API key entry."""


class StepEntry(PolicyModel):
    """One step of the conversation history."""

    system: str | None = None
    user: str | None = None
    assistant: str | None = None
    tool: str | None = None
    """A tool that was called."""
    with_: dict[str, Any] = Field({}, alias="with")
    """The arguments of that call."""
    result: Any = None
    """The tool's result. A non-string value is serialized as JSON."""
    failed: StrictBool = False
    """The result is an error."""
    unseen: str | None = None
    """Server-side history, such as `previous_response_id`."""

    @model_validator(mode="after")
    def _validate_single_kind(self) -> Self:
        present_keys = self.model_fields_set - ({"with_", "result", "failed"} if self.tool is not None else set())
        if len(present_keys) != 1 or not present_keys < {"system", "user", "assistant", "tool", "unseen"}:
            raise ValueError("a step is one of `system`, `user`, `assistant`, `unseen`, or `tool` with its `result`")
        return self

    def to_steps(self) -> Iterator[HistoryStep]:
        for role in ("system", "user", "assistant"):
            if (text := getattr(self, role)) is not None:
                yield Message(role, text)
        if self.unseen is not None:
            yield ServerSideHistory(self.unseen)
        if self.tool is not None:
            call = ToolCall(self.tool, self.with_)
            yield call
            if self.result is not None:
                text = self.result if isinstance(self.result, str) else json.dumps(self.result)
                yield ToolResult(call, text, self.failed)


class AnnotationsEntry(PolicyModel):
    """A tool's MCP annotations. An omitted hint has the default that MCP specifies."""

    title: str | None = None
    """Accepted so that a server's annotations can be pasted. No rule reads it."""
    read_only: StrictBool | None = Field(None, alias="readOnlyHint")
    destructive: StrictBool | None = Field(None, alias="destructiveHint")
    idempotent: StrictBool | None = Field(None, alias="idempotentHint")
    open_world: StrictBool | None = Field(None, alias="openWorldHint")


class DryRun(PolicyModel):
    """A simulated call and its evaluation context."""

    call: str
    """The tool's name."""
    with_: dict[str, Any] = Field({}, alias="with")
    """The arguments."""
    as_: CallerEntry | None = Field(None, alias="as")
    """The caller. Without it, the call has no identity."""
    history: list[StepEntry] = Field([])
    """The conversation before the call."""
    now: Time | None = None
    """The time of the call, with its offset, such as 2030-01-31T09:00:00Z."""
    tools: dict[str, dict[str, Any]] | None = None
    """All the tools that the request offers, each with its JSON Schema."""
    annotations: AnnotationsEntry | None = None
    """The tool's MCP annotations. Without this key, they are unknown."""
    lookups: list[MockLookup] = Field([])
    """Mock responses to the policy's lookups. No service is queried."""


class EarlierCall(DryRun):
    """A call that counts against rate limits before a test's own. Each omitted key has the test's value."""

    call: str = ""
    """The tool's name."""
    times: Annotated[int, Field(strict=True, ge=1, le=MAX_REPEAT_COUNT)] = 1
    """How often the call is made."""


class PolicyTest(DryRun):
    """A call and its expected verdict."""

    name: str | None = None
    """Shown when the test fails."""
    earlier: Many[EarlierCall] = Field([])
    """Calls that are made first. Each counts against rate limits unless it is denied."""
    expect: Verdict
    decided_by: Many[str] = Field([])
    """The ids of rules that must be among those that decide, or `default`."""
    approvers: Many[ApproverSelector] | None = None
    """The expected `approvers` of all deciding rules. `[]` means those of the config."""
    totals: dict[str, Number] = Field({})
    """The expected count or sum of a rate limit after this call, by rule id."""
