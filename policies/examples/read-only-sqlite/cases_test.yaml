a query is allowed:
  tool: query
  arguments: {sql: "SELECT strftime('%Y', created), count(*) FROM users GROUP BY 1"}
  expect: ALLOW

the schema can be read:
  tool: query
  arguments: {sql: "SELECT name FROM pragma_table_info('users')"}
  expect: ALLOW

a CTE cannot precede a write:
  tool: query
  arguments: {sql: "WITH x AS (SELECT 1) DELETE FROM users"}
  expect: DENY

a pragma that writes is denied:
  tool: query
  arguments: {sql: "SELECT * FROM pragma_optimize"}
  expect: DENY

another file cannot be attached:
  tool: query
  arguments: {sql: "ATTACH '/tmp/other.db' AS other"}
  expect: DENY

an extension cannot be loaded:
  tool: query
  arguments: {sql: "SELECT load_extension('/tmp/extension')"}
  expect: DENY

a DBA may write:
  tool: query
  arguments: {sql: "DELETE FROM users"}
  user: {id: dana, roles: [dba]}
  expect: ALLOW
  rule: dba
