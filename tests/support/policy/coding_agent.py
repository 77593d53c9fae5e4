"""Helpers that evaluate calls and grants under the coding-agent preset."""

import json
from functools import cache

from callgate.calls import ToolCall
from callgate.policy import Context, evaluate_policy, grant_scopes
from tests.support.policy.harness import load_policy_text

HOME = "/home/kim"
ROOT = f"{HOME}/shop"


@cache
def load_preset(**variables):
    settings = {"project": ROOT, "home": HOME} | variables
    return load_policy_text(json.dumps({"include": ["preset:coding-agent"], "default": "ask", "vars": settings}))


def build_bash_call(text, **arguments):
    return ToolCall("Bash", {"command": text, **arguments})


def get_proposed_scopes(loaded_policy, call):
    """Returns the proposed grant scopes for `call`, or None if it always requires approval."""
    decision = evaluate_policy(loaded_policy, call, Context())
    assert decision.verdict == "ask"
    found = [cause.scope for cause in grant_scopes.get_approval_reasons(loaded_policy, call, Context(), decision)]
    return found if all(found) else None


def get_outcome(loaded_policy, call, context=Context()):  # noqa: B008
    """Returns "free" (allowed), "once" (approval, grantable), "always" (approval, not grantable) or "denied"."""
    decision = evaluate_policy(loaded_policy, call, context)
    if decision.verdict != "ask":
        return {"allow": "free", "deny": "denied"}[decision.verdict]
    return (
        "once"
        if all(cause.scope for cause in grant_scopes.get_approval_reasons(loaded_policy, call, context, decision))
        else "always"
    )


def is_covered(loaded_policy, approved_call, call):
    """Returns whether a grant for `approved_call` covers `call`."""
    grants = get_proposed_scopes(loaded_policy, approved_call)
    assert grants
    decision = evaluate_policy(loaded_policy, call, Context())
    assert decision.verdict != "allow"
    found = grant_scopes.get_approval_reasons(loaded_policy, call, Context(), decision)
    return all(any(grant_scopes.covers_reason(scope, cause) for scope in grants) for cause in found)


def parse_cases(outcomes):
    """Converts {outcome: lines} to test parameters. `¶` encodes a newline within a command."""
    return [
        (line.strip().replace("¶", "\n"), expected)
        for expected, lines in outcomes.items()
        for line in lines.strip().splitlines()
    ]
