import pytest

from callgate.policy.checks.sql import statements as sql
from callgate.policy.evaluation.truth import Truth

READS = {
    "postgres": [
        "select 'drop table a;', \"update\", $$;delete$$ from b -- insert\r\n;",
        "/* one */ SELECT 1; -- two\nSELECT 2; -- end",
        "(SELECT 1) EXCEPT (VALUES (2))",
        "TABLE a",
        "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n) SELECT sum(i) FROM n",
        "SELECT age(born), jsonb_build_object('a', b ->> 'c'), pg_catalog.pg_size_pretty(1.5e3::bigint), now() FROM a",
        "SELECT rank() OVER (PARTITION BY a ORDER BY b), count(*) FILTER (WHERE c ILIKE $1) FROM d GROUP BY 1 LIMIT 5",
        "SELECT CASE WHEN EXISTS (SELECT 1) THEN coalesce(a, 0) END, date_trunc('day', b) - interval '1 day' FROM c",
        "SELECT string_agg(a, ',' ORDER BY a), extract(year FROM b) FROM generate_series(1, 3), unnest(ARRAY[1]) u(a)",
        "SELECT a FROM b WHERE a LIKE 'c\\_' ESCAPE '\\'",
        "SELECT (a.address).city, pg_class.relname FROM a, pg_catalog.pg_class",
        "SELECT pg_backend_pid(), has_table_privilege('a', 'select') FROM a ORDER BY v <=> '[1]', v <-> '[1]'",
        "SHOW server_version; SHOW ALL",
        "explain (analyze, format json) select 1; EXPLAIN ANALYZE VERBOSE (SELECT 2)",
        "\ufeffSELECT 1",
        "EXPLAIN ANALYZE(SELECT 1); EXPLAIN (FORMAT 'json') SELECT 1",
        "SELECT ST_AsGeoJSON(a) FROM b WHERE ST_DWithin(a::geography, ST_SetSRID(ST_MakePoint(1, 2), 4326), 9)",
    ],
    "mysql": [
        "SHOW CREATE TABLE a",
        "DESCRIBE a",
        "EXPLAIN FORMAT=JSON SELECT 1; EXPLAIN ANALYZE FORMAT=TREE SELECT 1",
        "EXPLAIN SELECT 'O\\'Brien' # b",
        "SELECT ifnull(a, now()), crc32(quote(a)), @b FROM c",
    ],
    "sqlite": ["EXPLAIN QUERY PLAN SELECT datetime('now'), strftime('%Y', a) FROM [b]", "pragma main.index_list('a');"],
    "tsql": ["SELECT TOP 5 [delete], 'drop' FROM a WITH (NOLOCK)"],
    "clickhouse": [
        "SELECT toDate(a), uniqExact(b), quantile(0.5)(c), sumIf(a, b), arrayMap(x -> x + 1, a) FROM t FINAL",
        "SELECT toStartOfHour(a), toUInt32OrZero(b), JSONExtractInt(c, 'd'), multiIf(a, 1, 2), topK(3)(a) FROM t",
        "EXPLAIN SYNTAX SELECT 1; EXPLAIN PLAN indexes = 1, json = 1 SELECT 1",
    ],
    "snowflake": [
        "EXPLAIN USING JSON SELECT 1",
        "SELECT to_variant(a), is_null_value(a), hll(a), ratio_to_report(a) OVER (), current_warehouse() FROM b",
    ],
    "spark": ["EXPLAIN FORMATTED SELECT 1"],
    "duckdb": ["FROM a", "DESCRIBE SELECT 1"],
    "bigquery": ["SELECT * EXCEPT (a), STRUCT(1 AS b) FROM `c.d.e`"],
}
WRITES = {
    "postgres": [
        "INSERT INTO a SELECT 1",
        "TRUNCATE a; DROP TABLE b",
        "SELECT * FROM (WITH a AS (UPDATE b SET c = 1 RETURNING c) SELECT * FROM a) d",
        "SELECT a INTO TEMP b FROM c",
        "SELECT (SELECT a FROM b FOR SHARE)",
        "EXPLAIN (ANALYZE) INSERT INTO a VALUES (1)",
        "COPY a TO '/b'",
    ],
    "mysql": [
        "EXPLAIN ANALYZE DELETE FROM a",
        "EXPLAIN ANALYZE FORMAT=TREE DELETE FROM a",
        "SELECT a FROM b LOCK IN SHARE MODE",
    ],
}
INDETERMINATE_STATEMENTS = {
    "postgres": [
        *("", ";", "-- a", "a", "SELECT 'a", "SELECT 1\0", "SELECT 1; DELETE FROM a", "SHOW a; DROP TABLE b", "COMMIT"),
        "SELECT ST_AddIsoNode('a', 1, b)",
        *(
            "CALL a()",
            "DO $$ $$",
            "VACUUM",
            "SET ROLE a",
            "EXPLAIN EXECUTE a",
            "EXPLAIN SELECT nextval('a')",
        ),
        *("SELECT pg_sleep(1)", "SELECT * FROM dblink('a', 'b')", "SELECT a.lower(b)", 'SELECT "Age"(a)'),
        *("SELECT (pid).pg_terminate_backend FROM a", "SELECT n.pg_sleep FROM generate_series(1, 9) n"),
        *("SELECT * FROM a.generate_series(1, 2)", "SELECT 1 OPERATOR(a.+) 2", "SELECT {# a #} 1"),
        *("SELECT 'a\\', '; DROP TABLE b; --'", "EXPLAIN SELECT 1 /* /* */ */", "WITH a AS (COMMIT) SELECT 1"),
    ],
    "mysql": [
        *("SELECT /*!50000 sleep(1), */ 1", "SELECT 1 /*M! , sleep(1) */", "SELECT /*+ SET_VAR(a=1) */ 1"),
        *("SELECT @a := 1", "SELECT 1 INTO OUTFILE 'a'", "SHOW TABLES WHERE sleep(1)", "SELECT load_file('a')"),
        *("SELECT 1 # a\r'\n; DROP TABLE b; -- '", "SELECT 1--sleep(1)"),
    ],
    "sqlite": [
        *("PRAGMA a = 1", "PRAGMA user_version(2)", "EXPLAIN PRAGMA foreign_keys = OFF", "PRAGMA optimize"),
        "ATTACH 'a' AS b",
        "SELECT load_extension('a')",
        "SELECT 1 /* /* */; DROP TABLE a -- */",
    ],
    "tsql": [
        *("SELECT 1\nDELETE FROM a", "SELECT 1DELETE FROM a", "SELECT 1 SHUTDOWN", "SELECT NEXT VALUE FOR a"),
        "SELECT * FROM a WITH (UPDLOCK)",
    ],
    "oracle": ["SELECT a.NEXTVAL FROM dual"],
    "duckdb": ["SELECT * FROM read_csv('a')"],
    "clickhouse": [
        "SELECT 1 SETTINGS readonly = 0",
        "SELECT * FROM url('a')",
        "SELECT sumIf(sleep(1), a)",
        "SELECT dictGet('a', 'b', 1)",
        "SELECT quantile(file('a'))(b)",
    ],
    "snowflake": ["SELECT system$abort_session(1)", "SELECT IDENTIFIER('a')(1)"],
    "databricks": ["SELECT secret('a', 'b')"],
}


@pytest.mark.parametrize(
    ("dialect", "text", "answer"),
    [
        (dialect, text, answer)
        for answer, table in ((Truth.YES, READS), (Truth.NO, WRITES), (Truth.INDETERMINATE, INDETERMINATE_STATEMENTS))
        for dialect, texts in table.items()
        for text in texts
    ],
)
def test_statement_is_classified_as_read_write_or_indeterminate(dialect, text, answer):
    assert sql.build_read_only_check(dialect)(text) is answer


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("SELECT 1" + " " * sql.MAX_CHARACTERS, id="characters"),
        pytest.param("SELECT " + "(" * 40 + "1" + ")" * 40, id="brackets"),
        pytest.param("SELECT " + "NOT " * 5000 + "a", id="recursion"),
        pytest.param("SELECT " + "age(1)." * 5000 + "a", id="chained calls"),
        pytest.param("SELECT 1 FROM a" + " JOIN b" * 40, id="backtracking"),
        pytest.param("SELECT a" + " |> SELECT a" * 500, id="pipes"),
        pytest.param("EXPLAIN " * 5000 + "SELECT 1", id="explains"),
    ],
)
def test_sql_over_size_or_depth_limit_is_indeterminate(text):
    assert sql.build_read_only_check("postgres")(text) is Truth.INDETERMINATE


def test_unknown_dialect_error_lists_supported_dialects():
    with pytest.raises(ValueError, match=r"'postgresql'.* postgres,"):
        sql.build_read_only_check("postgresql")


def test_query_text_is_not_logged(caplog):
    assert sql.build_read_only_check("postgres")("VACUUM private_table") is Truth.INDETERMINATE
    assert caplog.text == ""
