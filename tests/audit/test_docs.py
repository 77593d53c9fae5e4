import re
import shlex
import textwrap
from pathlib import Path

import pytest

from callgate.config.load import load_config
from callgate.policy import load_policy
from tests.support.audit_logs import build_tool_use, run_audit_command, write_log
from tests.support.paths import REPOSITORY_ROOT

PAGES = [REPOSITORY_ROOT / "docs" / f"{name}.md" for name in ("audit", "audit-verify", "audit-commands")]
CALLS = [
    ("bash", {"command": "git status"}),
    ("bash", {"command": "ls src"}),
    ("read_file", {"path": "/srv/app/src/main.py"}),
    ("read_file", {"path": "/srv/app/src/lib/util.py"}),
]


def extract_code_blocks(language):
    found = (re.findall(rf"```{language}\n(.*?) *```", page.read_text(), re.DOTALL) for page in PAGES)
    return [textwrap.dedent(block) for each in found for block in each]


@pytest.fixture(autouse=True)
def watch_mode_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_audit_command("keygen", "audit.key")
    uses = [
        build_tool_use(*call, "deny", released=True, rules=("default",), id=f"call_{n}") for n, call in enumerate(CALLS)
    ]
    write_log(tmp_path / "logs/audit.jsonl", uses, content="arguments", signing_key="audit.key", rotate="3KiB")


def test_documented_commands_exit_with_documented_status():
    lines = [line for block in extract_code_blocks("sh") for line in block.splitlines()]
    assert lines
    for line in lines:
        command, _, output = line.partition(" > ")
        words = [each for word in shlex.split(command, comments=True) for each in list(Path().glob(word)) or [word]]
        if words[2] == "keygen":  # The fixture has made this key already, and has signed the log with it.
            words[3] = f"another-{words[3]}"
        result = run_audit_command(*words[2:])
        assert result.exit_code == int(line.endswith("# exits 1")), (line, result.output)
        if output:
            Path(output).write_text(result.stdout)


@pytest.mark.parametrize("block", extract_code_blocks("yaml"))
def test_documented_yaml_examples_are_valid(block, tmp_path):
    (tmp_path / "example.yaml").write_text(block)
    if block.startswith("audit:"):
        assert tmp_path / "logs/audit.jsonl" in load_config(tmp_path / "example.yaml", environ={}).audit.to
    elif block.startswith("prices:"):
        assert load_config(tmp_path / "example.yaml", environ={}).prices
    elif block.startswith("rules:"):
        assert block in run_audit_command("learn", *Path("logs").iterdir()).stdout
    else:
        assert load_policy("example.yaml", cwd=tmp_path).mode == "watch"
