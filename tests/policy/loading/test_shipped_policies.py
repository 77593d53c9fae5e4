from pathlib import Path

import jsonschema_rs
import pytest

from callgate.policy import PolicyFile, list_preset_names, load_policy
from callgate.yamlfile import read_document
from tests.support.paths import REPOSITORY_ROOT
from tests.support.policy.harness import evaluate_call, load_policy_text

POLICIES = REPOSITORY_ROOT / "policies"
SCHEMA = jsonschema_rs.validator_for(PolicyFile.model_json_schema())


@pytest.mark.parametrize("name", list_preset_names())
@pytest.mark.parametrize("cwd", ["/", "/home/kim/.ssh/my [app]"])
def test_preset_passes_inline_tests_in_any_working_directory(name, cwd):
    assert load_policy(f"preset:{name}", cwd=Path(cwd)).tests > 0


def test_all_presets_can_be_included_together():
    included = load_policy_text(f"include: [{', '.join(f'preset:{name}' for name in list_preset_names())}]")
    assert len(included.files) == len(list_preset_names()) + 1


@pytest.mark.parametrize("path", sorted(POLICIES.glob("*.yaml")), ids=lambda path: path.name)
def test_json_schema_accepts_shipped_policy(path):
    SCHEMA.validate(read_document(path).data)


@pytest.mark.parametrize("rule", [{"alow": "t"}, {"allow": 1}, {"allow": "t", "if": {"x": {"not": {"insde": "/a"}}}}])
def test_json_schema_rejects_invalid_policy(rule):
    assert not SCHEMA.is_valid({"rules": [rule]})


@pytest.mark.parametrize(
    ("arguments", "verdict"),
    [
        ({"path": "/a/vault/x"}, "deny"),
        ({"text": "corp_1234"}, "deny"),
        ({"command": ["cat", "/a/.env.local"]}, "deny"),
        ({"command": "source .env && make"}, "deny"),
        ({"path": "src/keys.py", "content": "C:\\x $HOME process.env.KEY"}, "allow"),
        ({"command": "cat .env.example"}, "allow"),
        ({"command": "grep -rn process.env src/*"}, "allow"),
        ({"command": "git commit -m 'Ignore .env files'"}, "allow"),
    ],
)
def test_secrets_preset_is_extensible_through_variables(arguments, verdict):
    text = """
        include: preset:secrets
        vars: {extra_secret_paths: ["**/vault/**"], extra_secret_patterns: ['corp_\\d{4}']}
        rules: [{allow: t}]
    """
    assert evaluate_call(text, "t", arguments).verdict == verdict


@pytest.mark.parametrize(("cc", "verdict"), [("bo@a.example", "allow"), ("bo@b.example", "ask")])
def test_assistant_preset_is_extensible_through_variables(cc, verdict):
    text = "{include: preset:assistant, vars: {own_domains: [a.example], extra_mail_tools: [post]}}"
    assert evaluate_call(text, "post", {"to": "ann@a.example", "cc": [cc]}).verdict == verdict
