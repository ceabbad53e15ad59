other columns are allowed:
  tool: query
  arguments: {sql: "SELECT e.name, count(*) FROM employees e JOIN orders o ON o.seller_id = e.id GROUP BY e.name"}
  user: {id: alice, roles: [analyst]}
  expect: ALLOW

an unrestricted table can be read whole:
  tool: query
  arguments: {sql: "SELECT * FROM customers"}
  user: {id: alice, roles: [analyst]}
  expect: ALLOW

an alias does not hide the column:
  tool: query
  arguments: {sql: "SELECT salary AS s FROM employees"}
  user: {id: alice, roles: [analyst]}
  expect: DENY

a filter reads the column:
  tool: query
  arguments: {sql: "SELECT name FROM employees WHERE salary > 9000"}
  user: {id: alice, roles: [analyst]}
  expect: DENY

a star includes the column:
  tool: query
  arguments: {sql: "SELECT * FROM employees"}
  user: {id: alice, roles: [analyst]}
  expect: DENY

a whole row includes the column:
  tool: query
  arguments: {sql: "SELECT e FROM employees e"}
  user: {id: alice, roles: [analyst]}
  expect: DENY

a CTE does not hide the column:
  tool: query
  arguments: {sql: "WITH customers AS (SELECT salary AS id FROM employees) SELECT id FROM customers"}
  user: {id: alice, roles: [analyst]}
  expect: DENY

another table is denied:
  tool: query
  arguments: {sql: "SELECT id FROM audit_trail"}
  user: {id: alice, roles: [analyst]}
  expect: DENY

a table in another schema is denied:
  tool: query
  arguments: {sql: "SELECT id FROM archive.orders"}
  user: {id: alice, roles: [analyst]}
  expect: DENY
