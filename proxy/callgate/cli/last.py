"""`callgate last`."""

from typing import Annotated

import typer

from callgate.cli.audit import common


def run_command(full: Annotated[bool, typer.Option("--full", help="Show all arguments in full.")] = False) -> None:
    """List the tool calls of the latest `callgate run`, with the outcome of each."""
    from callgate.audit_tools import reader
    from callgate.launch.reporting import history
    from callgate.launch.setup import run_directories
    from callgate.launch.snapshots.store import find_call_snapshots

    file = run_directories.find_last_audit_file()
    if file is None:
        common.exit_with_usage_error("There has been no `callgate run` yet.")
    snapshot_ids = find_call_snapshots(file.parent.name)
    with common.report_user_errors(), common.open_logs([file], bar=False) as lines:
        for line in reader.reconcile_releases(common.RecordSelector().select_records(lines)):
            if text := history.format_record(line.record, snapshot_ids, full=full):
                print(text)
    if snapshot_ids:
        common.print_diagnostic("In the project, `callgate undo ID` restores the state before a call.")
    common.print_diagnostic(f"Audit log: {file}")
