"""Checks that every SQL statement is read-only and accesses only permitted tables and columns."""

import logging
import re
from collections.abc import Callable, Sequence

from sqlglot import Dialect, Dialects, exp
from sqlglot.tokenizer_core import Token, TokenType

from callgate.policy.checks.sql import functions, lexing, tables
from callgate.policy.checks.sql.columns import HiddenColumns
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth, combine_all, combine_unanimous

MAX_CHARACTERS = 256 * 1024
"""The parser is pure Python, and reads about 100 KB a second."""
_NODES_PER_TOKEN = 10
"""Bounds the parser's backtracking, which is exponential on some inputs."""

DIALECTS = tuple(sorted({dialect.value for dialect in Dialects} - {"", "dax", "prql", "solr", "tableau"}))

logging.getLogger("sqlglot").disabled = True  # Its warnings quote the query.

_READS = (exp.Query, exp.Values, exp.Show, exp.Describe)
_WRITES = (exp.DML, exp.DDL, exp.Drop, exp.Alter, exp.TruncateTable, exp.Grant, exp.Revoke, exp.Into, exp.Lock)
_INDETERMINATE_NODES = (exp.Command, exp.Hint, exp.NextValueFor, exp.LockingStatement)
# Oracle has `sequence.nextval`, and PostgreSQL parses `(pid).pg_terminate_backend` as a call.
_CALLED_AS_FIELD = re.compile(r"nextval|setseed|pg_\w+|dblink\w*|lo_(?:create?|import|unlink)|ts_stat", re.I)
_EXPLAIN_OPTIONS = re.compile(
    r"""(?: (?: analy[sz]e | verbose | query\s+(?:plan|tree) | using\s+(?:tabular|json|text) | plan | ast | syntax
              | pipeline | estimate | extended | formatted | codegen | cost ) \b\s*
          | \w+ \s*=\s* \d+ \b\s*,?\s*  # a ClickHouse setting, such as `indexes = 1`
          | \( (?!\s*(?:select|with|table|from)\b) (?:[\w\s,]|'\w+')* \) \s* )*""",
    re.IGNORECASE | re.VERBOSE,
)
_SHOWN = re.compile(r"""(?:[\w\s.]|'[\w %.]*'|"[\w .]*")+""")
_SHOWN_BY_DUCKDB = re.compile(r"[\w\s]+")  # DuckDB treats `SHOW a.csv` as a file read.
_CLICKHOUSE_EXISTS = re.compile(r"EXISTS\s+(?:(?:TABLE|VIEW|DICTIONARY|DATABASE)\s+)?(\w+(?:\.\w+)?)", re.IGNORECASE)
# These pragmas are read-only with any argument. Other pragmas take an argument as a new setting.
_SCHEMA_PRAGMA = re.compile(
    r"""PRAGMA \s+ (?:main\s*\.\s*)?
    (?: (?:table_x?info|table_list|index_list|index_x?info|foreign_key_list)
          (?: \s*\(\s* (?P<quote>['"`]?) (?P<table>\w[\w ]*?) (?P=quote) \s*\) )?
      | database_list | collation_list | function_list | show_tables | show_tables_expanded | database_size
      | schema_version | user_version | page_count | page_size | encoding | foreign_keys )""",
    re.IGNORECASE | re.VERBOSE,
)


def build_read_only_check(
    dialect: str,
    listed_tables: Sequence[str] | None = None,
    hidden_columns: Sequence[str] = (),
    extra_functions: Sequence[str] = (),
) -> Callable[[str], Truth]:
    """Returns a check that is YES if every statement is a permitted read, and NO if each definitely is not."""
    return _SqlCheck(dialect, listed_tables, hidden_columns, extra_functions).check_sql


def find_tables_read(text: str, dialect: str) -> frozenset[str] | None:
    """Returns the `tables` list under which `text` passes, or None if there is none."""
    if build_read_only_check(dialect)(text) is not YES:
        return None
    parser = Dialect.get_or_raise(dialect)
    trees = [tree for tree in parser.parse(text.removeprefix("\ufeff")) if tree]
    names = frozenset(".".join(name) for tree in trees for name in tables.iter_table_names(tree, dialect))
    if not all(map(tables.ENTRY.fullmatch, names)) or any("*" in name for name in names):
        return None
    return names if build_read_only_check(dialect, sorted(names))(text) is YES else None


class _SqlCheck:
    def __init__(
        self, dialect: str, listed: Sequence[str] | None, hidden: Sequence[str], extra_functions: Sequence[str]
    ) -> None:
        if dialect not in DIALECTS:
            raise ValueError(f"unknown SQL dialect {dialect!r}; use one of {', '.join(DIALECTS)}")
        Dialect.get_or_raise(dialect)  # Imports the dialect at load time, not during a call.
        self._dialect = dialect
        self._tables = None if listed is None else tables.TableAllowlist(listed, dialect)
        self._hidden = HiddenColumns(hidden, listed) if hidden else None
        self._is_restricted = bool(self._tables or self._hidden)
        self._functions = frozenset(name.lower() for name in extra_functions)

    def check_sql(self, text: str) -> Truth:
        if len(text) > MAX_CHARACTERS or "\0" in text:
            return INDETERMINATE
        try:
            return self._check_statements(text.removeprefix("\ufeff"))
        except Exception:  # noqa: BLE001  (fail closed: sqlglot also raises built-in exceptions)
            return INDETERMINATE

    def _check_statements(self, text: str, *, explained: bool = False) -> Truth:
        dialect = Dialect.get_or_raise(self._dialect)
        tokens = dialect.tokenize(text)
        if not lexing.is_within_limits(tokens) or not lexing.matches_server_tokenization(text, tokens, dialect):
            return INDETERMINATE
        results = []
        for statement in _split_statements(tokens):
            parser = dialect.parser(max_nodes=_NODES_PER_TOKEN * len(statement) + 1000)
            source = text[statement[0].start : statement[-1].end + 1]
            if statement[0].token_type is TokenType.PRAGMA:
                results.append(self._check_pragma(source))
                continue
            if self._dialect == "clickhouse" and (exists := _CLICKHOUSE_EXISTS.fullmatch(source)):
                results.append(self._check_statements(f"DESCRIBE {exists[1]}"))  # sqlglot cannot parse EXISTS.
                continue
            (tree,) = parser.parse(statement, text)
            if tree is None or (explained and isinstance(tree, exp.Command)):
                return INDETERMINATE
            result = self._check_command(tree) if isinstance(tree, exp.Command) else self._check_tree(tree, statement)
            results.append(result)
        result = combine_unanimous(results)
        if result is YES and lexing.may_contain_undelimited_statement(text, tokens, self._dialect):
            return INDETERMINATE
        return result

    def _check_pragma(self, text: str) -> Truth:
        pragma = _SCHEMA_PRAGMA.fullmatch(text)
        if not pragma or self._dialect not in ("sqlite", "duckdb"):
            return INDETERMINATE
        if self._tables is None:
            return YES
        table = pragma["table"]
        return Truth.from_bool(self._tables.contains_table((table.lower(),))) if table else INDETERMINATE

    def _check_command(self, command: exp.Command) -> Truth:
        """Checks a statement that sqlglot leaves unparsed."""
        keyword = command.name.upper()
        rest = command.text("expression")
        if keyword == "EXPLAIN" and (options := _EXPLAIN_OPTIONS.match(rest)):
            return self._check_statements(rest[options.end() :], explained=True)
        shown = _SHOWN_BY_DUCKDB if self._dialect == "duckdb" else _SHOWN
        return YES if keyword == "SHOW" and shown.fullmatch(rest) and not self._is_restricted else INDETERMINATE

    def _check_tree(self, tree: exp.Expr, tokens: list[Token]) -> Truth:
        nodes = list(tree.walk())
        if any(isinstance(node, _WRITES) for node in nodes):
            return NO
        if not isinstance(tree, _READS) or not all(map(self._is_read_only_node, nodes)):
            return INDETERMINATE
        if not self._is_restricted:
            return YES
        if not tables.are_all_tables_static(nodes, tokens, self._dialect):
            return INDETERMINATE
        hidden = self._hidden and self._hidden.is_exposed_by_statement(tree, tokens, self._dialect)
        names = tables.iter_table_names(tree, self._dialect)
        listed = self._tables is None or all(map(self._tables.contains_table, names))
        return combine_all((Truth.from_bool(listed), INDETERMINATE if hidden else YES))

    def _is_read_only_node(self, node: exp.Expr) -> bool:
        if isinstance(node, _INDETERMINATE_NODES) or node.args.get("settings"):
            return False
        match node:
            case exp.Func():
                return functions.is_pure_function(node, self._dialect, self._functions)
            case exp.Table():
                return not tables.may_be_file_path(node, self._dialect)
            case exp.Operator():
                return node.args.get("operator") == "<=>"  # pgvector's cosine distance; others are unknown.
            case exp.Summarize():
                return not isinstance(node.this, exp.Literal)  # A literal is a file name.
            case exp.CTE():
                return isinstance(node.this, _READS)
            case exp.Describe():
                return isinstance(node.this, (*_READS, exp.Table))
            case exp.Column() | exp.Dot():
                is_field = node.table if isinstance(node, exp.Column) else isinstance(node.expression, exp.Identifier)
                return not (is_field and _CALLED_AS_FIELD.fullmatch(node.name))
            case exp.PropertyEQ():
                return not isinstance(node.this, (exp.Parameter, exp.SessionParameter))  # `@a := 1` sets a variable.
            case exp.FileFormatProperty():
                return isinstance(node.parent, exp.Describe)  # MySQL's `EXPLAIN FORMAT=JSON`.
            case exp.WithTableHint():
                return all(hint.name.lower() == "nolock" for hint in node.expressions)
        return isinstance(node, exp.Show) or functions.get_module_name(node) not in ("ddl", "dml", "properties")


def _split_statements(tokens: list[Token]) -> list[list[Token]]:
    statements: list[list[Token]] = [[]]
    for token in tokens:
        if token.token_type is TokenType.SEMICOLON:
            statements.append([])
        else:
            statements[-1].append(token)
    return [statement for statement in statements if statement]
