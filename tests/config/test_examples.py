"""Checks config.example.yaml, the docs' examples and the published schemas against the models."""

import json
import re
import shlex
import subprocess
import sys

import jsonschema_rs
import pytest

from callgate import yamlfile
from callgate.cli import schema
from callgate.config import shape
from callgate.config.expansion import REFERENCE
from callgate.config.load import load_config
from callgate.config.model import Config
from callgate.policy import load_policy
from callgate.yamlfile.parser import parse_yaml
from tests.support.paths import REPOSITORY_ROOT

EXAMPLE = (REPOSITORY_ROOT / "config.example.yaml").read_text()
UNCOMMENTED = re.sub(r"^( *)# ", r"\1", EXAMPLE, flags=re.MULTILINE)
DOCS = "".join((REPOSITORY_ROOT / f"docs/{page}.md").read_text() for page in ("configuration", "identity", "gateways"))
CONFIGS = [EXAMPLE, UNCOMMENTED, *re.findall(r"```yaml\n(.*?)```", DOCS, re.DOTALL)]
ENVIRON = {name: "a-long-enough-secret" for text in CONFIGS for name in REFERENCE.findall(text)}
ENVIRON |= {"WEBHOOK_URL": "https://hooks.example/a", "STORE_URL": "valkey://store"}
ENVIRON |= {"SLACK_BOT_TOKEN": "xoxb-example", "SLACK_APP_TOKEN": "xapp-example"}


def load_validator(kind):
    return jsonschema_rs.validator_for(json.loads((REPOSITORY_ROOT / f"schemas/{kind}.json").read_text()))


def iter_model_keys(kind, key_path=()):
    """Yields every key path of the model `kind`, with `*` for a user-defined name or index."""
    if shape.is_section(kind):
        for name in (field.alias or name for name, field in kind.model_fields.items()):
            yield (*key_path, name)
            if name != "not":  # It nests the keys of its parent.
                yield from iter_model_keys(shape.get_member_type(kind, name), (*key_path, name))
    elif inner := shape.get_member_type(kind, 0):
        yield from iter_model_keys(inner, (*key_path, "*"))


def iter_documented_keys(node, kind, key_path=()):
    members = node.value.items() if isinstance(node.value, dict) else enumerate(node.value) if node.depth else ()
    for key, inner in members:
        child_path = (*key_path, key if shape.is_section(kind) else "*")
        if "## " in UNCOMMENTED.splitlines()[inner.line - 2]:
            yield child_path
        yield from iter_documented_keys(inner, shape.get_member_type(kind, key), child_path)


def test_example_config_documents_every_key():
    keys = set(iter_model_keys(Config))
    assert ("identity", "keys", "*", "sha256") in keys
    assert keys - set(iter_documented_keys(parse_yaml(UNCOMMENTED.encode()), Config)) == set()


def test_example_config_loads_without_variables_and_equals_defaults():
    config = load_config(REPOSITORY_ROOT / "config.example.yaml", environ={})
    assert config.model_dump(exclude={"policy"}) == Config().model_dump(exclude={"policy"})
    assert load_policy(config.policy, cwd=REPOSITORY_ROOT).mode == "enforce"


@pytest.mark.parametrize("text", CONFIGS, ids=range(len(CONFIGS)))
def test_documented_config_loads_and_matches_schema(config_loader, text):
    config_loader(text, ENVIRON)
    load_validator("config").validate(parse_yaml(text.encode()).to_data())


@pytest.mark.parametrize(("name", "value"), re.findall(r"^\| `(CALLGATE_\w+)=(.*?)`", DOCS, re.MULTILINE))
def test_documented_variable_changes_config(config_loader, name, value):
    assert config_loader("", {name: value}) != config_loader("")


@pytest.mark.parametrize("line", re.findall(r"^callgate ([^>\n]*)", DOCS, re.MULTILINE))
def test_documented_command_exits_successfully(tmp_path, line):
    result = subprocess.run([sys.executable, "-m", "callgate", *shlex.split(line)], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("kind", schema.Kind)
def test_published_schema_matches_generated_schema(capsys, kind):
    schema.run_command(kind)
    published = json.loads((REPOSITORY_ROOT / f"schemas/{kind}.json").read_text())
    assert json.loads(capsys.readouterr().out) == published, f"run: callgate schema {kind} > schemas/{kind}.json"
    jsonschema_rs.meta.validate(published)


@pytest.mark.parametrize("path", sorted((REPOSITORY_ROOT / "policies").glob("*.yaml")), ids=lambda path: path.name)
def test_bundled_policy_matches_schema(path):
    load_validator("policy").validate(yamlfile.read_document(path).data)


@pytest.mark.parametrize(
    ("kind", "data", "fits"),
    [
        ("config", {"limits": {"streams": "${STREAMS}"}, "identity": {"keys": None}}, True),
        ("config", {"limits": {"streams": "many"}}, False),
        ("config", {"limits": {"idel": "1s"}}, False),
        ("config", {"upstreams": {"a": {}}}, False),
        ("policy", {"version": 1, "rules": [{"allow": "a", "only_if": {"b": {"at_most": 1}}}]}, True),
        ("policy", {"version": 1, "rules": [{"alow": "a"}]}, False),
        ("audit", {"type": "tool_use"}, False),
    ],
)
def test_schemas_accept_valid_and_reject_invalid_data(kind, data, fits):
    assert load_validator(kind).is_valid(data) is fits
