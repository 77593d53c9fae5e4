import itertools
import sqlite3

import pytest

from callgate.policy.checks.sql import statements as sql
from callgate.policy.evaluation.truth import Truth
from callgate.yamlfile import FileError
from tests.support.policy.harness import evaluate_condition, load_policy_text

TABLES = ["orders", "customers", "reports.*"]
PASS = {
    "postgres": [
        "SELECT * FROM orders",
        'SELECT id FROM public.orders, ORDERS b, "orders" c, reports.daily',
        "SELECT count(*), max(c.name) FROM customers c WHERE c.tier = 'c'",
        "SELECT o.*, customers.name FROM orders o JOIN customers ON customers.id = o.customer",
        "WITH big AS (SELECT * FROM orders) SELECT c.name FROM big JOIN customers c ON c.id = big.customer",
        "WITH staff AS (SELECT 1), b AS (SELECT * FROM staff) SELECT * FROM b",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT * FROM n",
        "SELECT * FROM (SELECT name FROM customers) AS names(n)",
        "SELECT * FROM orders o WHERE EXISTS (SELECT * FROM customers c WHERE c.id = o.customer)",
        "SELECT name, (SELECT count(*) FROM orders) AS customers FROM customers",
        "SELECT o.ssn, name FROM orders o JOIN customers USING (id)",
        "SELECT ssn FROM orders; SELECT name FROM customers",
        "EXPLAIN SELECT name FROM customers, generate_series(1, 2)",
    ],
    "mysql": ["DESCRIBE customers", "SELECT 1 FROM dual"],
    "sqlite": ["PRAGMA table_info(orders)", "WITH n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n) SELECT i FROM n"],
    "tsql": ["SELECT TOP 1 Name FROM dbo.Customers"],
    "snowflake": [
        "SELECT name FROM public.customers",
        "SELECT f.value FROM orders o, TABLE(FLATTEN(input => o.tags)) f",
    ],
    "clickhouse": ["EXISTS TABLE orders", "exists reports.daily;"],
}
OTHER_TABLES = {
    "postgres": [
        "SELECT id FROM orders UNION SELECT password FROM staff",
        "SELECT * FROM hr.orders",
        'SELECT * FROM "Orders"',
        "SELECT * FROM staff orders",
        "SELECT (TABLE staff)",
        "EXPLAIN ANALYZE SELECT * FROM staff",
        "WITH staff AS (SELECT * FROM staff) SELECT * FROM staff",
        "WITH a AS (SELECT * FROM staff), staff AS (SELECT 1) SELECT * FROM a",
        'WITH "Staff" AS (SELECT 1) SELECT * FROM staff',
        "WITH staff AS (SELECT 1) SELECT * FROM public.staff",
        "SELECT * FROM (WITH staff AS (SELECT 1) SELECT 1) a, staff",
        "WITH \u212aeys AS (SELECT 1) SELECT * FROM keys",
        "SELECT to_char(1, '9', (SELECT password FROM staff))",
        "SHOW ALL",
    ],
    "mysql": ["SHOW COLUMNS FROM staff", "DESCRIBE staff"],
    "sqlite": ["SELECT 'a' IN staff", "PRAGMA table_info(staff)", "SELECT * FROM pragma_table_info('staff')"],
    "duckdb": ["WITH RECURSIVE staff AS (FROM staff UNION FROM staff) FROM staff", "FROM query_table('staff')"],
    "snowflake": [
        "SELECT * FROM TABLE('staff')",
        "SELECT * FROM IDENTIFIER('staff')",
        "SELECT * FROM TABLE(FLATTEN(input => (SELECT tags FROM staff)))",
        "SELECT * FROM TABLE(RESULT_SCAN(-1))",
    ],
    "clickhouse": [
        "SELECT 1 IN (staff)",
        "WITH 1 AS staff SELECT * FROM staff",
        "EXISTS TABLE staff",
        "EXISTS orders INTO OUTFILE 'a'",
        "EXISTS orders; DROP TABLE orders",
    ],
    "redshift": ["SELECT * FROM orders hr, hr.staff"],
}
HIDDEN = {
    "postgres": [
        *("SELECT * FROM customers", "TABLE customers", "SELECT c.* FROM customers c", "SELECT c FROM customers c"),
        *(
            'SELECT "ssn" FROM customers',
            'SELECT U&"\\0073sn" FROM customers',
            "SELECT to_json(customers) FROM customers",
        ),
        *(
            "SELECT c.row_to_json FROM customers c",
            "SELECT (c).ssn FROM customers c",
            "SELECT c::text FROM customers c",
        ),
        "SELECT name FROM customers WHERE SSN LIKE '1%'",
        "(SELECT name FROM customers) ORDER BY ssn",
        "SELECT public.customers.ssn FROM public.customers",
        "SELECT c FROM customers AS x(a, b, c)",
        "SELECT z FROM (orders JOIN customers ON true) j(v, w, x, y, z)",
        "SELECT j FROM (orders JOIN customers ON true) j",
        "SELECT j.ssn FROM (customers CROSS JOIN orders) j",
        "SELECT * FROM orders, customers",
        "SELECT name FROM customers NATURAL JOIN orders",
        "SELECT name FROM customers JOIN (SELECT '1' AS ssn) g USING (ssn)",
        "SELECT x FROM customers, LATERAL (SELECT ssn AS x) l",
        "SELECT (SELECT c.ssn FROM orders) FROM customers c",
        "SELECT date_trunc(ssn, now()) FROM customers",
        "WITH a AS (SELECT * FROM customers) SELECT name FROM a",
        "WITH customers AS (SELECT ssn AS name FROM customers) SELECT name FROM customers",
        "SELECT EXISTS (SELECT * FROM customers ORDER BY 3)",
    ],
    "duckdb": [
        *("FROM customers", "SELECT #3 FROM customers"),
        *("FROM (SUMMARIZE customers)", "FROM (PIVOT customers ON id USING count(*))"),
        "SELECT * EXCLUDE (name) FROM customers",
    ],
    "snowflake": [
        "SELECT $3 FROM customers",
        "SELECT object_construct(*) FROM customers",
        "SELECT f.value FROM customers c, TABLE(FLATTEN(input => c.ssn)) f",
        "SELECT f.value FROM customers, TABLE(FLATTEN(input => object_construct(*))) f",
    ],
    "mysql": ['SELECT "ssn" FROM customers'],
    "bigquery": ["SELECT `\\x73sn` FROM customers"],
}
FILES = {
    "duckdb": [
        *("FROM '/a/b.json'", 'FROM "b.csv"', "FROM b.csv", "FROM b.csv.gz", "FROM 'https://a.example/b'"),
        *("DESCRIBE 'b.csv'", "SHOW b.csv", "FROM (SUMMARIZE 'b.csv')", "FROM a JOIN 'b*' ON true"),
    ],
    "databricks": ["SELECT * FROM text.`/a`", "SELECT * FROM csv.data", "SELECT * FROM delta.`s3://a/b`"],
    "snowflake": ["SELECT $1 FROM @stage"],
}


def flatten_queries(table):
    return [(dialect, text) for dialect, texts in table.items() for text in texts]


def check_shop_query(dialect):
    return sql.build_read_only_check(dialect, TABLES, ["customers.ssn"])


@pytest.mark.parametrize(("dialect", "text"), flatten_queries(PASS))
def test_query_on_listed_tables_and_visible_columns_passes(dialect, text):
    assert check_shop_query(dialect)(text) is Truth.YES


@pytest.mark.parametrize(("dialect", "text"), flatten_queries(OTHER_TABLES))
def test_query_on_unlisted_table_does_not_pass(dialect, text):
    assert sql.build_read_only_check(dialect, TABLES)(text) is not Truth.YES


@pytest.mark.parametrize(("dialect", "text"), flatten_queries(HIDDEN))
def test_query_that_could_read_hidden_column_does_not_pass(dialect, text):
    assert sql.build_read_only_check(dialect, TABLES)(text) is Truth.YES
    assert check_shop_query(dialect)(text) is Truth.INDETERMINATE


@pytest.mark.parametrize(("dialect", "text"), flatten_queries(FILES))
def test_file_path_in_table_position_is_indeterminate(dialect, text):
    assert sql.build_read_only_check(dialect)(text) is Truth.INDETERMINATE


def test_hidden_columns_apply_without_table_allowlist():
    check = sql.build_read_only_check("postgres", None, ["ssn"])
    assert check("SELECT name FROM staff") is Truth.YES
    assert check("SELECT * FROM staff") is Truth.INDETERMINATE
    assert check("SELECT most_common_vals FROM pg_stats") is Truth.INDETERMINATE


def test_passing_query_reads_no_forbidden_column_in_sqlite():
    """SQLite's authorizer reports each column that a query really reads."""
    database = sqlite3.connect(":memory:")
    database.executescript("CREATE TABLE orders(id); CREATE TABLE customers(id, name, ssn); CREATE TABLE staff(id)")
    read = set()
    database.set_authorizer(lambda action, table, column, *_: read.add((table, column)) or sqlite3.SQLITE_OK)
    ctes = ["", "WITH staff AS (SELECT 1 AS id)", "WITH c AS (SELECT * FROM customers)", "WITH customers AS (SELECT 1)"]
    picks = ["*", "c.*", "ssn", "c.ssn", "c.'ssn'", "[SSN]", "c.name", "count(*)", "(SELECT ssn)", "1 IN staff"]
    sources = [
        *(
            "customers c",
            "orders c",
            "staff c",
            "c",
            "main.customers c",
            "'customers' c",
            "(customers) c",
            "main.staff",
        ),
        *("orders, customers c", "(SELECT name FROM customers) c", "(orders JOIN customers) c", "orders c, customers"),
    ]
    check = check_shop_query("sqlite")
    passed = 0
    for cte, pick, source in itertools.product(ctes, picks, sources):
        text = f"{cte} SELECT {pick} FROM {source}"
        if check(text) is Truth.YES:
            read.clear()
            try:
                database.execute(text)
            except sqlite3.OperationalError:
                continue
            passed += 1
            assert not read & {("customers", "ssn"), ("staff", "id")}, text
    assert passed > 30


def test_read_only_sql_accepts_mapping_settings():
    written = "{sql: {read_only_sql: {dialect: postgres, tables: a, functions: [My_Rate, geo.near]}}}"
    assert evaluate_condition(written, {"sql": "SELECT my_rate(1), geo.near(2) FROM a"}) == "yes"
    assert evaluate_condition(written, {"sql": "SELECT other.my_rate(1) FROM a"}) == "unsure"
    assert evaluate_condition(written, {"sql": "SELECT 1 FROM b"}) == "no"


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("{tables: a}", "`dialect` is missing"),
        ("{dialect: mysql, table: a}", "did you mean `tables`"),
        ("{dialect: mysql, tables: 'a*'}", "expected `tables` such as"),
        ("{dialect: mysql, tables: customers, hidden_columns: customer.ssn}", "`customer`, which is not among"),
    ],
)
def test_invalid_sql_setting_is_load_error(setting, cause):
    with pytest.raises(FileError, match=f"policy.yaml:2: .*{cause}"):
        load_policy_text(f"rules:\n- {{allow: a, if: {{sql: {{read_only_sql: {setting}}}}}}}")


def test_find_tables_read_lists_tables_of_query():
    assert sql.find_tables_read("WITH a AS (SELECT 1) SELECT * FROM a, B, s.c", "postgres") == {"b", "s.c"}
    assert sql.find_tables_read("DROP TABLE b", "postgres") is None
    assert sql.find_tables_read("SHOW ALL", "postgres") is None


@pytest.mark.parametrize(
    "text",
    [
        *("SELECT [ssn ] FROM customers", 'SELECT c."ssn  " FROM customers c', "SELECT ssn FROM [customers ]"),
        *("SELECT [\uff53sn] FROM customers", "SELECT [s\u015bn] FROM customers", "SELECT [ssn\u3000] FROM customers"),
    ],
)
def test_hidden_column_is_matched_under_collation_equivalent_names(text):
    assert sql.build_read_only_check("tsql", None, ["customers.ssn"])(text) is Truth.INDETERMINATE
