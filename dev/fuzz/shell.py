"""Fuzzes the shell checks and grant scopes for exceptions, crashes and hangs.

Requires atheris: `python dev/fuzz/shell.py -max_total_time=60`.
"""

import sys

import atheris

with atheris.instrument_imports(include=["callgate"]):
    from callgate.policy.checks.shell.checks.registry import BUILDERS
from callgate.calls import ToolCall
from callgate.policy.checks import paths
from callgate.policy.checks.base import Value
from callgate.policy.evaluation.context import Context, Evaluation

COMMANDS = ["ls", "git push --force", "find", "sed", "awk", "sort", "uniq", "rg", "tar"]
PATH_CHECK = paths.build_path_check(["**/.env", "**/.git/**", "/srv/app/*.yaml"], "/srv/app")
SETTINGS = dict.fromkeys(("runs", "starts"), COMMANDS) | {"mentions": [*COMMANDS, "except git push --dry-run"]}
# The checks are called directly, because a policy would turn an exception into an indeterminate result.
# `operand_of` applies to a path, and `selects` to a glob.
CHECKS = [
    *(build(SETTINGS.get(key, PATH_CHECK)) for key, build in BUILDERS.items() if key not in ("operand_of", "selects")),
    BUILDERS["writes"](BUILDERS["operand_of"](COMMANDS)),
]
# The C parser has no coverage instrumentation, so each byte above 127 maps to a syntax fragment.
FRAGMENTS = [
    *("<<E\n", "<<'E'", "<<-E ", "\nE\n", "<<<", "$(", "$((", "${", "$'", "<(", "[[ ", " ]]", "&&", "||", ";;", "2>&1"),
    *("if ", "; then ", "; fi", "for f in ", "while ", "; do ", "; done", "case a in ", " esac", "f() ", "{ ", "; }"),
    *("ls ", "git ", "push ", "commit ", "find ", "-exec ", "-name ", " {} ", "\\;", "sed ", "s/a/b/", "awk ", "sort "),
    *("uniq ", "rg ", "tar ", "cd ", "env ", "xargs ", "-I", "sh -c ", "sudo ", "timeout ", "export ", "read "),
    *("test ", "rm -r ", "cp ", "mv ", "curl ", "gh api ", "npx ", "python ", "jq ", "a=", "$a", "{a,b}", "--dry-run"),
    *("printf -v ", "source ", "\\\n", "\U0010ffff", "\ud800", "é", "a" * 1010, "<<E " * 50, "a|" * 200, "(" * 100),
]


def fuzz_input(data: bytes) -> None:
    text = "".join(chr(byte) if byte < 128 else FRAGMENTS[(byte - 128) % len(FRAGMENTS)] for byte in data)
    for value in (Value(text, text), Value(text, text.split(" "), text.split(" "))):
        evaluation = Evaluation(ToolCall("bash", {"command": value.whole}), Context())
        for check in CHECKS:
            for part in check.parts(value, evaluation):
                part.terms()


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-timeout=10", "-max_len=256", *sys.argv[1:]], fuzz_input)
    atheris.Fuzz()
