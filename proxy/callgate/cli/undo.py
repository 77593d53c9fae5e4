"""`callgate undo`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from callgate.cli.audit import common
from callgate.text import escape_unprintable


def run_command(
    snapshot_id: Annotated[
        str | None,
        typer.Argument(
            metavar="[SNAPSHOT]", help="An id that `callgate last` shows.", show_default="before the last run"
        ),
    ] = None,
    is_confirmed: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    should_list: Annotated[bool, typer.Option("--list", help="List this workspace's snapshots.")] = False,
) -> None:
    """Restore this workspace to its state before the last `callgate run`, or before one call."""
    from callgate.launch.reporting import undo_preview
    from callgate.launch.snapshots import undo

    def confirm_plan(plan: undo.UndoPlan) -> bool:
        if not plan.changes:
            print(f"Nothing has changed since snapshot {plan.target.id}.")
            return False
        _print_lines(undo_preview.format_plan(plan))
        if not is_confirmed and not sys.stdin.isatty():
            common.exit_with_usage_error("Nothing was restored: there is no terminal to confirm on. Add --yes.")
        return is_confirmed or typer.confirm("Restore?", abort=True)

    with common.report_user_errors():
        if should_list:
            _print_lines(map(undo_preview.format_snapshot, reversed(undo.list_snapshots(Path.cwd()))))
            return
        result = undo.undo_changes(Path.cwd(), snapshot_id, confirm_plan)
    if result is None:
        return
    for path, error in result.errors.items():
        common.print_diagnostic(f"Not restored: {path}: {error}")
    outcome = "Restored in part" if result.errors else "Restored"
    print(f"{outcome}. To revert this undo, run: callgate undo {result.backup.id}")
    raise typer.Exit(1 if result.errors else 0)


def _print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(escape_unprintable(line), flush=True)
