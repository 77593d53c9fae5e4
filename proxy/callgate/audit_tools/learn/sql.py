"""Detects SQL statements, and extracts the tables that they read."""

import re
from collections.abc import Iterable

DIALECTS = ("postgres", "mysql", "sqlite", "tsql")
"""The log does not record the database, so the first dialect that parses a statement is assumed."""

# Must not match prose such as "Select the best laptop" or "update on the storm".
STATEMENT = re.compile(
    r"(?:[\s(]|--[^\n]*+\n|/\*[^*]*+\*/)*+(?:explain\s+)?"
    r"(?:select\s.*\sfrom\s|with\s.*\sselect\s|insert\s+into\s|update\s+\S+\s+set\s|delete\s+from\s"
    r"|(?:create|drop|alter|truncate)\s+(?:table|view|index|schema|database)\s"
    r"|show\s+(?:tables|columns|databases)\b|pragma\s|describe\s+[\w.]+;?$)",
    re.IGNORECASE | re.DOTALL,
)


def looks_like_sql(text: str) -> bool:
    return bool(STATEMENT.match(text[:4000]))


def parse_read_only_query(text: str) -> tuple[str, tuple[str, ...]] | None:
    """Returns the dialect and tables of a provably read-only statement, or None."""
    from callgate.policy.checks.sql.statements import find_tables_read

    for dialect in DIALECTS:
        if (tables := find_tables_read(text, dialect)) is not None:
            return dialect, tuple(sorted(tables))
    return None


def select_dialect(seen: Iterable[str]) -> str:
    """Returns the latest of `DIALECTS` among those observed, since a statement that required it is the most specific
    evidence.
    """
    return max(seen, key=DIALECTS.index)
