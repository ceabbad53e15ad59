a role gives its tools:
  server: crm
  tool: search_customers
  user: {id: sam, roles: [support]}
  expect: ALLOW
  rule: role_tools

and no others:
  server: crm
  tool: delete_customer
  user: {id: sam, roles: [support]}
  expect: DENY

all of a user's roles count:
  server: crm
  tool: delete_customer
  user: {id: sam, roles: [support, manager]}
  expect: ALLOW

no role gives nothing:
  server: crm
  tool: search_customers
  expect: DENY

anyone may list what they may use:
  server: crm
  method: tools/list
  expect: ALLOW
  rule: protocol-upkeep
