"""Differential test: every definite result of `runs` on generated text matches the behavior of bash.

The text runs in an empty directory, with a PATH of argument-recording stubs and a few wrappers. It contains no `/`
or `..` except `/dev/null`, so it cannot access other files. SHELL_CASES and SHELL_SEED set the case count and seed.
"""

import contextlib
import os
import random
import shlex
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from callgate.policy.evaluation.truth import Truth
from tests.support.shell import build_runs_check

BASH = shutil.which("bash")
WRAPPERS = ["bash", "sh", "env", "nice", "nohup", "timeout", "xargs", "find", "stdbuf"]
STUBS = ["ok", "bad", "tool", "other"]
STUB = '#!/bin/sh\nprintf "%s\\037%s\\036" "${0##*/}" "$1" >> "$LOG"\necho bad\n'

ALLOWED = build_runs_check(["ok", "tool show", "find"])
FORBIDDEN = build_runs_check(["bad", "tool push"])

# `@` is the placeholder for a nested script.
# fmt: off
NAMES = [
    "ok", "ok", "ok", "tool show", "other", "tool pull",
]
BAD_NAMES = [
    "bad", 'b"a"d', "\\bad", "ba''d", "$'bad'", "$'\\x62ad'", "b\\\nad", "{bad,}", "$B", "ba?", "tool push",
    "tool 'push'", "tool $E push", "tool pus{h,}", "tool 2>&1 push", "tool >/dev/null push", "tool \\\n push",
]
DATA = [
    "a", "-l", "'; bad'", '"a; bad"', "a#b", "\\;", "'$(bad)'", '"\\$(bad)"', "$E", '"$B"', "${E:-a}", "*", "{}",
    "\u00e9", "'a\nbad'", '"a\nbad"', "$'a\\n'", "a=b", "$((1+2))", "'`bad`'", '"\\`bad\\`"', "-", "[a]", "$", '"$"',
    "done", "!",
]
IN_WORDS = [
    "$(@)", '"$(@)"', "`@`", '"`@`"', "<(@)", "a$(@)b", '"a $(@) b"', "${E:-$(@)}", "${B#`@`}", "$((`@`))",
    '"${E:-\'$(@)\'}"', "$( @ )", '$"$(@)"', "${B[$(@)]}", '"$\\\n(@)"',
]
REDIRECTS = [
    "2>&1", ">/dev/null", "2>/dev/null", "&>/dev/null", "<<<a", ">out", ">>out", ">&out", "<>out", ">|out", ">&-",
]
PREFIXES = [
    "env", "env X=1", "X=1", "command", "exec", "nice", "nice -n 1", "nohup", "time", "time -p", "timeout 5", "!",
    "xargs", "xargs -n 1", "xargs -I{}", "env --", "builtin command", "stdbuf -oL", "command -v", "eval", "coproc",
]
COMPOUNDS = [
    "@; @", "@ && @", "@ || @", "@ | @", "@\n@", "@ & @", "@ |& @", "(@)", "{ @; }", "@ # c; bad\n@", "@ &&\n@",
    "if @; then @; else @; fi", "for f in a b; do @; done", "case a in a) @;; b) @;; esac", "f() { @; }; f",
    "ok <<E\n$(@)\nE", "ok <<E\n`@`\nE", "ok <<'E'\n@\nE", "ok <<-E\n\t$(@)\n\tE\n@", "ok <<E\nE\\\n\n@\nE",
    "ok <<E | @\na $B\nE", "ok <<\\E && @\n$(bad)\nE", "ok <<'E'\n E\nE \n@\nE", "ok <<E\n  $(@) \\$(bad)\nE",
    'ok "$(ok <<\'E\'\n)\'"\nE\n@\n)"', "[[ -n a ]] && @", "[ a = a ] && @", "X=$(@)", "ok <<<$(@)",
    "ok $(ok <<E\nE @)\nE\n)", "ok <<E\nEa $(@)\nE", "ok <<'E'\n\tE\nE@\nE\n@", "ok $? $# $B-$E; @",
]
HIDDEN = [
    "X='a[$(bad)]'; ok $((X))", "X='a[$(bad)]'; [[ $X -eq 1 ]]", "printf -v 'a[$(bad)]' a", "test -v 'a[$(bad)]'",
    "read 'a[$(bad)]' <<<a", "RANDOM='a[$(bad)]'", "BASH_ENV='$(bad)' bash -c ok", "trap bad EXIT", "ok >&'$(bad)'",
    "ok | sh", "ok | xargs env", "ok | xargs -I{} sh -c {}", "sh -c 'ok &>/dev/null bad'", "for X in a; do ok; done",
    "bash -e bad", "source bad",
]
NOISE = [
    " ", "\t", "\n", "\r", ";", "&", "|", "(", ")", "<", ">", "'", '"', "`", "$", "\\", "#", "{", "}", "[", "]", "!",
    "=", "*", "-", "\\\n", "\\ ", "\u000b", "\f", "\u00a0", " bad ", "\nbad\n", "$(", "<<E", "\nE\n",
]
# fmt: on


def generate_simple_command(rng, depth):
    words = [rng.choice(BAD_NAMES if rng.random() < 0.2 else NAMES)]
    for _ in range(rng.randrange(3)):
        nested = depth and rng.random() < 0.3
        words.append(fill_template(rng, rng.choice(IN_WORDS), depth) if nested else rng.choice(DATA))
    if rng.random() < 0.2:
        words.insert(rng.randrange(len(words) + 1), rng.choice(REDIRECTS))
    while rng.random() < 0.2:
        words.insert(0, rng.choice(PREFIXES))
    return " ".join(words)


def fill_template(rng, template, depth):
    first, *rest = template.split("@")
    return first + "".join(generate_script(rng, depth - 1) + part for part in rest)


def generate_script(rng, depth):
    roll = rng.random()
    if depth and roll < 0.45:
        return fill_template(rng, rng.choice(COMPOUNDS), depth)
    if depth and roll < 0.52:
        return rng.choice(["sh -c ", "bash -ec "]) + shlex.quote(generate_script(rng, depth - 1))
    if roll > 0.96:
        return "find . -maxdepth 0 -exec " + generate_simple_command(rng, 0) + rng.choice([" \\;", " {} +"])
    return rng.choice(HIDDEN) if roll > 0.94 else generate_simple_command(rng, depth)


def generate_text(rng):
    text = generate_script(rng, rng.randrange(1, 4))
    while rng.random() < 0.45:
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice([*NOISE, ""]) + text[at + rng.randrange(2) :]
    return text


def is_confined_to_directory(text):
    rest = text.replace(">/dev/null ", " ").replace(">/dev/null\n", " ").removesuffix(">/dev/null")
    return "/" not in rest and rest.count(".") == rest.count("find . ")


@pytest.fixture
def bash_runner(tmp_path):
    """Returns a function that runs text and returns each stub's name and first argument, and the created files."""
    path, home, log = tmp_path / "bin", tmp_path / "home", tmp_path / "log"
    path.mkdir()
    for name in STUBS:
        (path / name).write_text(STUB)
        (path / name).chmod(0o755)
    for name in WRAPPERS:
        if real := shutil.which(name):
            (path / name).symlink_to(real)

    def run_text(text):
        home.mkdir()
        (home / "bad").touch()  # A match for the generated globs.
        log.write_text("")
        environment = {"PATH": str(path), "HOME": str(home), "TMPDIR": str(tmp_path), "LOG": str(log), "B": "bad"}
        with subprocess.Popen(
            [BASH, "--norc", "-c", "--", text],
            cwd=home,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=2)  # The pipe stays open until background commands exit.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        written = {file.name for file in home.iterdir()} - {"bad"}
        shutil.rmtree(home)
        return {tuple(entry.split("\x1f")) for entry in log.read_text(errors="replace").split("\x1e")[:-1]}, written

    return run_text


@pytest.mark.skipif(not BASH, reason="needs bash")
def test_definite_runs_result_matches_bash(bash_runner):
    assert bash_runner("ok a; tool push > out") == ({("ok", "a"), ("tool", "push")}, {"out"})
    rng = random.Random(int(os.environ.get("SHELL_SEED", "1")))
    cases = int(os.environ.get("SHELL_CASES", "800"))
    seen, wrong = Counter(), []
    for text in filter(is_confined_to_directory, (generate_text(rng) for _ in range(cases))):
        allowed, forbidden = ALLOWED(text), FORBIDDEN(text)
        seen.update([allowed, forbidden])
        if (
            allowed is forbidden is Truth.INDETERMINATE or text.count("f()") > 1
        ):  # Nested definitions can recurse infinitely.
            continue
        started, written = bash_runner(text)
        for answer, name, subcommand in ((allowed, "ok", "show"), (forbidden, "bad", "push")):
            listed = {each for each in started if each[0] == name or each == ("tool", subcommand)}
            if (answer is Truth.YES and (listed != started or written)) or (answer is Truth.NO and listed):
                wrong.append((text, name, answer.name, started, written))
    assert not wrong, "\n".join(map(repr, wrong))
    assert min(seen[Truth.YES], seen[Truth.NO]) > cases / 10
