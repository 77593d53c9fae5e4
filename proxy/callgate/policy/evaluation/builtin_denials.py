"""Built-in denials, which no rule can override."""

from callgate import redaction
from callgate.calls import ToolCall
from callgate.policy.evaluation.context import Context
from callgate.policy.evaluation.rules import Policy
from callgate.policy.schema.fields import Verdict

TOOLS_FORBIDDEN = "The request told the model to call no tool."
NOT_DECLARED = "The request did not offer this tool to the model."


def find_builtin_denial(policy: Policy, call: ToolCall, context: Context, verdict: Verdict) -> tuple[str, str] | None:
    """Returns the pseudo rule id for the audit log and the reason, or None if no built-in denial applies."""
    if call.name.startswith("hosted:"):  # The provider has already run the tool, using only the request's content.
        return None
    if policy.undeclared == "deny" and not call.name.startswith("unknown:"):
        declared = context.declared()
        if declared.forbidden:
            return "undeclared", TOOLS_FORBIDDEN
        if declared.complete and call.name not in declared.schemas:
            return "undeclared", NOT_DECLARED
    # The placeholder reason advises a retry, which would mislead if the call is denied anyway.
    if verdict != "deny" and _contains_placeholder(call):
        return "redacted", redaction.PLACEHOLDER_REASON
    return None


def _contains_placeholder(call: ToolCall) -> bool:
    try:
        return redaction.contains_placeholder(call)
    # An unpaired surrogate. The gate rejects such calls, but a replayed log may contain one.
    except UnicodeEncodeError:
        return False
