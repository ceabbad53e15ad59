a query is allowed:
  tool: query
  arguments: {sql: "SELECT date_format(created, '%Y'), count(*) FROM users WHERE created > now() - INTERVAL 1 YEAR GROUP BY 1"}
  expect: ALLOW

the schema can be read:
  tool: query
  arguments: {sql: "SHOW TABLES; DESCRIBE users"}
  expect: ALLOW

a second statement counts:
  tool: query
  arguments: {sql: "SELECT 1; DROP TABLE users"}
  expect: DENY

a query cannot write a file:
  tool: query
  arguments: {sql: "SELECT * FROM users INTO OUTFILE '/tmp/users'"}
  expect: DENY

a query cannot read a file:
  tool: query
  arguments: {sql: "SELECT load_file('/etc/passwd')"}
  expect: DENY

a query cannot take a lock:
  tool: query
  arguments: {sql: "SELECT get_lock('a', 60)"}
  expect: DENY

an executable comment is denied:
  tool: query
  arguments: {sql: "SELECT 1 /*!50000 , sleep(60) */"}
  expect: DENY

a DBA may write:
  tool: query
  arguments: {sql: "DELETE FROM users"}
  user: {id: dana, roles: [dba]}
  expect: ALLOW
  rule: dba
