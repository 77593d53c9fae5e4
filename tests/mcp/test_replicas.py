"""Two replicas that share a Valkey store and export traces."""

import pytest

from callgate.config.identity import compute_key_digest
from tests.support.approvals.proxy import ADMIN, get_tool_use, script_call
from tests.support.mcp_messages import build_call, build_json_reply, build_request, get_result_text, post_message
from tests.support.otlp_receiver import OtlpReceiver, decode_attributes
from tests.support.valkey_server import run_server

POLICY = "{version: 1, rules: [{allow: read}, {allow: pay, limit: 1/hour}, {allow: book, limit: 1/hour}]}"
KEY = "key-of-ann-0123456789"
ANN = {"x-callgate-key": KEY}


@pytest.fixture(scope="module")
def receiver():
    with OtlpReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def replicas(module_proxy_factory, provider, receiver, tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("store")) as server:
        settings = {
            "upstreams": {"mock": {"url": provider.url}, "shop": {"protocol": "mcp", "url": f"{provider.url}/mcp"}},
            "identity": {"keys": [{"user": "ann", "sha256": compute_key_digest(KEY)}]},
            "admin": ADMIN,
            "store": server.url,
        }
        yield [module_proxy_factory(POLICY, env=receiver.build_environment(), **settings) for _ in range(2)]


def test_receipt_from_one_replica_covers_one_call_on_the_other(replicas, provider):
    script_call(provider, "pay", {"amount": 50})
    release = replicas[0].send_request(streamed=False, headers=ANN).raise_for_status()
    provider.set_script(build_json_reply())
    call = build_call("pay", {"amount": 50})
    response = post_message(replicas[1], call, **ANN)
    assert get_tool_use(replicas[1], response)["receipt"] == release.headers["x-callgate-request-id"]
    assert all(post_message(replica, call, **ANN).json()["result"]["isError"] for replica in replicas)
    assert len(provider.requests) == 1


def test_call_on_one_replica_is_continued_once_on_the_other(replicas, provider):
    provider.set_script(build_json_reply({"resultType": "input_required", "requestState": "s"}), build_json_reply())
    post_message(replicas[0], build_call("book"), **ANN)
    continuation = build_call("book", requestState="s", inputResponses={})
    assert get_result_text(post_message(replicas[1], continuation, **ANN).json()) == "done"
    assert [post_message(replica, continuation, **ANN).status_code for replica in replicas] == [400, 400]
    assert len(provider.requests) == 2


def test_task_from_one_replica_is_listed_on_the_other(replicas, provider):
    task = {"taskId": "t1"}
    provider.set_script(build_json_reply({"task": task}), build_json_reply({"tasks": [task, {"taskId": "t2"}]}))
    post_message(replicas[0], build_call("read", task={}), **ANN)
    assert post_message(replicas[1], build_request("tasks/list"), **ANN).json()["result"] == {"tasks": [task]}


@pytest.mark.parametrize(("tool", "error_type"), [("read", None), ("wipe", "tool_call_denied")])
def test_call_exports_request_and_decision_spans_in_the_caller_trace(replicas, provider, receiver, tool, error_type):
    provider.set_script(build_json_reply())
    trace_id = "ab" * 16
    response = post_message(replicas[0], build_call(tool), traceparent=f"00-{trace_id}-{'cd' * 8}-01", **ANN)
    span = receiver.wait_for_request_span(response)
    attributes = decode_attributes(span)
    assert (span.name, span.trace_id.hex()) == ("request", trace_id)
    assert [attributes.get(key) for key in ("callgate.upstream", "user.id", "error.type")] == [
        "shop",
        "ann",
        error_type,
    ]
    [decision] = receiver.get_child_spans(span)
    assert (decision.name, decode_attributes(decision)["callgate.released"]) == (f"decide {tool}", not error_type)
