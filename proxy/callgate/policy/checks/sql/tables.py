"""Finds the tables that a statement reads."""

import re
from collections.abc import Iterator, Sequence

from sqlglot import Dialect, exp
from sqlglot.tokenizer_core import Token, TokenType

Name = tuple[str, ...]
"""A table's catalog, schema and name; the first two are optional."""

ENTRY = re.compile(r"""(?:[^.*"`\[\],]+\.)*[^.*"`\[\],]+|(?:[^.*"`\[\],]+\.)+\*""")
DEFAULT_SCHEMAS = {
    **dict.fromkeys(("postgres", "redshift", "snowflake"), "public"),
    **dict.fromkeys(("sqlite", "duckdb"), "main"),
    **dict.fromkeys(("tsql", "fabric"), "dbo"),
}
_RECURSIVE_BY_ITSELF = ("sqlite", "oracle", "tsql", "fabric")

_SPARK = ("spark", "spark2", "databricks")
_READ_FILES = ("duckdb", "clickhouse", "drill", "dremio", *_SPARK)
_PATH = re.compile(r"[/\\:.*?\[~]")
_DUCKDB_ENDINGS = re.compile(
    r"[ct]sv|(?:nd|geo)?jsonl?|parquet|gz|zst|xlsx?|db|ddb|duckdb|sqlite3?|avro|arrows?|ipc|txt|shp|gpkg|fgb|vortex",
    re.IGNORECASE,
)
_SPARK_FORMATS = re.compile(r"text|csv|json|xml|parquet|orc|avro|delta|iceberg|binaryfile|image|libsvm", re.IGNORECASE)


class TableAllowlist:
    def __init__(self, entries: Sequence[str], dialect: str) -> None:
        if not all(map(ENTRY.fullmatch, entries)):
            raise ValueError("expected `tables` such as orders, sales.orders or sales.*, without quotes")
        self._default_schema = _normalize_unquoted_name(DEFAULT_SCHEMAS.get(dialect, ""), dialect)
        self._names: set[Name] = set()
        for entry in entries:
            # A query may quote the name, which preserves its letter case, or leave it unquoted.
            parts = tuple(entry.split("."))
            unquoted_parts = tuple(_normalize_unquoted_name(part, dialect) for part in parts)
            self._names.update(map(self._strip_default_schema, (parts, unquoted_parts)))

    def contains_table(self, name: Name) -> bool:
        return any(self._strip_default_schema(each) in self._names for each in (name, (*name[:-1], "*")))

    def _strip_default_schema(self, name: Name) -> Name:
        return name[1:] if len(name) == 2 and name[0] == self._default_schema else name


def iter_table_names(tree: exp.Expr, dialect: str) -> Iterator[Name]:
    for table in iter_stored_tables(tree, dialect):
        yield tuple(_normalize_identifier(part, dialect) for part in table.parts)


def iter_stored_tables(tree: exp.Expr, dialect: str) -> Iterator[exp.Table]:
    """Yields each reference to a table or view, excluding CTEs and table functions."""
    for table in tree.find_all(exp.Table):
        is_dual = dialect in ("mysql", "oracle") and not table.db and table.name.lower() == "dual"
        if not (isinstance(table.this, exp.Func) or is_dual or _is_cte_reference(table, dialect)):
            yield table


def are_all_tables_static(nodes: list[exp.Expr], tokens: list[Token], dialect: str) -> bool:
    """Returns whether every table that the statement reads appears in its syntax tree as a static name."""
    # sqlglot drops unexpected function arguments, including any subquery in them.
    queries = sum(token.token_type in (TokenType.SELECT, TokenType.TABLE) for token in tokens)
    if queries > sum(isinstance(node, exp.Select | exp.TableFromRows) for node in nodes):
        return False
    return not any(_is_indirect_table_reference(node, dialect) for node in nodes)


def may_be_file_path(table: exp.Table, dialect: str) -> bool:
    """Returns whether the engine may treat the name of `table` as a file path or URL."""
    if isinstance(table.this, exp.Func):
        return False
    names = [part.name for part in table.parts]
    if dialect == "snowflake":
        return any(name.startswith("@") for name in names)  # A Snowflake stage.
    if dialect not in _READ_FILES:
        return False
    if any(map(_PATH.search, names)):
        return True
    file_type = _SPARK_FORMATS.fullmatch(names[0]) if dialect in _SPARK else _DUCKDB_ENDINGS.fullmatch(names[-1])
    return len(names) > 1 and bool(file_type)


def _is_indirect_table_reference(node: exp.Expr, dialect: str) -> bool:
    match node:
        case exp.Show() | exp.DynamicIdentifier():
            return True
        case exp.TableFromRows():
            return not isinstance(node.this, exp.Explode)  # Snowflake's `TABLE(FLATTEN(...))` reads only its argument.
        case exp.Table() if isinstance(node.this, exp.Func):
            return node.this.name.lower().startswith("pragma_")
        case exp.Table():
            return not node.parts or not all(isinstance(part, exp.Identifier) for part in node.parts)
        case exp.In():
            # SQLite and ClickHouse parse `a IN b` as a lookup in table b. ClickHouse also does so for `a IN (b)`.
            alone = len(node.expressions) == 1 and isinstance(node.expressions[0].unnest(), exp.Column)
            return bool(node.args.get("field")) or (dialect == "clickhouse" and alone)
        case exp.Unnest():
            return dialect == "redshift"  # sqlglot parses `FROM a AS b, b.c` as an array, and Redshift as a table.
    return False


def _is_cte_reference(table: exp.Table, dialect: str) -> bool:
    """Returns whether `table` refers to a CTE. Where engines differ on CTE scope, it counts as a stored table."""
    if len(table.parts) != 1:
        return False
    name = _normalize_identifier(table.this, dialect)
    path: list[exp.Expr] = [table]
    while (parent := path[-1].parent) is not None:
        child = path[-1]
        ctes_in_scope: list[exp.Expr] = []
        if isinstance(parent, exp.With) and isinstance(child, exp.CTE):
            ctes_in_scope = parent.expressions[: child.index]
            # A recursive CTE can refer to itself only after its UNION.
            recursive = parent.args.get("recursive") or dialect in _RECURSIVE_BY_ITSELF
            if recursive and isinstance(child.this, exp.Union) and path[-3] is child.this.expression:
                ctes_in_scope.append(child)
        elif isinstance(parent, exp.Query) and not isinstance(child, exp.With):
            ctes_in_scope = list(parent.ctes)
        aliases = (cte.args["alias"].this for cte in ctes_in_scope if not cte.args.get("scalar"))
        if any(_normalize_identifier(alias, dialect) == name for alias in aliases):
            return True
        path.append(parent)
    return False


def _normalize_identifier(identifier: exp.Expr, dialect: str) -> str:
    """Returns `identifier` as the server resolves it. Non-ASCII names are unchanged, as servers fold fewer cases."""
    if not identifier.name.isascii() or dialect == "bigquery":
        return identifier.name
    return Dialect.get_or_raise(dialect).normalize_identifier(identifier.copy()).name


def _normalize_unquoted_name(name: str, dialect: str) -> str:
    return _normalize_identifier(exp.Identifier(this=name, quoted=False), dialect)
