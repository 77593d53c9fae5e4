"""`callgate audit replay`"""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from callgate.cli.audit import common
from callgate.text import escape_unprintable

if TYPE_CHECKING:
    from callgate.audit_tools.reader import LogLine
    from callgate.audit_tools.replay import ReplayResult

CHANGED = 1
UNKNOWN = 3
MAX_UNKNOWN_CAUSES = 1000


def replay_log(
    policy: Annotated[str, typer.Option(help="The new policy: a file or preset:NAME.")],
    logs: common.Logs = None,
    agent: common.Agents = None,
    allow_unknown: Annotated[
        bool, typer.Option("--allow-unknown", help="Exit 0 even if some calls cannot be judged from the log.")
    ] = False,
    as_json: common.Json = False,
) -> None:
    """List the calls whose verdict a policy would change. Exit 0 if none, 1 if any, 3 if the log cannot tell."""
    from callgate.audit_tools.reader import reconcile_releases
    from callgate.audit_tools.replay import Replayer
    from callgate.policy import load_policy

    report = JsonReport() if as_json else TextReport()
    selector = common.RecordSelector()
    counts = Counter(unchanged=0, changed=0, unknown=0)
    with common.report_user_errors():
        own_files = [log for log in logs or () if log.is_file()]
        replayer = Replayer(load_policy(policy, cwd=Path.cwd(), own_files=own_files))
        with common.open_logs(logs) as lines:
            for line in common.select_agents(reconcile_releases(selector.select_records(lines)), agent):
                if replayed := replayer.replay_line(line):
                    changed = line.record["verdict"] not in replayed.verdicts
                    status = "changed" if changed else "unknown" if replayed.missing_inputs else "unchanged"
                    counts[status] += 1
                    if status != "unchanged":
                        report.report_call(status, line, replayed)
    report.print_summary(counts)
    if counts["changed"]:
        raise typer.Exit(CHANGED)
    if (counts["unknown"] or selector.invalid_count) and not allow_unknown:
        raise typer.Exit(UNKNOWN)


class TextReport:
    """Prints one line per changed verdict, and one per kind of missing input."""

    def __init__(self) -> None:
        self._unknown_causes: Counter[str] = Counter()

    def report_call(self, status: str, line: LogLine, replayed: ReplayResult) -> None:
        from callgate.audit.reading import formatting

        record = line.record
        needs = f"needs {'; '.join(replayed.missing_inputs)}"
        if status == "changed":
            why = (
                needs
                if replayed.missing_inputs
                else f"[{', '.join(replayed.decision.rules)}] {replayed.decision.reason}"
            )
            change = f"{record['verdict']} -> {' or '.join(replayed.verdicts)}"
            print(escape_unprintable(f"{line.location}  {change}  {formatting.format_call(record)}  {why}"))
        else:
            cause = f"{record['tool_name']}: the policy {needs}"
            self._unknown_causes[
                cause
                if cause in self._unknown_causes or len(self._unknown_causes) < MAX_UNKNOWN_CAUSES
                else "other tools"
            ] += 1

    def print_summary(self, counts: Counter[str]) -> None:
        for cause, count in self._unknown_causes.most_common():
            print(escape_unprintable(f"Cannot judge {count:,} of {cause}"))
        print(f"{counts['changed']:,} changed, {counts['unchanged']:,} unchanged, {counts['unknown']:,} unknown.")


class JsonReport:
    """Streams one JSON document, in constant memory."""

    def __init__(self) -> None:
        self._started = False

    def report_call(self, status: str, line: LogLine, replayed: ReplayResult) -> None:
        record = line.record
        decision = replayed.decision
        entry: dict[str, Any] = {"status": status, "file": line.file, "line": line.number}
        entry |= {name: record[name] for name in ("request_id", "tool_id", "tool_name", "user") if name in record}
        entry |= {"was": record["verdict"], "now": replayed.verdicts}
        entry |= (
            {"needs": replayed.missing_inputs}
            if replayed.missing_inputs
            else {"rules": decision.rules, "reason": decision.reason}
        )
        print("," if self._started else '{"calls": [', json.dumps(entry))
        self._started = True

    def print_summary(self, counts: Counter[str]) -> None:
        print("]," if self._started else '{"calls": [],', json.dumps(counts)[1:])
