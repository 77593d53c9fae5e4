"""The spans that `callgate serve` exports to an OTLP collector."""

import json
import re
import subprocess
import sys

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.otlp_receiver import OtlpReceiver, decode_attributes
from tests.support.polling import wait_until
from tests.support.proxy import APIS, build_clean_environment
from tests.support.websocket import SocketProvider, open_connection, run_turn

POLICY = "version: 1\non_deny: error\nrules: [{id: reads, allow: read}, {id: pays, ask: pay}]"
TOKEN = "0123456789abcdef" * 2
ADMIN = {"listen": "127.0.0.1:0", "token": TOKEN}
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def provider():
    with SocketProvider() as server:
        yield server


@pytest.fixture(scope="module")
def receiver():
    with OtlpReceiver() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(module_proxy_factory, receiver):
    environment = receiver.build_environment(OTEL_EXPORTER_OTLP_HEADERS="x-team=payments")
    approvals = {"timeout": "0.5s", "keep": "1h"}
    return module_proxy_factory(POLICY, env=environment, admin=ADMIN, approvals=approvals, audit={"content": "all"})


def send_admin_request(proxy, method, path, **options):
    response = proxy.http.request(
        method, proxy.admin_url + path, headers={"authorization": f"Bearer {TOKEN}"}, **options
    )
    return response.raise_for_status().json()


def assert_span_within(inner, outer):
    assert outer.start_time_unix_nano <= inner.start_time_unix_nano <= inner.end_time_unix_nano
    assert inner.end_time_unix_nano <= outer.end_time_unix_nano


def test_request_span_joins_caller_trace_with_genai_attributes(proxy, provider, receiver):
    provider.set_script(Turn("Hello.", [("read", {})]))
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "shop=1", "x-callgate-session": "s1"}
    response = proxy.send_request(headers=headers, model="alias")
    span = receiver.wait_for_request_span(response)
    assert (span.trace_id.hex(), span.parent_span_id.hex(), span.trace_state) == (TRACE, PARENT, "shop=1")
    assert (span.name, span.kind, span.status.code) == ("chat alias", Span.SPAN_KIND_SERVER, Status.STATUS_CODE_UNSET)
    done = proxy.wait_for_records(response)[-1]
    assert decode_attributes(span) == {
        "callgate.request.id": done["request_id"],
        "callgate.upstream": "mock",
        "callgate.api": "chat",
        "gen_ai.conversation.id": "s1",
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "alias",
        "gen_ai.response.model": "demo",
        "gen_ai.response.finish_reasons": ["tool_calls"],
        "gen_ai.response.time_to_first_chunk": done["stats"]["ttft_ms"] / 1000,
        "gen_ai.usage.input_tokens": mock_responses.INPUT_TOKENS,
        "gen_ai.usage.output_tokens": mock_responses.OUTPUT_TOKENS,
    }
    assert receiver.resource["service.name"] == "callgate"
    assert receiver.headers[-1]["x-team"] == "payments"


@pytest.mark.parametrize("api", APIS)
def test_each_decision_has_span_without_content(proxy, provider, receiver, api):
    provider.set_script(Turn("PRIVATE reply", [("read", {"path": "PRIVATE"}), ("wipe", {"disk": "PRIVATE"})]))
    path, body = mock_responses.build_request(api, prompt="PRIVATE prompt")
    span = receiver.wait_for_request_span(proxy.http.post(f"{proxy.url}/mock{path}", json=body))
    assert (span.status.code, decode_attributes(span)["error.type"]) == (Status.STATUS_CODE_ERROR, "tool_call_denied")
    read, wipe = receiver.get_child_spans(span)
    assert (read.name, wipe.name) == ("decide read", "decide wipe")
    assert decode_attributes(read).items() >= {"callgate.verdict": "allow", "callgate.released": False}.items()
    assert decode_attributes(read)["callgate.rules"] == ["reads"]
    assert decode_attributes(wipe)["callgate.verdict"] == "deny"
    assert_span_within(read, span)
    assert "PRIVATE" not in str(receiver.spans)


def test_approval_wait_has_span_for_new_and_joined_requests(proxy, provider, receiver):
    provider.set_script(Turn(calls=[("pay", {"amount": 5})]))
    raising = proxy.send_request()
    joining = proxy.send_request()
    (question,) = send_admin_request(proxy, "GET", "/api/approvals")["approvals"]
    for response in (raising, joining):
        (decision,) = receiver.get_child_spans(receiver.wait_for_request_span(response))
        (wait,) = receiver.get_child_spans(decision)
        assert wait.name == "await_approval pay"
        assert decode_attributes(wait) == {
            "callgate.approval.question": question["id"],
            "callgate.approval.outcome": "pending",
        }
        assert_span_within(wait, decision)

    send_admin_request(proxy, "POST", f"/api/approvals/{question['id']}/approve", json={"approver": "ann"})
    (decision,) = receiver.get_child_spans(receiver.wait_for_request_span(proxy.send_request()))
    assert (
        decode_attributes(decision).items() >= {"callgate.released": True, "callgate.approval.approver": "ann"}.items()
    )
    assert receiver.get_child_spans(decision) == []


def test_each_websocket_turn_has_span(proxy, provider, receiver):
    provider.set_script(Turn(calls=[("read", {})]))
    trace = "2" * 32
    with open_connection(f"{proxy.url}/mock", headers={"traceparent": f"00-{trace}-{PARENT}-01"}) as socket:
        run_turn(socket)
        run_turn(socket)

    def list_operations():
        return sorted(span.name.split()[0] for span in receiver.spans if span.trace_id.hex() == trace)

    wait_until(lambda: len(list_operations()) >= 5)
    assert list_operations() == ["chat", "chat", "decide", "decide", "request"]


def test_rejected_request_with_invalid_traceparent_starts_new_trace(proxy, receiver):
    span = receiver.wait_for_request_span(
        proxy.http.post(f"{proxy.url}/mock/v1/batches", headers={"traceparent": "00-zz"})
    )
    assert (span.name, span.parent_span_id, decode_attributes(span)["error.type"]) == ("request", b"", "route_refused")


def test_unsampled_traceparent_produces_no_spans(proxy, provider, receiver):
    provider.set_script(Turn(calls=[("read", {})]))
    proxy.wait_for_records(proxy.send_request(headers={"traceparent": f"00-{'1' * 32}-{PARENT}-00"}))
    receiver.wait_for_request_span(proxy.send_request())
    assert "1" * 32 not in {span.trace_id.hex() for span in receiver.spans}


def test_masked_arguments_are_exported_over_grpc_and_flushed_at_shutdown(proxy_factory, provider, receiver):
    environment = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": receiver.grpc_url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
        "OTEL_SERVICE_NAME": "gate",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "True",
    }
    proxy = proxy_factory(POLICY, env=environment, audit={"content": "arguments"})
    provider.set_script(Turn(calls=[("read", {"path": "a.txt", "password": "hunter2"})]))
    response = proxy.send_request()
    assert proxy.stop_process() == 0
    (decision,) = receiver.get_child_spans(receiver.wait_for_request_span(response))
    assert json.loads(decode_attributes(decision)["gen_ai.tool.call.arguments"]) == {
        "path": "a.txt",
        "password": "[masked]",
    }
    assert receiver.resource["service.name"] == "gate"


def test_collector_failure_is_logged_once_and_blocks_neither_calls_nor_shutdown(proxy_factory, provider):
    with OtlpReceiver(status=400) as failing:
        proxy = proxy_factory(POLICY, env=failing.build_environment(OTEL_EXPORTER_OTLP_TIMEOUT="60"))
        provider.set_script(Turn(calls=[("read", {})]))
        for status in (400, 400, 503):  # The SDK retries a 503 for longer than the shutdown timeout.
            failing.status = status
            before = len(failing.headers)
            assert proxy.wait_for_records(proxy.send_request())[-1]["type"] == "done"
            wait_until(lambda before=before: len(failing.headers) > before)
        assert proxy.stop_process() == 0
    assert proxy.read_stderr().count("spans are being lost") == 1


ENTER_AND_LEAVE = """
import sys
from callgate.tracing import export_traces
{prelude}
with export_traces(None):
    print("running", "with the SDK" if "opentelemetry.sdk" in sys.modules else "alone")
"""


@pytest.mark.parametrize(
    ("variables", "prelude", "said"),
    [
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, "", "^running alone"),
        ({"OTEL_SDK_DISABLED": "TRUE"}, "", "^running alone"),
        ({"OTEL_TRACES_EXPORTER": "none"}, "", "^running alone"),
        ({"OTEL_TRACES_EXPORTER": "console"}, "", "only `otlp`.*running alone"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "", "must be `http/protobuf`.*running"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "", "check the OTEL_.*running"),
        ({}, "sys.modules['opentelemetry'] = None", "`otel` extra.*running alone"),
    ],
)
def test_disabled_or_misconfigured_tracing_does_not_prevent_startup(receiver, variables, prelude, said):
    command = [sys.executable, "-c", ENTER_AND_LEAVE.format(prelude=prelude)]
    output = subprocess.check_output(
        command, env=build_clean_environment(**receiver.build_environment(**variables)), text=True
    )
    assert re.search(said, output, re.S)
