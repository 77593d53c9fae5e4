"""Grants and durable approval requests through proxy processes, two of which share a Redis server."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from callgate.config.identity import compute_key_digest
from callgate.demo.mock_responses import Turn
from tests.support.approvals.listener import get_key
from tests.support.approvals.proxy import (
    ADMIN,
    SETTINGS,
    PendingCall,
    call_admin_api,
    get_tool_use,
    list_pending_ids,
    run_approvals_command,
    script_call,
)
from tests.support.polling import wait_until
from tests.support.proxy import Proxy
from tests.support.sdks import Agent
from tests.support.valkey_server import StoreServer

POLICY = """
version: 1
rules:
  - {id: restarts, ask: "restart*"}
  - {id: payouts, ask: payout, approvers: {role: finance}}
  - {id: wipes, ask: wipe, on_deny: retry}
"""
KEYS = [{"sha256": compute_key_digest(get_key(user)), "user": user, "roles": ["finance"]} for user in ("ann", "fay")]
AS_ANN = {"x-callgate-key": get_key("ann"), "x-callgate-session": "one"}


@pytest.fixture(scope="module")
def replicas(module_proxy_factory, tmp_path_factory):
    server = StoreServer(tmp_path_factory.mktemp("store"))
    server.start_process()
    approvals = {"keep": "1h", "timeout": "20s", "remember_in": "remembered.yaml"}
    settings = SETTINGS | {"approvals": approvals, "store": server.url, "identity": {"keys": KEYS}}
    yield [module_proxy_factory(POLICY, **settings) for _ in range(2)]
    server.stop_process()


@pytest.mark.parametrize("lasts", ["session", "always"])
def test_grant_is_applied_listed_and_revoked_on_every_replica(replicas, lasts):
    first, second = replicas
    pending_call = PendingCall(first, tool := f"restart_{lasts}", headers=AS_ANN)
    assert re.search(
        f"With --remember session or always: .*{tool}", run_approvals_command(second.admin_url, "list").stdout
    )
    assert (
        "and remembered"
        in run_approvals_command(
            second.admin_url, "approve", pending_call.id, "--remember", lasts, "--as", "bob"
        ).stdout
    )
    assert tool in pending_call.text

    [grant] = call_admin_api(first, "remembered").json()["remembered"]
    assert run_approvals_command(first.admin_url, "remembered").stdout.startswith(grant["id"])
    for proxy in replicas:
        use = get_tool_use(proxy, proxy.send_request(headers=AS_ANN))
        assert (use["released"], use["approval"], use["remembered"]) == (True, "remembered", [grant["id"]])

    assert run_approvals_command(first.admin_url, "revoke", grant["id"]).stdout == f"Revoked {grant['id']}.\n"
    pending_call = PendingCall(second, tool, headers=AS_ANN)
    call_admin_api(first, f"approvals/{pending_call.id}/deny", {"approver": "bob"})
    assert not get_tool_use(second, pending_call.response.result())["released"]


def test_sdk_retry_on_another_replica_joins_durable_request(replicas, provider):
    first, second = replicas
    script_call(provider, "payout", {"amount": 800})

    def create_completion(proxy, timeout):
        options = {"api_key": "unused", "default_headers": AS_ANN, "max_retries": 0, "timeout": timeout}
        with openai.OpenAI(base_url=f"{proxy.url}/openai", **options) as client:
            return client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Pay."}])

    for proxy in replicas:
        with pytest.raises(openai.APITimeoutError):
            create_completion(proxy, 0.5)
    [approval_id] = wait_until(lambda: list_pending_ids(first))
    records = [record for proxy in replicas for record in proxy.read_records()]
    assert len([each for each in records if (each["type"], each.get("tool_name")) == ("question", "payout")]) == 1

    own = run_approvals_command(first.admin_url, "approve", approval_id, typed=get_key("ann"))
    assert (own.returncode, own.stderr) == (2, "Nobody may approve or deny their own call.\n")
    assert (
        json.loads(
            run_approvals_command(second.admin_url, "approve", approval_id, "--json", typed=get_key("fay")).stdout
        )["approver"]
        == "fay"
    )
    assert create_completion(first, 10).choices[0].message.tool_calls[0].function.name == "payout"
    pending_call = PendingCall(second, "payout", {"amount": 800}, headers=AS_ANN)
    assert pending_call.id != approval_id
    second.http.post(
        f"{second.admin_url}/api/approvals/{pending_call.id}/deny",
        json={},
        headers={"authorization": f"Bearer {get_key('fay')}"},
    )
    assert get_tool_use(second, pending_call.response.result())["approver"] == "fay"


def test_durable_request_is_named_in_error_and_survives_restart(provider, tmp_path):
    def start_proxy():
        approvals = {"keep": "1h", "timeout": "300ms"}
        state = {"XDG_STATE_HOME": str(tmp_path / "state")}
        return Proxy(tmp_path / "proxy", provider, POLICY, admin=ADMIN, approvals=approvals, env=state)

    script_call(provider, "wipe")
    with start_proxy() as proxy:
        error = proxy.send_request(streamed=False).json()["error"]
        [approval_id] = list_pending_ids(proxy)
        assert (error["code"], approval_id in error["message"], len(provider.requests)) == (
            "tool_call_needs_approval",
            True,
            1,
        )
        proxy.process.kill()
    with start_proxy() as proxy:
        assert call_admin_api(proxy, f"approvals/{approval_id}/approve", {"approver": "bob"}).status_code == 200
        use = get_tool_use(proxy, proxy.send_request())
        assert (use["released"], use["approver"], use["question"]) == (True, "bob", approval_id)
        assert not get_tool_use(proxy, proxy.send_request())["released"]


def test_repeated_call_consumes_restored_approval_and_grant_file_is_protected(proxy_factory, provider):
    policy = POLICY + "  - {allow: write}\n  - {deny: write, if: {path: {path: $callgate_files}}}\n"
    proxy = proxy_factory(policy, **SETTINGS | {"approvals": {"remember_in": "remembered.yaml"}})
    provider.set_script(
        Turn("Both.", calls=[("restart", {"n": 1}), ("wipe", {})]),
        Turn("One.", calls=[("restart", {"n": 1})], id="two"),
        Turn("Done.", id="three"),
    )
    agent = Agent(f"{proxy.url}/mock")
    with ThreadPoolExecutor(1) as pool:
        saying = pool.submit(agent.send_prompt, "chat")
        wait_until(lambda: len(list_pending_ids(proxy)) == 2)
        ids = {each["tool_name"]: each["id"] for each in call_admin_api(proxy, "approvals").json()["approvals"]}
        call_admin_api(proxy, f"approvals/{ids['restart']}/approve", {"approver": "bob"})
        call_admin_api(proxy, f"approvals/{ids['wipe']}/deny", {"approver": "bob"})
        assert saying.result(10) == "Done."
    assert agent.executed_calls == [("restart", {"n": 1})]

    for name, verdict in [("remembered.yaml", "deny"), ("notes.yaml", "allow")]:
        trial = {"tool": "write", "arguments": {"path": str(proxy.directory / name)}}
        assert call_admin_api(proxy, "check", trial).json()["verdict"] == verdict
