"""A deployment with two agents, for tests against a proxy process."""

from callgate.config.identity import compute_key_digest
from tests.support.approvals.listener import get_key
from tests.support.approvals.proxy import ADMIN, script_call

POLICY = """
version: 1
rules:
  - {id: reads, allow: read}
  - {id: refunds, allow: refund, limit: 1/hour}
  - {id: deploys, ask: deploy}
"""
USERS = ("support-bot", "sales-bot", "ops-bot", "ann", "olga")


def build_settings(directory, **approvals):
    """Writes the agents' policies to `directory`, and returns the config. `ops` is in watch mode."""
    agents = {}
    for name in ("support", "sales", "ops"):
        file = directory / f"{name}.yaml"
        file.write_text(POLICY + ("mode: watch\n" if name == "ops" else ""))
        agents[name] = {"who": {"user": f"{name}-bot"}, "policy": str(file)}
    keys = [
        {"sha256": compute_key_digest(get_key(user)), "user": user, "impersonate": user.endswith("-bot")}
        for user in USERS
    ]
    return {
        "agents": agents,
        "identity": {"keys": keys},
        "admin": ADMIN,
        "approvals": {"timeout": "1s", "keep": "1h"} | approvals,
        "limits": {"drain": "100ms"},
    }


def build_headers(key_user, end_user=None, session=None):
    headers = {"x-callgate-key": get_key(key_user), "x-callgate-user": end_user, "x-callgate-session": session}
    return {name: value for name, value in headers.items() if value}


def call_tool(proxy, tool, *caller, **options):
    """Returns the non-streamed response in which the model calls `tool`. The other arguments go to `build_headers`."""
    script_call(proxy.provider, tool)
    return proxy.send_request(streamed=False, headers=build_headers(*caller, **options))


def get_error_code(response):
    return response.json().get("error", {}).get("callgate_code")
