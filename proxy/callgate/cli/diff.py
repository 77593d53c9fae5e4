"""`callgate diff`: lists the changes in meaning between two policies."""

import json
from pathlib import Path
from typing import Annotated

import typer

from callgate.cli.audit import common
from callgate.text import escape_unprintable

MAX_LINE_LENGTH = 240


def run_command(
    old: Annotated[str, typer.Argument(help="The earlier policy: a file, or preset:NAME.")],
    new: Annotated[str, typer.Argument(help="The later policy.")],
    as_json: common.Json = False,
) -> None:
    """List what a change to a policy means. Exits 1 unless it provably loosens nothing, and 2 on a load error."""
    from callgate.policy_tools.diff import compare_policies, load_policy_pair

    with common.report_user_errors():
        changes = compare_policies(*load_policy_pair(old, new, Path.cwd()))
    loosening_count = sum(change.effect == "loosens" for change in changes)
    if as_json:
        print(json.dumps([change.to_json() for change in changes]))
    elif changes:
        for change in changes:
            subject = change.subject
            if change.location and not subject.endswith(change.location):
                subject += f" ({change.location})"
            separator = "\n" + 12 * " " if len(change.details) > 1 else " "
            details = (escape_unprintable(detail, MAX_LINE_LENGTH) for detail in change.details)
            print(f"{change.effect:<10}{escape_unprintable(subject)}:", *details, sep=separator)
        print(f"Changes that could loosen enforcement: {loosening_count} of {len(changes)}.")
    else:
        print("No change in meaning.")
    raise typer.Exit(1 if loosening_count else 0)
