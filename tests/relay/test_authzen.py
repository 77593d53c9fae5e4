"""The AuthZEN endpoint, its documented guards, and calls that pass both enforcement points."""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from callgate.audit.reading.schema import is_valid_record
from callgate.config.identity import compute_key_digest
from tests.support.agents import build_headers
from tests.support.approvals.listener import get_key
from tests.support.approvals.proxy import ADMIN, call_admin_api, get_tool_use, list_pending_ids, script_call
from tests.support.audit_logs import run_audit_command, run_audit_command_json
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.proxy import build_clean_environment
from tests.support.valkey_server import run_server

PATH = "/access/v1/evaluation"
POLICY = """
version: 1
rules:
  - {id: reads, allow: read}
  - {id: payments, allow: pay, only_if: {amount: {at_most: 100}}, limit: 1/hour}
  - {id: deploys, ask: deploy}
  - {id: mail, allow: mail, only_if: "messages.exists(m, m.role == 'user')"}
  - {id: hints, allow: inspect, only_if: annotations.readOnlyHint}
  - {id: no-deleting, deny: delete_account, reason: Accounts are closed by staff.}
"""
KEYS = [
    {"sha256": compute_key_digest(get_key(user)), "user": user, "impersonate": user == "bot"} for user in ("ann", "bot")
]
SETTINGS = {"evaluation": True, "identity": {"keys": KEYS}, "admin": ADMIN}
PAGE = (REPOSITORY_ROOT / "docs/authzen.md").read_text()


@pytest.fixture(scope="module")
def proxy(module_proxy_factory):
    limits = {"argument_bytes": 1000, "request_bytes": 10_000}
    return module_proxy_factory(POLICY, approvals={"timeout": "50ms", "keep": "1h"}, limits=limits, **SETTINGS)


def build_request(tool="read", user="ann", **properties):
    resource = {"type": "tool", "id": tool, "properties": properties}
    return {"subject": {"type": "user", "id": user}, "action": {"name": "tools/call"}, "resource": resource}


def send_evaluation(proxy, tool="read", user="ann", key_user=None, **properties):
    headers = build_headers(key_user or ("ann" if user == "ann" else "bot"))
    return proxy.http.post(proxy.url + PATH, json=build_request(tool, user, **properties), headers=headers)


def get_decision(proxy, *values, **properties):
    return send_evaluation(proxy, *values, **properties).json()["decision"]


def release_call(proxy, tool, user, arguments=None, session=None):
    script_call(proxy.provider, tool, arguments)
    return proxy.send_request(streamed=False, headers=build_headers("bot", user, session))


def test_allowed_call_is_recorded_and_request_id_is_echoed(proxy):
    headers = {"authorization": f"Bearer {get_key('ann')}", "x-request-id": "r 1"}
    response = proxy.http.post(proxy.url + PATH, json=build_request() | {"context": {}, "later": 1}, headers=headers)
    assert (response.headers["content-type"], response.headers["x-request-id"]) == ("application/json", "r 1")
    record = get_tool_use(proxy, response)
    context = {"verdict": "allow", "reason": record["reason"], "request_id": record["request_id"]}
    assert response.json() == {"decision": True, "context": context}
    assert (record["user"], record["released"], record["execution"], is_valid_record(record)) == ("ann", *[True] * 3)


def test_denial_matches_documented_response(proxy):
    response = send_evaluation(proxy, "delete_account")
    expected = json.loads(re.search(r"(?s)```json\n(.*?)```", PAGE)[1])
    expected["context"]["request_id"] = response.headers["x-callgate-request-id"]
    assert (response.status_code, response.json()) == (200, expected)


@pytest.mark.parametrize(
    "body",
    [
        *(
            json.dumps(build_request() | change)
            for change in (
                *({entity: value} for entity in ("subject", "action", "resource") for value in (None, {}, "read")),
                *({entity: {name: "a"}} for entity in ("subject", "resource") for name in ("type", "id")),
                {"action": {"name": 123}},
                {"action": {"name": "tools/call", "properties": []}},
                {"subject": {"type": "user", "id": " "}},
                {"context": "text"},
            )
        ),
        json.dumps(build_request(arguments="{}")),
        json.dumps(build_request(arguments=[])),
        json.dumps(build_request(annotations=True)),
        json.dumps(build_request(arguments={"amount": float("nan")})),
        json.dumps(build_request(arguments={"text": "\ud800"})),
        json.dumps(build_request()).replace('"id": "read"', '"id": "wipe", "id": "read"'),
        *("", "{", "[]", "[" * 5000),
    ],
    ids=lambda body: str(len(body)),
)
def test_malformed_request_gets_400(proxy, body):
    headers = build_headers("ann") | {"content-type": "application/json; charset=utf-8", "x-request-id": "r"}
    response = proxy.http.post(proxy.url + PATH, content=body, headers=headers)
    assert (response.status_code, response.headers["x-request-id"]) == (400, "r")
    assert response.json()["error"]["callgate_code"] == "bad_request"


def test_refused_requests_get_their_status(proxy):
    url, headers = proxy.url + PATH, build_headers("ann")
    responses = [
        proxy.http.post(url, content=json.dumps(build_request()), headers=headers | {"content-type": "text/plain"}),
        proxy.http.post(url, json=build_request()),
        send_evaluation(proxy, user="fay", key_user="ann"),
        proxy.http.post(url, json=build_request(user="fay"), headers=build_headers("bot", "gus")),
        proxy.http.get(url, headers=headers),
        send_evaluation(proxy, arguments={"text": "a" * 1000}),
        send_evaluation(proxy, padding="a" * 10_000),
    ]
    assert [response.status_code for response in responses] == [400, 401, 403, 403, 405, 413, 413]


@pytest.mark.parametrize("change", [{"action": {"name": "read"}}, {"resource": {"type": "record", "id": "read"}}])
def test_other_action_or_resource_gets_false_decision(proxy, change):
    response = proxy.http.post(proxy.url + PATH, json=build_request() | change, headers=build_headers("ann"))
    assert (response.status_code, response.json()["decision"]) == (200, False)


@pytest.mark.parametrize(("user", "actor"), [("zoë", "bot"), ("bot", None)])
def test_impersonating_key_acts_for_subject(proxy, user, actor):
    record = get_tool_use(proxy, send_evaluation(proxy, user=user))
    assert (record["user"], record.get("actor")) == (user, actor)


def test_discovery_document_follows_host_and_scheme(proxy):
    url = f"{proxy.url}/.well-known/authzen-configuration"
    expected = {"policy_decision_point": proxy.url, "access_evaluation_endpoint": proxy.url + PATH}
    assert proxy.http.get(url).json() == expected
    forwarded = proxy.http.get(url, headers={"host": "gate.example", "x-forwarded-proto": "https"})
    assert forwarded.json()["policy_decision_point"] == "https://gate.example"


def test_endpoint_is_closed_by_default(proxy_factory):
    assert send_evaluation(proxy_factory(POLICY, store="memory")).status_code == 404


def test_subject_is_ignored_without_identities(proxy_factory):
    proxy = proxy_factory("version: 1\nrules: [{allow: read, who: {user: ann}}]", evaluation=True, store="memory")
    assert get_decision(proxy) is False


@pytest.mark.parametrize(
    ("annotations", "expected"), [({"readOnlyHint": True}, True), ({"readOnlyHint": "true"}, False), (None, False)]
)
def test_rules_read_annotations_of_request(proxy, annotations, expected):
    assert get_decision(proxy, "inspect", annotations=annotations) is expected


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [({"readOnlyHint": True}, "allow"), ('{"readOnlyHint": true}', "allow"), ("", "deny"), (None, "deny")],
)
def test_dry_run_reads_annotations(proxy, annotations, expected):
    assert call_admin_api(proxy, "check", {"tool": "inspect", "annotations": annotations}).json()["verdict"] == expected


def test_pending_approval_is_consumed_by_one_repeat(proxy):
    result = send_evaluation(proxy, "deploy").json()
    approval_id = result["context"]["approval_id"]
    assert (result["decision"], result["context"]["verdict"]) == (False, "ask")
    assert approval_id in list_pending_ids(proxy)
    call_admin_api(proxy, f"approvals/{approval_id}/approve", {"approver": "olga"}).raise_for_status()
    assert [get_decision(proxy, "deploy") for _ in range(2)] == [True, False]


def test_disconnect_withdraws_approval_request(proxy_factory):
    proxy = proxy_factory(POLICY, approvals={"timeout": "60s"}, store="memory", **SETTINGS)
    with pytest.raises(httpx.ReadTimeout):
        proxy.http.post(proxy.url + PATH, json=build_request("deploy"), headers=build_headers("ann"), timeout=0.5)
    wait_until(lambda: any(record.get("code") == "client_closed" for record in proxy.read_records()))
    assert list_pending_ids(proxy) == []


def test_call_approved_in_response_runs_once_without_second_approval(proxy):
    approval_id = release_call(proxy, "deploy", "dan").json()["error"]["approval_id"]
    call_admin_api(proxy, f"approvals/{approval_id}/approve", {"approver": "olga"}).raise_for_status()
    assert release_call(proxy, "deploy", "dan").status_code == 200
    assert [get_decision(proxy, "deploy", "dan") for _ in range(2)] == [True, False]


def test_history_rule_is_indeterminate_without_receipt(proxy):
    assert get_decision(proxy, "mail", "eva") is False
    assert release_call(proxy, "mail", "eva").status_code == 200
    assert get_decision(proxy, "mail", "eva") is True


@pytest.mark.parametrize("scope", [{"user": "sam"}, {"tool": "mail"}, {"session": "s1"}], ids=str)
def test_suspension_blocks_call_and_preserves_its_receipt(proxy, scope):
    release_call(proxy, "mail", "sam", session="s1")
    suspension = call_admin_api(proxy, "suspensions", scope | {"actor": "olga", "reason": "It loops."}).json()
    result = send_evaluation(proxy, "mail", "sam").json()
    call_admin_api(proxy, f"suspensions/{suspension['id']}/resume", {"actor": "olga"}).raise_for_status()
    assert (result["decision"], suspension["id"] in result["context"]["reason"]) == (False, True)
    assert get_decision(proxy, "mail", "sam") is True


def test_call_at_both_points_is_linked_and_counted_once(proxy):
    def count_calls():
        metrics = proxy.http.get(f"{proxy.admin_url}/metrics").text
        return sum(map(float, re.findall(r"(?m)^callgate_\w*calls_total\S* (\S+)", metrics)))

    count_before = count_calls()
    released = release_call(proxy, "pay", "pia", {"amount": 50})
    executed = send_evaluation(proxy, "pay", "pia", arguments={"amount": 50.0})
    assert get_tool_use(proxy, executed)["receipt"] == released.headers["x-callgate-request-id"]
    assert count_calls() == count_before + 1
    records = [*proxy.wait_for_records(released), *proxy.wait_for_records(executed)]
    log = proxy.directory / "copy.jsonl"
    log.write_text("".join(json.dumps(record) + "\n" for record in records))
    assert run_audit_command_json("tail", "--summary", log)["tools"]["pay"]["calls"] == 1
    assert "0 changed, 1 unchanged, 0 unknown" in run_audit_command("replay", "--policy", proxy.policy_file, log).stdout
    assert "1 call" in run_audit_command("learn", log).stdout


def test_receipt_is_consumed_once_across_replicas_and_outage_fails_closed(proxy_factory, tmp_path):
    with run_server(tmp_path / "store") as server:
        replicas = [proxy_factory(POLICY, store=server.url, **SETTINGS) for _ in range(2)]
        assert [release_call(each, "mail", "rae").status_code for each in replicas] == [200, 200]
        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(lambda each: get_decision(each, "mail", "rae"), replicas * 8)) == 2
    assert (send_evaluation(replicas[0]).status_code, release_call(replicas[0], "read", "rae").status_code) == (
        503,
        503,
    )


GUARD_CALLERS = {
    "python": (
        [sys.executable, "-c"],
        """
for user, tool in [("ann", "read"), ("ann", "delete_account"), ("fay", "read")]:
    try:
        authorize_call(user, tool, {"id": 1})
        print("ran")
    except Exception as error:
        print(str(error).splitlines()[0])
""",
    ),
    "js": (
        ["node", "--input-type=module", "-e"],
        """
for (const [user, tool] of [["ann", "read"], ["ann", "delete_account"], ["fay", "read"]]) {
  console.log(await authorizeCall(user, tool, { id: 1 }).then(() => "ran", (error) => error.message));
}
""",
    ),
}


@pytest.mark.parametrize("language", GUARD_CALLERS)
def test_documented_guard_runs_only_allowed_call(proxy, language):
    command, caller = GUARD_CALLERS[language]
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    guard = re.search(rf"(?s)```{language}\n(.*?)```", PAGE)[1]
    assert "http://127.0.0.1:8484" in guard
    code = guard.replace("http://127.0.0.1:8484", proxy.url) + caller
    output = subprocess.check_output([*command, code], env=build_clean_environment(AGENT_KEY=get_key("ann")), text=True)
    allowed, denied, refused = output.splitlines()
    assert (allowed, denied.endswith("Accounts are closed by staff.")) == ("ran", True)
    assert re.search("403|route_refused", refused)
