"""The Streamable HTTP transport against a scripted server."""

import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from callgate.config.identity import compute_key_digest
from tests.support.approvals.proxy import ADMIN, call_admin_api, get_tool_use, list_pending_ids
from tests.support.mcp_messages import (
    HEADERS,
    PLACEHOLDER,
    SECRET,
    build_call,
    build_cancellation,
    build_json_reply,
    build_request,
    build_response,
    build_stream_reply,
    build_text_result,
    get_result_text,
    parse_messages,
    post_message,
)
from tests.support.polling import wait_until
from tests.support.provider import RawResponse, build_raw_json

POLICY = """
version: 1
include: [preset:secrets]
rules:
  - {allow: read}
  - {id: pay, allow: pay, only_if: {amount: {at_most: 100}}, limit: 1/minute}
  - {ask: refund}
"""
LIMITS = {"keepalive": "50ms", "drain": "10s", "argument_bytes": 1000, "event_bytes": 5000, "held_bytes": 5000}
WAITING = {"_meta": {"progressToken": 0}}
INPUT_REQUIRED = {"resultType": "input_required", "requestState": SECRET}
KEYS = {user: f"key-of-{user}-0123456789" for user in ("ann", "bob")}
ANN, BOB = ({"authorization": f"Bearer {key}"} for key in KEYS.values())


def build_upstreams(provider, **settings):
    return {"shop": {"protocol": "mcp", "url": f"{provider.url}/mcp/", **settings}}


@pytest.fixture(scope="module")
def proxy(module_proxy_factory, provider):
    return module_proxy_factory(POLICY, upstreams=build_upstreams(provider), admin=ADMIN, approvals={}, limits=LIMITS)


@pytest.fixture(scope="module")
def keyed_proxy(module_proxy_factory, provider):
    """A proxy with identities, durable approvals, and the server's credential."""
    return module_proxy_factory(
        POLICY,
        upstreams=build_upstreams(provider, api_key="server-key-0123456789"),
        identity={"keys": [{"user": user, "sha256": compute_key_digest(key)} for user, key in KEYS.items()]},
        admin=ADMIN,
        approvals={"keep": "10m"},
        limits=LIMITS,
    )


@pytest.fixture(autouse=True)
def _reset_script(provider):
    provider.set_script(build_json_reply())


def start_waiting_call(proxy, message, **headers):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(post_message, proxy, message, **headers)
    pool.shutdown(wait=False)
    [approval_id] = wait_until(lambda: list_pending_ids(proxy))
    return future, approval_id


def approve_request(proxy, approval_id):
    call_admin_api(proxy, f"approvals/{approval_id}/approve", {"approver": "olga"}).raise_for_status()


def test_allowed_call_and_its_result_pass_byte_for_byte(proxy, provider):
    body = b'{ "jsonrpc":"2.0", "id":7, "method":"tools/call", "params":{"name":"read","arguments":{"n":1.10}} }'
    reply = b'{"id": 7,  "jsonrpc": "2.0", "result": {"content": [], "n": 1.10}}'
    provider.set_script(RawResponse(reply, headers={"content-type": "application/json", "mcp-session-id": "s2"}))
    response = post_message(proxy, body, mcp_session_id="s1", authorization="Bearer token")
    [request] = provider.requests
    assert (request.path, request.body, response.content) == ("/mcp/", body, reply)
    assert (request.headers["mcp-session-id"], request.headers["authorization"]) == ("s1", "Bearer token")
    assert response.headers["mcp-session-id"] == "s2"
    records = proxy.wait_for_records(response)
    assert [record["type"] for record in records] == ["tool_use", "tool_result", "done"]
    assert (records[-1]["api"], records[-1]["upstream"]) == ("mcp", "shop")


def test_compressed_call_is_authorized_and_forwarded_decompressed(proxy, provider):
    for name in ("wipe", "read"):
        post_message(proxy, gzip.compress(json.dumps(build_call(name)).encode()), content_encoding="gzip")
    [request] = provider.requests
    assert request.json == build_call("read") and "content-encoding" not in request.headers


def test_denied_call_is_an_error_result_and_a_denied_task_is_an_error(proxy, provider):
    response = post_message(proxy, build_call("wipe"))
    assert response.status_code == 200 and response.json()["result"]["isError"] is True
    assert not get_tool_use(proxy, response)["released"]
    assert "was denied" in post_message(proxy, build_call("wipe", task={})).json()["error"]["message"]
    assert not provider.requests


def test_watch_mode_forwards_a_denied_call_and_records_it(proxy_factory, provider):
    proxy = proxy_factory("{version: 1, mode: watch, rules: [{allow: read}]}", upstreams=build_upstreams(provider))
    response = post_message(proxy, build_call("wipe", requestState="unknown"))
    assert get_result_text(response.json()) == "done"
    assert [get_tool_use(proxy, response)[key] for key in ("verdict", "released")] == ["deny", True]


@pytest.mark.parametrize(
    ("message", "headers", "status"),
    [
        (b'{"id":7,"method":"tools/call","params":{"name":"wipe","name":"read"}}', {}, 400),
        (build_call("read"), {"mcp_name": "wipe"}, 400),
        (build_call("read"), {"mcp_name": "=?base64?d2lwZQ==?="}, 400),
        (build_request("ping"), {"mcp_method": "tools/call"}, 400),
        (build_call("read"), {"content_type": "application/json; charset=utf-7"}, 415),
        (build_call("read"), {"content_type": "application/x-www-form-urlencoded"}, 415),
        (build_call("read", {"text": "x" * 1000}), {}, 413),
        (build_call("read"), {"host": "rebound.example"}, 403),
        (build_call("read"), {"upstream": "shop/chat/completions"}, 404),
    ],
)
def test_refused_request_is_recorded_and_not_forwarded(proxy, provider, message, headers, status):
    response = post_message(proxy, message, **headers)
    assert (response.status_code, provider.requests) == (status, [])
    assert response.json()["error"]["message"].startswith("Callgate: ")
    assert status != 400 or response.json()["id"] == 7
    assert proxy.wait_for_records(response)[-1]["type"] == "error"


@pytest.mark.parametrize("method", ["GET", "DELETE", "OPTIONS", "PUT"])
def test_call_in_the_body_of_another_method_is_not_forwarded(proxy, provider, method):
    assert proxy.http.request(method, f"{proxy.url}/shop", json=build_call("read")).status_code in (400, 405)
    assert not provider.requests


def test_parameter_header_must_agree_with_the_listed_argument(proxy, provider):
    schema = {"properties": {"to": {"properties": {"zone": {"type": "integer", "x-mcp-header": "Zone"}}}}}
    provider.set_script(build_json_reply({"tools": [{"name": "read", "inputSchema": schema}]}), build_json_reply())
    post_message(proxy, build_request("tools/list"))
    call = build_call("read", {"to": {"zone": 42}})
    statuses = [post_message(proxy, call, mcp_param_zone=text).status_code for text in ("42", "42.0", "43")]
    assert statuses == [200, 200, 400]
    assert post_message(proxy, call, mcp_param_unknown="x", mcp_name="=?base64?cmVhZA==?=").status_code == 200


@pytest.mark.parametrize("status", [400, 404, 405, 429])
def test_server_error_status_passes_with_its_body(proxy, provider, status):
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": -32022, "message": "No.", "data": {"content": []}}}
    provider.set_script(build_raw_json(body, status, retry_after="3"))
    response = post_message(proxy, build_call("read"))
    assert (response.status_code, response.json(), response.headers["retry-after"]) == (status, body, "3")


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (RawResponse(b'{"jsonrpc"', headers={"content-type": "application/json"}, abort=True), "stream_cut"),
        (build_stream_reply({"jsonrpc": "2.0", "method": "notifications/message"}, abort=True), "stream_cut"),
        (build_stream_reply(), "stream_cut"),
        (RawResponse(b"Bad Gateway", 502, {"content-type": "text/plain"}), "provider_error"),
        (RawResponse(b"", 307, {"location": "/elsewhere"}), "malformed_reply"),
        (build_json_reply(build_text_result("x" * 5000)), "limit_exceeded"),
        (build_stream_reply(build_response(build_text_result("x" * 5000))), "limit_exceeded"),
    ],
)
def test_server_failure_is_an_error_result_and_an_audit_record(proxy, provider, reply, code):
    provider.set_script(reply)
    response = post_message(proxy, build_call("read"))
    message = parse_messages(response)[-1]
    assert (message["id"], message["result"]["isError"]) == (7, True)
    assert proxy.wait_for_records(response)[-1]["code"] == code


@pytest.mark.parametrize("is_aborted", [False, True])
def test_resumable_stream_keeps_its_ids_and_the_resumed_result_is_redacted(proxy, provider, is_aborted):
    priming_event = b"id: 1\nretry: 500\ndata: \n\n"
    event = f"event: message\nid: 2\ndata: {json.dumps(build_response(build_text_result(SECRET)))}\n\n"
    provider.set_script(RawResponse(priming_event, abort=is_aborted), RawResponse(event.replace("\n", "\r\n").encode()))
    assert post_message(proxy, build_call("read")).content == priming_event
    resumed = proxy.http.get(f"{proxy.url}/shop", headers={"last-event-id": "1"})
    assert provider.requests[-1].headers["last-event-id"] == "1" and "\nid: 2\n" in resumed.text
    assert get_result_text(parse_messages(resumed)[0]) == PLACEHOLDER


def test_idle_subscription_outlives_the_timeouts_and_ends_when_the_drain_starts(proxy_factory, provider):
    finished = threading.Event()
    provider.set_script(RawResponse(b":\n\n" * (index == 0 or not finished.wait(30)) for index in range(2)))
    limits = LIMITS | {"idle": "300ms", "total": "300ms", "drain": "1h"}
    proxy = proxy_factory(POLICY, upstreams=build_upstreams(provider), limits=limits)
    with proxy.http.stream("GET", f"{proxy.url}/shop") as response:
        for index, _ in enumerate(response.iter_bytes()):
            if index == 12:
                proxy.process.terminate()
    finished.set()
    assert proxy.wait_for_records(response)[-1]["code"] == "overloaded"


@pytest.mark.parametrize(
    ("message", "record_type"),
    [(None, "done"), (build_request("subscriptions/listen"), "done"), (build_call("read"), "error")],
)
def test_disconnect_is_an_error_unless_it_ends_a_subscription(proxy, provider, message, record_type):
    finished = threading.Event()
    provider.set_script(RawResponse(b":\n\n" * (index == 0 or not finished.wait(30)) for index in range(2)))
    with proxy.http.stream("POST" if message else "GET", f"{proxy.url}/shop", json=message) as response:
        pass
    assert proxy.wait_for_records(response)[-1]["type"] == record_type
    finished.set()


def test_waiting_call_gets_increasing_progress_and_then_a_json_result_as_an_event(proxy, provider):
    messages = []
    with proxy.http.stream(
        "POST", f"{proxy.url}/shop", json=build_call("refund", **WAITING), headers=HEADERS
    ) as stream:
        for line in stream.iter_lines():
            messages += [json.loads(line[5:])] if line.startswith("data:") else []
            if len(messages) == 2 and line.startswith("data:"):
                assert not provider.requests
                approve_request(proxy, *list_pending_ids(proxy))
    assert messages[0]["params"]["progress"] < messages[1]["params"]["progress"]
    assert get_result_text(messages[-1]) == "done"


def test_cancellation_withdraws_only_the_waiting_call_of_its_session(proxy, provider):
    future, approval_id = start_waiting_call(proxy, build_call("refund"), mcp_session_id="s1")
    post_message(proxy, build_cancellation(), mcp_session_id="s2")
    assert list_pending_ids(proxy) == [approval_id]
    post_message(proxy, build_cancellation(), mcp_session_id="s1")
    assert not get_tool_use(proxy, future.result())["released"] and not list_pending_ids(proxy)
    assert [request.json["method"] for request in provider.requests] == ["notifications/cancelled"] * 2


def test_disconnect_withdraws_the_waiting_call(proxy, provider):
    with proxy.http.stream("POST", f"{proxy.url}/shop", json=build_call("refund"), headers=HEADERS) as response:
        assert list_pending_ids(proxy)
    assert not get_tool_use(proxy, response)["released"]
    assert (list_pending_ids(proxy), provider.requests) == ([], [])


def test_call_without_progress_token_is_pending_and_one_repeat_consumes_the_approval(keyed_proxy, provider):
    def call_refund(headers):
        return post_message(keyed_proxy, build_call("refund", {"order": "A3"}), **headers).json()

    approval_id = call_refund(ANN)["result"]["_meta"]["callgate/error"]["approval_id"]
    assert approval_id in get_result_text(call_refund(ANN))
    approve_request(keyed_proxy, approval_id)
    assert call_refund(BOB)["result"]["isError"] and not provider.requests
    assert get_result_text(call_refund(ANN)) == "done"
    assert call_refund(ANN)["result"]["isError"]
    assert [request.headers["authorization"] for request in provider.requests] == ["Bearer server-key-0123456789"]


def test_continuation_is_not_counted_and_is_bound_to_its_caller_and_arguments(keyed_proxy, provider):
    def continue_call(headers, name="pay", amount=50):
        call = build_call(name, {"amount": amount}, requestState=SECRET, inputResponses={})
        return post_message(keyed_proxy, call, **headers)

    provider.set_script(build_json_reply(INPUT_REQUIRED), build_json_reply(INPUT_REQUIRED), build_json_reply())
    first = post_message(keyed_proxy, build_call("pay", {"amount": 50}), **ANN)
    assert first.json()["result"] == INPUT_REQUIRED
    refused = [continue_call(BOB), continue_call(ANN, amount=60), continue_call(ANN, name="read")]
    assert [response.json()["error"]["code"] for response in refused] == [-32602] * 3
    assert get_tool_use(keyed_proxy, continue_call(ANN))["receipt"] == first.headers["x-callgate-request-id"]
    assert get_result_text(continue_call(ANN).json()) == "done"
    assert "error" in continue_call(ANN).json()
    assert post_message(keyed_proxy, build_call("pay", {"amount": 50}, inputResponses={}), **ANN).json()["result"][
        "isError"
    ]
    assert len(provider.requests) == 3


@pytest.mark.parametrize(
    "reply",
    [
        build_raw_json({"error": "invalid_token"}, 401, www_authenticate="Bearer"),
        build_raw_json({}, 404),
        build_raw_json({"jsonrpc": "2.0", "id": 7, "error": {"code": -32042, "message": "Sign in."}}),
    ],
)
def test_approved_call_that_the_server_declined_is_repeated_once_without_approval(keyed_proxy, provider, reply):
    def call_refund():
        call = build_call("refund", {"order": reply.status})
        return post_message(keyed_proxy, call, mcp_session_id="s1", **ANN)

    provider.set_script(reply, build_json_reply())
    approve_request(keyed_proxy, call_refund().json()["result"]["_meta"]["callgate/error"]["approval_id"])
    assert call_refund().content == reply.body
    assert get_result_text(call_refund().json()) == "done"
    assert call_refund().json()["result"]["isError"] and len(provider.requests) == 2


def test_suspension_stops_a_continuation(proxy, provider):
    provider.set_script(build_json_reply(INPUT_REQUIRED))
    post_message(proxy, build_call("pay", {"amount": 1}))
    call_admin_api(proxy, "suspensions", {"tool": "pay", "actor": "olga"}).raise_for_status()
    response = post_message(proxy, build_call("pay", {"amount": 1}, requestState=SECRET))
    assert response.json()["result"]["isError"] and len(provider.requests) == 1
    assert "suspension" in get_tool_use(proxy, response)


@pytest.mark.parametrize("created", [{"task": {"taskId": "t1"}}, {"resultType": "task", "taskId": "t2"}])
def test_task_belongs_to_its_caller_and_its_result_is_redacted(keyed_proxy, provider, created):
    provider.set_script(build_json_reply(created), build_json_reply({"result": build_text_result(SECRET)}))
    post_message(keyed_proxy, build_call("read"), **ANN)
    task_id = created.get("task", created)["taskId"]
    poll = build_request("tasks/get", {"taskId": task_id})
    for message in (poll, build_request("subscriptions/listen", {"notifications": {"taskIds": [task_id]}})):
        assert post_message(keyed_proxy, message, **BOB).status_code == 400
    assert get_result_text(post_message(keyed_proxy, poll, **ANN).json()["result"]) == PLACEHOLDER
    assert len(provider.requests) == 2


@pytest.mark.parametrize("form", ["body", "batch", "resumed stream"])
def test_task_listing_has_only_the_tasks_of_its_caller(keyed_proxy, provider, form):
    tasks = [{"taskId": f"task-of-{user}", "status": "working"} for user in ("ann", "bob", "nobody")]
    for task, headers in zip(tasks, (ANN, BOB), strict=False):
        provider.set_script(build_json_reply({"task": task}))
        post_message(keyed_proxy, build_call("read", task={}), **headers)
    listing = build_response({"tasks": tasks, "nextCursor": "2"})
    for task, headers in zip(tasks, (ANN, BOB), strict=False):
        expected = build_response({"tasks": [task], "nextCursor": "2"})
        if form == "resumed stream":
            provider.set_script(build_stream_reply(listing))
            response = keyed_proxy.http.get(f"{keyed_proxy.url}/shop", headers=headers | {"last-event-id": "1"})
            assert parse_messages(response) == [expected]
        elif form == "batch":
            provider.set_script(build_raw_json([listing]))
            assert post_message(keyed_proxy, [build_request("tasks/list")], **headers).json() == [expected]
        else:
            provider.set_script(build_raw_json(listing))
            assert post_message(keyed_proxy, build_request("tasks/list"), **headers).json() == expected


def test_oauth_metadata_is_not_served_if_callgate_holds_the_credential(keyed_proxy, provider):
    assert keyed_proxy.http.get(f"{keyed_proxy.url}/.well-known/oauth-protected-resource/shop").status_code == 404
    assert post_message(keyed_proxy, build_call("read")).status_code == 401
    assert not provider.requests
