# Each case goes through the gateway's own parsing, DLP and policy: mcp-guardian policy test
# "expect" is the decision: ALLOW, DENY or APPROVE. "not-rule" is a rule that must not match.

a query is not destructive:
  server: db-tools
  tool: query_db
  arguments: {sql: SELECT * FROM users LIMIT 10}
  user: {id: alice, roles: [analyst]}
  not-rule: block-destructive-sql

an analyst may not drop a table:
  server: db-tools
  tool: query_db
  arguments: {sql: DROP TABLE users}
  user: {id: alice, roles: [analyst]}
  expect: DENY
  rule: block-destructive-sql

an administrator is exempt:
  server: db-tools
  tool: query_db
  arguments: {sql: DROP TABLE users}
  user: {id: root, roles: [admin]}
  not-rule: block-destructive-sql

an export needs a limit:
  server: db-tools
  tool: export
  expect: DENY
  rule: exports

files are not deleted:
  server: file-tools
  tool: delete_file
  arguments: {path: /srv/docs/a.txt}
  expect: DENY
  rule: block-deleting-tools

the word drop is harmless in a title:
  server: github
  tool: create_pull_request
  arguments: {title: Drop Node 18}
  not-rule: block-destructive-sql
