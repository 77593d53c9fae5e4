"""`callgate test`: load policies and run their tests."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from callgate.text import escape_unprintable


def run_command(
    policies: Annotated[list[str], typer.Argument(metavar="POLICY...", help="Policy files, or preset:NAME.")],
    coverage: Annotated[
        bool, typer.Option("--coverage", help="List the rules and conditions that no test decides.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Load policies and run their tests. Exits 1 if any fails to load or fails a test."""
    results = [_test_policy(policy, coverage) for policy in policies]
    if as_json:
        print(json.dumps(results))
    else:
        for result in results:
            if result["ok"]:
                print(*map(escape_unprintable, _format_result(result)), sep="\n")
            else:
                print(*result["problems"], sep="\n", file=sys.stderr)
    raise typer.Exit(0 if all(result["ok"] for result in results) else 1)


def _test_policy(source: str, with_coverage: bool) -> dict[str, Any]:
    from callgate.policy import load_policy
    from callgate.yamlfile import FileError

    try:
        policy = load_policy(source, cwd=Path.cwd())
    except FileError as error:
        return {"policy": source, "ok": False, "problems": str(error).splitlines()}
    result: dict[str, Any] = {
        "policy": source,
        "ok": True,
        "rules": len(policy.rules),
        "tests": policy.tests,
        "hash": policy.hash,
        "mode": policy.mode,
        "watched": [rule.id for rule in policy.rules if rule.is_watched],
    }
    if with_coverage:
        from callgate.policy.loading.sources import read_sources
        from callgate.policy_tools.coverage import find_coverage_gaps

        root_file = read_sources(source, Path.cwd()).format_name(Path.cwd())
        result["uncovered"] = [gap.to_json() for gap in find_coverage_gaps(policy, root_file)]
    return result


def _format_result(result: dict[str, Any]) -> Iterator[str]:
    counts = f"{_format_count(result['rules'], 'rule')}, {_format_count(result['tests'], 'test')} passed"
    yield f"{result['policy']}: ok, {counts}"
    if result["mode"] == "watch":
        yield "  The policy is in watch mode: every call is released, whatever its tests expect."
    elif result["watched"]:
        yield f"  In watch mode, so tested but not enforced: {', '.join(result['watched'])}"
    if result.get("uncovered") == []:
        yield "  Every rule and condition decides a test."
    for gap in result.get("uncovered", ()):
        cause = f"no test depends on {gap['condition']}" if gap["condition"] else "decides no test"
        yield f"  {gap['file']}:{gap['line']}: rule {gap['rule']}: {cause}"


def _format_count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
