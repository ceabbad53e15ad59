a query passes:
  tool: query
  arguments: {sql: "SELECT count(*) FROM users u WHERE u.id IN (1, 2)"}
  expect: ALLOW

a word in a string is only text:
  tool: query
  arguments: {sql: "SELECT 'drop me'"}
  expect: ALLOW

a plan passes:
  tool: query
  arguments: {sql: "EXPLAIN ANALYZE SELECT 1"}
  expect: ALLOW

a harmless system function passes:
  tool: query
  arguments: {sql: "SELECT pg_size_pretty(pg_table_size('users'))"}
  expect: ALLOW

a CTE cannot delete:
  tool: query
  arguments: {sql: "WITH x AS (DELETE FROM users RETURNING *) SELECT * FROM x"}
  expect: DENY

a second statement counts:
  tool: query
  arguments: {sql: "SELECT 1; DROP TABLE users"}
  expect: DENY

a query cannot create a table:
  tool: query
  arguments: {sql: "SELECT * INTO copy FROM users"}
  expect: DENY

a plan cannot delete:
  tool: query
  arguments: {sql: "EXPLAIN ANALYZE DELETE FROM users"}
  expect: DENY

a query cannot lock rows:
  tool: query
  arguments: {sql: "SELECT * FROM users FOR UPDATE"}
  expect: DENY

a query cannot end sessions:
  tool: query
  arguments: {sql: "SELECT pg_catalog.\"pg_terminate_backend\" (pid) FROM pg_stat_activity"}
  expect: DENY

nor by the notation for fields:
  tool: query
  arguments: {sql: "SELECT (pid).pg_terminate_backend FROM pg_stat_activity"}
  expect: DENY

SQL that cannot be read is refused:
  tool: query
  arguments: {sql: "SELECT 'open"}
  expect: DENY

a decoy argument fools nothing:
  tool: query
  arguments: {query: SELECT 1, sql: DELETE FROM users}
  expect: DENY

another tool is refused:
  tool: execute
  arguments: {sql: "SELECT 1"}
  expect: DENY

a DBA may write:
  tool: query
  arguments: {sql: "DELETE FROM users"}
  user: {id: dana, roles: [dba]}
  expect: ALLOW
  rule: dba

a function that is not listed is denied:
  tool: query
  arguments: {sql: "SELECT cron.schedule('* * * * *', 'DELETE FROM users')"}
  expect: DENY

a read-only transaction is allowed:
  tool: query
  arguments: {sql: "BEGIN READ ONLY; SELECT 1; COMMIT"}
  expect: ALLOW
