import pytest

from callgate.calls import DeclaredTools, ToolCall
from callgate.policy import Context, evaluate_policy
from callgate.yamlfile import FileError
from tests.support.policy.harness import evaluate_call, evaluate_condition, load_policy_text

OFFERED = DeclaredTools({"read": None}, complete=True)
BY_ID = {"properties": {"id": {"type": "string"}}, "required": ["id"]}
TREE = {"properties": {"id": {"type": "string"}, "next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}}
DOUBLING = {
    "$ref": "#/$defs/0",
    "$defs": {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(50)} | {"50": {}},
}


def evaluate_with_declared_tools(text, tool, declared, arguments=None):
    return evaluate_policy(load_policy_text(text), ToolCall(tool, arguments or {}), Context(declared=lambda: declared))


@pytest.mark.parametrize(
    ("text", "tool", "declared", "expected"),
    [
        ("default: allow", "read", OFFERED, "allow default"),
        ("default: allow", "write", OFFERED, "deny undeclared"),
        ("rules: [{ask: '*'}]", "Read", OFFERED, "deny undeclared"),
        ("default: allow", "read", DeclaredTools({"read": None}, forbidden=True), "deny undeclared"),
        ("default: allow", "write", DeclaredTools({"read": None}), "allow default"),
        ("default: allow", "hosted:web_search", OFFERED, "allow default"),
        ("{default: allow, undeclared: allow}", "write", OFFERED, "allow default"),
        ("rules: [{id: own, deny: write}]", "write", OFFERED, "deny own"),
    ],
)
def test_undeclared_tool_is_denied(text, tool, declared, expected):
    decision = evaluate_with_declared_tools(text, tool, declared)
    assert " ".join((decision.verdict, *decision.rules)) == expected
    assert not decision.is_grantable


@pytest.mark.parametrize(
    ("schema", "arguments", "expected"),
    [
        (BY_ID, {"id": "a"}, "yes"),
        (BY_ID, {"id": 7}, "no"),
        (BY_ID, {}, "no"),
        (TREE, {"next": {"next": {"id": "a"}}}, "yes"),
        (TREE, {"next": {"next": {"id": 7}}}, "no"),
        ({"properties": {"id": {"pattern": "^(?!\\.)", "format": "odd"}}, "strict": True}, {"id": "a"}, "yes"),
        (None, {}, "unsure"),
        ({"type": "thing"}, {}, "unsure"),
        ({"$ref": "other.json"}, {}, "unsure"),
        ({"$ref": "#"}, {}, "unsure"),
        (DOUBLING, {}, "unsure"),
    ],
)
def test_declared_schema_validates_whole_argument_object(schema, arguments, expected):
    text = 'rules: [{allow: a, only_if: {".": {schema: declared}}}]'
    decision = evaluate_with_declared_tools(text, "a", DeclaredTools({"a": schema}), arguments)
    assert decision.applicable_rules[0].clause_results[0].result.value == expected
    assert decision.dependencies.declared


def test_schema_on_root_key_rejects_extra_arguments():
    closed = '{".": {schema: {properties: {to: {}}, additionalProperties: false}}}'
    assert [evaluate_condition(closed, arguments) for arguments in ({}, {"to": 1}, {"to": 1, "bcc": 1})] == [
        "yes",
        "yes",
        "no",
    ]


def test_declared_schema_on_single_argument_is_load_error():
    with pytest.raises(FileError, match=r'policy.yaml:1: .*under the key "\."'):
        load_policy_text("rules: [{deny: a, if: {id: {not: {schema: declared}}}}]")


def test_call_containing_redaction_placeholder_is_denied():
    decision = evaluate_call("default: ask", "write", {"edits": [{"text": "KEY=[callgate-redacted:secret]"}]})
    assert (decision.verdict, decision.rules) == ("deny", ("redacted",))
    assert "Edit round it" in decision.reason
