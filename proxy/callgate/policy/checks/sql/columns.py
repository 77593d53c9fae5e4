"""Detects whether a statement could read a hidden column.

Without the database schema, an unqualified name cannot be resolved to a table. Every occurrence of a hidden column's
name, or of a row variable that contains one, must therefore be proven safe.
"""

import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from callgate.policy.checks.base import split_names
from callgate.policy.checks.sql.tables import ENTRY, iter_stored_tables

ANY_TABLE = "*"
_IMPLICIT_COLUMN_NODES = (exp.Columns, exp.PositionalColumn, exp.Pivot, exp.MatchRecognize, exp.Summarize)
"""These nodes select columns by pattern or position, or select all of them."""
_STATISTICS_TABLES = ("pg_stats*", "pg_statistic*", "column_statistics", "sqlite_stat*", "sqlite_dbpage")
"""System tables that contain sample values from any column."""
# PostgreSQL parses `c.to_json` as `to_json(c)`. These built-in functions take a whole row and reveal its content.
_ROW_FUNCTIONS = split_names(
    "any_out any_value anycompatible_out anycompatiblenonarray_out anyelement_out anynonarray_out array_agg concat"
    " hash_record hstore json_agg json_agg_strict json_build_array json_build_object jsonb_agg jsonb_agg_strict"
    " jsonb_build_array jsonb_build_object max min quote_literal quote_nullable record_out record_send row_to_json"
    " to_json to_jsonb"
)


class HiddenColumns:
    def __init__(self, entries: Sequence[str], listed_tables: Sequence[str] | None) -> None:
        self._by_table: dict[str, set[str]] = {}
        """Hidden columns by table. Schema and letter case are ignored, which can only hide more columns."""
        for entry in entries:
            if not ENTRY.fullmatch(entry) or "*" in entry:
                raise ValueError("expected `hidden_columns` such as customers.ssn or ssn, without quotes")
            *qualifiers, column = _fold_name(entry).split(".")
            table = qualifiers[-1] if qualifiers else ANY_TABLE
            self._by_table.setdefault(table, set()).add(column)
        if listed_tables is not None:
            listed = {_fold_name(entry).rpartition(".")[2] for entry in listed_tables}
            unlisted = sorted(self._by_table.keys() - listed - {ANY_TABLE})
            if unlisted and "*" not in listed:  # A misspelled table name would leave the column readable.
                raise ValueError(f"`hidden_columns` names the table `{unlisted[0]}`, which is not among `tables`")

    def is_exposed_by_statement(self, tree: exp.Expr, tokens: list[Token], dialect: str) -> bool:
        stored = list(iter_stored_tables(tree, dialect))
        if any(fnmatchcase(_fold_name(table.name), name) for table in stored for name in _STATISTICS_TABLES):
            return True
        guarded = [table for table in stored if self._get_hidden_columns(table)]
        if not guarded or (isinstance(tree, exp.Describe) and tree.this is guarded[0]):
            return False
        if any(_reaches_unnamed_columns(node, dialect) for node in tree.walk()):
            return True
        selects = {id(select): select for table in guarded if (select := table.find_ancestor(exp.Select))}
        if any(map(_is_renamed_or_outside_from, guarded)) or any(map(_selects_all_columns, selects.values())):
            return True
        columns = {column for table in guarded for column in self._get_hidden_columns(table)}
        rows = {_fold_name(name) for table in guarded for name in (table.name, table.alias) if name}
        return _has_unsafe_reference(tree, tokens, columns, rows)

    def _get_hidden_columns(self, table: exp.Table) -> set[str]:
        name = _fold_name(table.name)
        # In BigQuery, `a*` matches every table with that prefix.
        tables = [known for known in self._by_table if known in (name, ANY_TABLE) or "*" in name]
        return {column for known in tables for column in self._by_table[known]}


def _fold_name(name: str) -> str:
    """Removes what a collation may ignore: letter case, accents, character width and, in T-SQL, trailing spaces."""
    decomposed = unicodedata.normalize("NFKD", name.casefold())
    return "".join(char for char in decomposed if unicodedata.category(char) not in ("Mn", "Cf", "Cc")).rstrip()


def _reaches_unnamed_columns(node: exp.Expr, dialect: str) -> bool:
    match node:
        case exp.Join():
            return node.method == "NATURAL"
        case exp.Parameter() | exp.Placeholder():
            return dialect in ("snowflake", "clickhouse")  # In these, `$2` or `{a: Identifier}` is a column.
        case exp.Identifier():
            return "\\" in node.name or "." in node.name  # It may be an escaped name or a field path.
    return isinstance(node, _IMPLICIT_COLUMN_NODES)


def _is_renamed_or_outside_from(table: exp.Table) -> bool:
    """Returns whether `table` has column aliases, is in an aliased join like `(a JOIN b) AS c`, or is outside FROM."""
    if table.alias_column_names:
        return True
    outermost: exp.Expr = table
    while isinstance(outermost.parent, exp.Table | exp.Subquery | exp.Join):
        outermost = outermost.parent
        if isinstance(outermost, exp.Subquery) and outermost.args.get("alias"):
            return True
    return not (isinstance(outermost, exp.Join) or isinstance(outermost.parent, exp.From))


def _selects_all_columns(select: exp.Select) -> bool:
    given = {key for key, value in select.args.items() if value}
    only_tested = isinstance(select.parent, exp.Exists) and given <= {"expressions", "from_", "joins", "where"}
    for star in select.find_all(exp.Star):
        nearest = star.find_ancestor(exp.Select)
        is_this_selects = nearest is select or (nearest is not None and not nearest.args.get("from_"))
        is_qualified = isinstance(star.parent, exp.Column) and star.parent.table  # Handled as a reference to the row.
        is_harmless = _counts_rows(star) or (only_tested and star.parent is select)
        if is_this_selects and not is_qualified and not is_harmless:
            return True
    return False


def _counts_rows(star: exp.Star) -> bool:
    return isinstance(star.parent, exp.Count) and not star.parent.expressions


def _has_unsafe_reference(tree: exp.Expr, tokens: list[Token], columns: set[str], rows: set[str]) -> bool:
    harmless_at = set()
    for identifier in tree.find_all(exp.Identifier):
        name = _fold_name(identifier.name)
        if name in columns or name in rows:
            if not _is_safe_identifier(identifier, columns, rows):
                return True
            harmless_at.add(identifier.meta.get("start"))
    # The syntax tree omits some words, such as those that sqlglot parses as units, so the tokens are searched too.
    for token in tokens:
        word = _fold_name(token.text)
        is_row = word in rows and token.token_type is not TokenType.STRING
        if (word in columns or is_row) and token.start not in harmless_at:
            return True
    return False


def _is_safe_identifier(identifier: exp.Identifier, columns: set[str], rows: set[str]) -> bool:
    parent = identifier.parent
    if isinstance(parent, exp.Table | exp.TableAlias) or identifier.arg_key == "alias":
        return True  # It declares a name and reads no value.
    if not isinstance(parent, exp.Column):
        return False
    *qualifiers, last = [_fold_name(part.name) for part in parent.parts]
    if not qualifiers or columns.intersection(qualifiers):
        return False
    if rows.isdisjoint(qualifiers):
        # Another table's column may have the same name. In `public.customers`, the last identifier may be a row.
        return last not in rows or not _may_be_schema_qualified(parent)
    return isinstance(parent.this, exp.Identifier) and last not in columns and last not in _ROW_FUNCTIONS


def _may_be_schema_qualified(column: exp.Column) -> bool:
    select = column.find_ancestor(exp.Select)
    sources = [select.args.get("from_"), *select.args.get("joins", ())] if select else []
    aliases = {source.this.alias_or_name for source in sources if source}
    return bool(column.db) or column.table not in aliases
