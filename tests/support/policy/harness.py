"""Helpers that load a policy from text and derive a condition's three-valued result from verdicts."""

import json
import tempfile
from functools import cache
from pathlib import Path
from textwrap import dedent

import typer
from typer.testing import CliRunner

from callgate.calls import Identity, ToolCall
from callgate.cli import check, diff, lint, test, validate
from callgate.policy import Context, evaluate_policy, load_policy


@cache
def load_policy_text(text, cwd="/srv/app"):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "policy.yaml")
        path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return load_policy(str(path), cwd=Path(cwd))


def evaluate_call(text, tool, arguments=None, *, user=None, roles=(), history=(), exhausted=()):
    identity = Identity(user, tuple(roles)) if user else None
    context = Context(identity, lambda: history, frozenset(exhausted))
    return evaluate_policy(load_policy_text(text), ToolCall(tool, arguments or {}), context)


def evaluate_condition(conditions, arguments, *, head="", history=()):
    """Returns "yes" if `conditions` satisfy an allow rule, "no" if they disable a deny rule, "unsure" if neither."""
    rules = f"rules:\n- {{allow: a, if: {conditions}}}\n- {{allow: b}}\n- {{deny: b, if: {conditions}}}"
    verdicts = [evaluate_call(f"{head}\n{rules}", tool, arguments, history=history).verdict for tool in "ab"]
    return {"allow deny": "yes", "deny allow": "no", "deny deny": "unsure", "allow allow": "harmless"}[
        " ".join(verdicts)
    ]


def flatten_cases(table):
    """Flattens {setting: {result: [value, ...]}} into test parameters."""
    return [
        (key, value, expected)
        for key, answers in table.items()
        for expected, values in answers.items()
        for value in values
    ]


def format_test_id(value):
    return json.dumps(value, default=str)[:50]


def run_cli(*arguments, **options):
    app = typer.Typer()
    for name, module in {"check": check, "diff": diff, "lint": lint, "test": test, "validate": validate}.items():
        app.command(name)(module.run_command)
    return CliRunner().invoke(app, arguments, catch_exceptions=False, **options)
