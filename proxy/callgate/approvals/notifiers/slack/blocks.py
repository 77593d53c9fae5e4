"""Builds the Block Kit content of a message. It does no I/O.

Untrusted text goes only into the `text` elements of rich text, in which Slack parses no mention, link or markup.
"""

import bisect
import json
from dataclasses import dataclass
from typing import Any

from callgate.approvals.models import ApprovalRequest
from callgate.approvals.state_machine import ApprovalState, Status
from callgate.text import escape_unprintable

APPROVE_ACTION = "approve"
DENY_ACTION = "deny"
# Slack refuses blocks above about 13,000 characters in total. These limits apply to the JSON encoding of a text.
MAX_ARGUMENTS_LENGTH = 6000
MAX_USER_MESSAGE_LENGTH = 1500
MAX_FIELD_LENGTH = 400
OUTCOMES_BY_STATUS = {Status.GRANTED: "Granted", Status.EXPIRED: "Expired", Status.CANCELLED: "Cancelled"}

type Block = dict[str, Any]


@dataclass(frozen=True, slots=True)
class MessageContent:
    call_blocks: list[Block]
    """The description of the call, which stays in the message after its outcome."""
    prompt_blocks: list[Block]
    """The buttons and instructions, which the outcome replaces."""
    actions: list[str]
    """The `action_id` of each button."""


def build_content(request: ApprovalRequest, masked_arguments: dict[str, Any]) -> MessageContent:
    """Returns the message for `request`. It has no Approve button if the tool name or the arguments are truncated."""
    arguments_text = json.dumps(masked_arguments, ensure_ascii=False, indent=2)
    arguments, is_truncated = _truncate_text(arguments_text, MAX_ARGUMENTS_LENGTH, is_multiline=True)
    is_truncated |= _truncate_text(request.tool_name, MAX_FIELD_LENGTH)[1]
    fields = {
        "Tool": request.tool_name,
        "Agent": request.agent,
        "Caller": request.user,
        "Actor": request.actor,
        "Rule": ", ".join(request.rules),
        "Reason": request.notification_reason,
    }
    elements = [_build_field(label, value) for label, value in fields.items() if value]
    if request.user_message:
        elements.append(_build_field("Last user message", request.user_message, MAX_USER_MESSAGE_LENGTH))
    elements.append({"type": "rich_text_preformatted", "elements": [{"type": "text", "text": arguments}]})
    call_blocks = [{"type": "rich_text", "elements": elements}]

    actions = [APPROVE_ACTION, DENY_ACTION]
    warnings = []
    if masked_arguments != request.arguments:
        warnings.append("*Some values are masked.* Approval releases the original values, which the console shows.")
    if is_truncated:
        actions = [DENY_ACTION]
        warnings.append("*The call is too long for Slack and is truncated.* Read and approve it in the console.")
    if not request.approvers:
        actions = []
        warnings.append("This call has no `approvers`, so only the admin token can resolve it.")
    prompt_blocks: list[Block] = [
        {"type": "section", "text": {"type": "mrkdwn", "text": warning}} for warning in warnings
    ]
    if actions:
        prompt_blocks.append({"type": "actions", "elements": [_build_button(each, request.id) for each in actions]})
    return MessageContent(call_blocks, [*prompt_blocks, _build_footer(request.id, request.expires_at_ms)], actions)


def build_outcome_blocks(approval_id: str, state: ApprovalState | None) -> list[Block]:
    """Returns the blocks that replace the buttons. `state` is None if the store has no outcome."""
    if state is None:
        fields = {"Outcome": "No longer pending. See the audit log."}
    else:
        outcome = OUTCOMES_BY_STATUS.get(state.status, state.outcome.capitalize())
        fields = {"Outcome": outcome}
        if (response := state.response) and response.approver:
            name = response.approver if response.is_verified else f"{response.approver} (unverified name)"
            fields = {f"{outcome} by": name, "Comment": response.reason}
    elements = [_build_field(label, value) for label, value in fields.items() if value]
    return [{"type": "rich_text", "elements": elements}, _build_footer(approval_id, None)]


def build_text_block(text: str) -> Block:
    section = {"type": "rich_text_section", "elements": [{"type": "text", "text": text}]}
    return {"type": "rich_text", "elements": [section]}


def _build_field(label: str, value: str, max_length: int = MAX_FIELD_LENGTH) -> Block:
    text, _ = _truncate_text(value, max_length)
    elements = [{"type": "text", "text": f"{label}: ", "style": {"bold": True}}, {"type": "text", "text": text}]
    return {"type": "rich_text_section", "elements": elements}


def _build_button(action: str, approval_id: str) -> Block:
    return {
        "type": "button",
        "action_id": action,
        "value": approval_id,
        "text": {"type": "plain_text", "text": action.capitalize()},
        "style": "primary" if action == APPROVE_ACTION else "danger",
    }


def _build_footer(approval_id: str, expires_at_ms: int | None) -> Block:
    text = f"Approval request `{approval_id}`"
    if expires_at_ms:
        text += f" expires <!date^{expires_at_ms // 1000}^{{date_short_pretty}} at {{time}}|later>"
    return {"type": "context", "elements": [{"type": "mrkdwn", "text": text}]}


def _truncate_text(text: str, max_length: int, *, is_multiline: bool = False) -> tuple[str, bool]:
    """Returns `text` with unprintable characters escaped, and whether it was truncated to `max_length` as JSON."""
    prefix = text[:max_length]
    escaped = "\n".join(map(escape_unprintable, prefix.split("\n") if is_multiline else [prefix]))
    length = bisect.bisect(range(1, len(escaped) + 1), max_length, key=lambda end: len(json.dumps(escaped[:end])))
    return (escaped, False) if length == len(escaped) else (escaped[:length] + "… (truncated)", True)
