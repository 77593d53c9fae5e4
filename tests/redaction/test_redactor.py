"""Unit tests for the redactor: which request fields are redacted, and which are preserved."""

import json
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callgate.calls import ToolCall
from callgate.policy import load_policy
from callgate.redaction import Redactor, SecretPattern, contains_placeholder, escapes, scanner
from callgate.strict_json import parse_object
from tests.support.paths import REPOSITORY_ROOT
from tests.support.wire import harness

SSN = "123-45-6789"
PATTERNS = (
    SecretPattern(r"\b\d{3}-\d{2}-\d{4}\b", "ssn"),
    SecretPattern(r"""pin"?[:=] ?"?(?P<secret>\d{4})"""),
)
SSN_PLACEHOLDER = "[callgate-redacted:ssn]"
KNOWN_VALUE_PLACEHOLDER = "[callgate-redacted:known-value]"


def redact_body(api, body, patterns=PATTERNS, values=()):
    redactor = Redactor()
    redactor.add_values(values)
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    parsed = parse_object(data, exact=False)
    redacted = redactor.redact_request(data, parsed, patterns, harness.DIALECTS[api].request.find_tool_results)
    assert parsed == json.loads(data)
    return redacted


def build_chat_body(content):
    return {"messages": [{"role": "tool", "tool_call_id": "1", "content": content}]}


def build_responses_body(output, kind="function_call_output", key="input"):
    return {key: [{"type": kind, "call_id": "1", "output": output}]}


def build_anthropic_body(content):
    return {"messages": [{"role": "user", "content": [{"type": "tool_result", "content": content}]}]}


def build_gemini_body(response, key="functionResponse"):
    return {"contents": [{"parts": [{key: {"name": "read", "response": response}}]}]}


def redact_text(text, **options):
    redacted = redact_body("chat", build_chat_body(text), **options)
    return json.loads(redacted.data)["messages"][0]["content"] if redacted else text


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("chat", build_chat_body(f"a {SSN} b")),
        ("chat", build_chat_body([{"type": "text", "text": SSN}])),
        ("chat", build_chat_body([{"ssn": SSN}])),
        ("chat", {"messages": [{"role": "function", "name": "read", "content": SSN}]}),
        ("chat", build_chat_body([{"type": "error", "detail": SSN, "file_url": SSN}, {"type": "url", "value": SSN}])),
        ("chat", build_chat_body([{"type": "file", "detail": SSN}, {"type": "url", "value": SSN}])),
        ("interactions", {"input": [{"type": "function_result", "result": [{"type": "image", "caption": SSN}]}]}),
        ("responses", build_responses_body(SSN)),
        ("responses", build_responses_body(SSN, key="items")),
        ("responses", build_responses_body([{"type": "input_text", "text": SSN}], "custom_tool_call_output")),
        (
            "responses",
            build_responses_body([{"stdout": SSN, "stderr": SSN, "outcome": {"type": "exit"}}], "shell_call_output"),
        ),
        ("anthropic", build_anthropic_body(SSN)),
        ("anthropic", build_anthropic_body([{"type": "document", "source": {"type": "text", "data": SSN}}])),
        ("anthropic", build_anthropic_body([{"type": "search_result", "content": [{"type": "text", "text": SSN}]}])),
        ("anthropic", {"requests": [{"params": build_anthropic_body(SSN)}]}),
        ("gemini", build_gemini_body({"output": SSN})),
        ("gemini", build_gemini_body({"people": [{SSN: {"ssn": SSN}}]}, "function_response")),
        ("gemini", {"generateContentRequest": build_gemini_body({"error": SSN})}),
    ],
)
def test_only_secret_is_replaced_in_each_result_format(api, body):
    redacted = redact_body(api, body)
    assert json.loads(redacted.data) == redacted.body == json.loads(json.dumps(body).replace(SSN, SSN_PLACEHOLDER))
    assert redacted.kinds == {"ssn": json.dumps(body).count(SSN)}


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("chat", build_chat_body("Nothing here.")),
        ("chat", build_chat_body(None)),
        ("chat", {"messages": [{"role": "user", "content": SSN}, {"role": "assistant", "content": SSN}]}),
        ("responses", build_responses_body([{"type": "input_image", "image_url": f"data:image/png;base64,{SSN}"}])),
        ("anthropic", build_anthropic_body([{"type": "image", "source": {"type": "base64", "data": SSN}}])),
    ],
)
def test_request_without_secret_in_result_text_is_unchanged(api, body):
    assert redact_body(api, body) is None


def test_number_precision_and_key_order_are_preserved():
    data = b'{"z":0.10000000000000000001,"messages":[{"role":"tool","content":"%b"}],"a":1.50}'
    assert redact_body("chat", data % SSN.encode()).data == data % SSN_PLACEHOLDER.encode()


def test_secret_group_limits_redacted_span():
    assert redact_text("é pin=1234;") == "é pin=[callgate-redacted:secret];"


def test_structured_result_is_sent_as_text_if_redaction_invalidates_json():
    body = json.loads(redact_body("gemini", build_gemini_body({"pin": 1234})).data)
    assert body == build_gemini_body({"output": '{"pin":[callgate-redacted:secret]}'})


def test_overlapping_secrets_become_one_placeholder():
    assert redact_text(f"<{SSN} and more>", values=["6789 and more"]) == f"<{SSN_PLACEHOLDER}>"


def test_secret_is_redacted_despite_request_level_escapes():
    data = json.dumps(build_chat_body("SECRET")).replace("SECRET", "".join(f"\\u{ord(char):04x}" for char in SSN))
    assert json.loads(redact_body("chat", data.encode()).data) == build_chat_body(SSN_PLACEHOLDER)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (rf'{{"out": "name\n{SSN}\n"}}', rf'{{"out": "name\n{SSN_PLACEHOLDER}\n"}}'),
        (r'Output: ["123\u002d45\u002D6789"]', f'Output: ["{SSN_PLACEHOLDER}"]'),
        (r'"{\"pin\": \"1234\"}"', r'"{\"pin\": \"[callgate-redacted:secret]\"}"'),
        (rf"\ud83d \ud83d\ude00\t{SSN}\\", rf"\ud83d \ud83d\ude00\t{SSN_PLACEHOLDER}\\"),
        (rf"\ud83z\udcq0\n{SSN}", rf"\ud83z\udcq0\n{SSN_PLACEHOLDER}"),
    ],
)
def test_escaped_secret_is_redacted_and_surrounding_escapes_are_preserved(result, expected):
    assert redact_text(result) == expected


@given(st.text(), st.text(), st.text(), st.integers(0, 3))
def test_known_value_is_redacted_in_nested_json_strings(before, middle, after, depth):
    value = f"<key{middle}end>"
    result = before + value + after
    for _ in range(depth):
        result = json.dumps(result).replace("/", "\\/")
    expected = redact_text(result, patterns=(), values=[value])
    for _ in range(depth):
        expected = json.loads(expected)
    assert expected == before + KNOWN_VALUE_PLACEHOLDER + after


@pytest.mark.parametrize("filler", ["a", r"\\", r"\n", r"\ud83d\ude00", "\x1b[0m"])
def test_escaped_secret_is_redacted_at_every_chunk_boundary(monkeypatch, filler):
    monkeypatch.setattr(escapes, "CHUNK_BYTES", 128)
    prefixes = [" " * length + filler * 40 + r"\t" for length in range(130)]
    for prefix in prefixes:
        assert redact_text(prefix + r"123\u002d45-678\u0039" + filler * 40 * (filler != "a")).startswith(
            prefix + SSN_PLACEHOLDER
        )


def test_escape_decoding_memory_is_proportional_to_text_size():
    data = rb"1\n" * 200_000
    tracemalloc.start()
    try:
        assert escapes.UnescapedText(data).get_original_span(399_998, 400_000) == (599_997, 600_000)
        assert tracemalloc.get_traced_memory()[1] < 5 * len(data)
    finally:
        tracemalloc.stop()


def test_known_value_applies_once_added_and_short_value_is_ignored():
    redactor = Redactor()
    body = build_chat_body("dummy long-enough")

    def count_redactions():
        redacted = redactor.redact_request(
            json.dumps(body).encode(), body, PATTERNS, harness.DIALECTS["chat"].request.find_tool_results
        )
        return redacted and redacted.kinds

    redactor.add_values(["dummy", ""])
    assert not redactor.is_active(())
    assert count_redactions() is None
    redactor.add_values(["long-enough\n"])
    assert redactor.is_active(())
    assert count_redactions() == count_redactions() == {"known-value": 1}


def test_values_exceeding_re2_set_limit_are_redacted():
    values = [f"{number:04}-{number}" * 200 for number in range(400)]
    assert scanner.SecretScanner([SecretPattern(value) for value in values])._set is None
    assert redact_text(f"<{values[-1]}>", values=values) == f"<{KNOWN_VALUE_PLACEHOLDER}>"


def test_text_after_match_limit_is_fully_redacted(monkeypatch):
    monkeypatch.setattr(scanner, "MAX_MATCHES", 2)
    assert (
        redact_text(f"{SSN} a {SSN} b {SSN} c {SSN} d") == f"{SSN_PLACEHOLDER} a {SSN_PLACEHOLDER} b {SSN_PLACEHOLDER}"
    )


@pytest.mark.parametrize(
    ("pattern", "kind", "cause"),
    [("(", "a", "missing \\)"), ("a*", "a", "empty text"), ("a", "Two words", "small letters")],
)
def test_invalid_pattern_error_states_cause(pattern, kind, cause):
    with pytest.raises(ValueError, match=cause):
        SecretPattern(pattern, kind)


@pytest.mark.parametrize(
    ("arguments", "holds"),
    [
        ({"edits": [{"new": f"ssn={SSN_PLACEHOLDER}"}]}, True),
        ({SSN_PLACEHOLDER: 1}, True),
        ({"command": "grep callgate-redacted"}, False),
    ],
)
def test_placeholder_is_detected_in_nested_values_and_keys(arguments, holds):
    assert contains_placeholder(ToolCall("write", arguments)) == holds


def test_documented_redaction_examples_match_output(tmp_path):
    page = (REPOSITORY_ROOT / "docs/redaction.md").read_text(encoding="utf-8")
    [text] = re.findall(r"(?s)```yaml\n(.*?)```", page)
    (tmp_path / "policy.yaml").write_text(text)
    patterns = load_policy("policy.yaml", cwd=tmp_path).redact
    returned, expected = zip(*re.findall(r"(?m)^\| `(.+)` \| `(.+callgate-redacted.+)` \|$", page), strict=True)
    assert tuple(redact_text(each, patterns=patterns) for each in returned) == expected


@pytest.mark.parametrize(
    "pattern",
    [
        r"\b[0-9a-z]{4}\.key",
        r"\w{2,}\.key",
        r"[a-z]{2,4}?\.key",
        r"\d{4}|abcd\.key",
        r"[a-d]{4}\b\.key",
        r"[a-d\]{3}]+\.key",
    ],
)
def test_pattern_with_counted_prefix_matches_only_its_whole_secret(pattern):
    secret_scanner = scanner.SecretScanner([SecretPattern(pattern)])
    assert secret_scanner.scan_text("( abcd.key )") == ((2, 10, "secret"),)
    assert secret_scanner.scan_text("( .key )") == ()
