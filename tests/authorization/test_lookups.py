"""Lookups through a proxy process, against a mock service on loopback."""

import hashlib
import json
import re
import socket
import subprocess
import threading

import pytest

from callgate.authorization.lookups import MAX_RESPONSE_BYTES
from callgate.demo.mock_responses import Turn
from tests.support.approvals.proxy import SETTINGS, PendingCall, call_admin_api, get_tool_use, script_call
from tests.support.audit_logs import run_audit_command
from tests.support.paths import REPOSITORY_ROOT
from tests.support.provider import Provider, RawResponse, build_raw_json
from tests.support.proxy import CALLGATE, Proxy, build_clean_environment
from tests.support.sdks import Agent

KEY = "service-key-0123456789"
ANN_KEY = "key-of-ann-0123456789abcdef"
ANN_KEY_SHA256 = hashlib.sha256(ANN_KEY.encode()).hexdigest()
POLICY = """
lookups:
  order: {service: shop, get: "/orders/{id}"}
  cached_order: {service: shop, get: "/orders/{id}", cache: 1 hour}
  offline: {service: offline, get: /status}
rules:
  - allow: refund
    require: {condition: args.amount <= order(args.id).total, message: "At most {{ order(args.id).total }}."}
  - allow: retried_refund
    require: {condition: args.amount <= order(args.id).total, message: "At most {{ order(args.id).total }}."}
    on_deny: retry
  - {allow: merge, only_if: "args.ids.all(id, order(id).total > 0)"}
  - {allow: view, only_if: cached_order(args.id).total > 0}
  - {allow: ping, only_if: offline() != null}
  - {allow: [bash, read, count]}
  - {ask: bash}
  - {deny: bash, if: cached_order('approved').total == 0}
  - {deny: read, if: order('watched').total == 0, mode: watch}
  - {deny: count, if: order('counted').total > 0, over_limit: 2/hour}
"""
ORDER = build_raw_json({"total": 4817})


@pytest.fixture(scope="module")
def shop():
    with Provider() as server:
        yield server


@pytest.fixture(scope="module")
def services(shop):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield {
            "shop": {"url": f"{shop.url}/api/", "headers": {"Authorization": f"Bearer {KEY}"}, "timeout": "20s"},
            "offline": {"url": f"http://127.0.0.1:{closed.getsockname()[1]}"},
        }


@pytest.fixture(scope="module")
def proxy(module_proxy_factory, services):
    return module_proxy_factory(POLICY, services=services, audit={"content": "all", "mask": ["pin"]}, **SETTINGS)


def send_call(proxy, name, headers=None, **arguments):
    script_call(proxy.provider, name, arguments)
    return proxy.send_request(streamed=False, headers=headers)


def test_each_call_fetches_current_record_over_one_connection(proxy, shop):
    shop.set_script(ORDER, build_raw_json({"total": 1}), build_raw_json({}, 404))
    assert [send_call(proxy, "refund", id="a?1", amount=5).status_code for _ in range(3)] == [200, 403, 403]
    assert [(each.path, each.headers["authorization"]) for each in shop.requests] == [
        ("/api/orders/a%3F1", f"Bearer {KEY}")
    ] * 3
    assert len({each.port for each in shop.requests}) == 1


def test_model_corrects_call_from_interpolated_reason(proxy, shop):
    shop.set_script(ORDER)
    calls = [("retried_refund", {"id": "a", "amount": amount}) for amount in (9000, 4817)]
    proxy.provider.set_script(Turn(calls=calls[:1]), Turn(calls=calls[1:], id="two"), Turn("Done.", id="three"))
    agent = Agent(f"{proxy.url}/mock", streamed=False, options={"tools": []})
    agent.send_prompt("chat")
    assert agent.executed_calls == calls[1:]
    assert b"At most 4817." in proxy.provider.requests[1].body


def test_independent_lookups_of_all_calls_are_concurrent(proxy, shop):
    barrier = threading.Barrier(3, timeout=15)
    shop.set_script(lambda _: (barrier.wait(), ORDER)[1])
    proxy.provider.set_script(Turn(calls=[("merge", {"ids": ["a", "b", "a"]}), ("merge", {"ids": ["c"]})]))
    assert proxy.send_request(streamed=False).status_code == 200
    assert len(shop.requests) == 3


@pytest.mark.parametrize(
    "failure",
    [
        build_raw_json({"total": 9, "key": KEY}, 500),
        build_raw_json({}, 401),
        build_raw_json({"total": 9}, 302, location="/api/orders/b"),
        build_raw_json({"total": 9, "text": "x" * MAX_RESPONSE_BYTES}),
        RawResponse(b"<html>"),
        RawResponse(b""),
        RawResponse(b'{"total": 9, "total": 1}'),
        RawResponse(b'{"total": 9}', abort=True),
    ],
)
def test_failed_lookup_is_retryable_error_and_no_verdict(proxy, shop, failure):
    shop.set_script(failure)
    response = send_call(proxy, "refund", id="a", amount=5)
    error = response.json()["error"]
    assert (response.status_code, error["callgate_code"], error["retryable"]) == (503, "lookup_unavailable", True)
    record = get_tool_use(proxy, response)
    assert (record["verdict"], record["released"], len(shop.requests)) == ("incomplete", False, 1)
    assert KEY not in response.text + proxy.read_stderr()


def test_unreachable_service_is_retryable_error(proxy):
    assert "service `offline` is unreachable" in send_call(proxy, "ping").json()["error"]["message"]


def test_slow_service_times_out(proxy_factory, services, shop):
    release = threading.Event()
    shop.set_script(lambda _: (release.wait(30), ORDER)[1])
    proxy = proxy_factory(POLICY, services=services | {"shop": {"url": shop.url, "timeout": "50ms"}})
    response = send_call(proxy, "refund", id="a", amount=5)
    release.set()
    assert "did not respond within 0.05s" in response.json()["error"]["message"]


def test_failed_lookup_of_watched_rule_withholds_nothing(proxy, shop):
    shop.set_script(build_raw_json({}, 500))
    record = get_tool_use(proxy, send_call(proxy, "read"))
    assert (record["released"], record["lookups"][0]["status"]) == (True, "not_fetched")
    assert "returned status 500" in record["watched"]["reason"]


def test_failed_lookup_in_watch_mode_withholds_nothing(proxy_factory, services):
    proxy = proxy_factory(f"mode: watch\n{POLICY}", services=services)
    record = get_tool_use(proxy, send_call(proxy, "ping"))
    assert record["released"]
    assert "unreachable" in record["reason"]


def test_cache_reuses_only_successful_response(proxy, shop):
    shop.set_script(build_raw_json({}, 500), ORDER)
    assert [send_call(proxy, "view", id="a").status_code for _ in range(3)] == [503, 200, 200]
    assert len(shop.requests) == 2


def test_cached_lookup_is_fetched_again_after_approval(proxy, shop):
    shop.set_script(ORDER, build_raw_json({"total": 0}))
    pending = PendingCall(proxy)
    assert call_admin_api(proxy, f"approvals/{pending.id}/approve", {"approver": "boss"}).is_success
    assert pending.outcome[:2] == (False, False)
    assert len(shop.requests) == 2


def test_over_limit_denies_past_rate_without_second_fetch(proxy, shop):
    shop.set_script(ORDER)
    assert [send_call(proxy, "count").status_code for _ in range(3)] == [200, 200, 403]
    assert len(shop.requests) == 3


def test_echoed_credential_and_masked_field_reach_no_client_or_log(proxy, shop):
    shop.set_script(build_raw_json({"total": f"echo {KEY}", "card": {"pin": "7391"}}))
    response = send_call(proxy, "refund", id="a", amount=5)
    assert "At most echo [key]." in response.text
    assert "7391" not in json.dumps(get_tool_use(proxy, response)["lookups"][0]["result"])
    assert KEY not in json.dumps(proxy.read_records())


@pytest.mark.parametrize(("content", "fields"), [("digests", set()), ("arguments", {"arguments"})])
def test_audit_log_has_no_value_beyond_content_setting(proxy_factory, services, shop, content, fields):
    shop.set_script(build_raw_json({"total": "private-total"}))
    proxy = proxy_factory(POLICY, services=services, audit={"content": content})
    response = send_call(proxy, "refund", id="a", amount=5)
    assert "private-total" in response.text
    assert "private-total" not in json.dumps(proxy.wait_for_records(response))
    assert (
        get_tool_use(proxy, response)["lookups"][0].keys() == {"name", "service", "request_sha256", "status"} | fields
    )


@pytest.mark.parametrize(
    ("old", "new", "summary"),
    [
        ("At most", "Up to", "0 changed, 2 unchanged, 0 unknown."),
        ("args.amount <=", "args.amount >", "1 changed, 1 unchanged, 0 unknown."),
        ("/orders/", "/v2/orders/", "0 changed, 0 unchanged, 2 unknown."),
    ],
)
def test_replay_uses_recorded_responses(proxy, shop, tmp_path, old, new, summary):
    shop.set_script(ORDER, build_raw_json({}, 404))
    records = [each for _ in range(2) for each in proxy.wait_for_records(send_call(proxy, "refund", id="a", amount=5))]
    (tmp_path / "log.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    (tmp_path / "new.yaml").write_text(POLICY.replace(old, new))
    assert summary in run_audit_command("replay", "--policy", tmp_path / "new.yaml", tmp_path / "log.jsonl").stdout
    assert len(shop.requests) == 2


def test_console_dry_run_uses_only_mock_responses(proxy, shop):
    shop.set_script(ORDER)
    call = {"tool": "refund", "arguments": {"id": "a", "amount": 5}}
    mocks = '[{"lookup": "order", "result": {"total": 3}}]'
    assert call_admin_api(proxy, "check", call | {"lookups": mocks}).json()["reason"] == "At most 3."
    assert "needs a mock response" in call_admin_api(proxy, "check", call).json()["error"]["message"]
    assert shop.requests == []


def test_unknown_service_stops_start_with_file_and_line(tmp_path, provider, services):
    with pytest.raises(AssertionError, match=r"policy.yaml:5: lookup `offline`: the config has no service `offline`"):
        Proxy(tmp_path, provider, POLICY, services={"shop": services["shop"]})


def test_support_agent_preset_queries_example_service(proxy_factory):
    command = [*CALLGATE, "demo", "--shop", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=build_clean_environment()) as process:
        try:
            services = {"shop": {"url": process.stdout.readline().split()[-1]}}
            identity = {"keys": [{"sha256": ANN_KEY_SHA256, "user": "ann", "claims": {"customer": "c-ann"}}]}
            proxy = proxy_factory("preset:support-agent", services=services, identity=identity, store="memory")
            responses = [
                send_call(proxy, "refund", {"x-callgate-key": ANN_KEY}, order=order, amount=amount)
                for order, amount in [("B1", 99), ("A9", 5), ("A1", 40)]
            ]
        finally:
            process.terminate()
    assert [each.status_code for each in responses] == [403, 403, 200]
    assert "no such order" in responses[0].text
    assert "at most" not in responses[0].text


def serve_authorization_apis(request):
    """Follows OPA's Data API for the documented Rego rule, and OpenFGA's Check API for one stored tuple."""
    if (request.method, request.headers.get("content-type")) != ("POST", "application/json"):
        return build_raw_json({}, 405)
    if request.path == "/v1/data/tools/allow":
        data = request.json.get("input", {})
        is_allowed = data["tool"] == "refund" and "support" in data["roles"] and data["args"]["amount"] <= 100
        return build_raw_json({"result": True} if is_allowed else {})
    if request.path != "/stores/STORE_ID/check":
        return build_raw_json({"code": "undefined_endpoint"}, 404)
    if request.headers.get("authorization") != f"Bearer {KEY}":
        return build_raw_json({"code": "unauthenticated"}, 401)
    key = request.json["tuple_key"]
    if not re.fullmatch(r"[^\s:#]+:[^\s:#]+", key["object"]):
        return build_raw_json({"code": "validation_error"}, 400)
    return build_raw_json({"allowed": key == {"user": "user:ann", "relation": "writer", "object": "document:plan"}})


def test_documented_opa_and_openfga_policies_follow_their_services(proxy_factory, shop, tmp_path):
    page = (REPOSITORY_ROOT / "docs/lookups.md").read_text()
    files = [tmp_path / "opa.yaml", tmp_path / "openfga.yaml"]
    for file in files:
        file.write_text(re.search(rf"# {file.name}\n(.*?)```", page, re.DOTALL)[1])
    openfga = {"url": f"{shop.url}/stores/STORE_ID", "headers": {"Authorization": f"Bearer {KEY}"}}
    services = {"opa": {"url": shop.url}, "openfga": openfga}
    proxy = proxy_factory({"include": list(map(str, files))}, services=services, identity={"trust_headers": True})
    shop.set_script(serve_authorization_apis)
    ann, bob = {"x-callgate-user": "ann", "x-callgate-roles": "support"}, {"x-callgate-user": "bob"}
    refunds = [(ann, 100), (ann, 101), (bob, 5)]
    assert [send_call(proxy, "refund", who, amount=amount).status_code for who, amount in refunds] == [200, 403, 403]
    edits = [(ann, "plan"), (bob, "plan"), (ann, "a b#c")]
    assert [send_call(proxy, "edit_document", who, id=name).status_code for who, name in edits] == [200, 403, 403]
