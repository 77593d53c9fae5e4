"""Loads the policies and runs the commands of each docs page, in order."""

import re
import shlex
from pathlib import Path

import jsonschema_rs
import pytest

from callgate.config.load import load_config
from callgate.policy import PolicyFile, load_policy
from callgate.policy.schema import policy_file
from callgate.yamlfile import read_document
from tests.support.paths import REPOSITORY_ROOT
from tests.support.policy.harness import run_cli

DOCS = REPOSITORY_ROOT / "docs"


@pytest.mark.parametrize(
    "page", ["policy-tutorial.md", "lookups.md", "policy.md", "policy-expressions.md", "policy-sql.md"]
)
def test_documented_examples_produce_documented_output(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"), re.M | re.S)
    blocks = [(language, text) for language, text in blocks if language not in ("sh", "rego")]
    assert {language for language, _ in blocks} == {"yaml", "console"}
    for language, text in blocks:
        if language == "yaml":
            path = Path(named[1] if (named := re.match(r"# (\S+\.yaml)\n", text)) else "example.yaml")
            path.write_text(text, encoding="utf-8")
            if path.name == "config.yaml":
                load_config(path, environ={})
                continue
            load_policy(str(path), cwd=tmp_path)
            jsonschema_rs.validate(PolicyFile.model_json_schema(), read_document(path).data)
            continue
        for session in text.split("$ callgate ")[1:]:
            command, _, shown = session.partition("\n")
            printed = run_cli(*shlex.split(command)).stdout
            assert printed.startswith(shown.removesuffix("...\n")) if shown.endswith("...\n") else printed == shown


@pytest.mark.parametrize(
    "part",
    [
        PolicyFile,
        policy_file.RuleEntry,
        policy_file.Checks,
        policy_file.Who,
        policy_file.LimitEntry,
        policy_file.IncludeEntry,
        policy_file.PolicyTest,
    ],
)
def test_policy_reference_documents_every_key(part):
    text = (DOCS / "policy.md").read_text(encoding="utf-8")
    assert [key for key in part.model_fields if not re.search(f"`{key.rstrip('_')}[`:]", text)] == []
