"""The soak test's policies, and the invalid policies that a reload must reject."""

import json

ACCOUNT_LIMIT = 150
BAD_POLICIES = (
    "rules: [",
    "{version: 1, default: allow, rulez: []}",
    "{version: 1, default: allow, tests: [{call: wipe, expect: deny}]}",
)


def build_policy(flip: str, payments: int) -> str:
    """Returns the policy. `flip` is the verdict for the tool `flip`, and `payments` the per-user limit for `pay`."""
    total = {"sum": "args.amount", "by": "args.account", "at_most": ACCOUNT_LIMIT, "per": "day"}
    rules = [
        {"allow": "look"},
        {"allow": "open", "only_if": {"path": {"inside": "/srv/app"}}},
        {"allow": "pay", "id": "payments", "limit": f"{payments}/day"},
        {"allow": "transfer", "id": "transfers", "limit": total},
        {"ask": "refund", "id": "refunds", "remember": False},
        {"ask": "restart", "id": "restarts"},
        {"deny": "wipe"},
        {"deny": "mail", "on_deny": "notice"},
        {"deny": "guess", "on_deny": "retry"},
        {"allow": "cancel", "only_if": "get_order(args.order).is_open"},
        {flip: "flip"},
    ]
    lookups = {"get_order": {"service": "orders", "get": "/orders?id={id}"}}
    return json.dumps({"version": 1, "lookups": lookups, "rules": rules})


def build_agent_policy() -> str:
    """Returns the agents' policy. No reload changes it, since that would invalidate its receipts."""
    once_per_order = {"sum": "1", "by": "args.order", "at_most": 1, "per": "day"}
    rules = [
        {"allow": "purge"},
        {"allow": "ship", "id": "shipments", "only_if": {"note": {"matches": "a+"}}, "limit": once_per_order},
        {"ask": "refund", "id": "refunds", "remember": False},
    ]
    return json.dumps({"version": 1, "rules": rules})
