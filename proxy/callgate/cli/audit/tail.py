"""`callgate audit tail`"""

import itertools
import json
import math
import re
import sys
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from callgate.cli.audit import common
from callgate.text import escape_unprintable

if TYPE_CHECKING:
    from callgate.audit.reading.query import RecordFilter
    from callgate.audit.records import Record

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
SPARE_DESCRIPTORS = 64
COLUMNS = ("calls", "allow", "ask", "deny", "incomplete", "released")


class Verdict(StrEnum):
    allow = "allow"
    ask = "ask"
    deny = "deny"
    incomplete = "incomplete"


def _parse_time(text: str) -> float:
    """Parses an age, a timestamp or an ISO time into Unix milliseconds."""
    if ago := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhd])", text.strip().lower()):
        return (time.time() - float(ago[1]) * SECONDS[ago[2]]) * 1000
    if re.fullmatch(r"\d{13}", text.strip()):  # A record's `timestamp` value.
        return int(text)
    try:
        return datetime.fromisoformat(text.strip().upper()).timestamp() * 1000
    except ValueError:
        raise typer.BadParameter("expected an age such as 15m, 2h or 7d, or a time such as 2026-01-31T09:00") from None


Globs = Annotated[list[str] | None, typer.Option(help="A name or a glob. Repeatable.")]
TimeOption = Annotated[
    float | None, typer.Option(parser=_parse_time, metavar="TIME", help="An age (15m, 2h, 7d) or a local or ISO time.")
]


def tail_log(
    logs: common.Logs = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing records as they come.")] = False,
    agent: common.Agents = None,
    user: Globs = None,
    tool: Globs = None,
    rule: Globs = None,
    outcome: Annotated[list[str] | None, typer.Option(help="Such as allowed, denied or watched. Repeatable.")] = None,
    verdict: Annotated[list[Verdict] | None, typer.Option(case_sensitive=False, help="Repeatable.")] = None,
    session: Globs = None,
    request: Globs = None,
    since: TimeOption = None,
    until: TimeOption = None,
    last: Annotated[int | None, typer.Option("--last", "-n", min=0, help="Only the last N matches.")] = None,
    summary: Annotated[bool, typer.Option("--summary", help="Count the decisions by tool and by rule.")] = False,
    as_json: common.Json = False,
) -> None:
    """Print the records that match every filter."""
    from callgate.audit.outcomes import OUTCOMES
    from callgate.audit.reading.query import RecordFilter

    if follow and (summary or last is not None):
        common.exit_with_usage_error("--follow never reaches the end that --summary and --last need; try --since")
    outcomes = [each.lower() for each in outcome or ()]
    if not set(outcomes).issubset(OUTCOMES):
        common.exit_with_usage_error(f"--outcome: expected one of {', '.join(OUTCOMES)}")
    record_filter = RecordFilter(
        agents=agent or (),
        users=user or (),
        sessions=session or (),
        requests=request or (),
        tools=tool or (),
        rules=rule or (),
        verdicts=verdict or (),
        outcomes=outcomes,
        since_ms=since or 0,
        until_ms=math.inf if until is None else until,
        merges_attempts=bool(outcomes) or summary,
    )
    with common.report_user_errors():
        paths = common.resolve_log_paths(logs)
        if len(paths) > SPARE_DESCRIPTORS:  # All logs are open at once, and `callgate mcp` writes one per session.
            from callgate.service.descriptors import raise_descriptor_limit

            raise_descriptor_limit(len(paths) + SPARE_DESCRIPTORS)
        if follow:
            records = _select_displayed(_follow_records(paths, record_filter), as_json)
        elif last is None:
            records = _select_displayed(_find_all_records(paths, record_filter, has_progress_bar=summary), as_json)
        else:
            records = _find_last_records(paths, record_filter, last, as_json)
        if summary:
            _print_tables(_count_decisions(records), as_json)
        else:
            _print_records(records, as_json, flush=follow)


def _follow_records(paths: list[Path], record_filter: RecordFilter) -> Iterator[Record]:
    from callgate.audit_tools import reader, selection, sources

    lines = reader.parse_lines(sources.follow_files(reader.sort_log_files(paths)))
    records = (line.record for line in common.RecordSelector().select_records(lines))
    return selection.filter_growing_log(records, record_filter)


def _find_all_records(paths: list[Path], record_filter: RecordFilter, *, has_progress_bar: bool) -> Iterator[Record]:
    from callgate.audit.reading.query import RecordFilter
    from callgate.audit_tools import reader, selection

    selector = common.RecordSelector()
    if record_filter != RecordFilter(merges_attempts=record_filter.merges_attempts) and all(
        map(selection.is_searchable, paths)
    ):
        yield from selection.search_files(reader.group_log_files(paths), record_filter, selector.skip_line)
        selector.report_invalid_lines()
        return
    with common.open_logs(paths, bar=has_progress_bar, merge=True) as lines:
        records = (line.record for line in reader.reconcile_releases(selector.select_records(lines)))
        yield from selection.filter_complete_log(records, record_filter)


def _find_last_records(paths: list[Path], record_filter: RecordFilter, count: int, as_json: bool) -> Iterable[Record]:
    """Returns the last `count` matches. It reads all of `paths` only if each log's searchable last files have fewer."""
    from callgate.audit_tools import reader, selection

    logs = reader.group_log_files(paths)
    newest_paths = [list(itertools.takewhile(selection.is_searchable, reversed(log)))[::-1] for log in logs]
    selector = common.RecordSelector()
    matches = selection.search_files(newest_paths, record_filter, selector.skip_line, is_newest_first=True)
    records = list(itertools.islice(_select_displayed(matches, as_json), count))
    if not all(newest_paths) or (len(records) < count and newest_paths != logs):
        return deque(_select_displayed(_find_all_records(paths, record_filter, has_progress_bar=True), as_json), count)
    selector.report_invalid_lines()
    return reversed(records)


def _select_displayed(records: Iterable[Record], as_json: bool) -> Iterable[Record]:
    from callgate.audit.reading.formatting import REPLAY_ONLY_TYPES

    return records if as_json else (record for record in records if record["type"] not in REPLAY_ONLY_TYPES)


def _print_records(records: Iterable[Record], as_json: bool, *, flush: bool) -> None:
    from callgate.audit.reading import formatting

    format_record = formatting.format_coloured if sys.stdout.isatty() else formatting.format_plain
    for record in records:
        print(json.dumps(record, separators=(",", ":")) if as_json else format_record(record), flush=flush)


def _count_decisions(records: Iterable[Record]) -> dict[str, dict[str, Counter[str]]]:
    from callgate.audit.reading.counts import DecisionCounts

    summary = DecisionCounts()
    for record in records:
        summary.add_record(record)
    tables = {"tool": summary.tools, "rule": summary.rules}
    return tables | {"watched rule": summary.watched} if summary.watched else tables


def _print_tables(tables: dict[str, dict[str, Counter[str]]], as_json: bool) -> None:
    if as_json:
        print(json.dumps({f"{title}s".replace(" ", "_"): table for title, table in tables.items()}))
        return
    for title, table in tables.items():
        print(*(f"{column:>10}" for column in COLUMNS), f" {title}")
        for name, row in sorted(table.items(), key=lambda item: (-item[1]["calls"], item[0])):
            print(*(f"{row[column]:>10,}" for column in COLUMNS), f" {escape_unprintable(name, 80)}")
        print()
