"""Differential test: bash writes only the files that `writes` predicts for generated text.

The text contains only builtins and relative paths, and has fewer `..` components than its directory's depth in the
temporary directory. SHELL_CASES and SHELL_SEED set the case count and seed.
"""

import os
import posixpath
import random
import shutil
import subprocess

import pytest

from callgate.policy.checks.shell.checks.file_checks import build_writes_check
from callgate.policy.evaluation.truth import Truth
from tests.support.shell import evaluate_check

BASH = shutil.which("bash")
DEPTH = 8

SIMPLE = [
    *("cd a", "cd a", "cd ..", "cd missing", 'cd "./$v"', "true", "false", "v=a", "v=..", "w=$v", "read v <<< a"),
    *("echo > f", "echo > f", "echo > ../f", "echo > ./$v/f", 'echo > "./$w/f"', "command cd a", "v=a true"),
]
COMPOUNDS = [
    *("@ && @", "@ && @", "@ && @ && @", "@; @", "@; @", "@ || @", "@ | @", "{ @ & wait; }", "(@)", "{ @; }", "! @"),
    *("@ &&\n@", "@\n@", "if @; then @; else @; fi", "for v in a .; do @; done", "case a in b) @;; a) @;; esac"),
    *('echo "$(@)"', "{ @; } > g", "true <<E && @\n$(@)\nE\ntrue"),
]


def generate_text(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(SIMPLE)
    first, *rest = rng.choice(COMPOUNDS).split("@")
    return first + "".join(generate_text(rng, depth - 1) + part for part in rest)


def predict_written_files(text, start):
    """Returns the files that `text` may write, or None if `writes` is indeterminate."""
    found = set()

    def record_path(value, _):
        found.add(posixpath.normpath(f"{start}/{value.item}"))
        return Truth.YES

    return found if evaluate_check(build_writes_check(record_path), text) is Truth.YES else None


@pytest.mark.skipif(not BASH, reason="needs bash")
def test_bash_writes_only_predicted_files(tmp_path):
    start = tmp_path.joinpath(*"a" * DEPTH)
    start.joinpath(*"aaa").mkdir(parents=True)
    rng = random.Random(int(os.environ.get("SHELL_SEED", "1")))
    cases = int(os.environ.get("SHELL_CASES", "600"))
    checked = 0
    for text in (generate_text(rng, rng.randrange(2, 4)) for _ in range(cases)):
        climbs = (text.count("..") + text.count("$v") + text.count("$w")) * 2 ** text.count("for ")
        expected = predict_written_files(text, start)
        if not expected or climbs >= DEPTH:
            continue
        subprocess.run([BASH, "--norc", "-c", text], cwd=start, env={}, input=b"", capture_output=True, timeout=5)
        written = [path for path in tmp_path.rglob("*") if path.is_file()]
        assert set(map(str, written)) <= expected, text
        checked += bool(written)
        for path in written:
            path.unlink()
    assert checked > cases / 10
