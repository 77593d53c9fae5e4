"""`callgate audit verify`"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from callgate.cli.audit import common
from callgate.text import escape_unprintable

if TYPE_CHECKING:
    from callgate.audit_tools.verify import VerificationReport


def verify_log(
    logs: common.Logs = None,
    public_keys: common.PublicKeys = None,
    checkpoints: common.Checkpoints = None,
    save: Annotated[
        Path | None, typer.Option(help="Write the last checkpoints here, for a later --checkpoint.")
    ] = None,
    open_end: Annotated[bool, typer.Option("--open", help="The log is still being written, or was killed.")] = False,
    pruned: Annotated[bool, typer.Option("--pruned", help="The log's beginning was dropped on purpose.")] = False,
    as_json: common.Json = False,
) -> None:
    """Check that no line was edited, removed, repeated or moved. Exit 0 if intact, 1 if not."""
    from callgate.audit_tools.verify import IntegrityError, TrustAnchors, Verifier

    with common.report_user_errors():
        if save and save.resolve() in [log.resolve() for log in logs or ()]:
            common.exit_with_usage_error(f"{save}: --save would overwrite the log")
        anchors = TrustAnchors(
            common.build_signature_verifier(public_keys), common.load_saved_checkpoints(checkpoints), open_end, pruned
        )
        try:
            with common.open_logs(logs) as lines:
                report = Verifier(anchors).verify_lines(lines)
        except IntegrityError as integrity_error:
            location = (
                {"file": integrity_error.line.file, "line": integrity_error.line.number} if integrity_error.line else {}
            )
            print(
                json.dumps({"intact": False, **location, "cause": integrity_error.cause})
                if as_json
                else escape_unprintable(str(integrity_error))
            )
            raise typer.Exit(1) from None
        _print_report(report, as_json)
        if save:
            last = [checked.checkpoint.text + b"\n" for checked in report.trees.values() if checked.checkpoint]
            if not last:
                common.exit_with_usage_error("the log has no checkpoint to save yet")
            common.write_file(save, b"".join(last))


def _print_report(report: VerificationReport, as_json: bool) -> None:
    trees = [
        {
            "tree": checked.name,
            "size": checked.size,
            "root": checked.tree.compute_root().hex() if checked.tree else None,
        }
        for checked in report.trees.values()
    ]
    if as_json:
        fields = {
            "records": report.record_count,
            "foreign": report.foreign_line_count,
            "torn": report.torn_locations,
            "lost": report.dropped_record_count,
            "unchecked": report.unchecked,
        }
        print(json.dumps({"intact": True, **fields, "trees": trees}))
        return
    print(f"Intact: {report.record_count:,} records in {len(trees)} {'log' if len(trees) == 1 else 'logs'}.")
    for location in report.torn_locations:
        print(escape_unprintable(f"{location}: a torn line, from a write that never finished. It released nothing."))
    if report.dropped_record_count:
        print(f"The log says that {report.dropped_record_count:,} records were dropped before they could be written.")
    if report.foreign_line_count:
        print(f"Lines that are not audit records, and were skipped: {report.foreign_line_count:,}.")
    print("Not checked:", *(f"  - {what}" for what in report.unchecked), sep="\n")
