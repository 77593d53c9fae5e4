"""Runs the examples in docs/presets.md and docs/shell.md."""

import re
import shlex
import subprocess
import sys

import pytest

from callgate.policy import load_policy
from tests.support.paths import REPOSITORY_ROOT

DOCS = REPOSITORY_ROOT / "docs"


def extract_examples(language):
    return [
        pytest.param(text, id=f"{page}-{number}")
        for page in ("presets.md", "shell.md")
        for number, text in enumerate(re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S))
    ]


@pytest.mark.parametrize("text", extract_examples("yaml"))
def test_documented_policy_passes_its_embedded_tests(text, tmp_path):
    (tmp_path / "policy.yaml").write_text(text, "utf-8")
    assert load_policy("policy.yaml", cwd=tmp_path).tests >= text.count("expect:") > 0


@pytest.mark.parametrize("text", extract_examples("sh"))
def test_documented_command_exits_with_zero(text, tmp_path):
    for line in text.splitlines():
        done = subprocess.run([sys.executable, "-m", *shlex.split(line)], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
