a query without a limit gets one:
  tool: query
  arguments: {sql: SELECT name FROM customers ORDER BY name}
  expect: ALLOW
  forwarded-arguments: {sql: SELECT name FROM customers ORDER BY name LIMIT 100}

a greater limit is lowered:
  tool: query
  arguments: {sql: SELECT name FROM customers LIMIT 5000 OFFSET 10}
  expect: ALLOW
  forwarded-arguments: {sql: SELECT name FROM customers LIMIT 100 OFFSET 10}

a smaller limit is kept:
  tool: query
  arguments: {sql: SELECT name FROM customers LIMIT 5}
  expect: ALLOW
  forwarded-arguments: {sql: SELECT name FROM customers LIMIT 5}

the role reporting has the greater cap:
  tool: query
  arguments: {sql: SELECT name FROM customers LIMIT 50000}
  user: {id: rita, roles: [reporting]}
  expect: ALLOW
  forwarded-arguments: {sql: SELECT name FROM customers LIMIT 10000}

rows that cannot be capped are denied:
  tool: query
  arguments: {sql: UPDATE customers SET name = name RETURNING *}
  expect: DENY
  rule: row-cap
