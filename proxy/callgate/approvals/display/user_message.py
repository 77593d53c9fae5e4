"""Extracts the user message that an approver sees beside a call."""

from callgate.audit import AuditLog
from callgate.calls import Message
from callgate.policy import Context

HEAD_CHARACTERS = 500
TAIL_CHARACTERS = 1500  # Agents put their own context before the user's text.


def extract_user_message(audit: AuditLog, context: Context) -> str | None:
    """Returns the last user message in `context`, masked as in `audit` and then truncated. It can be slow."""
    messages = (step for step in reversed(context.history()) if isinstance(step, Message) and step.role == "user")
    if not (message := next((each for each in messages if each.text.strip() or each.attachments), None)):
        return None
    text = " ".join([message.text.strip(), *(f"[{kind}]" for kind in message.attachments)]).strip()
    masked_text = audit.mask_message(text)
    omitted_count = len(masked_text) - HEAD_CHARACTERS - TAIL_CHARACTERS
    if omitted_count <= 0:
        return masked_text
    return f"{masked_text[:HEAD_CHARACTERS]}\n[{omitted_count:,} characters omitted]\n{masked_text[-TAIL_CHARACTERS:]}"
