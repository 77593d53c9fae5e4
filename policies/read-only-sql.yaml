# For an agent that answers questions from a database: read-only access.
#
#   include: [preset:read-only-sql]
#   vars: {sql_dialect: mysql, extra_sql_tools: [warehouse_query]}
#
# It checks the text of a query, and a view or an operator can hide a function that writes.
# Give the agent a read-only database account as well.
version: 1
default: deny
on_deny: retry # given the reason, the model can often correct the query

vars:
  sql_dialect: postgres
  extra_sql_tools: [] # take `sql`, `query` or `statement`
  extra_schema_tools: [] # allowed with any arguments

  sql_tools: [query, run_query, read_query, execute_query, run_sql, execute_sql, sql_db_query, $extra_sql_tools]
  schema_tools: [list_schemas, list_tables, describe_table, sql_db_list_tables, sql_db_schema, $extra_schema_tools]
  reads: {read_only_sql: $sql_dialect}

rules:
  - {id: read-only-sql/schema, allow: $schema_tools}

  # Three spellings of the argument. A call with none of them is left to the default.
  - {id: read-only-sql/sql, allow: $sql_tools, if: {sql: $reads}}
  - {id: read-only-sql/query, allow: $sql_tools, if: {query: $reads}}
  - {id: read-only-sql/statement, allow: $sql_tools, if: {statement: $reads}}

  # A broad `allow` in another file cannot override this.
  - id: read-only-sql/write
    deny: $sql_tools
    unless:
      sql, query, statement: {read_only_sql: $sql_dialect, optional: true}
    reason: Only SQL that provably just reads may run, with built-in functions and without locks.

tests:
  - {call: list_tables, expect: allow}
  - {call: query, with: {sql: "SELECT count(*) FROM orders WHERE note = 'drop it'"}, expect: allow}
  - {call: run_sql, with: {query: "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone"}, expect: deny}
  - {call: query, with: {sql: SELECT 1, statement: TRUNCATE orders}, expect: deny}
  - {call: query, with: {text: DROP TABLE orders}, expect: deny}
