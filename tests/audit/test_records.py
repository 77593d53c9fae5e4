import asyncio
import hashlib
import json
import os
import pty
import threading

import jsonschema_rs
import pytest
from pydantic import ValidationError

from callgate.audit import Stats, records
from callgate.audit.reading.schema import build_record_schema, is_valid_record
from callgate.audit.writing import masking
from callgate.calls import DeclaredTools, Identity, Message, ServerSideHistory, ToolCall, ToolResult
from callgate.config.audit import Audit, Price
from tests.support.audit_logs import (
    STATS,
    build_tool_use,
    open_audit_log,
    read_records,
    record_request,
    run_audit_command,
    write_log,
)

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def write_all_record_types(path, **settings):
    with open_audit_log(path, **settings) as log:
        request_log = log.begin_request(
            "req", {"x-callgate-session": "s1", "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
        )
        request_log.set_caller(Identity("ann", ("dev",)))
        request_log.set_upstream("openai")
        request_log.set_api("chat")
        request_log.set_model("m")
        earlier = ToolCall("read", {}, "call_0")
        request_log.record_turn(
            [ServerSideHistory("x"), Message("user", "PROMPT", ("image",)), ToolResult(earlier, "RESULT", failed=True)]
        )
        request_log.record_partial_call(0, 100)
        answer = {"question": "q1", "approval": "remembered", "remembered": ("a1",)}
        watched = {"verdict": "deny", "rules": ["new"], "reason": "It would be denied."}
        uses = [
            build_tool_use("read", {"path": "VALUE"}, held_ms=1.235, watched=watched, **answer),
            build_tool_use("cut", {"a": "FRAGMENT"}, "incomplete"),
        ]
        asyncio.run(request_log.record_tool_uses(uses))
        request_log.record_assistant_message("ANSWER")
        request_log.record_error(
            "tool_call_denied", "No.", False, {"tool": "cut"}, "length", Stats(1, 2, 3, 4, 5, 1, 0.5)
        )
        log.record_offered_tools({"read": "0" * 64}, "ann")
        log.begin_request("other", {}).record_done(None, STATS)
        asking = log.begin_request("asking", {})
        history = [Message("user", "PROMPT"), ToolResult(uses[0].call, "RESULT")]
        asyncio.run(asking.record_context([uses[0].call], lambda: history, DeclaredTools))
        asking.record_redaction({"github-token": 2})
        asked = {"question": "q1", "rules": ["r"], "reason": "Why.", "policy": "abc", "expires_at": 1, "kept": True}
        asyncio.run(asking.record_approval_request(uses[0].call, **asked))
        asyncio.run(
            log.record_approval("remembered", arguments_sha256="0" * 64, covers="VALUE", verified=True, user=None)
        )
    return read_records(path)


@pytest.mark.parametrize(
    ("content", "kept"),
    [("digests", []), ("arguments", ["VALUE"]), ("all", ["VALUE", "PROMPT", "RESULT", "ANSWER"])],
)
def test_content_level_selects_recorded_fields_and_omits_partial_arguments(log_path, content, kept):
    write_all_record_types(log_path, content=content)
    assert [
        word for word in ("VALUE", "PROMPT", "RESULT", "ANSWER", "FRAGMENT") if word in log_path.read_text()
    ] == kept


def test_request_records_include_caller_digests_and_stats(log_path):
    _, result, partial, complete, cut, error, *_ = write_all_record_types(log_path)
    for record in (result, partial, complete, cut, error):
        caller = [record[name] for name in ("request_id", "session_id", "trace_id", "user", "roles")]
        assert caller == ["req", "s1", TRACE, "ann", ["dev"]]
    assert (result["tool_id"], result["success"]) == ("call_0", False)
    assert result["output_sha256"] == hashlib.sha256(b"RESULT").hexdigest()
    assert complete["arguments_sha256"] == hashlib.sha256(b'{"path": "VALUE"}').hexdigest()
    assert (complete["argument_names"], complete["held_ms"]) == (["path"], 1.235)
    assert not {"arguments_sha256", "argument_names"} & cut.keys()
    assert "withheld" not in error
    assert complete["watched"] == {"verdict": "deny", "rules": ["new"], "reason": "It would be denied."}
    timings = {"duration_ms": 1, "ttft_ms": 2, "mean_itl_ms": 3}
    assert error["stats"] == timings | {
        "input_tokens": 4,
        "output_tokens": 5,
        "cached_tokens": 1,
        "total_cost_usd": 0.5,
    }


def test_approval_records_include_arguments_digest(log_path):
    write_all_record_types(log_path)
    assert (
        read_records(log_path, "question")[0]["arguments_sha256"]
        == read_records(log_path, "tool_use")[0]["arguments_sha256"]
    )
    assert read_records(log_path, "approval")[0]["arguments_sha256"] == "0" * 64
    shown = run_audit_command("tail", log_path).stdout
    assert "watched rules would deny [new]" in shown
    assert "2 github-token" in shown


def test_call_subscriber_receives_arguments_with_digest_only_content(log_path):
    heard = []
    with open_audit_log(log_path, mask="pin") as log:
        log.subscribe_calls(lambda record, call: heard.append((record["verdict"], log.mask_arguments(call.arguments))))
        asyncio.run(record_request(log, build_tool_use("pay", {"pin": 1234, "to": "ann"})))
    assert heard == [("allow", {"pin": "[masked]", "to": "ann"})]


def test_every_record_type_matches_published_schema(log_path, key_paths):
    validator = jsonschema_rs.validator_for(build_record_schema())
    written = write_all_record_types(log_path, content="all", signing_key=key_paths[0])
    assert len({record["type"] for record in written}) == 14
    for record in written:
        validator.validate(record)
        assert is_valid_record(record)
        assert not validator.is_valid({name: value for name, value in record.items() if name != "prev"})
    described = {name for shape in build_record_schema()["$defs"].values() for name in shape["properties"]}
    assert {name for record in written for name in record} <= described


@pytest.mark.parametrize(
    ("headers", "given", "session"),
    [
        ({"session-id": "codex"}, None, "codex"),
        ({"x-claude-code-session-id": "claude"}, None, "claude"),
        ({"x-session-id": "other", "x-opencode-session-id": "opencode"}, None, "opencode"),
        ({"session-id": "codex", "x-callgate-session": "own"}, None, "own"),
        ({"x-callgate-session": "own"}, "run", "run"),
        ({"x-callgate-session": ""}, None, None),
    ],
)
def test_session_id_follows_source_precedence(log_path, headers, given, session):
    with open_audit_log(log_path) as log:
        assert log.begin_request("req", headers, given).session_id == session


@pytest.mark.parametrize("header", ["", "sk-secret", f"00-{'0' * 32}-00f067aa0ba902b7-01", f"ff-{TRACE}-{'1' * 16}-01"])
def test_invalid_traceparent_is_ignored(log_path, header):
    with open_audit_log(log_path) as log:
        assert log.begin_request("req", {"traceparent": header}).trace_id is None


@pytest.mark.parametrize(
    ("model", "figures", "dollars"),
    [
        ("big-1", {"input_tokens": 1000, "output_tokens": 100}, 0.003),
        ("big-1", {"input_tokens": 1000, "output_tokens": 100, "cached_tokens": 400}, 0.0024),
        ("big-mini-1", {"input_tokens": 1000, "output_tokens": 100, "cached_tokens": 400}, 0.0011),
        ("big-1", {"input_tokens": 1000, "output_tokens": 100, "total_cost_usd": 7.0}, 7.0),
        ("big-1", {"input_tokens": 1000, "output_tokens": 0, "cached_tokens": 400, "cache_write_tokens": 500}, 0.00165),
        ("big-mini-1", {"input_tokens": 1000, "output_tokens": 0, "cache_write_tokens": 500}, 0.001),
        ("embed", {"input_tokens": 1000}, 0.0001),
        ("big-1", {"input_tokens": 1000}, None),
        ("big-1", {"input_tokens": 10**400, "output_tokens": 1}, None),
        ("unpriced", {"input_tokens": 1000, "output_tokens": 100}, None),
    ],
)
def test_cost_uses_provider_value_then_price_table(log_path, model, figures, dollars):
    prices = {
        "big-*": Price(input=2, output=10, cached_input=0.5, cache_write=2.5),
        "big-mini-*": Price(input=1, output=1),
        "embed": Price(input=0.1),
    }
    with open_audit_log(log_path, prices) as log:
        request_log = log.begin_request("req", {})
        request_log.set_model(model)
        request_log.record_done("stop", Stats(1, **figures))
    assert read_records(log_path, "done")[0]["stats"].get("total_cost_usd") == dollars


def test_request_has_exactly_one_final_record(log_path):
    with open_audit_log(log_path) as log:
        request_log = log.begin_request("req", {})
        request_log.record_done("stop", STATS)
        request_log.record_error("client_closed", "Gone.", False, {}, None, STATS)
    assert [record["type"] for record in read_records(log_path) if "request_id" in record] == ["done"]


def test_model_and_client_strings_are_truncated(log_path):
    long = "x" * 100_000
    with open_audit_log(log_path) as log:
        request_log = log.begin_request("req", {"session-id": long})
        request_log.set_model(long)
        asyncio.run(
            request_log.record_tool_uses([build_tool_use(long, {f"{n}{long[:500]}": n for n in range(1000)}, id=long)])
        )
        request_log.record_error("tool_call_denied", long, False, {"calls": [{"tool": long}]}, long, STATS)
    assert log_path.stat().st_size < 25_000


def test_lone_surrogates_and_control_characters_are_escaped_to_ascii(log_path):
    odd = "\ud800 \x1b[2J\x7f\u2028\n password=hunter22"
    write_log(log_path, [build_tool_use(odd[:8], {odd[:8]: odd})], content="arguments")
    assert all(line.isascii() and line.isprintable() for line in log_path.read_text().split("\n"))
    assert read_records(log_path, "tool_use")[0]["input"] == {odd[:8]: odd.replace("hunter22", "[masked]")}
    assert run_audit_command("verify", log_path).exit_code == 0
    assert run_audit_command("tail", log_path).stdout.count("allow") == 1


def test_large_content_is_serialized_off_event_loop_without_truncation(log_path, monkeypatch):
    big, threads, text = "word " * 100_000, set(), masking._RecordMasker.mask_text
    monkeypatch.setattr(
        masking._RecordMasker, "mask_text", lambda *a: threads.add(threading.current_thread()) or text(*a)
    )
    assert len(big) > records.MAX_INLINE_BYTES
    with open_audit_log(log_path, content="all") as log:
        log.begin_request("req", {}).record_turn([ToolResult(None, big)])
        asyncio.run(record_request(log, build_tool_use("write", {"content": big + "token=abcdefgh"})))
    assert threads
    assert threading.main_thread() not in threads
    assert read_records(log_path, "tool_result")[0]["output"] == big
    assert read_records(log_path, "tool_use")[0]["input"] == {"content": big + "token=[masked]"}


def test_subscribers_receive_masked_records_and_their_errors_are_isolated(log_path):
    heard = []
    with open_audit_log(log_path, content="arguments") as log:
        log.subscribe_records(lambda record: 1 / 0)
        log.subscribe_records(heard.append)
        asyncio.run(record_request(log, build_tool_use("login", {"password": "hunter22"})))
    assert [record["type"] for record in heard] == ["tool_use", "done"]
    assert "hunter22" not in json.dumps(heard)


def test_terminal_sink_writes_coloured_escaped_lines(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    ours, theirs = pty.openpty()
    write_log(os.ttyname(theirs), [build_tool_use("wipe\x1b[2J", verdict="deny")])
    shown = b""
    while b"done" not in shown:
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"\x1b[31mdeny" in shown
    assert rb"wipe\x1b[2J(path)" in shown
    assert b"prev" not in shown


@pytest.mark.parametrize("settings", [{"to": []}, {"to": ""}, {"to": [3]}, {"mask": ["a..b"]}, {"rotate": "big"}])
def test_invalid_audit_settings_are_rejected(settings):
    with pytest.raises(ValidationError):
        Audit(**settings)
