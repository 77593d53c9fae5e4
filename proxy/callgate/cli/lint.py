"""`callgate lint`: finds the parts of a policy that cannot work as written."""

import json
from pathlib import Path
from typing import Annotated

import typer

from callgate.cli.audit import common
from callgate.text import escape_unprintable


def run_command(
    policy: Annotated[str, typer.Argument(help="A policy file, or preset:NAME.")],
    logs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[LOG...]", help="Audit logs, to find tool names that no request offered."),
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Find rules that cannot work as written. Exits 1 on a finding, and 2 if a file cannot be loaded."""
    from callgate.policy_tools.lint import collect_offered_tools, lint_policy

    with common.report_user_errors():
        offered_tools = None
        if logs:
            with common.open_logs(logs) as lines:
                offered_tools = collect_offered_tools(
                    line.record for line in common.RecordSelector().select_records(lines)
                )
        findings = lint_policy(policy, Path.cwd(), offered_tools)
    if as_json:
        print(json.dumps([finding.to_json() for finding in findings]))
    else:
        for text in [finding.format_line() for finding in findings] or [f"{policy}: no findings"]:
            print(escape_unprintable(text))
    raise typer.Exit(1 if findings else 0)
