"""Writes fixtures/ with a released Callgate: `python -m tests.support.approvals.capture_fixtures PATH_TO_CALLGATE`."""

import gzip
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from callgate.config.identity import compute_key_digest
from tests.support import proxy as proxy_module
from tests.support.approvals.proxy import ADMIN, call_admin_api, script_call
from tests.support.paths import REPOSITORY_ROOT
from tests.support.valkey_server import StoreServer

FIXTURES = REPOSITORY_ROOT / "tests/approvals/fixtures"
POLICY = """
version: 1
default: ask
rules:
  - {id: counted, allow: counted, limit: 2/day}
  - {id: summed, allow: summed, limit: {sum: args.amount, at_most: 10, per: day}}
"""
ARGUMENTS = {"amount": 4, "note": "é"}
CLIENT_KEY = "key-of-ann-0123456789abcdef"
RESPONSES = {
    "approved": ("approve", {}),
    "denied": ("deny", {"reason": "No."}),
    "session_grant": ("approve", {"remember": "session"}),
    "persistent_grant": ("approve", {"remember": "always"}),
    "revoked_grant": ("approve", {"remember": "always"}),
}


def populate_store(directory, provider, **config):
    """Leaves one stored record of each kind, under a tool that is named after it."""
    config |= {
        "admin": ADMIN,
        "approvals": {"keep": "8h", "timeout": "1s", "remember_in": "remembered.yaml"},
        "identity": {"keys": [{"sha256": compute_key_digest(CLIENT_KEY), "user": "ann"}]},
    }
    with proxy_module.Proxy(directory, provider, POLICY, env={"XDG_STATE_HOME": str(directory)}, **config) as proxy:

        def call_tool(name):
            script_call(provider, name, ARGUMENTS)
            return proxy.send_request(
                streamed=False, headers={"x-callgate-key": CLIENT_KEY, "x-callgate-session": "session"}
            )

        for name in ("counted", "summed", "pending"):
            call_tool(name)
        for name, (action, body) in RESPONSES.items():
            call_tool(name)
            [request_id] = [
                each["id"]
                for each in call_admin_api(proxy, "approvals").json()["approvals"]
                if each["tool_name"] == name
            ]
            call_admin_api(proxy, f"approvals/{request_id}/{action}", {"approver": "bob"} | body).raise_for_status()
            if "remember" in body:
                call_tool(name).raise_for_status()
        [grant] = [
            each for each in call_admin_api(proxy, "remembered").json()["remembered"] if "revoked" in each["covers"]
        ]
        call_admin_api(proxy, f"remembered/{grant['id']}/revoke", {"approver": "bob"}).raise_for_status()


def dump_key(client, key):
    entry = {"ttl_ms": client.pttl(key)}
    if client.type(key) == b"string":
        return entry | {"hex": client.get(key).hex()}
    return entry | {"scores": {name.decode(): str(score) for name, score in client.zrange(key, 0, -1, withscores=True)}}


def main():
    from tests.support.provider import Provider  # It imports the SDKs, which the tests of the fixtures do not need.

    proxy_module.CALLGATE = [sys.argv[1]]
    with tempfile.TemporaryDirectory() as name, Provider() as provider:
        directory = Path(name)
        populate_store(directory / "sqlite", provider)
        [database] = directory.rglob("*.sqlite")
        (FIXTURES / "store.sqlite.gz").write_bytes(gzip.compress(database.read_bytes()))
        shutil.copyfile(directory / "sqlite/remembered.yaml", FIXTURES / "remembered.yaml")
        server = StoreServer(directory)
        server.start_process()
        try:
            populate_store(directory / "valkey", provider, store=server.url)
            keys = {key.decode(): dump_key(server.client, key) for key in sorted(server.client.keys())}
        finally:
            server.stop_process()
    (FIXTURES / "valkey.json").write_text(json.dumps({"captured_at": time.time(), "keys": keys}, indent=1) + "\n")


if __name__ == "__main__":
    main()
