"""`POST /api/check` predicts what the proxy does with a call, and `GET /api/status` reports rejected reloads."""

import signal

import pytest

from callgate.admin.token import is_generated_token, resolve_admin_token
from callgate.approvals.display.fields import build_preview, format_arguments
from callgate.config.model import Config
from tests.support.agents import build_headers, build_settings, call_tool
from tests.support.approvals.listener import build_bearer_header, get_key
from tests.support.approvals.proxy import PendingCall, call_admin_api, get_tool_use
from tests.support.polling import wait_until

POLICY = """
version: 1
rules:
  - {id: reads, allow: [read, ping]}
  - {id: commands, ask: bash}
  - {id: trial, deny: ping, mode: watch}
"""
COMMAND = {"command": "git push"}


@pytest.fixture(scope="module")
def proxy(module_proxy_factory, tmp_path_factory):
    approvals = {"timeout": "30s", "remember_in": "remembered.yaml", "approvers": {"user": "olga"}}
    return module_proxy_factory(POLICY, **build_settings(tmp_path_factory.mktemp("agents"), **approvals))


def check_call(proxy, tool, **fields):
    return call_admin_api(proxy, "check", {"tool": tool, **fields}).json()


@pytest.mark.parametrize(
    ("tool", "user", "outcome"),
    [
        ("read", "ann", "allowed"),
        ("ping", "ann", "watched"),
        ("other", "ann", "denied"),
        ("other", "ops-bot", "watched"),
        ("deploy", "ops-bot", "watched"),
    ],
)
def test_dry_run_agrees_with_real_call(proxy, tool, user, outcome):
    result = check_call(proxy, tool, user=user)
    record = get_tool_use(proxy, call_tool(proxy, tool, user))
    assert result["outcome"] == outcome
    assert all(result[name] == record[name] for name in ("verdict", "released", "mode"))


def test_grant_applies_only_to_its_user_agent_and_session(proxy):
    pending_call = PendingCall(proxy, "bash", COMMAND, headers=build_headers("ann", session="one"))
    url = f"{proxy.admin_url}/api/approvals/{pending_call.id}/approve"
    proxy.http.post(url, json={"remember": "session"}, headers=build_bearer_header(get_key("olga"))).raise_for_status()
    [grant] = call_admin_api(proxy, "remembered").json()["remembered"]

    result = check_call(proxy, "bash", arguments=COMMAND, user="ann", session="one")
    assert (result["outcome"], result["released"], result["remembered"]) == ("remembered", True, [grant["id"]])
    for fields in ({"session": "two"}, {"session": ""}, {"user": "olga"}, {"user": ""}):
        result = check_call(proxy, "bash", **{"arguments": COMMAND, "user": "ann", "session": "one"} | fields)
        assert (result["outcome"], result["released"], result["remembered"]) == ("pending", False, [])


def test_suspension_blocks_dry_run_in_watch_mode(proxy):
    suspension = call_admin_api(proxy, "suspensions", {"agent": "ops", "tool": "refund", "actor": "olga"}).json()
    result = check_call(proxy, "refund", agent="ops")
    assert (result["released"], result["suspension"]) == (False, suspension["id"])
    assert check_call(proxy, "refund", agent="sales")["released"]


@pytest.mark.parametrize(
    ("field", "text", "expected"),
    [
        ("arguments", '\n{"é€": 1,}', "trailing comma at line 2, column 10"),
        ("arguments", '{"a": 1, "a": 2}', 'duplicate key "a" at line 1'),
        ("arguments", '{"a": "b', "the text ends while parsing a string at line 1, column 8"),
        ("arguments", '{"a": 1e999}', "a number is out of range"),
        ("arguments", "[]", "expected an object"),
        ("claims", "{tier: 1}", "key must be a string at line 1, column 2"),
        ("lookups", "[1 2]", "at line 1, column 4"),
    ],
)
def test_json_error_names_one_cause_and_its_position(proxy, field, text, expected):
    message = check_call(proxy, "read", **{field: text})["error"]["message"]
    assert message.startswith(f"{field}: ")
    assert expected in message


def test_status_lists_rejected_reload_until_file_is_valid(proxy):
    def list_rejections(user):
        response = proxy.http.get(f"{proxy.admin_url}/api/status", headers=build_bearer_header(get_key(user)))
        return response.json()["rejected_reloads"]

    proxy.policy_file.write_text(POLICY + "  - {alow: x}\n")
    proxy.process.send_signal(signal.SIGHUP)
    [rejection] = wait_until(lambda: list_rejections("olga"))
    assert "alow" in rejection["cause"]
    assert list_rejections("ann") == [{"what": "policy", "agent": None, "cause": None}]
    proxy.policy_file.write_text(POLICY)
    proxy.process.send_signal(signal.SIGHUP)
    wait_until(lambda: not list_rejections("olga"))


def test_generated_token_is_distinguished_from_mistyped_one():
    token, _ = resolve_admin_token(Config(admin={}))
    assert is_generated_token(token)
    assert not any(map(is_generated_token, ["", token[:-1], token[1:], "x" + token[1:]]))


@pytest.mark.parametrize(
    "arguments",
    [{"content": "word " * 100, "file_path": "/deep" * 60 + "/a.py"}, {"command": "cat " + "/deep" * 60 + "/a.py"}],
)
def test_preview_keeps_end_of_long_path(arguments):
    assert "/deep/a.py" in build_preview(format_arguments(arguments))
