"""The `read_only_sql` check. Its parser is imported only when a policy uses it."""

from callgate.policy.checks.base import Check, build_string_check
from callgate.policy.schema.checks import SqlEntry


def build_read_only_sql_check(entry: SqlEntry) -> Check:
    from callgate.policy.checks.sql import statements

    check_sql = statements.build_read_only_check(entry.dialect, entry.tables, entry.hidden_columns, entry.functions)
    return build_string_check(check_sql)
